"""Huffman coding of quantised blocks, in passes that hardly branch: a mispredicted branch costs more than a code.

Each block first becomes symbols: its DC difference, each coefficient that is not zero, and its end. A symbol holds
`number << 16 | region << 10 | place << 4`, with a place of 0 for the first and the last. Its low half, less the place
of the symbol before, plus the number's size, indexes a table of codes. A code is `bits << 6 | length`, with room for
the number's bits.
"""

import numpy as np

from augpipe.kernels.portable import Array, compiled, i32, i64, inlined, u32, u64
from augpipe.kernels.simd import store_word, swap_bytes
from augpipe.kernels.vectors import Memory, Vector, register_bytes, vectorised

SYMBOLS_A_BLOCK = 65
GROUP = 32  # codes that are joined at once; an array of symbols needs as many to spare

_DC, _AC, _END, _CHROMA = 0, 1 << 10, 3 << 10, 4 << 10  # regions of the table; the ends lie below theirs
_PLACE = 63 << 4
_LONG_RUN = 63  # as a length: more than 15 zeros come first, which takes further codes
_SIXTEEN_ZEROS = 0xF0
_LONGEST_PUT = 57


def code_table(codes: np.ndarray) -> np.ndarray:
    """From each plane's 256 DC and 256 AC codes, as `code << 5 | length`."""
    table, sizes = np.zeros((2, _CHROMA), np.int64), np.arange(256) % 16
    for region, (dc, ac) in zip(table, codes.reshape(2, 2, 256).astype(np.int64)):
        dc, ac = (((each >> 5) << sizes + 6 | (each & 31) + sizes) * (each > 0) for each in (dc, ac))
        region[_DC : _DC + 16], region[_AC + 16 : _AC + 1024] = dc[:16], np.append(ac, [_LONG_RUN] * 752)
        region[_END - 62 * 16 : _END + 1 : 16] = ac[0]  # a block that is full needs no end
    return table.astype(u32).ravel()


@compiled
def code_blocks(
    blocks: Array, previous: Array, table: Array, space: Array, plain: Array, bits: int, at: int
) -> tuple[int, int]:
    """Appends units of six blocks to `plain`, which holds `at` bits that end with `bits`. Returns those two.

    `previous` has each plane's last DC level. `space` has three rows to work in.
    """
    symbols, indexes, codes = space[0], space[1], space[2]
    count = 1  # after an end that is not coded
    symbols[0] = _END
    for block in range(len(blocks) // 64):
        plane = u64(max(block % 6 - 3, 0))
        region, level = _CHROMA * (plane > 0), blocks[u64(64 * block)]
        change, previous[plane] = level - previous[plane], level
        end = _append_ac(blocks, 64 * block, region + _AC, symbols, count + 1)
        symbols[u64(count)] = change << 16 | region + _DC
        symbols[u64(end)], count = region + _END, end + 1
    for first in range(0, count - 1, 16):
        _index_symbols(symbols, first, indexes)
    for n in range(count - 1):
        codes[n] = table[indexes[n] & 0xFFFF]
    for n in range(GROUP):
        codes[u64(count - 1 + n)] = indexes[u64(count - 1 + n)] = 0
    joined = symbols.view(np.uint64)  # the symbols are no longer needed
    for first in range(0, count - 1, GROUP):
        _join_fours(codes, indexes, first, joined)
        for k in range(GROUP // 4):
            if joined[GROUP // 4 + k] <= _LONGEST_PUT:
                bits, at = put(plain, bits, at, joined[k], joined[GROUP // 4 + k])
            else:
                for n in range(first + 4 * k, first + 4 * k + 4):
                    bits, at = _put_one(plain, bits, at, codes[u64(n)], indexes[u64(n)], table)
    return bits, at


@vectorised
def _append_ac(blocks: Memory, start: Vector, region: Vector, symbols: Memory, to: Vector) -> Vector:
    """Returns where the symbols end."""
    parts = []
    for places in np.arange(64).reshape(-1, register_bytes() // 4):
        number = blocks.load(start + places[0], len(places)).to(i32) << 16 & np.where(places, -1, 0)
        parts.append((number | region.to(i32) | places << 4).compressed(number))
    for packed, count in parts:
        symbols.store(to, packed)
        to = to + count
    return to


@vectorised
def _index_symbols(symbols: Memory, first: Vector, indexes: Memory) -> None:
    """For the 16 symbols after that one: the index of each one's code, under its number's bits."""
    symbol = symbols.load(first + 1, 16).view(i32)
    number, sign = symbol >> 16, symbol >> 31
    size = ((number ^ sign) - sign).bit_length()
    bits = number + sign & (number.filled(1, i32, 16) << size) - 1
    indexes.store(first, bits << 16 | (symbol & 0xFFFF) - (symbols.load(first, 16) & _PLACE) + size)


@vectorised
def _join_fours(codes: Memory, indexes: Memory, first: Vector, joined: Memory) -> None:
    """The bits of each four codes, and then their lengths."""
    pairs = (codes.load(first, GROUP) | indexes.load(first, GROUP) >> 16 << 6).view(u64)
    earlier, later = pairs & 0xFFFFFFFF, pairs >> 32
    twos = earlier >> 6 << (later & 63) | later >> 6, (earlier & 63) + (later & 63)
    (bits, length), (more, further) = ([each.pick(range(k, GROUP // 2, 2)) for each in twos] for k in range(2))
    joined.store(0, (bits << (further & 63) | more).join(length + further))


@inlined
def _put_one(plain: Array, bits: int, at: int, code: int, index: int, table: Array) -> tuple[int, int]:
    while code & 63 == _LONG_RUN:
        zeros = table[(index & 0xFC00) + 16 + _SIXTEEN_ZEROS]
        bits, at = put(plain, bits, at, u64(zeros >> 6), u64(zeros & 63))
        index -= 16 << 4
        code = table[index & 0xFFFF]
    return put(plain, bits, at, u64(code >> 6 | index >> 16), u64(code & 63))


@inlined
def put(plain: Array, bits: int, at: int, more: int, length: int) -> tuple[int, int]:
    """Writes the byte that is begun and all after it again, which costs less than asking whether a word is full."""
    bits = bits << length | more
    store_word(plain, i64(at >> u64(3)), swap_bytes(bits << (u64(0) - (at & u64(7)) - length & u64(63))))
    return bits, at + length
