"""Cutting a JPEG down to the blocks that a crop shows, with no loss.

Half of a decoder's time goes to Huffman codes, and its own region decoding still has to read every one above
and beside the region. Here the blocks' places are known, so the rest can be left out of the file.
"""

import numpy as np

from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.bits import SLACK, plain_scan, stuff
from augpipe.codecs.jpeg.header import (
    END,
    FIRST_AC_SLOT,
    FRAME,
    HUFFMAN,
    QUANTISATION,
    SMALLEST_SIDE,
    next_segment,
    plane_of,
    table_size,
    unit_grid,
)
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import copy_bytes, leading_zeros, load_word, store_word, swap_bytes

_WORTHWHILE = 0.85  # of the image's area
_UPSAMPLING_REACH = 2  # pixels

# A DC code is a difference from the block before, so it is written anew; the file's table may lack its size.
_DC_SIZES, _DC_CODE_BITS = 12, 4
_DC_TABLE = np.array([*(_DC_SIZES * (n == _DC_CODE_BITS) for n in range(1, 17)), *range(_DC_SIZES)], np.uint8)


@compiled
def cut(file: Array, header: Array, blocks: Array, region: Array) -> tuple[Array, tuple[int, int, int, int]]:
    """A JPEG with the same pixels in `region` (top, left, bottom, right), and the wider region that it holds."""
    unit_height, unit_width = 8 * header.down, 8 * header.across
    top, bottom = _widened(region[0], region[2], header.height, unit_height)
    left, right = _widened(region[1], region[3], header.width, unit_width)
    whole = file, (0, 0, i64(header.height), i64(header.width))
    if (bottom - top) * (right - left) > _WORTHWHILE * header.height * header.width:
        return whole
    units = blocks.reshape(*unit_grid(header), header.unit_blocks)
    kept = units[top // unit_height : -(-bottom // unit_height), left // unit_width : -(-right // unit_width)]
    joined = np.empty(len(file) + 2 * kept.size + SLACK, np.uint8)
    length = _join(plain_scan(file, header)[0], header, kept, np.zeros(3, np.int64), joined)
    if not length:
        return whole
    out = np.empty(header.data + 2 * length + 8 * SLACK, np.uint8)
    end = stuff(joined, length, out, _write_header(file, header, bottom - top, right - left, out))
    return out[: _put(out, end, END)].copy(), (top, left, bottom, right)


@inlined
def _widened(near: int, far: int, side: int, unit: int) -> tuple[int, int]:
    reach = _UPSAMPLING_REACH * (unit > 8)
    near = max(0, min(near - reach, side - SMALLEST_SIDE)) // unit * unit
    return near, min(side, max(far + reach, near + SMALLEST_SIDE))


@inlined
def _join(plain: Array, header: Array, units: Array, levels: Array, joined: Array) -> int:
    """The length in bytes; 0 if a DC coefficient is one that no picture has."""
    to, pending = u64(0), u64(0)
    for row in range(units.shape[0]):
        for column in range(units.shape[1]):
            for member in range(units.shape[2]):
                block, plane = units[u64(row), u64(column), u64(member)], u64(plane_of(header, member))
                change, levels[plane] = block.dc - levels[plane], block.dc
                size = 64 - leading_zeros(u64(abs(change)))
                if size >= _DC_SIZES:
                    return 0
                code = size << size | (change - (change < 0)) & ((1 << size) - 1)
                to, pending = _append(
                    joined, to, pending, u64(code) << u64(64 - _DC_CODE_BITS - size), _DC_CODE_BITS + size
                )
                at, end = i64(block.start), i64(block.start) + i64(block.length)
                while at < end:
                    bits, count = swap_bytes(load_word(plain, at >> 3)) << u64(at & 7), min(end - at, 56)
                    to, pending = _append(joined, to, pending, bits, count)
                    at += 56
    to, _ = _append(joined, to, pending, ~u64(0), 7)
    return i64(to) >> 3


@inlined
def _append(joined: Array, to: int, pending: int, bits: int, count: int) -> tuple[int, int]:
    """The top `count` of `bits`, up to 56, at bit `to`. `pending` has the bits of the byte that is begun."""
    word = pending | (bits & ~(~u64(0) >> u64(count))) >> (to & u64(7))
    store_word(joined, i64(to >> u64(3)), swap_bytes(word))
    return to + u64(count), word << (((to & u64(7)) + u64(count)) & u64(56))


@compiled
def _write_header(file: Array, header: Array, height: int, width: int, out: Array) -> int:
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
            table = file[place:] if slot >= FIRST_AC_SLOT else _DC_TABLE.copy()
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
