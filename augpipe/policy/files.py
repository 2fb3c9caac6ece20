"""Finding a policy by its name or path."""

import json
import os
from pathlib import Path
from typing import Any

from augpipe.errors import UsageError, suggest
from augpipe.policy import published, timm_strings
from augpipe.policy.steps import shown
from augpipe.text import read_text

SMALL_SIDE = 64
BUILT_IN = {
    "default": f"augpipe-small up to {SMALL_SIDE} px, else augpipe-gentle",
    "augpipe-small": "Found by augpipe's search on CIFAR-10",
    "augpipe-gentle": "Small changes of colour and sharpness, for a short fine-tune on any photos",
    "augpipe-photos": "Found by augpipe's search on ImageNet photos, for a long training",
    "autoaugment-cifar10": "AutoAugment for CIFAR-10 (Cubuk et al. 2019)",
    "autoaugment-svhn": "AutoAugment for SVHN",
    "autoaugment-imagenet": "AutoAugment for ImageNet",
    "randaugment": "RandAugment with N=2, M=9 (Cubuk et al. 2020)",
    "rand-m9-mstd0.5-inc1": "RandAugment as timm spells it; other such strings work too",
    "trivialaugment": "TrivialAugment, wide (Müller and Hutter 2021)",
    "none": "Leaves images as they are",
}


def find(policy: str | os.PathLike[str] | None, side: int) -> tuple[Any, str]:
    """The unchecked document of a built-in or a file, and its name. `side` settles what "default" means."""
    name = "none" if policy is None else policy.lower().replace("_", "-") if isinstance(policy, str) else ""
    if name == "default":
        name = "augpipe-small" if side <= SMALL_SIDE else "augpipe-gentle"
    if name in published.BUILDERS:
        return published.BUILDERS[name](), name
    path = Path(str(policy)).expanduser()
    if name.partition("-")[0] == "rand" and not (path.is_file() or name.endswith(".json")):
        return timm_strings.randaugment(name), name
    if name in BUILT_IN:
        return _read(Path(__file__).with_name("builtin") / f"{name}.json", name), name
    if path.is_dir() or not path.exists():  # an empty name is the current folder
        raise UsageError(
            f"Policy '{policy}' is neither a file nor a built-in.{suggest(str(policy), BUILT_IN)} "
            f"Built-ins: {', '.join(BUILT_IN)}."
        )
    return _read(path, path.name), path.name


def _read(path: Path, name: str) -> Any:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if fields.setdefault(key, value) not in [value]:  # by identity too, for NaN
                raise UsageError(f"{name}: one object gives {shown(key)} two different values.")
        return fields

    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=unique_keys, parse_int=_integer)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{name}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}). "
            "JSON has double quotes, no comments and no comma before a closing bracket."
        ) from None
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply to be a policy.") from None


def _integer(digits: str) -> int | float:
    """Python refuses integers of thousands of digits; as floats they reach the range checks."""
    return int(digits) if len(digits) < 100 else float(digits)
