"""Which part of its source each view shows."""

from typing import Literal

import numpy as np

from augpipe.policy.randomness import Purpose, below, uniform

Crop = Literal["random", "center", "pad", "none"]

# A box, scaled to the output's size, then shifted over a black ground, then perhaps mirrored.
LEFT, TOP, WIDTH, HEIGHT, SHIFT_X, SHIFT_Y, FLIP = range(7)

_AREA = (0.08, 1.0)
_ASPECT = 4 / 3
_TRIES = 10
_CENTER_SHARE = 0.875  # as in resizing to 256 and cutting out 224
_PAD_SHARE = 1 / 8  # 4 pixels at 32


def draw_crops(crop: Crop, flip: bool, keys: np.ndarray, shapes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One row for each key and its source's (height, width)."""
    numbers = uniform(keys, Purpose.CROP, 3 + (2 * _TRIES if crop == "random" else 0))
    whole = shapes[:, ::-1].astype(np.int64)
    rows = np.zeros((len(keys), 7), np.int64)
    if crop == "random":
        sides = _random_sides(whole, numbers[:, 3:].reshape(-1, 2, _TRIES), size[1] / size[0])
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
    return rows


def spare_detail(crop: Crop, shape: tuple[int, int], size: tuple[int, int]) -> float:
    """By how much a source can shrink and leave a usual crop twice the output's size, and any crop as large."""
    if crop == "random":
        return float(np.sqrt(_AREA[0] / _ASPECT * shape[0] * shape[1] / (size[0] * size[1])))
    return min(shape[0] / size[0], shape[1] / size[1]) * (_CENTER_SHARE if crop == "center" else 1) / 2


def _random_sides(whole: np.ndarray, numbers: np.ndarray, shape: float) -> np.ndarray:
    """Inception's crop: the first of ten tries that fits, with aspects around the output's `shape`."""
    area = whole.prod(1, keepdims=True) * (_AREA[0] + numbers[:, 0] * (_AREA[1] - _AREA[0]))
    aspect = shape * _ASPECT ** (2 * numbers[:, 1] - 1)
    tries = np.rint(np.sqrt(np.stack([area * aspect, area / aspect], -1))).astype(np.int64)
    fits = ((tries >= 1) & (tries <= whole[:, None])).all(-1)
    nearest = np.clip(whole[:, 0] / whole[:, 1], shape / _ASPECT, shape * _ASPECT)
    first = tries[np.arange(len(whole)), fits.argmax(1)]
    return np.where(fits.any(1)[:, None], first, _largest(whole, nearest, 1))


def _largest(whole: np.ndarray, aspect: np.ndarray | float, share: float) -> np.ndarray:
    """`share` of the largest box of that aspect inside each image."""
    width = np.minimum(whole[:, 0], whole[:, 1] * aspect) * share
    return np.clip(np.rint(np.stack([width, width / aspect], -1)).astype(np.int64), 1, whole)
