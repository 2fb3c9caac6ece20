"""Reading the coefficients of a scan that is known to be whole, with four cursors that take turns.

Each code's place depends on the code before, so one cursor mostly waits. A *run* is the units under up to 128 pixels
of one row. The check has found where every block ends, so a cursor can start at any run.

A cursor's *position* is that of the last coefficient that it read: 64 times the block's number in the run, counted
from 1, plus the coefficient's number in the file's order. The position says which Huffman table comes next, and where
a coefficient is stored, so the end of a block needs no branch.
"""

import numpy as np

from augpipe.codecs.jpeg.bits import last_number, peek
from augpipe.codecs.jpeg.header import FIRST_AC_SLOT, SLOTS, plane_of
from augpipe.codecs.jpeg.huffman import CODE, LENGTH, SYMBOL, bias, fill, list_codes
from augpipe.codecs.jpeg.tables import NATURAL_ORDER
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import rarely, trailing_zeros

CURSORS = 4
BIT, POSITION, STOP = range(3)  # the columns of the cursors' array
RUN_WIDTH = 128  # pixels
GROUP = 4 * 64  # coefficients: four blocks side by side, row by row, as the inverse DCT takes them
RUN_SIZE = 17 * GROUP  # four groups for each of two rows of luma and two planes of chroma; and one for scrap

_PEEK = 11
_STEPS, _LONGEST_STEP = 4, 14  # of a round, and the bits of one: as many as one `peek` has
_POSITIONS = 64 * (1 + 48 + _STEPS + 1)  # a cursor may pass its stop by a round

# The parts of one array, so that one register addresses them all.
_TABLE_AT, _PLACE_OF, _STEP_OF = 0, _POSITIONS, 2 * _POSITIONS
COEFFICIENTS = _STEP_OF + (2 * SLOTS << _PEEK)  # a run for each cursor
_RARE_CODES = COEFFICIENTS + CURSORS * RUN_SIZE  # for each slot and 16 bits: a code's length * 256 + its symbol
MEMORY_SIZE = _RARE_CODES + (SLOTS << 16)

# A step is a code with the sign of its number, in two words: a byte for the length of both, which is 0 for a rare code;
# a byte to add to the position; and their `bias`.
_END_OF_BLOCK = 64

Cursor = tuple[int, int, int]  # the next bits, over a 1 that shows how many have gone; their place; the position

_IN_GROUP = NATURAL_ORDER // 8 * 32 + NATURAL_ORDER % 8


@inlined
def first_group(plane: int, row: int) -> int:
    """Of those that hold one row of a plane's blocks."""
    return 4 * (plane + 1 if plane else row)


@inlined
def place_of(memory: Array, cursor: int, position: int) -> int:
    return u64(COEFFICIENTS + RUN_SIZE * cursor) + u64(memory[u64(_PLACE_OF) + u64(position)])


