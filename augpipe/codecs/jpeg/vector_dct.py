"""From 16 by 16 pixels to six blocks of quantised coefficients, in registers. The arithmetic is libjpeg-turbo's."""

from collections.abc import Sequence

import numpy as np

from augpipe.codecs.jpeg.tables import NATURAL_ORDER
from augpipe.kernels.portable import i16, i32, u8, u16
from augpipe.kernels.vectors import Memory, Vector, transposed, vectorised

_SCALES = np.append(1, np.cos(np.arange(1, 8) * np.pi / 16) * np.sqrt(2))  # that the fast DCT leaves on each axis


def quantisers(steps: np.ndarray) -> np.ndarray:
    """For luma and then chroma, the addends, factors and shifts that divide a coefficient exactly, and round it."""
    scales = np.rint(np.outer(_SCALES, _SCALES) * 2**14).astype(np.int64).ravel()[NATURAL_ORDER]
    divisors = (steps.reshape(2, 64) * scales + 1024) >> 11
    shifts = np.ceil(np.log2(divisors)).astype(np.int64)
    return np.stack([divisors // 2, -(-(1 << 15 + shifts) // divisors), shifts], 1).astype(u16).ravel()


@vectorised
def transform_unit(image: Memory, start: Vector, pitch: Vector, quantisers: Memory, out: Memory, to: Vector) -> None:
    """Four blocks of luma and one of each chroma, each in the order of the file."""
    # A row is 48 of the 64 bytes that are loaded. The rest lie inside the image: after the first row, before others.
    lumas, blues, reds = zip(*(_ycbcr(image, start + pitch * y, 16 * (y > 0)) for y in range(16)))
    luma = [_whole_parts(lumas[y], lumas[y + 8]) for y in range(8)]
    chroma = []
    for y in range(0, 16, 2):
        total = (_whole_parts(blues[y], reds[y]) + _whole_parts(blues[y + 1], reds[y + 1])).dot_pairs(1)
        chroma.append((total + [1, 2] * 8 >> 2).to(i16))  # it rounds down and up in turn
    blocks = [block for rows in (luma, chroma) for block in _zigzags(_dct(transposed(_dct(transposed(rows)))))]
    for number, block in enumerate(blocks):
        addends, factors, shifts = (quantisers.load(64 * (3 * (number > 3) + k), 64) for k in range(3))
        sign = block >> 15
        size = (((block ^ sign) - sign).view(u16) + addends << 1).high_product(factors) >> shifts
        out.store(to + 64 * number, (size ^ sign) - sign)


def _ycbcr(image: Memory, start: Vector, before: int) -> tuple[Vector, Vector, Vector]:
    """Less 128, with 16 bits of fraction. A factor must fit in a word, so green's is split, and chroma's negated."""
    row = image.load(start - before, 64)

    def beside_green(channel: int) -> Vector:
        places = [place for at in range(before, before + 48, 3) for place in (at + channel, 64, at + 1, 64)]
        return row.pick(places, row.filled(0, u8, 64)).view(i16)

    red, blue, nearly_half = beside_green(0), beside_green(2), row.filled(0x7FFF, i32, 16)
    return (
        red.dot_pairs([19595, 22086] * 16) + blue.dot_pairs([7471, 16384] * 16) + (0x8000 - (128 << 16)),
        nearly_half - (red.dot_pairs([11059, 21709] * 16) + blue.dot_pairs([-32768, 0] * 16)),
        nearly_half - (red.dot_pairs([-32768, 0] * 16) + blue.dot_pairs([5329, 27439] * 16)),
    )


def _whole_parts(first: Vector, second: Vector) -> Vector:
    return first.view(i16).pick(range(1, 64, 2), second.view(i16))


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
    parts = [transposed(rows[top : top + count], 8) for top in range(0, 8, count)]
    blocks = []
    for pieces in zip(*parts):
        while len(pieces) > 2:
            pieces = tuple(a.join(b) for a, b in zip(pieces[::2], pieces[1::2]))
        blocks.append(pieces[0].pick(NATURAL_ORDER, pieces[1]))
    return blocks
