"""DC coefficients. Each is stored as its difference from the one before: a code for its size, then its bits."""

import numpy as np

from augpipe.codecs.jpeg.bits import peek
from augpipe.codecs.jpeg.header import interval_blocks, table_size
from augpipe.codecs.jpeg.huffman import CODE, LENGTH, SYMBOL, bias, fill, list_codes
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import leading_zeros

DC_SIZES = 12


@inlined
def block_start(header: Array, ends: Array, block: int) -> int:
    """In bits. A restart interval starts at a whole byte."""
    start = i64(ends[block - 1]) if block else 0
    return start if block % interval_blocks(header) else (start + 7) & ~7


@compiled
def read_dc(file: Array, header: Array, plain: Array, ends: Array) -> Array:
    """For each block: its DC coefficient * 256 + the number of bits that this takes in the file."""
    dc, unit, interval = np.empty(len(ends), np.int64), header.unit_blocks, interval_blocks(header)
    lumas = header.across * header.down
    for plane in range(unit - lumas + 1):
        place, count = (lumas + plane - 1, 1) if plane else (0, lumas)  # the plane's blocks in a unit
        codes = list_codes(file[header.tables[header.slots[place, 0]] :])
        lookup, width = _signed_lookup(codes)
        for first in range(place, len(ends), interval):
            stop = min(first - place + interval, len(ends))
            level = dc[first] = _add_difference(0, plain, block_start(header, ends, first), lookup, width)
            if count == 1:  # the usual case, and much quicker as one loop
                for block in range(first + unit, stop, unit):
                    level = dc[u64(block)] = _add_difference(level, plain, ends[u64(block - 1)], lookup, width)
                continue
            for start in range(first, stop, unit):
                for block in range(start + (start == first), start + count):
                    level = dc[u64(block)] = _add_difference(level, plain, ends[u64(block - 1)], lookup, width)
    return dc


@compiled
def _signed_lookup(codes: Array) -> tuple[Array, int]:
    """For a code and the sign of its number: the length of both, less 256 times their `bias`.

    Returns the table, and the number of bits that index it.
    """
    width = codes[-1, LENGTH] + 1
    lookup = np.empty(1 << width, np.int64)
    for size, length, code in codes:
        spare = width - length - 1
        for positive in range(2):
            entry = length + size - 256 * bias(code, size, positive)
            fill(lookup, (2 * code + positive) << spare, 1 << spare, entry)
    return lookup, width


@inlined
def _add_difference(before: int, plain: Array, bit: int, lookup: Array, width: int) -> int:
    """From one entry of `read_dc` to the next of its plane, whose code is at `bit`."""
    bits = peek(plain, bit)
    entry = lookup[bits >> u64(64 - width & 63)]
    return (before & ~255) + (entry + (i64(bits >> u64(-entry & 63)) << 8))


@compiled
def complete_dc_table(table: Array, completed: Array, by_size: Array) -> bool:
    """Gives the sizes that a table lacks new codes, longer than all its own. False if there is no room for them.

    `by_size` gets each size's code * 256 + that code's length.
    """
    count = table_size(table, 0)
    missing = [size for size in range(DC_SIZES) if size not in table[16:count]]
    length = list_codes(table)[-1, LENGTH] + 64 - leading_zeros(u64(len(missing)))
    if count + len(missing) != len(completed) or length > 16:
        return False
    completed[:count] = table[:count]
    for size in missing:
        completed[length - 1] += 1
        completed[count], count = size, count + 1
    for code in list_codes(completed):
        by_size[code[SYMBOL]] = code[CODE] << 8 | code[LENGTH]
    return True


@inlined
def dc_code(by_size: Array, difference: int) -> tuple[int, int]:
    """Its bits at the top of a word, and how many they are: none if the difference is too large."""
    size = 64 - leading_zeros(u64(abs(difference)))
    if size >= DC_SIZES:
        return u64(0), 0
    count = (by_size[size] & 255) + size
    bits = by_size[size] >> 8 << size | (difference - (difference < 0)) & ((1 << size) - 1)
    return u64(bits) << u64(64 - count), count
