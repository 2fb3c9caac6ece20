"""Crop, resize, shift and flip on the CPU."""

import numpy as np

from augpipe.kernels.cpu_resize import STRIP, resize
from augpipe.kernels.pixels import fill_level, mirrored
from augpipe.kernels.portable import Array, compiled, inlined, u64
from augpipe.kernels.simd import copy_bytes
from augpipe.policy.crops import FILL, FLIP, HEIGHT, LEFT, REFLECT, SHIFT_X, SHIFT_Y, TOP, WIDTH


@compiled
def crop(data: Array, layout: Array, rows: Array, out: Array) -> None:
    height, width = out.shape[1:3]
    scratch = np.empty(height * width * 3, np.uint8)
    for n in range(len(rows)):
        row, pitch = rows[n], layout[n, 2] * 3
        start, length = row[TOP] * pitch + row[LEFT] * 3, (row[HEIGHT] - 1) * pitch + row[WIDTH] * 3
        box, view = data[layout[n, 0] + start :], out[n].reshape(-1)
        if row[HEIGHT] == height and row[WIDTH] == width:
            _place(box, pitch, view, height, width, row)
            continue
        if start + length + STRIP > layout[n, 1] * pitch:  # the resize would read past the image
            padded = np.empty(length + STRIP, np.uint8)
            copy_bytes(padded, 0, box, 0, length)
            box = padded
        if row[SHIFT_X] or row[SHIFT_Y]:
            resize(box, pitch, row[HEIGHT], row[WIDTH], scratch, height, width, False)
            _place(scratch, width * 3, view, height, width, row)
        else:
            resize(box, pitch, row[HEIGHT], row[WIDTH], view, height, width, row[FLIP] != 0)


@compiled
def _place(source: Array, pitch: int, view: Array, height: int, width: int, row: Array) -> None:
    """Copies an image of the view's size into it, shifted and mirrored: first what the shift uncovers."""
    dx, dy = row[SHIFT_X], row[SHIFT_Y]
    first, end = max(0, -dx), min(width, width - dx)
    for y in range(height if dx or dy else 0):
        covered = 0 <= y + dy < height
        for x in range((end if dx > 0 else 0) if covered else 0, (width if dx > 0 else first) if covered else width):
            at = mirrored(y + dy, height) * pitch + mirrored(x + dx, width) * 3
            to = (y * width + (width - 1 - x if row[FLIP] else x)) * 3
            for k in range(3):
                view[u64(to + k)] = source[u64(at + k)] if row[FILL] == REFLECT else fill_level(row[FILL], k)
    for y in range(max(0, -dy), min(height, height - dy)):
        start = (y + dy) * pitch + (first + dx) * 3
        if row[FLIP]:
            copy_reversed(source[start:], view[((y + 1) * width - end) * 3 :], end - first)
        else:
            copy_bytes(view, (y * width + first) * 3, source, start, (end - first) * 3)


@inlined
def copy_reversed(source: Array, target: Array, count: int) -> None:
    """That many pixels, last first."""
    for x in range(count):
        for k in range(3):
            target[u64(3 * x + k)] = source[u64(3 * (count - 1 - x) + k)]
