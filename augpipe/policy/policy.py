"""A policy: sub-policies of steps, one sub-policy drawn for each image."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

FORMAT = 1


class Step(NamedTuple):
    op: str
    p: float = 1.0
    value: float | None = None

    def __str__(self) -> str:
        return self.op if self.value is None else f"{self.op}({self.value:.4g})"


SubPolicy = tuple[Step, ...]


@dataclass(frozen=True)
class Policy:
    sub_policies: tuple[SubPolicy, ...]
    name: str = field(default="", compare=False)
    about: dict[str, Any] = field(default_factory=dict, compare=False)  # how it was made

    @staticmethod
    def load(policy: "PolicyLike", side: int = 224) -> "Policy":
        """A built-in by name, or a JSON file. `side`, the images' size, settles what "default" means."""
        from augpipe.policy import files

        return policy if isinstance(policy, Policy) else files.load(policy, side)

    @staticmethod
    def from_json(document: Any, name: str = "policy") -> "Policy":
        """From parsed JSON, in augpipe's form or the official Fast AutoAugment one."""
        from augpipe.policy import files

        return files.parse(document, name)

    def to_json(self) -> dict[str, Any]:
        sub_policies = [
            [{key: value for key, value in step._asdict().items() if value is not None} for step in steps]
            for steps in self.sub_policies
        ]
        return {"format": FORMAT, **({"about": self.about} if self.about else {}), "sub_policies": sub_policies}

    def save(self, path: str | os.PathLike[str]) -> None:
        """One sub-policy a line, so that the file can be read and edited."""
        document = self.to_json()
        rows = ",\n".join(f"  {json.dumps(steps)}" for steps in document.pop("sub_policies"))
        head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in document.items())
        Path(path).write_text(f'{{\n{head} "sub_policies": [\n{rows}\n ]\n}}\n')

    def uses(self, op: str) -> bool:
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
