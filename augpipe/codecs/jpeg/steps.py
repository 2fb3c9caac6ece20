"""A state machine that steps over the codes of a baseline scan with no branch.

The next `PEEK` bits choose a *step* from a table: how many bits to skip, and by how much the state advances. A state is
256 times the block's place in its unit, plus the number of the block's coefficients that are behind it, plus one of
the flags below. Each state has a *move*: which table to use next, and whether a block has just ended.
"""

import numpy as np

from augpipe.codecs.jpeg.header import FIRST_AC_SLOT, SLOTS
from augpipe.codecs.jpeg.huffman import CODE, LENGTH, SYMBOL, fill, list_codes
from augpipe.kernels.portable import Array, compiled, inlined, u64

PEEK = 11
LONGEST_STEP = PEEK + 11  # bits: a code that just shows, and its number

_STATES = 6 * 256
_TABLE, _BASE, _ENDED = 0, _STATES, 2 * _STATES  # where each part of the moves starts

_WRONG, _END_OF_BLOCK, _LONG_CODE = 65, 128, 192
# Each slot has three tables: for as many codes as the bits show, for one code, and for the rest of a long code.
_SEVERAL, _ONE, _REST = range(3)
_LONG_PREFIX = 16 - PEEK  # ones that long codes start with, in any table that is not mostly empty
_MOST_AT_ONCE = 8  # coefficients that several codes may pass; nearer a block's end than that, codes go one by one
_NO_CODE = 1 | _WRONG << 8

Cursor = tuple[int, int, int, int]  # the next bits, their place, the state, and the next free place among the marks


@inlined
def take_step(cursor: Cursor, step_bytes: Array, moves: Array, marks: Array) -> Cursor:
    """Writes the place and the state as a pair of marks, which the next step overwrites unless a block has ended."""
    bits, bit, state, mark = cursor
    at = u64(2) * ((bits >> u64(64 - PEEK)) + u64(moves[u64(_TABLE) + state]))
    skip, state = u64(step_bytes[at]), u64(moves[u64(_BASE) + state]) + u64(step_bytes[at + u64(1)])
    marks[mark], marks[mark + u64(1)] = bit + skip, state
    return bits << (skip & u64(63)), bit + skip, state, mark + u64(moves[u64(_ENDED) + state])


@inlined
def is_wrong(state: int) -> bool:
    """Whether a block ended on an unknown code, or with too many coefficients."""
    return (state - _WRONG) & 255 <= _END_OF_BLOCK - _WRONG


@compiled
def empty_machine() -> tuple[Array, Array]:
    """Room for the steps and the moves."""
    return np.empty(SLOTS * 3 << PEEK, np.uint16), np.empty(3 * _STATES, np.uint32)


@compiled
def build_machine(file: Array, header: Array, steps: Array, moves: Array) -> bool:
    """False if one of the file's Huffman tables is impossible."""
    for slot in range(SLOTS):
        if header.tables[slot]:
            codes, tables = list_codes(file[header.tables[slot] :]), steps.reshape(SLOTS, 3, 1 << PEEK)[slot]
            if not len(codes):
                return False
            _fill_single(codes, slot >= FIRST_AC_SLOT, tables[_ONE], tables[_REST])
            if slot >= FIRST_AC_SLOT:
                _fill_several(codes, tables[_ONE], tables[_SEVERAL], np.empty(1 << PEEK, np.uint16))
    for block in range(header.unit_blocks):
        following, at = (block + 1) % header.unit_blocks, 256 * block
        dc, ac = header.slots[block]
        _fill_moves(moves, at, at + 256, header.slots[following, 0], _ONE, 256 * following, 0, 1)
        _fill_moves(moves, at, at + 1, dc, _ONE, at, 0, 0)
        _fill_moves(moves, at + 1, at + 64 - _MOST_AT_ONCE, ac, _SEVERAL, at + 1, 1, 0)
        _fill_moves(moves, at + 64 - _MOST_AT_ONCE, at + 64, ac, _ONE, at + 64 - _MOST_AT_ONCE, 1, 0)
        _fill_moves(moves, at + _LONG_CODE, at + _LONG_CODE + 1, dc, _REST, at, 0, 0)
        _fill_moves(moves, at + _LONG_CODE + 1, at + 256, ac, _REST, at + 1, 1, 0)
    return True


@inlined
def _fill_moves(moves: Array, start: int, stop: int, slot: int, kind: int, base: int, rise: int, ended: int) -> None:
    """`base` is the first state without its flags, and `rise` how much it grows from one state to the next."""
    for n in range(stop - start):
        moves[u64(_TABLE + start + n)] = (3 * slot + kind) << PEEK
        moves[u64(_BASE + start + n)] = base + rise * n
        moves[u64(_ENDED + start + n)] = 2 * ended


@inlined
def _step_over(symbol: int, length: int, is_ac: bool) -> int:
    if not is_ac:
        return length + symbol | 1 << 8 if symbol <= 11 else _NO_CODE
    if symbol & 15 == 0 and symbol != 0xF0:
        return length | _END_OF_BLOCK << 8
    return length + (symbol & 15) | ((symbol >> 4) + 1) << 8 if symbol & 15 <= 10 else _NO_CODE


@inlined
def _fill_single(codes: Array, is_ac: bool, one: Array, rest: Array) -> None:
    fill(one, 0, 1 << PEEK, _NO_CODE)
    fill(rest, 0, 1 << PEEK, _NO_CODE)
    for n in range(len(codes)):
        symbol, length, code = codes[n, SYMBOL], codes[n, LENGTH], codes[n, CODE]
        if length <= PEEK:
            fill(one, code << (PEEK - length), 1 << (PEEK - length), _step_over(symbol, length, is_ac))
        elif code >> (length - _LONG_PREFIX) == (1 << _LONG_PREFIX) - 1:
            one[code >> (length - PEEK)] = _LONG_PREFIX | _LONG_CODE << 8
            start = code << (16 - length) & ((1 << PEEK) - 1)
            fill(rest, start, 1 << (16 - length), _step_over(symbol, length - _LONG_PREFIX, is_ac))


@inlined
def _fill_several(codes: Array, one: Array, several: Array, narrower: Array) -> None:
    """The steps for `width` bits lie at `narrower[1 << width]`. Each is a first code, and then a narrower step."""
    fill(narrower, 0, 1 << PEEK, 0)
    for n in range(1 << PEEK):
        several[u64(n)] = one[u64(n)]
    for width in range(1, PEEK + 1):
        found, origin = (several, 0) if width == PEEK else (narrower, 1 << width)
        for n in range(len(codes)):
            length = codes[n, LENGTH]
            if length > width:
                break
            step, start = _step_over(codes[n, SYMBOL], length, True), origin + (codes[n, CODE] << (width - length))
            left = width - (step & 255)  # bits that show after this code's number
            if step == _NO_CODE and width < PEEK:
                continue
            if left <= 0 or step >> 8 >= _WRONG:
                fill(found, start, 1 << (width - length), step)
                continue
            for k in range(1 << left):
                both = step + narrower[u64((1 << left) + k)]
                found[u64(start + k)] = both if both >> 8 & 127 <= _MOST_AT_ONCE else step
            for k in range(1 << left, 1 << (width - length)):
                found[u64(start + k)] = found[u64(start + (k & ((1 << left) - 1)))]
