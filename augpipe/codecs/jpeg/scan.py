"""Finding each block of an ordinary JPEG, which proves the file whole.

DALI's decoders fill a scan that ends early with grey and report nothing. Stepping through the Huffman codes shows
whether the data holds exactly the blocks that the header promises.

Each step has to wait for the one before, so four cursors take turns, in different parts of the scan. A part begins
at a restart marker, or else at a guess. Huffman codes soon fall into step after a wrong start: once a cursor has ended
the same kind of block at the same bit as the true sequence does, the rest of what it found is true.
"""

import numpy as np

from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.bits import SLACK, peek, unstuff_scan
from augpipe.codecs.jpeg.header import END, interval_blocks, interval_count
from augpipe.codecs.jpeg.steps import LONGEST_STEP, Cursor, build_machine, empty_machine, is_wrong, take_step
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64

Machine = tuple[Array, Array, Array, Array]  # the plain bits, the steps, the moves, and the cursors' marks

_CURSORS = 4
_STEPS = 3  # of a round: as many as one `peek` has bits for
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 128  # between two looks at where the cursors are
_ROOM = 2 * _STEPS * _MOST_ROUNDS + 2  # marks that a cursor can write in that time; the first so many are scrap
_START, _STOP, _FIRST_MARK, _LAST_MARK = range(4)  # the columns of a part


@compiled
def make_workspace(file_size: int, blocks: int) -> Machine:
    """Memory for checking JPEGs of up to that size, one after another."""
    steps, moves = empty_machine()
    marks = np.empty(_ROOM + _CURSORS * 2 * (blocks + _ROOM), np.uint32)
    return np.empty(file_size + SLACK, np.uint8), steps.view(np.uint8), moves, marks


@compiled
def find_blocks(file: Array, header: Array, ends: Array, new_codes: bool, machine: Machine) -> bool:
    """Fills in the bit at which each block ends, not counting stuffed zeros. Says whether the file holds just those.

    Unless `new_codes`, the last file in this workspace was whole and had the `same_codes`.
    """
    plain, steps, moves, _ = machine
    bounds = np.empty(interval_count(header) + 1, np.int64)
    after = unstuff_scan(file, header.data, plain, bounds)
    if after < 0 or number(file, after, 2) != END:
        return False
    if new_codes and not build_machine(file, header, steps.view(np.uint16), moves):
        return False
    intervals, length = len(bounds) - 1, interval_blocks(header)
    pieces = 1 if intervals >= 2 * _CURSORS else _CURSORS
    parts = np.empty((intervals * pieces, 4), np.int64)
    for n in range(len(parts)):
        start, size = 8 * bounds[n // pieces], 8 * (bounds[n // pieces + 1] - bounds[n // pieces])
        parts[n, _START] = start + size * (n % pieces) // pieces
        parts[n, _STOP] = start + size * (n % pieces + 1) // pieces
    if not _mark_parts(machine, parts, 2 * (len(ends) + _ROOM)):
        return False
    for n in range(intervals):
        if not _join(machine, parts[n * pieces : (n + 1) * pieces], header.unit_blocks, ends[n * length :][:length]):
            return False
    return True


@compiled
def _mark_parts(machine: Machine, parts: Array, share: int) -> bool:
    """Finds the blocks that end inside each part. False if a cursor needs more than its `share` of the marks."""
    marks, waiting = machine[3], 0
    cursors, working_on = np.zeros((_CURSORS, 3), np.int64), np.full(_CURSORS, -1)
    cursors[:, 2] = _ROOM + share * np.arange(_CURSORS)
    while True:
        nearest = -1  # the fewest bits that any cursor has left
        for k in range(_CURSORS):
            bit, state, mark, part = cursors[k, 0], cursors[k, 1], cursors[k, 2], working_on[k]
            if part >= 0 and bit >= parts[part, _STOP]:
                while mark > parts[part, _FIRST_MARK] and marks[mark - 2] > parts[part, _STOP]:
                    mark -= 2
                parts[part, _LAST_MARK], part = mark, -1
            if part < 0 and waiting < len(parts):
                bit, state, part, waiting = parts[waiting, _START], 0, waiting, waiting + 1
                parts[part, _FIRST_MARK] = mark
            if part < 0:  # it idles over the first bits
                bit, state, mark = 0, 0, 0
            elif mark > share * (k + 1):
                return False
            elif nearest < 0 or parts[part, _STOP] - bit < nearest:
                nearest = parts[part, _STOP] - bit
            cursors[k, 0], cursors[k, 1], cursors[k, 2], working_on[k] = bit, state, mark, part
        if nearest < 0:
            return True
        _advance(machine, cursors, min(max(nearest // (2 * LONGEST_STEP), _FEWEST_ROUNDS), _MOST_ROUNDS))


@inlined
def _advance(machine: Machine, cursors: Array, rounds: int) -> None:
    plain, steps, moves, marks = machine
    a, b, c, d = _load(cursors, 0), _load(cursors, 1), _load(cursors, 2), _load(cursors, 3)
    for _ in range(rounds):
        a, b, c, d = _refill(a, plain), _refill(b, plain), _refill(c, plain), _refill(d, plain)
        for _ in range(_STEPS):
            a = take_step(a, steps, moves, marks)
            b = take_step(b, steps, moves, marks)
            c = take_step(c, steps, moves, marks)
            d = take_step(d, steps, moves, marks)
    for k, cursor in enumerate((a, b, c, d)):
        _, cursors[k, 0], cursors[k, 1], cursors[k, 2] = cursor


@inlined
def _load(cursors: Array, k: int) -> Cursor:
    return u64(0), u64(cursors[k, 0]), u64(cursors[k, 1]), u64(cursors[k, 2])


@inlined
def _refill(cursor: Cursor, plain: Array) -> Cursor:
    return peek(plain, cursor[1]), cursor[1], cursor[2], cursor[3]


@inlined
def _join(machine: Machine, parts: Array, unit_blocks: int, ends: Array) -> bool:
    """Follows the true sequence of blocks through the parts of one restart interval."""
    marks, done, bit, stop = machine[3], 0, parts[0, _START], parts[-1, _STOP]
    part, mark, in_step = 0, parts[0, _FIRST_MARK], True
    while done < len(ends):
        left = (parts[part, _LAST_MARK] - mark) // 2
        if not left and part + 1 < len(parts):
            part, mark, in_step = part + 1, parts[part + 1, _FIRST_MARK], False
        elif left and in_step:
            count, wrong = min(left, len(ends) - done), False
            for n in range(count):
                ends[u64(done + n)] = marks[u64(mark + 2 * n)]
                wrong |= is_wrong(marks[u64(mark + 2 * n + 1)])
            if wrong:
                return False
            done, mark, bit = done + count, mark + 2 * count, i64(ends[done + count - 1])
        elif left and marks[mark] <= bit:
            in_step, mark = marks[mark] == bit and marks[mark + 1] >> 8 == (done - 1) % unit_blocks, mark + 2
        else:
            bit = _end_of_block(machine, bit, done % unit_blocks)
            if not 0 <= bit <= stop:
                return False
            ends[done], done = bit, done + 1
    return stop - 8 < bit


@inlined
def _end_of_block(machine: Machine, bit: int, place_in_unit: int) -> int:
    """With one cursor. -1 if the block is wrong."""
    plain, steps, moves, marks = machine
    cursor = u64(0), u64(bit), u64(256 * place_in_unit), u64(0)
    while not cursor[3]:
        cursor = take_step(_refill(cursor, plain), steps, moves, marks)
    return -1 if is_wrong(i64(cursor[2])) else i64(cursor[1])
