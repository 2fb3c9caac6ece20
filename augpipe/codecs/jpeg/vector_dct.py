"""From 16 by 16 pixels to six blocks of quantised coefficients, in registers. The arithmetic is libjpeg-turbo's."""

from collections.abc import Sequence

import numpy as np

from augpipe.codecs.jpeg.tables import NATURAL_ORDER
from augpipe.kernels.portable import f32, i16, i32
from augpipe.kernels.vectors import Memory, Vector, transposed, vectorised

_SCALES = np.append(1, np.cos(np.arange(1, 8) * np.pi / 16) * np.sqrt(2))  # that the fast DCT leaves on each axis


def quantisers(steps: np.ndarray) -> np.ndarray:
    """For luma and then chroma: what to add to each coefficient's magnitude, and what to multiply that by."""
    scales = np.rint(np.outer(_SCALES, _SCALES) * 2**14).astype(np.int64).ravel()[NATURAL_ORDER]
    divisors = (steps.reshape(2, 64) * scales + 1024) >> 11
    return np.stack([divisors // 2 + 0.5, 1 / divisors], 1).astype(f32).ravel()  # the half absorbs a float's error


@vectorised
def transform_unit(image: Memory, start: Vector, pitch: Vector, quantisers: Memory, out: Memory, to: Vector) -> None:
    """Four blocks of luma and one of each chroma, each in the order of the file."""
    lumas, blues, reds = zip(*(_ycbcr(image.load(start + pitch * y, 48)) for y in range(16)))
    luma = [lumas[y].join(lumas[y + 8]).to(i16) - 128 for y in range(8)]
    chroma = []
    for y in range(0, 16, 2):
        blue, red = blues[y] + blues[y + 1], reds[y] + reds[y + 1]
        total = blue.pick(range(0, 32, 2), red) + blue.pick(range(1, 32, 2), red)
        chroma.append((total + [1, 2] * 8 >> 2).to(i16) - 128)  # it rounds down and up in turn
    blocks = [block for rows in (luma, chroma) for block in _zigzags(_dct(transposed(_dct(transposed(rows)))))]
    for number, block in enumerate(blocks):
        wide, table = block.to(i32), 128 * (number > 3)
        sign = wide >> 31
        size = (((wide ^ sign) - sign).to(f32) + quantisers.load(table, 64)) * quantisers.load(table + 64, 64)
        out.store(to + 64 * number, (size.to(i32) ^ sign) - sign)


def _ycbcr(row: Vector) -> tuple[Vector, Vector, Vector]:
    red, green, blue = (row.pick(range(k, 48, 3)).to(i32) for k in range(3))
    return (
        red * 19595 + green * 38470 + blue * 7471 + 32768 >> 16,
        blue * 32768 - red * 11059 - green * 21709 + 0x807FFF >> 16,
        red * 32768 - green * 27439 - blue * 5329 + 0x807FFF >> 16,
    )


def _dct(x: Sequence[Vector]) -> list[Vector]:
    """Arai, Agui and Nakajima's, along the list, in the 16 bits that libjpeg-turbo uses."""

    def times(vector: Vector, factor: float) -> Vector:
        return ((vector << 2).to(i32) * (round(factor * 256) << 6) >> 16).to(i16)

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
