"""Every op: its name, its range and its function. docs/design.md shows how to add one.

Numba and `cupyx.jit` compile these functions and those that they call, so they keep to the subset of Python that
kernels/portable.py describes. Each gives Pillow 12's result unless its docstring says otherwise.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from augpipe.policy.arithmetic import blend, f32, f64, i32, i64, luma, rounded, u8
from augpipe.policy.op import Kind, Op

F = TypeVar("F", bound=Callable[..., Any])
Affine = tuple[float, float, float, float, float, float]
Box = tuple[float, float, float, float]

OPS: dict[str, Op] = {}


def op(name: str, kind: Kind, unit: str = "", **fields: Any) -> Callable[[F], F]:
    """Enters a function in `OPS`, with the fields of `Op`. A range that is not given is the narrower one before it."""

    def enter(function: F) -> F:
        wide = fields.setdefault("wide", fields.get("usual", (0, 0)))
        fields.setdefault("allowed", wide)
        OPS[name] = Op(name, kind, function, unit, **fields)
        return function

    return enter


def _either_way(usual: float, wide: float, allowed: float) -> dict[str, Any]:
    return {"usual": (-usual, usual), "wide": (-wide, wide), "allowed": (-allowed, allowed), "signed": True}


_FACTOR: dict[str, Any] = {"unit": "factor", "usual": (0.1, 1.9), "wide": (0.01, 1.99), "allowed": (0, 2), "neutral": 1}


@op("ShearX", Kind.WARP, "slope", **_either_way(0.3, 0.99, 1))
def shear_x(slope: float, height: int, width: int) -> Affine:
    return 1.0, slope, 0.0, 0.0, 1.0, 0.0


@op("ShearY", Kind.WARP, "slope", **_either_way(0.3, 0.99, 1))
def shear_y(slope: float, height: int, width: int) -> Affine:
    return 1.0, 0.0, 0.0, slope, 1.0, 0.0


@op("TranslateX", Kind.WARP, "share of the width", **_either_way(0.45, 0.6, 1))
def translate_x(share: float, height: int, width: int) -> Affine:
    return translate_x_abs(share * width, height, width)


@op("TranslateY", Kind.WARP, "share of the height", **_either_way(0.45, 0.6, 1))
def translate_y(share: float, height: int, width: int) -> Affine:
    return translate_y_abs(share * height, height, width)


@op("TranslateXAbs", Kind.WARP, "pixels", **_either_way(10, 32, 1024) | {"usual": (0, 10)})
def translate_x_abs(pixels: float, height: int, width: int) -> Affine:
    return 1.0, 0.0, np.floor(pixels + 0.5), 0.0, 1.0, 0.0


@op("TranslateYAbs", Kind.WARP, "pixels", **_either_way(10, 32, 1024) | {"usual": (0, 10)})
def translate_y_abs(pixels: float, height: int, width: int) -> Affine:
    return 1.0, 0.0, 0.0, 0.0, 1.0, np.floor(pixels + 0.5)


@op("Rotate", Kind.WARP, "degrees", **_either_way(30, 135, 180))
def rotate(degrees: float, height: int, width: int) -> Affine:
    cos, sin = math.cos(math.radians(-degrees)), math.sin(math.radians(-degrees))
    return cos, sin, (width - cos * width - sin * height) / 2, -sin, cos, (height + sin * width - cos * height) / 2


@op("Rotate90", Kind.WARP, "quarter turns", usual=(1, 3), allowed=(0, 3), default=1, whole=True)
def rotate_90(turns: float, height: int, width: int) -> Affine:
    """Anticlockwise. The image keeps its size, so one that is not square loses its ends."""
    return rotate(90.0 * int(turns), height, width)


@op("HorizontalFlip", Kind.WARP)
def horizontal_flip(value: float, height: int, width: int) -> Affine:
    return -1.0, 0.0, float(width), 0.0, 1.0, 0.0


@op("VerticalFlip", Kind.WARP)
def vertical_flip(value: float, height: int, width: int) -> Affine:
    return 1.0, 0.0, 0.0, 0.0, -1.0, float(height)


@op("AutoContrast", Kind.HISTOGRAM)
def autocontrast(counts: Any, table: Any, at: int) -> None:
    lowest, highest = _used_levels(counts, at)
    scale = f64(255) / f64(max(highest - lowest, 1))
    for level in range(256):
        mapped = i64(f64(level) * scale - f64(lowest) * scale) if highest > lowest else i64(level)
        table[at + level] = u8(min(max(mapped, 0), 255))


@op("Equalize", Kind.HISTOGRAM)
def equalize(counts: Any, table: Any, at: int) -> None:
    _, highest = _used_levels(counts, at)
    total = i64(0)
    for level in range(highest):
        total += i64(counts[at + level])
    step = total // 255
    below = step // 2
    for level in range(256):
        table[at + level] = u8(min(below // step, 255) if step > 0 else i64(level))
        below += i64(counts[at + level])


def _used_levels(counts: Any, at: int) -> tuple[int, int]:
    lowest, highest = 255, 0
    for level in range(256):
        if counts[at + level] > 0:
            lowest = min(lowest, level)
            highest = level
    return lowest, highest


@op("Invert", Kind.LEVEL)
def invert(level: int, value: float) -> int:
    return i32(255 - level)


@op("Solarize", Kind.LEVEL, "threshold", usual=(0, 256), neutral=256)
def solarize(level: int, threshold: float) -> int:
    return i32(255 - level) if f32(level) >= threshold else level


@op("SolarizeAdd", Kind.LEVEL, "levels", usual=(0, 110), allowed=(0, 128), whole=True)
def solarize_add(level: int, added: float) -> int:
    """timm's: brightens the levels under 128."""
    return i32(level + i32(added)) if level < 128 else level


