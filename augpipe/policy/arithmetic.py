"""Number types and roundings for ops' functions. They round where Pillow 12 rounds."""

from typing import Any

import numpy as np

f32: Any = np.float32
f64: Any = np.float64
i32: Any = np.int32
i64: Any = np.int64
u8: Any = np.uint8


def truncated(level: float) -> int:
    """Clipped to 0..255 and rounded down."""
    return i32(min(max(level, f32(0)), f32(255)))


def rounded(level: float) -> int:
    """Clipped to 0..255 and rounded to the nearest."""
    return truncated(level + f32(0.5))


def blend(start: int, end: int, share: float) -> int:
    """Pillow's `Image.blend`; a share above 1 goes past `end`."""
    return truncated(f32(start) + share * (f32(end) - f32(start)))


def luma(red: int, green: int, blue: int) -> int:
    """Pillow's grey level."""
    return i32((i32(red) * 19595 + i32(green) * 38470 + i32(blue) * 7471 + 32768) >> 16)
