"""Which part of its source each view shows."""

from typing import Literal

import numpy as np

from augpipe.policy.randomness import Purpose, below, uniform

Crop = Literal["random", "center", "pad", "none"]
Fill = tuple[int, int, int] | Literal["reflect"]
Scale = tuple[float, float]  # the least and the most of its source's area that a random crop shows

# The columns of a crop: a box, scaled to the output's size, then shifted over the fill, then perhaps mirrored.
LEFT, TOP, WIDTH, HEIGHT, SHIFT_X, SHIFT_Y, FLIP, FILL = range(8)

BLACK: Fill = (0, 0, 0)
REFLECT = -1
USUAL_SCALE: Scale = (0.08, 1.0)

_ASPECT = 4 / 3
_TRIES = 10
_CENTER_SHARE = 0.875  # as in resizing to 256 and cutting out 224
_PAD_SHARE = 1 / 8  # 4 pixels at 32


def fill_code(fill: Fill) -> int:
    """One number for the kernels: `REFLECT`, or red, green and blue from the lowest byte up."""
    return REFLECT if fill == "reflect" else int.from_bytes(fill, "little")


def draw_crops(
    crop: Crop,
    flip: bool,
    keys: np.ndarray,
    shapes: np.ndarray,
    size: tuple[int, int],
    scale: Scale = USUAL_SCALE,
    fill: Fill = BLACK,
) -> np.ndarray:
    """One row for each key and its source's (height, width)."""
    numbers = uniform(keys, Purpose.CROP, 3 + (2 * _TRIES if crop == "random" else 0))
    whole = shapes[:, ::-1].astype(np.int64)
    rows = np.zeros((len(keys), 8), np.int64)
    if crop == "random":
        sides = _random_sides(whole, numbers[:, 3:].reshape(-1, 2, _TRIES), size[1] / size[0], scale)
        rows[:, [LEFT, TOP]] = below(numbers[:, :2], whole - sides + 1)
    elif crop == "center":
        sides = _largest(whole, size[1] / size[0], _CENTER_SHARE)
        rows[:, [LEFT, TOP]] = (whole - sides) // 2
    else:
        sides = whole
    if crop == "pad":
        reach = np.ceil(np.array(size[::-1]) * _PAD_SHARE).astype(np.int64)
        rows[:, [SHIFT_X, SHIFT_Y]] = below(numbers[:, :2], 2 * reach + 1) - reach
    rows[:, [WIDTH, HEIGHT]] = sides
    rows[:, FLIP] = flip & (numbers[:, 2] < 0.5)
    rows[:, FILL] = fill_code(fill)
    return rows


def spare_detail(crop: Crop, shape: tuple[int, int], size: tuple[int, int], scale: Scale = USUAL_SCALE) -> float:
    """By how much a source can shrink and leave a usual crop twice the output's size, and any crop as large."""
    if crop == "random":
        area = min(scale[0], (scale[0] + scale[1]) / 2 / 4) * shape[0] * shape[1]
        return float(np.sqrt(area / _ASPECT / (size[0] * size[1])))
    return min(shape[0] / size[0], shape[1] / size[1]) * (_CENTER_SHARE if crop == "center" else 1) / 2


def _random_sides(whole: np.ndarray, numbers: np.ndarray, shape: float, scale: Scale) -> np.ndarray:
    """Inception's crop: the first of ten tries that fits, with aspects around the output's `shape`."""
    area = whole.prod(1, keepdims=True) * (scale[0] + numbers[:, 0] * (scale[1] - scale[0]))
    aspect = shape * _ASPECT ** (2 * numbers[:, 1] - 1)
    tries = np.rint(np.sqrt(np.stack([area * aspect, area / aspect], -1))).astype(np.int64)
    fits = ((tries >= 1) & (tries <= whole[:, None])).all(-1)
    nearest = np.clip(whole[:, 0] / whole[:, 1], shape / _ASPECT, shape * _ASPECT)
    first = tries[np.arange(len(whole)), fits.argmax(1)]
    largest = _largest(whole, nearest, 1)
    share = np.sqrt(np.minimum(scale[1] * whole.prod(1) / largest.prod(1), 1))  # the fallback too keeps under the most
    return np.where(fits.any(1)[:, None], first, _largest(whole, nearest, share))


def _largest(whole: np.ndarray, aspect: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    """`share` of the largest box of that aspect inside each image."""
    width = np.minimum(whole[:, 0], whole[:, 1] * aspect) * share
    return np.clip(np.rint(np.stack([width, width / aspect], -1)).astype(np.int64), 1, whole)
