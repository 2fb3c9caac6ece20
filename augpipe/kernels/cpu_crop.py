"""Crop, resize, shift and flip on the CPU."""

import numpy as np

from augpipe.kernels.pixels import fill_level, filter_span, filter_weight, mirrored
from augpipe.kernels.portable import Array, compiled, f32, inlined, u64
from augpipe.kernels.simd import add_weighted_quad, copy_bytes, rounding_quad, store_quad
from augpipe.policy.crops import FILL, FLIP, HEIGHT, LEFT, REFLECT, SHIFT_X, SHIFT_Y, TOP, WIDTH

_BAND = 4  # rows filtered together, so that they share each column's weights


@compiled
def crop(data: Array, layout: Array, rows: Array, out: Array) -> None:
    height, width = out.shape[1:3]
    scratch = np.empty(height * width * 3, np.uint8)
    for n in range(len(rows)):
        row, pitch = rows[n], layout[n, 2] * 3
        box = data[layout[n, 0] + row[TOP] * pitch + row[LEFT] * 3 :]
        view = out[n].reshape(-1)
        if row[HEIGHT] == height and row[WIDTH] == width:
            _place(box, pitch, view, height, width, row)
        elif row[SHIFT_X] or row[SHIFT_Y]:
            _resize(box, pitch, row[HEIGHT], row[WIDTH], scratch, height, width, False)
            _place(scratch, width * 3, view, height, width, row)
        else:
            _resize(box, pitch, row[HEIGHT], row[WIDTH], view, height, width, row[FLIP] != 0)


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


@compiled
def _weights(source: int, target: int) -> tuple[Array, Array]:
    """Each output position's first tap and weights. All get as many taps, so that loops do not vary."""
    taps = 1
    for position in range(target):
        first, end, _, _ = filter_span(position, source, target)
        taps = max(taps, end - first)
    firsts, weights = np.empty(target, np.int64), np.empty((target, taps), np.float32)
    for position in range(target):
        first, end, centre, slope = filter_span(position, source, target)
        firsts[position] = first = min(first, source - taps)
        total = f32(0)
        for tap in range(taps):
            weights[position, tap] = filter_weight(first + tap, centre, slope)
            total += weights[position, tap]
        for tap in range(taps):
            weights[position, tap] /= total
    return firsts, weights


@compiled
def _resize(box: Array, pitch: int, box_h: int, box_w: int, view: Array, h: int, w: int, flip: bool) -> None:
    tops, down = _weights(box_h, h)
    lefts, across = _weights(box_w, w)
    length, stride = box_w * 3, w * 3 + 1  # a quad reaches one element past its pixel
    span = length + 1
    lines, band = np.zeros(_BAND * span, np.float32), np.empty(_BAND * stride, np.uint8)
    for top in range(0, h, _BAND):
        rows = min(_BAND, h - top)
        for k in range(rows):
            _filter_down(box, tops[top + k] * pitch, pitch, down[top + k], lines[k * span :], length)
        for x in range(w):
            column = u64(w - 1 - x if flip else x)
            a = b = c = d = rounding_quad()
            at = lefts[column] * 3
            for tap in range(across.shape[1]):
                weight = across[column, u64(tap)]
                a = add_weighted_quad(lines, at, weight, a)
                b = add_weighted_quad(lines, at + span, weight, b)
                c = add_weighted_quad(lines, at + 2 * span, weight, c)
                d = add_weighted_quad(lines, at + 3 * span, weight, d)
                at += 3
            store_quad(band, 3 * x, a)
            store_quad(band, 3 * x + stride, b)
            store_quad(band, 3 * x + 2 * stride, c)
            store_quad(band, 3 * x + 3 * stride, d)
        for k in range(rows):
            copy_bytes(view, (top + k) * w * 3, band, k * stride, w * 3)


@inlined
def _filter_down(box: Array, start: int, pitch: int, weights: Array, line: Array, length: int) -> None:
    """Two taps a pass; an odd last one is paired with itself at weight zero."""
    for tap in range(0, len(weights), 2):
        other = min(tap + 1, len(weights) - 1)
        upper, lower = box[start + tap * pitch :], box[start + other * pitch :]
        a, b = weights[tap], weights[other] if other > tap else f32(0)
        if tap:
            for i in range(length):
                line[i] += a * f32(upper[i]) + b * f32(lower[i])
        else:
            for i in range(length):
                line[i] = a * f32(upper[i]) + b * f32(lower[i])
