"""Huffman tables as a JPEG stores them: how many codes there are of each length from 1 to 16, then their symbols."""

import numpy as np

from augpipe.kernels.portable import Array, compiled, i64, inlined, u64

SYMBOL, LENGTH, CODE = range(3)


@compiled
def list_codes(table: Array) -> Array:
    """A row of (symbol, length, code) for each code, shortest first. No rows if there cannot be so many codes."""
    codes, count, code = np.empty((i64(table[:16].sum()), 3), np.int64), 0, 0
    for length in range(1, 17):
        if code + table[length - 1] >= 1 << length:  # the code of all ones is reserved
            return codes[:0]
        for _ in range(table[length - 1]):
            codes[count, SYMBOL], codes[count, LENGTH], codes[count, CODE] = table[16 + count], length, code
            count, code = count + 1, code + 1
        code <<= 1
    return codes


@compiled
def fill_lookup(codes: Array, lookup: Array) -> None:
    """For each value of 16 bits that starts with a code: that code's length * 256 + its symbol."""
    for n in range(len(codes)):
        spare = 16 - codes[n, LENGTH]
        start, entry = codes[n, CODE] << spare, codes[n, LENGTH] << 8 | codes[n, SYMBOL]
        fill(lookup, start, 1 << spare, entry)


@inlined
def bias(code: int, size: int, positive: int) -> int:
    """A code and the `size` bits after it, read as one, exceed the signed number in those bits by this much."""
    return (code << size) + (0 if positive else (1 << size) - 1)


@inlined
def fill(table: Array, start: int, count: int, entry: int) -> None:
    for n in range(count):
        table[u64(start + n)] = entry
