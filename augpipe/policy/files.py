"""Reading policies, with errors that name the place and what may stand there."""

import json
import os
from pathlib import Path
from typing import Any

from augpipe import limits
from augpipe.errors import UsageError, suggest
from augpipe.policy import published
from augpipe.policy.ops import OPS, Op
from augpipe.policy.policy import FORMAT, Policy, Step, SubPolicy
from augpipe.text import read_text

SMALL_SIDE = 64
BUILT_IN = {
    "default": f"augpipe-small up to {SMALL_SIDE} px, else augpipe-photos",
    "augpipe-small": "Found by augpipe's search on CIFAR-10",
    "augpipe-photos": "Found by augpipe's search on ImageNet photos",
    "autoaugment-cifar10": "AutoAugment for CIFAR-10 (Cubuk et al. 2019)",
    "autoaugment-svhn": "AutoAugment for SVHN",
    "autoaugment-imagenet": "AutoAugment for ImageNet",
    "randaugment": "RandAugment with N=2, M=9 (Cubuk et al. 2020)",
    "trivialaugment": "TrivialAugment, wide (Müller and Hutter 2021)",
    "none": "Leaves images as they are",
}

_OPS_BY_LOWER_NAME = {name.lower(): op for name, op in OPS.items()}


def load(policy: str | os.PathLike[str] | None, side: int) -> Policy:
    name = "none" if policy is None else policy.lower().replace("_", "-") if isinstance(policy, str) else ""
    if name == "default":
        name = "augpipe-small" if side <= SMALL_SIDE else "augpipe-photos"
    if name in published.BUILDERS:
        return Policy(published.BUILDERS[name](), name)
    if name in BUILT_IN:
        return _read(Path(__file__).with_name("builtin") / f"{name}.json", name)
    path = Path(str(policy)).expanduser()
    if not path.exists():
        raise UsageError(
            f"Policy '{policy}' is neither a file nor a built-in.{suggest(str(policy), BUILT_IN)} "
            f"Built-ins: {', '.join(BUILT_IN)}."
        )
    return _read(path, path.name)


def _read(path: Path, name: str) -> Policy:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if fields.setdefault(key, value) not in [value]:  # by identity too, for NaN
                raise UsageError(f"{name}: one object gives {_shown(key)} two different values.")
        return fields

    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=unique_keys, parse_int=_integer)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{name}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}). "
            "JSON has double quotes, no comments and no comma before a closing bracket."
        ) from None
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply to be a policy.") from None
    return parse(document, name)


def _integer(digits: str) -> int | float:
    """Python refuses integers of thousands of digits; as floats they reach the range checks."""
    return int(digits) if len(digits) < 100 else float(digits)


def parse(document: Any, name: str) -> Policy:
    about: dict[str, Any] = {}
    if isinstance(document, dict):
        if document.get("format", FORMAT) not in (FORMAT, str(FORMAT)):
            raise UsageError(f"{name}: format is {_shown(document['format'])}; this version of augpipe reads {FORMAT}.")
        about = document["about"] if isinstance(document.get("about"), dict) else {}
        document = document.get("sub_policies")
    if not isinstance(document, list | tuple) or not document:
        raise UsageError(f'{name}: expected {{"sub_policies": [...]}} with at least one sub-policy.')
    if len(document) > limits.SUB_POLICIES:
        raise UsageError(f"{name}: {len(document):,} sub-policies; the limit is {limits.SUB_POLICIES:,}.")
    parsed = (_sub_policy(steps, f"{name}: sub_policies[{n}]") for n, steps in enumerate(document))
    return Policy(tuple(parsed), name, about)


def _sub_policy(steps: Any, place: str) -> SubPolicy:
    if not isinstance(steps, list | tuple):
        raise UsageError(f"{place} must be a list of ops, not {_shown(steps)}.")
    if len(steps) > limits.POLICY_STEPS:
        raise UsageError(f"{place} has {len(steps)} ops; the limit is {limits.POLICY_STEPS}.")
    return tuple(_step(step, f"{place}[{n}]") for n, step in enumerate(steps))


def _step(step: Any, place: str) -> Step:
    if isinstance(step, Step):
        step = step._asdict()
    if isinstance(step, list | tuple) and len(step) == 3:
        op = find_op(step[0], place)
        level = _number(step[2], 0, 1, f"{place}: the level of {op.name}") if op.unit else 0
        return Step(op.name, _number(step[1], 0, 1, f"{place}: the probability"), op.at_level(level))
    if not isinstance(step, dict):
        raise UsageError(
            f'{place} must be {{"op": ..., "p": ..., "value": ...}} or [op, probability, level], not {_shown(step)}.'
        )
    for key in step.keys() - set(Step._fields):
        raise UsageError(f"{place}: unknown key {_shown(key)}. Allowed: op, p, value.")
    op = find_op(step.get("op"), place)
    p = _number(step.get("p", 1), 0, 1, f"{place}: p, the probability,")
    if not op.unit:
        return Step(op.name, p)
    return Step(op.name, p, _number(step.get("value"), *op.allowed, f"{place}: {op.name}'s value ({op.unit})"))


def find_op(name: Any, place: str) -> Op:
    if op := _OPS_BY_LOWER_NAME.get(str(name).strip().lower().replace("_", "")):
        return op
    raise UsageError(f"{place}: unknown op {_shown(name)}.{suggest(str(name)[:40], OPS)} Allowed: {', '.join(OPS)}.")


def _number(value: Any, low: float, high: float, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise UsageError(f"{what} must be a number from {low:g} to {high:g}, not {_shown(value)}.")
    return float(value)


def _shown(value: Any) -> str:
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
