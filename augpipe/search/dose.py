"""How much augmentation a training of a given length pays for.

A policy slows the fitting of the training images, and repays that only once the model would have begun to memorise
them. So the rule counts how often it sees each, and fewer images are memorised sooner. docs/accuracy.md has the
measurements.
"""

from typing import NamedTuple

import numpy as np

from augpipe.policy.crops import Scale

PHOTO_CROP: Scale = (0.5, 1.0)

_PHOTOS, _EPOCHS = (100, 300), (24, 64)  # so many photos need no policy for so long


class DoseRule(NamedTuple):
    """No policy up to `start` epochs, and then equal steps for each doubling of the length."""

    start: int

    @staticmethod
    def of(images: int, small: bool) -> "DoseRule":
        """`small` images train a model from scratch, which gains from a policy early however many they are."""
        return DoseRule(_EPOCHS[0] if small else round(np.interp(images, _PHOTOS, _EPOCHS)))

    @property
    def full(self) -> int:
        """The epochs from which the dose is 1."""
        return 4 * self.start

    def dose(self, epochs: int | None) -> float:
        """From 0 to 1. None stands for a long training."""
        return round(float(np.interp(np.log(epochs or self.full), np.log([self.start, self.full]), [0, 1])), 2)
