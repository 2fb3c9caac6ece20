"""From 16 by 16 pixels to six blocks of quantised coefficients, in registers. The arithmetic is libjpeg-turbo's."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from augpipe.codecs.jpeg.tables import NATURAL_ORDER
from augpipe.kernels.portable import i16, i32, i64, u8, u16
from augpipe.kernels.vectors import Memory, Vector, joined, register_bytes, transposed, vectorised

_SCALES = np.append(1, np.cos(np.arange(1, 8) * np.pi / 16) * np.sqrt(2))  # that the fast DCT leaves on each axis
_FACTORS = [-19595, -7471], [11059, -32768], [-32768, 5329]  # for each plane: of green less red, and green less blue


def quantisers(steps: np.ndarray) -> np.ndarray:
    """For luma and then chroma, an addend and two factors that divide each coefficient exactly, and round it."""
    scales = np.rint(np.outer(_SCALES, _SCALES) * 2**14).astype(np.int64).ravel()[NATURAL_ORDER]
    divisors = (steps.reshape(2, 64) * scales + 1024) >> 11
    shifts = np.ceil(np.log2(divisors)).astype(np.int64)
    return np.stack([divisors // 2, -(-(1 << 15 + shifts) // divisors), 1 << 16 - shifts], 1).astype(u16).ravel()


@vectorised
def transform_unit(image: Memory, start: Vector, pitch: Vector, quantisers: Memory, out: Memory, to: Vector) -> None:
    """Four blocks of luma and one of each chroma, each in the order of the file."""

    def finish(rows: list[Vector], first: int) -> None:
        for number, block in enumerate(_zigzags(_dct(transposed(_dct(transposed(rows))))), first):
            addends, factors, scales = (quantisers.load(64 * (3 * (number > 3) + k), 64) for k in range(3))
            sign = block >> 15
            size = (((block ^ sign) - sign).view(u16) + addends << 1).scaled(factors).scaled(scales)
            out.store(to + 64 * number, (size ^ sign) - sign)

    chroma = {}
    for blocks in np.arange(4).reshape(-1, register_bytes() // 16).tolist():
        luma = []
        for y in range(0, 8, 2):
            upper, lower = (
                _ycbcr(image, [start + pitch * (row + block // 2 * 8) + block % 2 * 24 for block in blocks])
                for row in (y, y + 1)
            )
            luma += [upper[0], lower[0]]
            # The means of four are rounded down and up in turn.
            blue, red = ((upper[k] + lower[k]).dot_pairs(1) + [1, 2] * 2 * len(blocks) >> 2 for k in (1, 2))
            both = blue.pack_words(red).view(i64)
            for block, at in zip(blocks[::2], (0, 4)):
                chroma[y // 2 + 2 * block] = both.pick([at, at + 2, at + 1, at + 3]).view(i16)
        finish(luma, blocks[0])
    finish([chroma[y] for y in range(8)], 4)


def _ycbcr(image: Memory, starts: list[Vector]) -> list[Vector]:
    """Each plane's levels, less 128, for eight pixels from each start. No byte has to leave its 16 of a register."""

    def with_fractions(offset: int, skipped: int) -> tuple[Vector, Vector, Vector]:
        """Of four of the pixels. Luma's factors add up to one and chroma's to nothing, so two differences do."""
        row = joined([image.load(start + offset, 16) for start in starts])
        size, zeros = len(row), row.filled(0, u8, len(row))
        reds = np.add.outer(np.arange(skipped, size, 16), np.arange(0, 12, 3)).ravel()
        greens, others = (
            row.pick((place for at in reds for place in (at + first, size, at + second, size)), zeros).view(i16)
            for first, second in ((1, 1), (0, 2))
        )
        luma, blue, red = ((greens - others).dot_pairs(factors * len(reds)) for factors in _FACTORS)
        return luma + (greens.view(i32) & -1 << 16) + (0x8000 - (128 << 16)), blue + 0x7FFF, red + 0x7FFF

    return [(left >> 16).pack_words(right >> 16) for left, right in zip(with_fractions(0, 0), with_fractions(8, 4))]


def _dct(x: Sequence[Vector]) -> list[Vector]:
    """Arai, Agui and Nakajima's, along the list, in the 16 bits that libjpeg-turbo uses."""

    def times(vector: Vector, factor: float) -> Vector:
        return (vector << 2).high_product(round(factor * 256) << 6)

    sums, differences = [x[k] + x[7 - k] for k in range(4)], [x[k] - x[7 - k] for k in range(4)]
    outer, inner, outer_change = sums[0] + sums[3], sums[1] + sums[2], sums[0] - sums[3]
    turned = times(sums[1] - sums[2] + outer_change, 0.7071)
    last, middle, first = (differences[k] + differences[k - 1] for k in (3, 2, 1))
    shared, middle = times(last - first, 0.3827), times(middle, 0.7071)
    low, high = times(last, 0.5412) + shared, times(first, 1.3066) + shared
    above, below = differences[0] + middle, differences[0] - middle
    even = outer + inner, outer_change + turned, outer - inner, outer_change - turned
    odd = above + high, below - low, below + low, above - high
    return [frequency for pair in zip(even, odd) for frequency in pair]


def _zigzags(rows: Sequence[Vector]) -> list[Vector]:
    """From the eight rows of blocks that lie side by side, each block's 64 coefficients in the order of the file."""
    count = len(rows[0]) // 8
    if register_bytes() == 64:  # one instruction picks any words of two registers
        parts = [transposed(rows[top : top + count], 8) for top in range(0, 8, count)]
        return [joined(pieces).pick(NATURAL_ORDER) for pieces in zip(*parts)]
    zeros, eighths = rows[0].filled(0, i16, 16), []
    for ys, xs in zip(*np.divmod(NATURAL_ORDER.reshape(8, 8), 8)):
        from_rows = (rows[y].pick(np.where([ys == y] * 2, [xs, xs + 8], 16).ravel(), zeros) for y in np.unique(ys))
        eighths.append(reduce(add, from_rows))
    halves = [transposed(eighths[first : first + 2], 8) for first in range(0, 8, 2)]
    return list(map(joined, zip(*halves)))
