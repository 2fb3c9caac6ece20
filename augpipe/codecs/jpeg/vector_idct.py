"""From four blocks of coefficients to their samples, in registers. The arithmetic is libjpeg's accurate inverse DCT."""

from collections.abc import Sequence

from augpipe.kernels.portable import i16, i64, u8
from augpipe.kernels.vectors import Memory, Vector, transposed, vectorised

# What each frequency adds to the first four samples, times 8192. These are the cosines as libjpeg's factors round them.
_OF_0_AND_4 = (8192, 8192), (8192, -8192), (8192, -8192), (8192, 8192)
_OF_2_AND_6 = (10703, 4433), (4433, -10704)  # and then their negatives, backwards
_OF_1_AND_3 = (11363, 9633), (9633, -2259), (6437, -11362), (2260, -6436)
_OF_5_AND_7 = (6437, 2260), (-11362, -6436), (2261, 9633), (9633, -11363)


@vectorised
def invert_group(
    memory: Memory, at: Vector, steps: Memory, plane: Vector, out: Memory, to: Vector, pitch: Vector
) -> None:
    """Writes 8 rows of 32 samples, and leaves the coefficients zeroed. `steps` has 8 rows of 8 for each plane."""
    rows = []
    for y in range(8):
        row = memory.load(at + 32 * y, 32).view(i16)
        memory.store(at + 32 * y, row & 0)
        rows.append(row * steps.load(plane * 64 + 8 * y, 8).pick([*range(8)] * 4))
    rows = transposed(_inverse(transposed(_inverse(rows, 11, 0)), 18, 128))
    for y in range(0, 8, 2):
        both = rows[y].pack_bytes(rows[y + 1]).view(i64)
        for n in range(2):
            out.store(to + pitch * (y + n), both.pick(range(n, 8, 2)).view(u8))


def _inverse(x: Sequence[Vector], shift: int, level: int) -> list[Vector]:
    """Along the list. The results lose `shift` bits, and gain `level`."""
    halves = []
    for p04, p26, p13, p57 in zip(*(x[a].paired(x[b]) for a, b in ((0, 4), (2, 6), (1, 3), (5, 7)))):
        flat = [p04.dot_pairs(factors * 16) + (2 * level + 1 << shift - 1) for factors in _OF_0_AND_4]
        turned = [p26.dot_pairs(factors * 16) for factors in _OF_2_AND_6]
        even = flat[0] + turned[0], flat[1] + turned[1], flat[2] - turned[1], flat[3] - turned[0]
        odd = [p13.dot_pairs(a * 16) + p57.dot_pairs(b * 16) for a, b in zip(_OF_1_AND_3, _OF_5_AND_7)]
        halves.append([*(e + o for e, o in zip(even, odd)), *(e - o for e, o in zip(even[::-1], odd[::-1]))])
    return [(low >> shift).pack_words(high >> shift) for low, high in zip(*halves)]
