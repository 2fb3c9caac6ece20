"""How often the kept ops fire, and how large the closing Cutout is.

Candidates are scored with every op firing, which tells them apart soonest. Training on small images wants less
where the classes are easy and hang on small details, so there the intensity is limited to a multiple of the loss on
untouched images.

A model that never saw a grey patch scores Cutout badly, yet training gains much from it. So it does not compete:
it ends every sub-policy.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from augpipe.options import SearchOptions
from augpipe.policy import Policy, Step
from augpipe.policy.steps import SubPolicy
from augpipe.search.probe import Probe
from augpipe.search.sweeps import Sweep

_CUTOUT_LOSS, _POLICY_LOSS = 3, 2.7  # times the loss on untouched images
_LEAST_PROBABILITY = 0.6
_SMALLEST_CUTOUT = 1 / 3  # of the largest
_POSITIONS = np.arange(800)


class Intensity(NamedTuple):
    """The chance of each searched op, that of the closing Cutout, and that Cutout's largest size."""

    probability: float
    cutout: float
    largest_cutout: float

    def at_dose(self, dose: float, options: SearchOptions) -> "Intensity":
        """With those chances lowered that the options leave open."""
        probability = options.probability or round(dose * self.probability, 3)
        return self._replace(
            probability=probability, cutout=self.cutout and (options.cutout or round(dose * self.cutout, 3))
        )

    def applied_to(self, pool: Sequence[SubPolicy]) -> list[SubPolicy]:
        softened = [tuple(step._replace(p=self.probability) for step in steps if self.probability) for steps in pool]
        if not self.cutout:
            return softened
        sizes = (self.largest_cutout * np.linspace(1, _SMALLEST_CUTOUT, len(pool))).round(4).tolist()
        return [(*steps, Step("Cutout", self.cutout, size)) for steps, size in zip(softened, sizes)]


def choose_intensity(
    probe: Probe, clean: float, kept: Sequence[SubPolicy], sweeps: Sequence[Sweep], options: SearchOptions, small: bool
) -> Intensity:
    """For a long training.

    On photos every op fires, which fine-tunes better than the least chance does. They get no Cutout: their random crop
    hides parts too, and the probe does not see that.
    """

    def loss(sub_policies: Sequence[SubPolicy]) -> float:
        return float(probe.judge(Policy(tuple(sub_policies)), _POSITIONS).loss.mean())

    def intensity(probability: float) -> Intensity:
        cutout = options.cutout or round((1 + probability) / 2, 3)
        return Intensity(probability, cutout if largest else 0, largest)

    largest = 0.0
    span = next((sweep.safe_range for sweep in sweeps if sweep.op.name == "Cutout"), None)
    if span and (small if options.cutout is None else options.cutout):
        sizes = np.linspace(_SMALLEST_CUTOUT, 1, 3) * span[1]
        largest = _most_within(_CUTOUT_LOSS * clean, sizes.tolist(), lambda size: loss([(Step("Cutout", 1, size),)]))
    if options.probability or not small:
        return intensity(options.probability or 1.0)
    return intensity(
        _most_within(_POLICY_LOSS * clean, [_LEAST_PROBABILITY, 1], lambda p: loss(intensity(p).applied_to(kept)))
    )


def _most_within(limit: float, amounts: Sequence[float], loss_at: Callable[[float], float]) -> float:
    """Between the first and last of `amounts`."""
    losses = np.maximum.accumulate([loss_at(amount) for amount in amounts])
    return round(float(np.interp(limit, losses, amounts)), 2)
