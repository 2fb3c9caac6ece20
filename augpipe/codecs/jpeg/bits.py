"""A scan's bits. In the file a zero follows each 0xFF; `plain` is the same without them."""

import numpy as np

from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.header import END, RESTART, block_count, interval_blocks
from augpipe.kernels.portable import Array, compiled, inlined, u64
from augpipe.kernels.simd import load_word, store_word

SLACK = 512  # more bytes than one block can take


@inlined
def _has_ff(word: int) -> bool:
    return (~word - u64(0x0101010101010101)) & word & u64(0x8080808080808080) != 0


@compiled
def plain_scan(file: Array, header: Array) -> tuple[Array, Array]:
    """The bits, and the bytes at which restart intervals start and end: none if a marker is wrong."""
    intervals = -(-block_count(header) // interval_blocks(header))
    plain, bounds, at = np.empty(len(file) + SLACK, np.uint8), np.zeros(intervals + 1, np.int64), header.data
    for n in range(intervals):
        at, bounds[n + 1] = _unstuff(file, at, plain, bounds[n])
        if number(file, at, 2) != (END if n + 1 == intervals else RESTART + n % 8):
            return plain, bounds[:0]
        at += 2
    return plain, bounds


@inlined
def _unstuff(file: Array, at: int, plain: Array, to: int) -> tuple[int, int]:
    """Copy up to the next marker. Returns both places there."""
    while at + 1 < len(file):
        if at + 9 < len(file) and not _has_ff(load_word(file, at)):
            store_word(plain, to, load_word(file, at))
            at, to = at + 8, to + 8
            continue
        while file[at] != 0xFF and at + 2 < len(file):
            plain[to] = file[at]
            at, to = at + 1, to + 1
        if file[at] != 0xFF or file[at + 1] != 0:
            break
        plain[to] = 0xFF
        at, to = at + 2, to + 1
    return at, to


@inlined
def stuff(plain: Array, length: int, file: Array, to: int) -> int:
    for start in range(0, length, 8):
        if start + 8 <= length and not _has_ff(load_word(plain, start)):
            store_word(file, to, load_word(plain, start))
            to += 8
            continue
        for at in range(start, min(start + 8, length)):
            file[u64(to)], file[u64(to + 1)] = plain[u64(at)], 0
            to += 1 + (plain[u64(at)] == 0xFF)
    return to
