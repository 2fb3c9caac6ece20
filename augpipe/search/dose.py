"""How much augmentation a training of a given length pays for.

A policy slows the fitting of the training images, and repays that only once the model would have begun to memorise
them. So the rule counts how often it sees each. docs/accuracy.md has the measurements.
"""

import numpy as np

from augpipe.policy.crops import Scale

FREE_OF_POLICY, FULL_DOSE = 24, 96  # epochs
PHOTO_CROP: Scale = (0.5, 1.0)


def dose(epochs: int | None) -> float:
    """From 0, no policy, to 1, in equal steps for each doubling of the length. None stands for a long training."""
    if epochs is None:
        return 1.0
    return round(float(np.interp(np.log(epochs), np.log([FREE_OF_POLICY, FULL_DOSE]), [0, 1])), 2)
