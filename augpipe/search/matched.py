"""Strength-matched selection.

The lowest loss of all belongs to doing nothing, so candidates compete only with others that change the
pixels as much. What survives is as strong as a random policy, and closer to the data.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.policy import Policy
from augpipe.policy.steps import SubPolicy
from augpipe.progress import Advance
from augpipe.search.guard import Guard
from augpipe.search.probe import Probe, Verdicts
from augpipe.search.sweeps import Sweep

_BINS, _BINS_AN_OP, _FEWEST_RIVALS = 10, 3, 5
_STRENGTH_IMAGES = 24
# Successive halving: after this share of the probe images, this share of all who must go has been dropped.
_RUNGS = ((0.2, 0.5), (0.5, 0.8), (1.0, 1.0))


class Candidates(NamedTuple):
    """Every sub-policy that was tried, with its scores and whether it was kept."""

    sub_policies: list[SubPolicy]
    strength: np.ndarray
    loss: np.ndarray
    kept: np.ndarray

    @property
    def survivors(self) -> tuple[SubPolicy, ...]:
        return tuple(compress(self.sub_policies, self.kept))


def draw_candidates(sweeps: Sequence[Sweep], count: int, length: int, rng: np.random.Generator) -> list[SubPolicy]:
    """Different ops in each, so that two safe turns cannot add up to an unsafe one."""
    return [tuple(sweeps[n].draw(rng) for n in rng.permutation(len(sweeps))[:length]) for _ in range(count)]


def passes_needed(count: int, keep: float, images: int) -> int:
    alive = [1, *(1 - (1 - keep) * way for _, way in _RUNGS)]
    shares = np.diff([0, *(share for share, _ in _RUNGS)])
    return int(count * images * (shares * alive[:-1]).sum())


def select(
    probe: Probe, guard: Guard, pool: list[SubPolicy], keep: float, images: int, by_op: bool, advance: Advance
) -> Candidates:
    """By successive halving: the clearly bad are dropped after a few images."""
    strength = probe.change(Policy(tuple(pool)), np.arange(_STRENGTH_IMAGES), each=True).mean(1)
    bins = rivals(pool, strength, by_op)
    seen = Verdicts(*np.full((len(Verdicts._fields), len(pool), images), np.nan, np.float32))
    alive, done = np.ones(len(pool), bool), 0
    for share, way in _RUNGS:
        stop = max(done + 1, round(share * images))
        contenders = Policy(tuple(pool[number] for number in np.flatnonzero(alive)))
        for column, values in zip(seen, probe.judge(contenders, np.arange(done, stop), each=True, advance=advance)):
            column[alive, done:stop] = values
        done, loss = stop, np.nanmean(seen.loss, 1)
        if done == images:  # two safe ops can still be unsafe together
            alive &= guard.keeps_class(seen._replace(right=seen.right == 1))
        for members in bins:
            ranked = members[np.lexsort((loss[members], ~alive[members]))]
            alive[ranked[max(1, round(len(members) * (1 - (1 - keep) * way))) :]] = False
    if not alive.any():
        raise AugpipeError("Every candidate changes the class of these images.")
    # For the report: those dropped early saw only the first images, which may be easier than the rest.
    difficulty = seen.loss[alive].mean(0)
    return Candidates(pool, strength, np.nanmean(seen.loss - difficulty, 1) + difficulty.mean(), alive)


def rivals(pool: Sequence[SubPolicy], strength: np.ndarray, by_op: bool) -> list[np.ndarray]:
    """The candidates that compete with each other: those of like strength, and `by_op` of the same first op too.

    Strength is a poor measure across ops. A shift moves every pixel and changes little that a model sees, so on photos
    shifts would win every bin and turns would lose it, whatever the data.
    """
    order = np.argsort(strength, kind="stable")
    firsts = np.array([steps[0].op for steps in pool])[order]
    if not by_op or len(pool) < _FEWEST_RIVALS * len(set(firsts)):
        return np.array_split(order, min(_BINS, len(pool) // _FEWEST_RIVALS))
    groups = (order[firsts == op] for op in np.unique(firsts))
    return [
        part
        for group in groups
        for part in np.array_split(group, np.clip(len(group) // _FEWEST_RIVALS, 1, _BINS_AN_OP))
    ]
