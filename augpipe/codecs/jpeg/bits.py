"""A scan's bits. In the file a zero is stuffed after each 0xFF; `plain` is the same bytes without those zeros."""

from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.header import RESTART
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64
from augpipe.kernels.simd import RUN, copy_bytes, copy_unstuffed, find_ff, load_word, swap_bytes

SLACK = 4096  # spare bytes after plain bits, since loops that read them check their place only now and then


@inlined
def peek(plain: Array, bit: int) -> int:
    """At least 57 bits from that one on, at the top of a word."""
    return swap_bytes(load_word(plain, i64(u64(bit) >> u64(3)))) << (u64(bit) & u64(7))


@inlined
def last_number(bits: int, length: int, size: int) -> int:
    """The signed number of `size` bits that the top `length` bits of a word end in."""
    ones = (1 << size) - 1
    value = i64(bits >> u64(-length & 63)) & ones
    return value - (ones & (2 * value - ones) >> 63)  # a negative number starts with a zero


@compiled
def unstuff_scan(file: Array, at: int, plain: Array, bounds: Array) -> int:
    """Copies a scan that starts at `at`, and fills `bounds` with where in `plain` its restart intervals meet.

    Returns the place of the marker after the scan; or -1 if a restart marker is missing or out of order.
    """
    bounds[0] = 0
    for interval in range(len(bounds) - 1):
        if interval:
            if number(file, at, 2) != RESTART + (interval - 1) % 8:
                return -1
            at += 2
        at, bounds[interval + 1] = _unstuff(file, at, plain, bounds[interval])
        while number(file, at, 2) == 0xFFFF:  # any number of these may come before a marker
            at += 1
    return at


@inlined
def _unstuff(file: Array, at: int, plain: Array, to: int) -> tuple[int, int]:
    """Copies up to the next marker. Returns both places there."""
    start, quick = at, file[at - 1] != 0xFF
    while quick and at + RUN < len(file):
        count = copy_unstuffed(plain, to, file, at)
        if not count:
            break
        at, to = at + RUN, to + count
    if at > start and file[at - 1] == 0xFF:  # what follows it has not been looked at
        at, to = at - 1, to - 1
    while at + RUN < len(file):
        copy_bytes(plain, to, file, at, RUN)
        clear = find_ff(file, at)
        if clear == RUN:
            at, to = at + RUN, to + RUN
        elif file[u64(at + clear + 1)]:
            return at + clear, to + clear
        else:
            at, to = at + clear + 2, to + clear + 1
    while at + 1 < len(file) and (file[at] != 0xFF or not file[at + 1]):
        plain[to] = file[at]
        at, to = at + 1 + (file[at] == 0xFF), to + 1
    return at, to


@inlined
def stuff(plain: Array, length: int, file: Array, to: int) -> int:
    """Copies `length` bytes to `file[to]`, and returns where they end. Both arrays need `RUN` bytes to spare."""
    at = 0
    while at < length:
        copy_bytes(file, to, plain, at, RUN)
        clear = min(find_ff(plain, at), length - at)
        if clear == RUN or at + clear == length:
            at, to = at + clear, to + clear
        else:
            file[u64(to + clear + 1)] = 0
            at, to = at + clear + 1, to + clear + 2
    return to
