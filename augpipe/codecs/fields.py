"""Numbers in a file's header."""

from augpipe.kernels.portable import Array, i64, inlined


@inlined
def number(file: Array, at: int, length: int, big_endian: bool = True) -> int:
    """Bytes past the end count as zeros."""
    value = 0
    for k in range(length):
        place = at + (k if big_endian else length - 1 - k)
        value = value << 8 | (i64(file[place]) if place < len(file) else 0)
    return value
