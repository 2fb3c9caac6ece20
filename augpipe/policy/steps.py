"""The steps of a policy, and checking them with errors that name the place and what may stand there."""

import json
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from augpipe import limits
from augpipe.errors import UsageError, suggest
from augpipe.policy.op import Op
from augpipe.policy.ops import OPS


class Step(NamedTuple):
    """An op by name, the chance that it fires, and its value if it takes one."""

    op: str
    p: float = 1.0
    value: float | None = None

    def __str__(self) -> str:
        return self.op if self.value is None else f"{self.op}({self.value:.4g})"


SubPolicy = tuple[Step, ...]

_BY_LOWER_NAME = {name.lower(): op for name, op in OPS.items()}
# The official Fast AutoAugment code's name for Posterize over another range.
_BY_LOWER_NAME["posterize2"] = replace(OPS["Posterize"], usual=(0, 4))


def find_op(name: Any, place: str) -> Op:
    """The op of that name, in any case. `place` begins the error's message."""
    if op := _BY_LOWER_NAME.get(str(name).strip().lower().replace("_", "")):
        return op
    raise UsageError(f"{place}: unknown op {shown(name)}.{suggest(str(name)[:40], OPS)} Allowed: {', '.join(OPS)}.")


def checked(sub_policies: Any, name: str) -> tuple[SubPolicy, ...]:
    """From lists of `Step`s, of their fields as dicts, or of the official form's [op, probability, level]."""
    if not isinstance(sub_policies, list | tuple) or not sub_policies:
        raise UsageError(f'{name}: expected {{"sub_policies": [...]}} with at least one sub-policy.')
    if len(sub_policies) > limits.SUB_POLICIES:
        raise UsageError(f"{name}: {len(sub_policies):,} sub-policies; the limit is {limits.SUB_POLICIES:,}.")
    return tuple(_sub_policy(steps, f"{name}: sub_policies[{n}]") for n, steps in enumerate(sub_policies))


def _sub_policy(steps: Any, place: str) -> SubPolicy:
    if not isinstance(steps, list | tuple) or isinstance(steps, Step):
        raise UsageError(f"{place} must be a list of ops, not {shown(steps)}.")
    if len(steps) > limits.POLICY_STEPS:
        raise UsageError(f"{place} has {len(steps)} ops; the limit is {limits.POLICY_STEPS}.")
    return tuple(_step(step, f"{place}[{n}]") for n, step in enumerate(steps))


def _step(step: Any, place: str) -> Step:
    name: Any
    if isinstance(step, Step):
        name, p, value = step
    elif isinstance(step, dict):
        for key in step.keys() - set(Step._fields):
            raise UsageError(f"{place}: unknown key {shown(key)}. Allowed: op, p, value.")
        name, p, value = step.get("op"), step.get("p", 1), step.get("value")
    elif isinstance(step, list | tuple) and len(step) == 3:
        name, p, level = step
        op = find_op(name, place)
        value = op.at_level(_number(level, 0, 1, f"{place}: the level of {op.name}")) if op.unit else None
    else:
        raise UsageError(
            f'{place} must be {{"op": ..., "p": ..., "value": ...}} or [op, probability, level], not {shown(step)}.'
        )
    op, p = find_op(name, place), _number(p, 0, 1, f"{place}: p, the probability,")
    if not op.unit:
        return Step(op.name, p)
    value = op.default if value is None else value
    return Step(op.name, p, _number(value, *op.allowed, f"{place}: {op.name}'s value ({op.unit})"))


def _number(value: Any, low: float, high: float, what: str) -> float:
    is_number: bool = isinstance(value, (float, Real)) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        raise UsageError(f"{what} must be a number from {low:g} to {high:g}, not {shown(value)}.")
    return float(value)


def shown(value: Any) -> str:
    """As JSON spells it, and short enough for a message."""
    text = json.dumps(value, default=str, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
