"""Finding each block of a JPEG, which proves the file whole.

DALI's decoders fill a scan that ends early with grey and report nothing. Stepping through the Huffman
codes shows whether the data holds exactly the blocks that the header promises.
"""

from typing import NamedTuple

import numpy as np

from augpipe.codecs.jpeg.bits import plain_scan
from augpipe.codecs.jpeg.header import FIRST_AC_SLOT, SLOTS, interval_blocks, plane_of
from augpipe.codecs.jpeg.huffman import END_OF_BLOCK, PEEK, SKIPPED, UNKNOWN, build_steps, step_over, symbol_at
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import load_word, swap_bytes

# Where its AC codes are among the plain bits, and its DC coefficient.
BLOCK = np.dtype([("start", np.uint32), ("length", np.uint16), ("dc", np.int16)])


class Scan(NamedTuple):
    header: np.void
    blocks: np.ndarray


@compiled
def find_blocks(file: Array, header: Array, blocks: Array) -> bool:
    """Fills in `blocks`, and says whether the file holds exactly those."""
    singles, runs = np.empty((SLOTS, 1 << PEEK), np.uint16), np.empty((SLOTS, 1 << PEEK), np.uint16)
    for slot, table in enumerate(header.tables):
        if table and not build_steps(file[table:], slot >= FIRST_AC_SLOT, singles[slot], runs[slot]):
            return False
    plain, bounds = plain_scan(file, header)
    levels = np.empty(3, np.int64)
    for n in range(len(bounds) - 1):
        levels[:] = 0
        interval = blocks[n * interval_blocks(header) :][: interval_blocks(header)]
        if not _walk(plain, bounds[n], bounds[n + 1], interval, levels, file, header, singles, runs):
            return False
    return len(bounds) > 0


@inlined
def _walk(
    plain: Array,
    start: int,
    end: int,
    blocks: Array,
    levels: Array,
    file: Array,
    header: Array,
    singles: Array,
    runs: Array,
) -> bool:
    bits, held, at, member = u64(0), u64(0), u64(start), 0
    for block in blocks:
        dc, ac = u64(header.slots[u64(member), 0]), u64(header.slots[u64(member), 1])
        plane, member = u64(plane_of(header, member)), member + 1 if member + 1 < header.unit_blocks else 0
        bits, held, at = _refill(plain, bits, held, at)
        step = _first_step(bits, dc, file, header, singles)
        if step == UNKNOWN:
            return False
        levels[plane] += _signed(bits >> u64(64 - (step & SKIPPED)), step >> 8)
        bits, held, passed = bits << u64(step & SKIPPED), held - u64(step & SKIPPED), 1
        block.start, block.dc = u64(8) * at - held, levels[plane]
        while not step & END_OF_BLOCK:
            step = i64(runs[ac, bits >> u64(64 - PEEK)])
            bits, held, at = _refill(plain, bits, held, at)
            if passed + (step >> 8) > 63:
                step = _first_step(bits, ac, file, header, singles)
                if passed + (step >> 8) > 64:
                    return False
                step |= END_OF_BLOCK * (passed + (step >> 8) == 64)
            bits, held, passed = bits << u64(step & SKIPPED), held - u64(step & SKIPPED), passed + (step >> 8)
        block.length = u64(8) * at - held - block.start
        if i64(at) > end + 8:
            return False
    return (8 * i64(at) - i64(held) + 7) // 8 == end


@inlined
def _refill(plain: Array, bits: int, held: int, at: int) -> tuple[int, int, int]:
    """To at least 56 bits, with no branch."""
    return bits | swap_bytes(load_word(plain, i64(at))) >> held, held | u64(56), at + ((u64(63) - held) >> u64(3))


@inlined
def _first_step(bits: int, slot: int, file: Array, header: Array, singles: Array) -> int:
    step = i64(singles[slot, bits >> u64(64 - PEEK)])
    if step == UNKNOWN:
        symbol, length = symbol_at(file[header.tables[slot] :], bits)
        step = step_over(symbol, length, slot >= FIRST_AC_SLOT)
    return step


@inlined
def _signed(bits: int, size: int) -> int:
    """The number in the last `size` bits. A negative one starts with a zero."""
    ones = (1 << size) - 1
    value = i64(bits) & ones
    return value - ones * (2 * value < ones)