@compiled
def build_tables(file: Array, header: Array, memory: Array) -> None:
    for block in range(_POSITIONS // 64):
        unit, place = divmod(block - 1, header.unit_blocks)
        plane, (dc, ac) = plane_of(header, place), header.slots[place]
        row, column = (0, unit) if plane else (place // header.across, unit * header.across + place % header.across)
        start = (first_group(plane, row) + column // 4) * GROUP + column % 4 * 8
        start = start if 0 <= unit < RUN_WIDTH // (8 * header.across) else RUN_SIZE - GROUP
        for n in range(64):
            memory[u64(_PLACE_OF + 64 * block + n)] = start + _IN_GROUP[n]
        fill(memory, _TABLE_AT + 64 * block, 64, ac << _PEEK)
        memory[_TABLE_AT + max(0, 64 * block - 1)] = dc << _PEEK
    for slot in range(SLOTS):
        if header.tables[slot]:
            _add_steps(list_codes(file[header.tables[slot] :]), slot, memory)


@inlined
def _add_steps(codes: Array, slot: int, memory: Array) -> None:
    steps = memory[_STEP_OF:COEFFICIENTS].view(np.uint32)[slot << _PEEK :]
    fill(steps, 0, 1 << _PEEK, 0)
    for n in range(len(codes)):
        symbol, length, code = codes[n, SYMBOL], codes[n, LENGTH], codes[n, CODE]
        size, advance = _meaning(symbol, slot)
        signed = i64(size > 0)
        if length + signed > _PEEK or length + size > _LONGEST_STEP:
            fill(memory, _RARE_CODES + (slot << 16) + (code << 16 - length), 1 << 16 - length, length << 8 | symbol)
            continue
        for positive in range(1 + signed):
            spare, step = _PEEK - length - signed, length + size | advance << 8 | bias(code, size, positive) << 16
            fill(steps, (code << signed | positive) << spare, 1 << spare, step)


@inlined
def _meaning(symbol: int, slot: int) -> tuple[int, int]:
    """The bits of the number that follows, and what to add to the position."""
    if slot >= FIRST_AC_SLOT and symbol & 15 == 0 and symbol != 0xF0:
        return 0, _END_OF_BLOCK
    return symbol & 15, (symbol >> 4) + 1


@inlined
def _advanced(position: int, advance: int) -> int:
    """No further than the end of the next coefficient's block."""
    return min(position + u64(advance), position + u64(1) | u64(63))


@compiled
def advance(plain: Array, memory: Array, cursors: Array) -> None:
    """Until a cursor is at its stop, or a few codes past it."""
    a, b, c, d = _load(cursors, 0), _load(cursors, 1), _load(cursors, 2), _load(cursors, 3)
    stops = u64(cursors[0, STOP]), u64(cursors[1, STOP]), u64(cursors[2, STOP]), u64(cursors[3, STOP])
    while a[2] < stops[0] and b[2] < stops[1] and c[2] < stops[2] and d[2] < stops[3]:
        a, b, c, d = _refill(a, plain), _refill(b, plain), _refill(c, plain), _refill(d, plain)
        for _ in range(_STEPS):
            a = _take_step(a, 0, plain, memory)
            b = _take_step(b, 1, plain, memory)
            c = _take_step(c, 2, plain, memory)
            d = _take_step(d, 3, plain, memory)
    for k, (bits, bit, position) in enumerate((a, b, c, d)):
        cursors[k, BIT], cursors[k, POSITION] = bit + trailing_zeros(bits), position


@inlined
def _load(cursors: Array, k: int) -> Cursor:
    return u64(1), u64(cursors[k, BIT]), u64(cursors[k, POSITION])


@inlined
def _refill(cursor: Cursor, plain: Array) -> Cursor:
    bit = cursor[1] + trailing_zeros(cursor[0])
    return peek(plain, bit) | u64(1), bit, cursor[2]


@inlined
def _take_step(cursor: Cursor, number: int, plain: Array, memory: Array) -> Cursor:
    bits, bit, position = cursor
    table = u64(memory[u64(_TABLE_AT) + position])
    at, as_bytes = u64(_STEP_OF) + u64(2) * (table + (bits >> u64(64 - _PEEK))), memory.view(np.uint8)
    length = u64(as_bytes[u64(2) * at])
    if rarely(length == u64(0)):
        return _take_rare_step(_refill(cursor, plain), number, i64(table) >> _PEEK, plain, memory)
    position = _advanced(position, as_bytes[u64(2) * at + u64(1)])
    memory[place_of(memory, number, position)] = (bits >> (u64(0) - length & u64(63))) - memory[at + u64(1)]
    return bits << (length & u64(63)), bit, position


@inlined
def _take_rare_step(cursor: Cursor, number: int, slot: int, plain: Array, memory: Array) -> Cursor:
    bits, bit, position = cursor
    entry = i64(memory[u64(_RARE_CODES + (slot << 16)) + (bits >> u64(48))])
    size, advance = _meaning(entry & 255, slot)
    length = (entry >> 8 & 31) + size  # past its stop a cursor can meet bits that are no code, and so any entry
    position = _advanced(position, advance)
    memory[place_of(memory, number, position)] = last_number(bits, length, size)
    return _refill((u64(1), bit + u64(length), position), plain)
