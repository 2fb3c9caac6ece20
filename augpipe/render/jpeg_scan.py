"""Checking a baseline JPEG's compressed data without decoding it.

DALI's decoders fill a scan that ends early with grey and report nothing. Stepping through the Huffman
codes shows whether the data holds exactly the blocks that the header promises.
"""

import numpy as np

from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import load_word, store_word, swap_bytes

PEEK = 12  # bits looked up at once
_END_OF_BLOCK, _SLOW = 0x80, 0xFF00  # an entry: bits to skip, these flags, coefficients passed << 8
_OVERRUN = 512  # more bytes than one block can take


@inlined
def _entry(symbol: int, length: int, is_ac: bool) -> int:
    if not is_ac:
        return length + symbol if symbol < 12 else _SLOW
    if symbol & 15 == 0 and symbol != 0xF0:
        return length | _END_OF_BLOCK
    return (length + (symbol & 15)) | ((symbol >> 4) + 1) << 8


@compiled
def build_lookup(table: Array, is_ac: bool, singles: Array, runs: Array) -> bool:
    """From a DHT table's 16 counts and its symbols. `runs` steps over as many codes as the peek shows."""
    lengths = np.full(1 << PEEK, 99, np.uint8)
    singles[:] = _SLOW
    code, at = 0, 16
    for length in range(1, 17):
        if code + table[length - 1] >= 1 << length:
            return False
        for _ in range(table[length - 1]):
            if length <= PEEK:
                for bits in range(code << (PEEK - length), (code + 1) << (PEEK - length)):
                    singles[bits], lengths[bits] = _entry(i64(table[at]), length, is_ac), length
            code, at = code + 1, at + 1
        code <<= 1
    for bits in range((1 << PEEK) * is_ac):
        total = i64(singles[bits])
        while total != _SLOW and not total & _END_OF_BLOCK and total & 63 < PEEK:
            following = (bits << (total & 63)) & ((1 << PEEK) - 1)
            if lengths[following] + (total & 63) > PEEK:
                break
            total += singles[following]
        runs[bits] = total
    return True


@inlined
def _long_entry(table: Array, bits: int, is_ac: bool) -> int:
    first, at = 0, 16
    for length in range(1, 17):
        code = i64(bits >> u64(64 - length))
        if code - first < table[length - 1]:
            return _entry(i64(table[at + code - first]), length, is_ac)
        at += table[length - 1]
        first = (first + table[length - 1]) << 1
    return _SLOW


@inlined
def _unstuff(data: Array, at: int, plain: Array) -> tuple[int, int]:
    """Copy up to the next marker, dropping the zero after each 0xFF. Returns that place, and the length."""
    length = 0
    while at + 1 < len(data):
        if at + 9 < len(data):
            word = load_word(data, at)
            if not (~word - u64(0x0101010101010101)) & word & u64(0x8080808080808080):  # no 0xFF in it
                store_word(plain, length, word)
                at, length = at + 8, length + 8
                continue
        while data[at] != 0xFF and at + 2 < len(data):
            plain[length] = data[at]
            at, length = at + 1, length + 1
        if data[at] != 0xFF or data[at + 1] != 0:
            break
        plain[length] = 0xFF
        at, length = at + 2, length + 1
    return at, length


@compiled
def scan_is_whole(
    data: Array, at: int, units: int, interval: int, blocks: Array, tables: Array, singles: Array, runs: Array
) -> bool:
    """`blocks` gives the DC and AC table of each block of a unit; `tables`, where each is in `data`."""
    plain = np.empty(len(data) - at + _OVERRUN, np.uint8)
    interval = interval or units
    for first in range(0, units, interval):
        at, length = _unstuff(data, at, plain)
        marker = 0xD9 if first + interval >= units else 0xD0 + (first // interval & 7)
        if at + 1 >= len(data) or data[at] != 0xFF or data[at + 1] != marker:
            return False
        at += 2
        if not _holds_exactly(plain, length, min(interval, units - first), blocks, data, tables, singles, runs):
            return False
    return True


@inlined
def _holds_exactly(
    plain: Array, length: int, units: int, blocks: Array, data: Array, tables: Array, singles: Array, runs: Array
) -> bool:
    bits, held, at = u64(0), u64(0), u64(0)
    for _ in range(units):
        for block in range(len(blocks)):
            dc, ac = u64(blocks[block, 0]), u64(blocks[block, 1])
            passed = 0
            while passed < 64:
                bits |= swap_bytes(load_word(plain, i64(at))) >> held
                at, held = at + ((u64(63) - held) >> u64(3)), held | u64(56)
                peek = bits >> u64(64 - PEEK)
                entry = i64(runs[ac, peek])
                if passed == 0 or passed + (entry >> 8) > 63:
                    table = ac if passed else dc
                    entry = i64(singles[table, peek])
                    if entry == _SLOW:
                        entry = _long_entry(data[tables[table] :], bits, passed > 0)
                    passed += passed == 0
                    if passed + (entry >> 8) > 64:
                        return False
                bits, held = bits << u64(entry & 63), held - u64(entry & 63)
                passed += entry >> 8
                if entry & _END_OF_BLOCK:
                    break
            if i64(at) > length + 8:
                return False
    return (8 * i64(at) - i64(held) + 7) // 8 == length
