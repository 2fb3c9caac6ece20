"""How far each op can go before it changes or erases the class.

A quota by strength keeps the least bad of every bin, even where all are bad. So before any candidate is
drawn, each op is swept outwards from doing nothing and stopped where the class is first lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augpipe.policy import Op, Policy, Step
from augpipe.policy.op import Range
from augpipe.progress import Advance
from augpipe.search.probe import Probe, Verdicts

_LEVELS, _ROTATION_LEVELS = 5, 9
_ERASED_BELOW = 0.25  # of the model's lead over chance
_CHANGED_ABOVE = 0.25  # of all images, taken with confidence for another class
_ONE_CLASS_CHANGED_ABOVE, _ENOUGH_OF_A_CLASS = 0.75, 8  # as when a 6 becomes a 9


class Point(NamedTuple):
    """An op at one value: the model's loss there, and whether the images keep their classes."""

    value: float | None
    loss: float
    safe: bool


class Sweep(NamedTuple):
    """One op, tried across its range."""

    op: Op
    points: list[Point]

    @property
    def safe_range(self) -> Range | None:
        values = [self.op.neutral, *(point.value or 0 for point in self.points if point.safe)]
        return (min(values), max(values)) if len(values) > 1 else None


class Guard:
    """Tells whether augmented images keep their classes, from the model's verdicts before and after."""

    def __init__(self, probe: Probe, count: int) -> None:
        self._clean = probe.judge(Policy.load(None), np.arange(count))
        self._labels = probe.data.labels[np.arange(count) % len(probe.data)]
        self._chance = 1 / len(probe.data.classes)
        self.informed = self._clean.right.mean() > self._chance + 0.1 * (1 - self._chance)
        self._sure = np.quantile(self._clean.confidence[self._clean.right], 0.25) if self.informed else 1

    def keeps_class(self, verdicts: Verdicts) -> np.ndarray:
        """For each row of verdicts, which are on the first of the images that this guard has seen untouched."""
        count = verdicts.right.shape[1]
        known = self._clean.right[:count]
        if not (self.informed and known.any()):
            return np.ones(len(verdicts.right), bool)
        right, labels = verdicts.right[:, known], self._labels[:count][known]
        changed = ~right & (verdicts.confidence[:, known] >= self._sure)
        safe = (right.mean(1) - self._chance >= _ERASED_BELOW * (1 - self._chance)) & (
            changed.mean(1) <= _CHANGED_ABOVE
        )
        for label in np.flatnonzero(np.bincount(labels) >= _ENOUGH_OF_A_CLASS):
            safe &= changed[:, labels == label].mean(1) <= _ONE_CLASS_CHANGED_ABOVE
        return safe


def magnitudes_to_try(op: Op) -> list[list[float | None]]:
    """Values from weak to strong, in each direction that the op can go."""
    if not op.unit:
        return [[None]]
    ends = [end for end in (op.wide[1:] if op.signed else op.wide) if end != op.neutral]
    levels = {"Rotate": _ROTATION_LEVELS, "Posterize": 3}.get(op.name, _LEVELS)
    return [np.linspace(op.neutral, end, levels + 1)[1:].round(4).tolist() for end in ends]


def sweep(probe: Probe, guard: Guard, ops: Sequence[Op], count: int, advance: Advance) -> list[Sweep]:
    sweeps = []
    for op in ops:
        points: list[Point] = []
        for values in magnitudes_to_try(op):
            policy = Policy(tuple((Step(op.name, 1.0, value),) for value in values))
            verdicts = probe.judge(policy, np.arange(count), each=True, advance=advance)
            safe = np.logical_and.accumulate(guard.keeps_class(verdicts))
            points += map(Point, values, verdicts.loss.mean(1).tolist(), safe.tolist())
        sweeps.append(Sweep(op, sorted(points, key=lambda point: point.value or 0)))
    return sweeps
