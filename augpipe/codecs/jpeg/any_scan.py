"""Stepping through a Huffman-coded scan of any kind, one code at a time (T.81, annexes F and G)."""

from augpipe.codecs.jpeg.bits import peek
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64

WHOLE, SHORT, LEFT_OVER, UNKNOWN_CODE = range(4)

_LOST = 1 << 40  # the place in the bits after a code that no table has
_SHORTEST_FILL = 4  # bytes of padding other than zeros; fewer are alike by chance
_LONGEST_LIKE_FILL = 2  # bytes at the end of a sound scan that may equal its padding


@compiled
def step_through(
    plain: Array,
    bounds: Array,
    units: int,
    interval: int,
    slots: Array,
    tables: Array,
    first: int,
    last: int,
    refining: bool,
    nonzero: Array,
) -> int:
    """What is wrong with a scan of the coefficients from `first` to `last`, if anything.

    `slots` picks the DC and AC table of each block of a unit. `nonzero` is for progressive scans of AC coefficients,
    and is kept between them: for each block, a bit for each coefficient that is not zero so far.
    """
    for n in range(len(bounds) - 1):
        bit, end, empty_blocks = 8 * bounds[n], 8 * bounds[n + 1], 0
        for unit in range(n * interval, min((n + 1) * interval, units)):
            for block in range(len(slots)):
                dc, ac = tables[slots[block, 0]], tables[slots[block, 1]]
                if first and refining:
                    bit, empty_blocks = _refine_band(plain, bit, ac, first, last, empty_blocks, nonzero, unit)
                elif empty_blocks:
                    empty_blocks -= 1
                elif first:
                    bit, empty_blocks = _first_band(plain, bit, ac, first, last, nonzero, unit)
                elif refining:
                    bit += 1
                else:
                    bit = _whole_block(plain, bit, dc, ac, last)
                if bit > end:
                    return UNKNOWN_CODE if bit >= _LOST else SHORT
        if not _is_padding(plain[bounds[n] : bounds[n + 1]], (bit + 7) // 8 - bounds[n]):
            return LEFT_OVER
    return WHOLE


@inlined
def _symbol(plain: Array, bit: int, table: Array) -> tuple[int, int, int]:
    """The place after the code at `bit`, and its symbol's halves: a run of zeros, and the size of a number."""
    entry = i64(table[peek(plain, bit) >> u64(48)])
    return bit + (entry >> 8) if entry else _LOST, entry >> 4 & 15, entry & 15


@inlined
def _whole_block(plain: Array, bit: int, dc: Array, ac: Array, last: int) -> int:
    bit, _, size = _symbol(plain, bit, dc)
    bit, k = bit + size, 1
    while k <= last and bit < _LOST:
        bit, run, size = _symbol(plain, bit, ac)
        if not size and run < 15:
            break
        bit, k = bit + size, k + run + 1
    return bit


@inlined
def _first_band(plain: Array, bit: int, ac: Array, k: int, last: int, nonzero: Array, block: int) -> tuple[int, int]:
    """The place after the block, and how many of the next blocks are empty."""
    while k <= last:
        bit, run, size = _symbol(plain, bit, ac)
        if not size and run < 15:
            return bit + run, _empty_blocks(plain, bit, run) - 1
        if size:
            nonzero[block] |= u64(1) << u64(min(k + run, 63))
        bit, k = bit + size, k + run + 1
    return bit, 0


@inlined
def _refine_band(
    plain: Array, bit: int, ac: Array, k: int, last: int, empty_blocks: int, nonzero: Array, block: int
) -> tuple[int, int]:
    """Runs count only coefficients that are zero so far. Each of the others that is passed has one bit."""
    while k <= last and not empty_blocks:
        bit, run, size = _symbol(plain, bit, ac)
        if size > 1:
            return _LOST, 0
        if not size and run < 15:
            bit, empty_blocks = bit + run, _empty_blocks(plain, bit, run)
            break
        while k <= last:
            if nonzero[block] >> u64(k) & u64(1):
                bit += 1
            elif run:
                run -= 1
            else:
                break
            k += 1
        nonzero[block] |= u64(size) << u64(min(k, 63))
        bit, k = bit + size, k + 1
    for rest in range(k, last + 1):
        bit += i64(nonzero[block] >> u64(rest) & u64(1))
    return bit, max(empty_blocks - 1, 0)


@inlined
def _empty_blocks(plain: Array, bit: int, size: int) -> int:
    return (1 << size) + (i64(peek(plain, bit) >> u64(64 - size)) if size else 0)


@inlined
def _is_padding(interval: Array, used: int) -> bool:
    """Cameras pad with one byte over and over. Where that run starts inside the picture, it has overwritten its end."""
    if used == len(interval):
        return True
    fill, start = interval[-1], len(interval)
    while start and interval[start - 1] == fill:
        start -= 1
    return 0 <= used - start <= _LONGEST_LIKE_FILL and (fill == 0 or len(interval) - used >= _SHORTEST_FILL)
