"""Choosing one window of levels for a dataset of images of more than 8 bits."""

from typing import NamedTuple

import numpy as np

from augpipe.codecs.levels import DeepImage, Window
from augpipe.errors import AugpipeError

_LEVELS_PER_IMAGE = 4096
_BULK = (0.005, 0.995)  # quantiles


class LevelSample(NamedTuple):
    """Some of one image's levels, its lowest and highest among them."""

    levels: np.ndarray
    white: int

    @classmethod
    def of(cls, image: DeepImage) -> "LevelSample":
        levels = (image.levels if image.alpha is None else image.levels[image.alpha > 0]).ravel()
        levels = levels[np.isfinite(levels)] if levels.dtype.kind == "f" else levels
        if len(levels) > _LEVELS_PER_IMAGE:
            chosen = np.random.default_rng(0).integers(len(levels), size=_LEVELS_PER_IMAGE)
            levels = levels[np.append(chosen, [levels.argmin(), levels.argmax()])]
        return cls(levels.astype(np.float64), image.white)


def choose_window(samples: list[LevelSample]) -> Window | None:
    """None if the images fill the range that their type implies."""
    by_white = {
        white: np.concatenate([sample.levels for sample in samples if sample.white == white])
        for white in {sample.white for sample in samples if len(sample.levels)}
    }
    if all(_fills(levels, white) for white, levels in by_white.items()):
        return None
    if len(by_white) > 1 and 1 in by_white and np.abs(by_white[1]).max() <= 1:
        raise AugpipeError(
            "Some images hold floats up to 1 and others integers of more than 8 bits, so no one window of levels suits"
            " them all. Save them in one way, or give --levels LOW:HIGH."
        )
    low, high = _extent(np.concatenate(list(by_white.values())))
    # Levels that nearly fill a number of bits get all of it, since images that were not looked at may.
    top = 2.0 ** int(high).bit_length() - 1
    if low >= 0 and 0.9 * top < high - low and high <= top:
        return 0.0, top
    return low, high if high > low else low + 1


def _fills(levels: np.ndarray, white: int) -> bool:
    if levels.min() < 0 or levels.max() > white:
        return False
    low, high = _extent(levels)
    widened_from_8_bits = white == 65535 and not (levels % 257).any()
    return high - low > white / 2 or high == low or widened_from_8_bits


def _extent(levels: np.ndarray) -> Window:
    """The lowest and highest level, leaving out those that are further from the bulk than the bulk is wide."""
    # The two extremes do not count towards the bulk: either may be a marker for "no data", however common.
    inner = levels[(levels > levels.min()) & (levels < levels.max())]
    low, high = np.quantile(inner, _BULK) if len(inner) else (0, 0)
    if high > low:
        levels = levels[(levels >= low - (high - low)) & (levels <= high + (high - low))]
    return float(levels.min()), float(levels.max())
