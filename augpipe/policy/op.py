"""What an op is: a name, a range, and one function of a kind that both devices know how to loop over."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

Range = tuple[float, float]


class Kind(IntEnum):
    """What an op's function takes and returns. `value` is the step's; a level is one channel of one pixel."""

    # Called once an image:
    WARP = 1  # (value, height, width) -> six floats: Pillow's affine map from the output to the input
    BOX = 2  # (value, height, width, x, y) -> left, top, right and bottom to paint grey; x and y are random shares
    HISTOGRAM = 3  # (counts, table, at): fills table[at:at + 256] from one channel's counts[at:at + 256]
    CURVE = 4  # (level, value) -> level; looked up in a table, so it may be costly
    FILTER = 5  # (distance, value) -> weight of a separable filter, which ends where that falls under FAINTEST_TAP

    # Called for every level or pixel:
    LEVEL = 6  # (level, value) -> level
    MEAN = 7  # (level, the image's mean grey level, value) -> level
    NOISE = 8  # (level, a standard normal number, value) -> level
    PARTNER = 9  # (level, another image's level in that place, value) -> level
    STENCIL = 10  # (level, the sum of its 3x3 neighbourhood, value) -> level; the border stays as it is
    COLOUR = 11  # (red, green, blue, value) -> red, green, blue


FAINTEST_TAP = 1 / 1024  # of a filter's weight at distance 0, which is 1


@dataclass(frozen=True)
class Op:
    """One augmentation."""

    name: str
    kind: Kind
    function: Callable[..., Any]
    unit: str = ""  # of its value; empty if it takes none
    usual: Range = (0, 0)  # what a level from 0 to 1 spans: Fast AutoAugment's range, where that has the op
    wide: Range = (0, 0)  # what the matched search and the preview cover
    allowed: Range = (0, 0)  # what a policy may hold
    neutral: float = 0  # the value that changes nothing
    default: float | None = None  # for a step that gives no value
    signed: bool = False  # the value is negated for half of the images
    whole: bool = False  # the value is rounded down
    reciprocal: bool = False  # a value is as strong as one over it, so the search draws its logarithm evenly

    def at_level(self, level: float) -> float | None:
        """The value that a level from 0 to 1 stands for."""
        low, high = self.usual
        return low + level * (high - low) if self.unit else None
