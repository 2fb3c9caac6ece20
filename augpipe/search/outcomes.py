"""Test errors, and which differences between them are more than noise."""

from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

# Student's t at 97.5%, by one over the degrees of freedom. It is nearly straight between these.
_T = (0, 0.1, 0.2, 0.25, 1 / 3, 0.5, 1), (1.96, 2.23, 2.57, 2.78, 3.18, 4.30, 12.71)


class Outcome(NamedTuple):
    """The test errors of one way to train, and how it compares with no policy."""

    arm: str
    errors: list[float]  # test error in percent, for each seed
    gain: float = 0.0  # points of error under no policy's
    noise: float | None = None  # half the width of the gain's 95% interval; None for no policy, and with one seed
    crop: str = ""  # the crop and flips that it trained with

    @property
    def mean(self) -> float:
        """Over the seeds."""
        return fmean(self.errors)

    @property
    def spread(self) -> float | None:
        """The standard deviation over the seeds; None with one."""
        return stdev(self.errors) if len(self.errors) > 1 else None

    @property
    def verdict(self) -> str | None:
        """Against no policy: "better", "worse" or "within the noise". None where `noise` is."""
        if self.noise is None:
            return None
        return "within the noise" if abs(self.gain) <= self.noise else "better" if self.gain > 0 else "worse"


def compare(arm: str, wrong: np.ndarray, baseline: np.ndarray, crop: str = "") -> Outcome:
    """`wrong` and `baseline` tell, for each seed and test image, whether the model erred."""
    gains = 100 * (baseline.astype(float) - wrong)
    noise = None if wrong is baseline or min(gains.shape) < 2 else round(_margin(gains), 2)
    return Outcome(arm, (100 * wrong.mean(1)).round(2).tolist(), round(float(gains.mean()), 2), noise, crop)


def _margin(gains: np.ndarray) -> float:
    """Seeds and test images are both samples. An analysis of variance tells what each adds to the mean's error."""
    seeds, images = gains.shape
    by_seed, by_image = gains.mean(1), gains.mean(0)
    rest = gains - by_seed[:, None] - by_image + gains.mean()
    in_both = np.square(rest).sum() / ((seeds - 1) * (images - 1)) / gains.size
    of_seeds, of_images = max(by_seed.var(ddof=1) / seeds - in_both, 0), by_image.var(ddof=1) / images
    t_seeds, t_images = np.interp([1 / (seeds - 1), 1 / (images - 1)], *_T)
    return float(np.sqrt(t_seeds**2 * of_seeds + t_images**2 * of_images))
