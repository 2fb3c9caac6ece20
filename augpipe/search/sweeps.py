"""How far each op can go before it changes or erases the class.

A quota keeps the least bad of every group of candidates, even where all are bad. So before any is drawn, each op is
swept outwards from doing nothing and stopped where the class is first lost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augpipe.policy import Op, Policy, Step
from augpipe.policy.op import Range
from augpipe.progress import Advance
from augpipe.search.guard import Guard, SwapFinder
from augpipe.search.probe import Probe

_LEVELS = {"Rotate": 9, "Posterize": 3}
_USUAL_LEVELS = 5
_VISIBLE_CHANGE, _CHANGE_IMAGES = 1.0, 24  # RMS levels; JPEG's rounding leaves a grey image less colour than this
_HALF_TURN = Step("HorizontalFlip"), Step("VerticalFlip")


class Point(NamedTuple):
    """An op at one value: the model's loss there, and whether the images keep their classes."""

    value: float | None
    loss: float
    safe: bool


class Sweep(NamedTuple):
    """One op, tried across its range. It has no points if it does nothing to these images."""

    op: Op
    points: list[Point]
    limit: str = ""  # why some or all of its range is left out

    @property
    def safe_values(self) -> list[float]:
        return [point.value or 0 for point in self.points if point.safe]

    @property
    def safe_range(self) -> Range | None:
        values = [self.op.neutral, *self.safe_values]
        return (min(values), max(values)) if len(values) > 1 else None

    def draw(self, rng: np.random.Generator) -> Step:
        """A step that always fires, with a safe value."""
        if self.op.name == "Rotate90":
            return Step(self.op.name, 1.0, float(rng.choice(self.safe_values)))
        span = self.safe_range or ()
        value = float(np.exp(rng.uniform(*np.log(span)))) if self.op.reciprocal else rng.uniform(*span)
        return Step(
            self.op.name, 1.0, float(int(value) if self.op.whole else round(value, 4)) if self.op.unit else None
        )


def magnitudes_to_try(op: Op) -> list[list[float | None]]:
    """Values from weak to strong, in each direction that the op can go."""
    if not op.unit:
        return [[None]]
    if op.name == "Rotate90":  # no number of quarter turns is weaker than another
        return [[1.0], [2.0], [3.0]]
    ends = [end for end in (op.wide[1:] if op.signed else op.wide) if end != op.neutral]
    levels = _LEVELS.get(op.name, _USUAL_LEVELS)
    return [np.linspace(op.neutral, end, levels + 1)[1:].round(4).tolist() for end in ends]


def sweep_ops(
    probe: Probe, guard: Guard, swaps: SwapFinder, ops: Sequence[Op], count: int, advance: Advance
) -> list[Sweep]:
    """Each on `count` images. `advance` counts ops."""
    sweeps = {}
    for op in ops:
        sweeps[op.name] = _sweep(probe, guard, swaps, op, count)
        advance(1)
    both_flips = all(step.op in sweeps and sweeps[step.op].safe_range for step in _HALF_TURN)
    if both_flips and guard.informed and (swap := swaps.find(_HALF_TURN)):
        op, (point,), _ = sweeps["VerticalFlip"]
        limit = "after a horizontal flip it turns {!r} into {!r}".format(*swap)
        sweeps[op.name] = Sweep(op, [point._replace(safe=False)], limit)
    return list(sweeps.values())


def _sweep(probe: Probe, guard: Guard, swaps: SwapFinder, op: Op, count: int) -> Sweep:
    directions = [[(Step(op.name, 1.0, value),) for value in values] for values in magnitudes_to_try(op)]
    strongest = Policy(tuple(steps[-1] for steps in directions))
    if probe.change(strongest, np.arange(_CHANGE_IMAGES), each=True).mean(1).max() < _VISIBLE_CHANGE:
        return Sweep(op, [], "it does nothing to these images")
    points, limits = [], []
    for direction in directions:
        verdicts, limit = probe.judge(Policy(tuple(direction)), np.arange(count), each=True), ""
        for steps, loss, kept in zip(direction, verdicts.loss.mean(1).tolist(), guard.keeps_class(verdicts)):
            if not (limit or kept):
                limit = f"{steps[0]} loses the class of many images"
            if not limit and guard.informed and (swap := swaps.find(steps)):
                limit = "{} turns {!r} into {!r}".format(steps[0], *swap)
            points.append(Point(steps[0].value, loss, not limit))
        limits.append(limit)
    return Sweep(op, sorted(points, key=lambda point: point.value or 0), "; ".join(filter(None, limits)))
