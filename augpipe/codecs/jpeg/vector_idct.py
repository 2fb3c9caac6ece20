"""From four blocks of coefficients to their samples, in registers. The arithmetic is libjpeg's accurate inverse DCT."""

from collections.abc import Sequence

from augpipe.codecs.jpeg.tables import DCT_BASIS
from augpipe.kernels.portable import i16, i64, u8
from augpipe.kernels.vectors import Memory, Vector, register_bytes, transposed, vectorised


@vectorised
def invert_group(
    memory: Memory, at: Vector, steps: Memory, plane: Vector, out: Memory, to: Vector, pitch: Vector
) -> None:
    """Writes 8 rows of 32 samples, and leaves the coefficients zeroed. `steps` has 8 rows of 8 for each plane."""
    width = register_bytes() // 2
    for x in range(0, 32, width):
        rows = []
        for y in range(8):
            row = memory.load(at + (32 * y + x), width).view(i16)
            memory.store(at + (32 * y + x), row & 0)
            rows.append(row * steps.load(plane * 64 + 8 * y, 8).pick([*range(8)] * (width // 8)))
        rows = transposed(_inverse(transposed(_inverse(rows, 11, 0)), 18, 128))
        for y in range(0, 8, 2):
            both = rows[y].pack_bytes(rows[y + 1]).view(i64)
            for n in range(2):
                out.store(to + pitch * (y + n) + x, both.pick(range(n, len(both), 2)).view(u8))


def _inverse(x: Sequence[Vector], shift: int, level: int) -> list[Vector]:
    """Along the list. The results lose `shift` bits, and gain `level`."""

    def added(first: int, second: int, half: int, samples: int) -> list[Vector]:
        """What two frequencies add to the first samples."""
        pairs = x[first].paired(x[second])[half]
        return [pairs.dot_pairs(DCT_BASIS[[first, second] * (len(pairs) // 2), n]) for n in range(samples)]

    halves = []
    for half in range(2):
        flat, turned = [part + (2 * level + 1 << shift - 1) for part in added(0, 4, half, 2)], added(2, 6, half, 2)
        even = flat[0] + turned[0], flat[1] + turned[1], flat[1] - turned[1], flat[0] - turned[0]
        odd = [low + high for low, high in zip(added(1, 3, half, 4), added(5, 7, half, 4))]
        halves.append([*(e + o for e, o in zip(even, odd)), *(e - o for e, o in zip(even[::-1], odd[::-1]))])
    return [(low >> shift).pack_words(high >> shift) for low, high in zip(*halves)]
