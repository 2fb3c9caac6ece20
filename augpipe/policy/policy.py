"""A policy: sub-policies of steps, one sub-policy drawn for each image."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from augpipe.errors import UsageError
from augpipe.policy import files
from augpipe.policy.steps import SubPolicy, checked, shown
from augpipe.policy.training import Training

FORMAT = 1


@dataclass(frozen=True)
class Policy:
    """A list of sub-policies. Each image gets one, and each `Step` in it fires with its own probability.

    `Policy([[Step("Rotate", 0.5, 20), Step("Invert", 0.1)], []])` builds one, checked as a file would be;
    `Policy.load` finds a built-in or a file. `about` says how a searched one was made, and `training` what for.
    """

    sub_policies: tuple[SubPolicy, ...]
    name: str = field(default="", compare=False)
    about: dict[str, Any] = field(default_factory=dict, compare=False)
    training: Training = field(default_factory=Training)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sub_policies", checked(self.sub_policies, self.name or "Policy"))

    @staticmethod
    def load(policy: "PolicyLike", side: int = 224) -> "Policy":
        """A built-in by name, or a JSON file. `side`, the images' size, settles what "default" means."""
        return policy if isinstance(policy, Policy) else Policy.from_json(*files.find(policy, side))

    @staticmethod
    def from_json(document: Any, name: str = "policy") -> "Policy":
        """From parsed JSON, in augpipe's form or the official Fast AutoAugment one."""
        if not isinstance(document, dict):
            return Policy(document, name)
        if document.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
            raise UsageError(f"{name}: format is {shown(document['format'])}; this version of augpipe reads {FORMAT}.")
        about = document["about"] if isinstance(document.get("about"), dict) else {}
        training = Training.from_json(document.get("training", {}), f"{name}: training")
        return Policy(document.get("sub_policies", ()), name, about, training)

    def to_json(self) -> dict[str, Any]:
        """The document that `save` writes and `from_json` reads."""
        sub_policies = [
            [{key: value for key, value in step._asdict().items() if value is not None} for step in steps]
            for steps in self.sub_policies
        ]
        document = {"format": FORMAT, "training": self.training.to_json(), "about": self.about}
        return {key: value for key, value in document.items() if value} | {"sub_policies": sub_policies}

    def save(self, path: str | os.PathLike[str]) -> None:
        """One sub-policy a line, so that the file can be read and edited."""
        document = self.to_json()
        rows = ",\n".join(f"  {json.dumps(steps)}" for steps in document.pop("sub_policies"))
        head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in document.items())
        Path(path).write_text(f'{{\n{head} "sub_policies": [\n{rows}\n ]\n}}\n')

    def uses(self, op: str) -> bool:
        """Whether that op ever fires."""
        return any(step.op == op and step.p > 0 for steps in self.sub_policies for step in steps)

    def frequencies(self) -> dict[str, float]:
        """How many times each op fires on an image, on average."""
        totals: dict[str, float] = {}
        for steps in self.sub_policies:
            for step in steps:
                totals[step.op] = totals.get(step.op, 0) + step.p / len(self.sub_policies)
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def __len__(self) -> int:
        return len(self.sub_policies)

    def __repr__(self) -> str:
        return f"<Policy {self.name!r}: {len(self)} sub-policies>"


PolicyLike: TypeAlias = Policy | str | os.PathLike[str] | None