@op("Posterize", Kind.LEVEL, "bits kept", usual=(4, 8), wide=(2, 8), allowed=(0, 8), neutral=8, whole=True)
def posterize(level: int, bits: float) -> int:
    return i32(level & (0xFF00 >> i32(bits)))


@op("Brightness", Kind.LEVEL, **_FACTOR)
def brightness(level: int, factor: float) -> int:
    return blend(0, level, factor)


@op("Contrast", Kind.MEAN, **_FACTOR)
def contrast(level: int, mean: int, factor: float) -> int:
    return blend(mean, level, factor)


@op("Gamma", Kind.CURVE, "exponent", usual=(0.5, 2), wide=(0.25, 4), allowed=(0.1, 10), neutral=1, reciprocal=True)
def gamma(level: int, exponent: float) -> int:
    """Above 1 it darkens, as torchvision's `adjust_gamma` does."""
    return rounded(f32(255) * (f32(level) / f32(255)) ** exponent)


@op("Color", Kind.COLOUR, **_FACTOR)
def color(red: int, green: int, blue: int, factor: float) -> tuple[int, int, int]:
    grey = luma(red, green, blue)
    return blend(grey, red, factor), blend(grey, green, factor), blend(grey, blue, factor)


@op("Hue", Kind.COLOUR, "turns", usual=(-0.1, 0.1), wide=(-0.5, 0.5))
def hue(red: int, green: int, blue: int, turns: float) -> tuple[int, int, int]:
    """In floats, as `colorsys`: Pillow's 8-bit HSV changes colours even at zero."""
    r, g, b = f32(red), f32(green), f32(blue)
    top = max(r, max(g, b))
    chroma = top - min(r, min(g, b))
    # The hue, in units of which the circle holds six times `chroma`: that needs no division.
    angle = g - b if top == r else b - r + f32(2) * chroma if top == g else r - g + f32(4) * chroma
    angle += f32(6) * turns * chroma
    return _primary(angle, 0, top, chroma), _primary(angle, 2, top, chroma), _primary(angle, 4, top, chroma)


def _primary(angle: float, sixths: int, top: float, chroma: float) -> int:
    """A channel is full within a sixth of the circle from its own hue, and fades over the next sixth."""
    away = abs(angle - f32(sixths) * chroma)
    away = min(away, abs(f32(6) * chroma - away))
    return rounded(top - min(max(away - chroma, f32(0)), chroma))


@op("Sharpness", Kind.STENCIL, **_FACTOR)
def sharpness(level: int, neighbourhood: int, factor: float) -> int:
    smooth = i32(f32(i32(neighbourhood + 4 * level + 6)) * f32(1 / 13) + f32(0.01))  # the centre counts five times
    return blend(smooth, level, factor)


@op("GaussianBlur", Kind.FILTER, "sigma in pixels", usual=(0, 2), wide=(0, 4), allowed=(0, 16))
def gaussian_blur(distance: int, sigma: float) -> float:
    """SciPy's `gaussian_filter` with the edge repeated; Pillow approximates it with boxes."""
    deviations = f32(distance) / max(sigma, f32(1e-3))
    return f32(math.e) ** (f32(-0.5) * deviations * deviations)


@op("GaussianNoise", Kind.NOISE, "sigma in levels", usual=(0, 20), wide=(0, 50), allowed=(0, 255))
def gaussian_noise(level: int, normal: float, sigma: float) -> int:
    """Each channel of each pixel gets its own."""
    return rounded(f32(level) + sigma * normal)


@op("Cutout", Kind.BOX, "share of the width", usual=(0, 0.2), wide=(0, 0.6), allowed=(0, 1))
def cutout(share: float, height: int, width: int, x: float, y: float) -> Box:
    return cutout_abs(share * width, height, width, x, y) if share > 0 else (0.0, 0.0, -1.0, -1.0)


@op("CutoutAbs", Kind.BOX, "pixels", usual=(0, 20), wide=(0, 32), allowed=(0, 1024))
def cutout_abs(side: float, height: int, width: int, x: float, y: float) -> Box:
    """Fast AutoAugment's, which includes the right and bottom edge: a side of 0 still paints one pixel."""
    left, top = np.floor(max(x * width - side / 2, 0.0)), np.floor(max(y * height - side / 2, 0.0))
    return left, top, np.floor(left + side), np.floor(top + side)


@op("SamplePairing", Kind.PARTNER, "partner's weight", usual=(0, 0.4), allowed=(0, 0.5))
def sample_pairing(level: int, partner: int, weight: float) -> int:
    return blend(level, partner, weight)
