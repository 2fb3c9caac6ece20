"""Cutting a JPEG down to the blocks that a crop shows, with no loss.

Half of a decoder's time goes to Huffman codes, and its own region decoding still has to read every one above and
beside the region. Here the blocks' places are known, so the rest can be left out of the file. Each row's bits are
copied as they are, but for its first unit: a DC coefficient is coded as a difference from the block before.
"""

import numpy as np

from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.bits import SLACK, peek, stuff, unstuff_scan
from augpipe.codecs.jpeg.dc import DC_SIZES, block_start, complete_dc_table, dc_code, read_dc
from augpipe.codecs.jpeg.header import (
    END,
    FIRST_AC_SLOT,
    FRAME,
    HUFFMAN,
    QUANTISATION,
    interval_count,
    next_segment,
    plane_of,
    table_size,
    unit_grid,
    widened,
)
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import copy_bytes, store_word, swap_bytes

Output = tuple[int, int]  # how many bits are written, and those of the byte that is begun

_WORTHWHILE = 0.85  # of the image's area


def room(file_size: int, blocks: int) -> int:
    """The bytes that `cut` may write to each of its arrays."""
    return 2 * (file_size + 4 * blocks + SLACK)


@compiled
def cut(file: Array, header: Array, ends: Array, region: Array, plain: Array, joined: Array, out: Array) -> int:
    """Writes a JPEG with the same pixels in `region` (top, left, bottom, right), which is widened to what it holds.

    Returns its size, or 0 where the file may as well stay whole. `plain` and `joined` are working space.
    """
    unit_height, unit_width = 8 * header.down, 8 * header.across
    top, left, bottom, right = widened(header, region)
    region[:] = 0, 0, header.height, header.width
    if (bottom - top) * (right - left) > _WORTHWHILE * header.height * header.width:
        return 0
    dc_tables, dc_codes = np.zeros((FIRST_AC_SLOT, 16 + DC_SIZES), np.uint8), np.zeros((FIRST_AC_SLOT, DC_SIZES), i64)
    for slot, place in enumerate(header.tables[:FIRST_AC_SLOT]):
        if place and not complete_dc_table(file[place:], dc_tables[slot], dc_codes[slot]):
            return 0
    unstuff_scan(file, header.data, plain, np.empty(interval_count(header) + 1, np.int64))
    rows, columns = (top // unit_height, -(-bottom // unit_height)), (left // unit_width, -(-right // unit_width))
    ends = ends[: ((rows[1] - 1) * unit_grid(header)[1] + columns[1]) * header.unit_blocks]
    length = _join(plain, header, ends, read_dc(file, header, plain, ends), dc_codes, rows, columns, joined)
    if not length:
        return 0
    end = stuff(joined, length, out, _write_header(file, header, dc_tables, bottom - top, right - left, out))
    if end + 2 >= len(file):
        return 0
    region[:] = top, left, bottom, right
    return _put(out, end, END)


@compiled
def _join(
    plain: Array,
    header: Array,
    ends: Array,
    dc: Array,
    dc_codes: Array,
    rows: tuple[int, int],
    columns: tuple[int, int],
    joined: Array,
) -> int:
    """Writes the units in those ranges, and returns their length in bytes; 0 if a DC coefficient is no picture's."""
    output, levels, across = (u64(0), u64(0)), np.zeros(3, np.int64), unit_grid(header)[1]
    interval, blocks = header.restart_units or len(ends), header.unit_blocks
    for row in range(rows[0], rows[1]):
        unit = row * across + columns[0]
        while unit < row * across + columns[1]:
            stop = min(row * across + columns[1], (unit // interval + 1) * interval)
            for place in range(blocks):
                block, plane = unit * blocks + place, plane_of(header, place)
                bits, count = dc_code(dc_codes[header.slots[place, 0]], (dc[block] >> 8) - levels[plane])
                if not count:
                    return 0
                levels[plane], output = dc[block] >> 8, _append(joined, output, bits, count)
                # The last block's AC codes run on into the units that follow.
                end = ends[block if place + 1 < blocks else stop * blocks - 1]
                output = _copy_bits(joined, output, plain, block_start(header, ends, block) + (dc[block] & 255), end)
            for place in range(blocks):
                levels[plane_of(header, place)] = dc[(stop - 1) * blocks + place] >> 8
            unit = stop
    return i64(_append(joined, output, ~u64(0), 7)[0]) >> 3


@inlined
def _copy_bits(joined: Array, output: Output, plain: Array, start: int, stop: int) -> Output:
    """Past the first few bits the output is at a whole byte, and then no word depends on the one before."""
    if stop - start > 128:
        lead = i64(-output[0] & u64(7))
        at, words = i64(_append(joined, output, peek(plain, start), lead)[0]) >> 3, (stop - start - lead) // 56
        for n in range(words):
            store_word(joined, at + 7 * n, swap_bytes(peek(plain, start + lead + 56 * n)))
        output, start = (u64(8 * at + 56 * words), u64(0)), start + lead + 56 * words
    for bit in range(start, stop, 56):
        output = _append(joined, output, peek(plain, bit), min(stop - bit, 56))
    return output


@inlined
def _append(joined: Array, output: Output, bits: int, count: int) -> Output:
    """Writes the top `count` of `bits`, up to 56."""
    to, begun = output
    word = begun | (bits & ~(~u64(0) >> u64(count))) >> (to & u64(7))
    store_word(joined, i64(to >> u64(3)), swap_bytes(word))
    return to + u64(count), word << (((to & u64(7)) + u64(count)) & u64(56))


@compiled
def _write_header(file: Array, header: Array, dc_tables: Array, height: int, width: int, out: Array) -> int:
    at, to = 2, _copy(out, 0, file, 0, 2)
    while at < header.scan:
        marker, end = number(file, at, 2), next_segment(file, at)
        if marker in (QUANTISATION, FRAME):
            start, to = to, _copy(out, to, file, at, end)
            if marker == FRAME:
                _put(out, _put(out, start + 5, height), width)
        at = end
    for slot, place in enumerate(header.tables):
        if place:
            table = file[place:] if slot >= FIRST_AC_SLOT else dc_tables[slot]
            to = _put(out, _put(out, to, HUFFMAN), 3 + table_size(table, 0))
            out[to] = file[place - 1]
            to = _copy(out, to + 1, table, 0, table_size(table, 0))
    return _copy(out, to, file, header.scan, header.data)


@inlined
def _copy(out: Array, to: int, file: Array, start: int, stop: int) -> int:
    copy_bytes(out, to, file, start, stop - start)
    return to + stop - start


@inlined
def _put(out: Array, to: int, value: int) -> int:
    out[to], out[to + 1] = value >> 8, value & 255
    return to + 2
