"""Pillow's antialiased bilinear resize on the CPU.

It filters down and then across, a band of 16 output rows at a time. In between the band is transposed, so that across
too each instruction works on 16 neighbours in memory. Only its latest columns are kept, in a ring that stays in the
first-level cache.
"""

from collections.abc import Sequence

import numpy as np

from augpipe.kernels.pixels import filter_span, filter_weight
from augpipe.kernels.portable import Array, compiled, f32, i32, i64, u8, u64
from augpipe.kernels.simd import copy_bytes, leading_zeros, prefetch
from augpipe.kernels.vectors import Memory, Vector, repeat, specialised, transposed, vectorised

_BAND = 16
_USUAL_TAPS = 2, 3, 4  # of a box that is at most twice the output
STRIP = 4 * _BAND  # levels of a row that are filtered down together; so many may be read past the box's last


@compiled
def resize(box: Array, pitch: int, box_h: int, box_w: int, view: Array, h: int, w: int, flip: bool) -> None:
    """From flat RGB whose rows lie `pitch` apart, to the flat `view`."""
    tops, down = _weights(box_h, h)
    lefts, across = _weights(box_w, w)
    taps_down, taps_across, padded_w = down.shape[1], across.shape[1], -(-w // _BAND) * _BAND
    ring = 1 << 64 - leading_zeros(u64(taps_across + STRIP // 2))  # in pixels: the taps and one strip fit
    strip, columns, pixels = _aligned(_BAND * STRIP), _aligned(3 * ring * _BAND), _aligned(padded_w * _BAND).view(i32)
    band = np.empty(_BAND * padded_w * 3, np.uint8)
    for top in range(0, h, _BAND):
        rows, x, to = min(_BAND, h - top), 0, 0
        for start in range(0, 3 * box_w, STRIP):
            for k in range(rows):
                y = u64(top + k)
                _filter_down(box, tops[y] * pitch + start, pitch, down, i64(y) * taps_down, taps_down, strip, k * STRIP)
            for part in range(0, STRIP, _BAND):
                _transpose_strip(strip, part, columns, (to + part) * _BAND)
            to = 0 if to + STRIP == 3 * ring else to + STRIP
            while x < w and 3 * (lefts[u64(x)] + taps_across) <= start + STRIP:
                place = w - 1 - x if flip else x
                _filter_across(columns, ring, lefts[u64(x)], across, x * taps_across, taps_across, pixels, place)
                prefetch(view, 3 * (top * w + x * rows))  # the band's place in the output, which is in no cache
                x += 1
        for x in range(0, w, _BAND):
            _transpose_pixels(pixels, x, band, padded_w * 3)
        for k in range(rows):
            copy_bytes(view, (top + k) * w * 3, band, k * padded_w * 3, w * 3)


@compiled
def _aligned(count: int) -> Array:
    """Zeros that start on a cache line, so that no vector lies in two."""
    floats = np.zeros(count + _BAND, np.float32)
    return floats[-i64(floats.ctypes.data) // 4 % _BAND :][:count]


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


@vectorised
def _filter_down(
    box: Memory, start: Vector, pitch: Vector, weights: Memory, first: Vector, taps: Vector, strip: Memory, to: Vector
) -> None:
    """Taps are added in pairs, and then an odd last one."""

    def weighted(tap: Vector) -> list[Vector]:
        levels = (box.load(start + tap * pitch + part, _BAND) for part in range(0, STRIP, _BAND))
        return [part.to(i32).to(f32) * weights.load(first + tap) for part in levels]

    def add_pair(pair: Vector, *sums: Vector) -> list[Vector]:
        return [total + (a + b) for total, a, b in zip(sums, weighted(pair * 2), weighted(pair * 2 + 1))]

    def add_all(taps: Vector) -> None:
        sums = repeat(taps >> 1, [taps.filled(-0.0, f32, _BAND)] * (STRIP // _BAND), add_pair)
        sums = repeat(taps & 1, sums, lambda _, *sums: [total + a for total, a in zip(sums, weighted(taps - 1))])
        for part, total in enumerate(sums):
            strip.store(to + part * _BAND, total)

    specialised(taps, _USUAL_TAPS, add_all)


@vectorised
def _transpose_strip(strip: Memory, part: Vector, columns: Memory, to: Vector) -> None:
    for n, column in enumerate(_transposed([strip.load(part + k * STRIP, _BAND) for k in range(_BAND)])):
        columns.store(to + n * _BAND, column)


@vectorised
def _filter_across(
    columns: Memory, ring: Vector, left: Vector, weights: Memory, first: Vector, taps: Vector, pixels: Memory, x: Vector
) -> None:
    """One pixel of each of the band's rows, as red, green and blue from the lowest byte up."""

    def add_tap(tap: Vector, *sums: Vector) -> list[Vector]:
        at, weight = (left + tap & ring - 1) * (3 * _BAND), weights.load(first + tap)
        return [total + columns.load(at + k * _BAND, _BAND) * weight for k, total in enumerate(sums)]

    def add_all(taps: Vector) -> None:
        red, green, blue = (total.to(i32) for total in repeat(taps, [taps.filled(0.5, f32, _BAND)] * 3, add_tap))
        pixels.store(x * _BAND, red | green << 8 | blue << 16)

    specialised(taps, _USUAL_TAPS, add_all)


@vectorised
def _transpose_pixels(pixels: Memory, x: Vector, band: Memory, pitch: Vector) -> None:
    for k, row in enumerate(_transposed([pixels.load((x + n) * _BAND, _BAND) for n in range(_BAND)])):
        band.store(pitch * k + x * 3, row.view(u8).pick(byte for byte in range(4 * _BAND) if byte % 4 < 3))


def _transposed(rows: Sequence[Vector]) -> list[Vector]:
    """16 by 16, as squares of 4 and then those squares: processors shuffle quickest within and between 16 bytes."""
    squares = [transposed(rows[top : top + 4]) for top in range(0, _BAND, 4)]
    moved = [transposed(same_row, 4) for same_row in zip(*squares)]
    return [moved[n % 4][n // 4] for n in range(_BAND)]
