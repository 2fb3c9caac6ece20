"""Tables that step over Huffman codes.

A step is the bits to skip, and 8 bits above them the AC coefficients passed or the size of a DC one.
"""

import numpy as np

from augpipe.kernels.portable import Array, compiled, i64, inlined, u64

PEEK = 12  # bits looked up at once
SKIPPED, END_OF_BLOCK, UNKNOWN = 63, 0x80, 0xFF00


@inlined
def symbol_at(table: Array, bits: int) -> tuple[int, int]:
    """From a table as the file has it: the symbol at the top of `bits`, and its code's length; or 0, 0."""
    first, at = 0, 16
    for length in range(1, 17):
        code = i64(bits >> u64(64 - length))
        if code - first < table[length - 1]:
            return i64(table[at + code - first]), length
        at += table[length - 1]
        first = (first + table[length - 1]) << 1
    return 0, 0


@inlined
def step_over(symbol: int, length: int, is_ac: bool) -> int:
    if length == 0 or (symbol > 11 and not is_ac):
        return UNKNOWN
    if not is_ac:
        return length + symbol | symbol << 8
    if symbol & 15 == 0 and symbol != 0xF0:
        return length | END_OF_BLOCK
    return length + (symbol & 15) | ((symbol >> 4) + 1) << 8


@compiled
def build_steps(table: Array, is_ac: bool, singles: Array, runs: Array) -> bool:
    """For each peek: in `singles` the step over its first code, in `runs` the step over all that it shows."""
    room = 1
    for length in range(16):
        room = 2 * room - table[length]
        if room < 1:  # the code of all ones is reserved
            return False
    # The runs of `width` bits start at 1 << width. Each is a first code and then a narrower run.
    narrower = np.zeros(1 << PEEK, np.uint16)
    singles[:] = runs[:] = UNKNOWN
    for width in range(1 if is_ac else PEEK, PEEK + 1):
        found, first, at = runs if width == PEEK else narrower[1 << width :], 0, 16
        for length in range(1, width + 1):
            for symbol in table[at : at + table[length - 1]]:
                step, count = step_over(i64(symbol), length, is_ac), 1 << (width - length)
                rests = 1 << (max(width - (step & SKIPPED), 0) if is_ac and not step & END_OF_BLOCK else 0)
                for n in range(count):
                    found[u64(first + n)] = step + narrower[u64(rests + (n & (rests - 1)))]
                if width == PEEK:
                    singles[first : first + count] = step
                first += count
            at += table[length - 1]
    return True
