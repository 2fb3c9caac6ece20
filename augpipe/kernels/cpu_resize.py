"""Pillow's antialiased bilinear resize on the CPU, in words of 16 bits: 256 times a level, or 65536 times a weight.

It filters down and then across, a band of 32 output rows at a time. In between the band is transposed, so that across
too each instruction works on neighbours in memory. Only its latest columns are kept, in a ring that stays in the
first-level cache.
"""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from augpipe.kernels.pixels import filter_span, filter_weight
from augpipe.kernels.portable import Array, compiled, f32, i32, i64, u8, u16, u32, u64
from augpipe.kernels.simd import copy_bytes, leading_zeros, prefetch
from augpipe.kernels.vectors import Memory, Vector, repeat, specialised, transposed, vectorised

_BAND = 32
_GROUP = 8  # rows that are filtered down together
STRIP = 64  # levels of each of those rows; so many may be read past the box's last
_TILE = 16  # pixels
_FEW_TAPS = 2, 3, 4, 5  # of a box that is at most 2.5 times the output
_ROUNDING = 128 + 2  # half a level, and the mean of what is cut from the products


@compiled
def resize(box: Array, pitch: int, box_h: int, box_w: int, view: Array, h: int, w: int, flip: bool) -> None:
    """From flat RGB whose rows lie `pitch` apart, to the flat `view`."""
    tops, down = _weights(box_h, h)
    lefts, across = _weights(box_w, w)
    taps_down, taps_across, padded_w = down.shape[1], across.shape[1], -(-w // _TILE) * _TILE
    ring = 1 << 64 - leading_zeros(u64(taps_across + STRIP // 2))  # in pixels: the taps and one strip fit
    strip, columns, pixels = _aligned(_BAND * STRIP), _aligned(3 * ring * _BAND), _aligned(2 * padded_w * _BAND)
    band = np.empty(_BAND * padded_w * 3, np.uint8)
    for top in range(0, h, _BAND):
        rows, x, to = min(_BAND, h - top), 0, 0
        for start in range(0, 3 * box_w, STRIP):
            for k in range(0, rows, _GROUP):
                _filter_down(box, start, pitch, tops, down, top + k, taps_down, strip, k * STRIP)
            _transpose_strip(strip, columns, to * _BAND)
            to = 0 if to + STRIP == 3 * ring else to + STRIP
            while x < w and 3 * (lefts[u64(x)] + taps_across) <= start + STRIP:
                place = w - 1 - x if flip else x
                _filter_across(columns, ring, lefts[u64(x)], across, x, taps_across, pixels, place)
                prefetch(view, 3 * (top * w + x * rows))  # the band's place in the output, which is in no cache
                prefetch(view, 3 * (top * w + x * rows) + 64)
                x += 1
        whole = rows == _BAND and w == padded_w
        target, origin = (view, 3 * top * w) if whole else (band, 0)
        for half in range(2):
            for x in range(0, w, _TILE):
                _transpose_pixels(pixels, half, x, target, origin + 3 * x, 3 * padded_w)
        for k in range(0 if whole else rows):
            copy_bytes(view, (top + k) * w * 3, band, k * padded_w * 3, w * 3)


@compiled
def _aligned(count: int) -> Array:
    """Words that start on a cache line, so that no vector lies in two."""
    words = np.empty(count + _BAND, np.uint16)
    return words[-i64(words.ctypes.data) // 2 % _BAND :][:count]


@compiled
def _weights(source: int, target: int) -> tuple[Array, Array]:
    """Each output position's first tap and weights, up to a whole group of positions.

    All get as many taps, so that loops do not vary. A weight fills both halves of 32 bits, which load more quickly.
    """
    taps, count = i32(1), -(-target // _GROUP) * _GROUP
    firsts, centres = np.zeros(count, np.int32), np.empty(target, np.float32)
    for position in range(target):
        firsts[position], end, centres[position], slope = filter_span(i32(position), source, target)
        taps = max(taps, i32(end - firsts[position]))
    for position in range(target):
        firsts[position] = min(firsts[position], source - taps)
    sums, weights = np.zeros((taps + 1, target), np.float32), np.zeros((taps, count), np.uint32)
    for tap in range(taps):
        for position in range(target):
            weight = filter_weight(i32(firsts[position] + tap), centres[position], slope)
            sums[tap + 1, position] = sums[tap, position] + weight
    for tap in range(taps):  # rounding the running sums leaves the total exact
        for position in range(target):
            scale = f32(65536) / sums[taps, position]
            weight = i32(sums[tap + 1, position] * scale + f32(0.5)) - i32(sums[tap, position] * scale + f32(0.5))
            weights[tap, position] = min(u32(weight), u32(65535)) * u32(0x10001)
    return firsts, weights.T.copy()


def _filtered(
    words_at: Callable[[Vector | int], list[Vector]], weights: Memory, position: Vector, taps: Vector | int
) -> list[Vector]:
    """The weighted sums of each tap's words. Cutting each product to 16 bits is exact enough only for a few taps."""

    def weight(tap: Vector | int) -> Vector:
        return weights.load(position * taps + tap).pick([0] * (_BAND // 2)).view(u16)

    def products(tap: Vector | int) -> list[Vector]:
        return [words.to(u32) * weight(tap).to(u32) for words in words_at(tap)]

    if isinstance(taps, int):
        by_tap = ([words.high_product(weight(tap)) for words in words_at(tap)] for tap in range(taps))
        return [reduce(add, terms) for terms in zip(*by_tap)]
    sums = repeat(taps - 1, products(0), lambda n, *sums: list(map(add, sums, products(n + 1))))
    return [(total >> 16).to(u16) for total in sums]


@vectorised
def _filter_down(
    box: Memory,
    start: Vector,
    pitch: Vector,
    tops: Memory,
    weights: Memory,
    y: Vector,
    taps: Vector,
    strip: Memory,
    to: Vector,
) -> None:
    """A group's even levels and then its odd ones, with each square of 8 by 8 transposed."""

    def filter_row(y: Vector, taps: Vector | int) -> list[Vector]:
        corner = tops.load(y).to(i64) * pitch + start

        def words_at(tap: Vector | int) -> list[Vector]:
            pairs = box.load(corner + pitch * tap, STRIP).view(u16)
            return [pairs << 8, pairs & 0xFF00]

        return _filtered(words_at, weights, y, taps)

    def filter_group(taps: Vector | int) -> None:
        even, odd = zip(*(filter_row(y + k, taps) for k in range(_GROUP)))
        for n, words in enumerate(transposed(even) + transposed(odd)):
            strip.store(to + n * _BAND, words)

    specialised(taps, _FEW_TAPS, filter_group)


@vectorised
def _transpose_strip(strip: Memory, columns: Memory, to: Vector) -> None:
    """Moves the groups' squares, to give one column for each level."""
    for n in range(2 * _GROUP):
        squares = [strip.load(k * STRIP + n * _BAND, _BAND) for k in range(0, _BAND, _GROUP)]
        for square, column in enumerate(transposed(squares, _GROUP)):
            columns.store(to + (2 * (square * _GROUP + n % _GROUP) + n // _GROUP) * _BAND, column)


@vectorised
def _filter_across(
    columns: Memory, ring: Vector, left: Vector, weights: Memory, x: Vector, taps: Vector, pixels: Memory, place: Vector
) -> None:
    """One pixel of each of the band's rows, as red, green and blue from the lowest byte up."""

    def words_at(tap: Vector | int) -> list[Vector]:
        return [columns.load((left + tap & ring - 1) * (3 * _BAND) + k * _BAND, _BAND) for k in range(3)]

    def filter_pixel(taps: Vector | int) -> None:
        red, green, blue = (total + _ROUNDING for total in _filtered(words_at, weights, x, taps))
        for half, both in enumerate((red >> 8 | green & 0xFF00).paired(blue >> 8)):
            pixels.store((place * 2 + half) * _BAND, both)

    specialised(taps, _FEW_TAPS, filter_pixel)


@vectorised
def _transpose_pixels(pixels: Memory, half: Vector, x: Vector, out: Memory, to: Vector, pitch: Vector) -> None:
    """A tile of the rows that `paired` put in that half: the first or the last four of every eight.

    As squares of 4 and then those squares: processors shuffle quickest within and between 16 bytes.
    """
    columns = [pixels.load(((x + n) * 2 + half) * _BAND, _BAND).view(u32) for n in range(_TILE)]
    squares = [transposed(columns[first : first + 4]) for first in range(0, _TILE, 4)]
    for k, same_row in enumerate(zip(*squares)):
        for square, row in enumerate(transposed(same_row, 4)):
            levels = row.view(u8).pick(byte for byte in range(4 * _TILE) if byte % 4 < 3)
            out.store(to + pitch * (half * 4 + 8 * square + k), levels)
