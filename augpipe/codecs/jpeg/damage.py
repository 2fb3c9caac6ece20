"""Whether any JPEG, however odd, holds its whole picture.

libjpeg only warns of damage, and only its first warning can be seen: one harmless oddity hides all that follows.
So a file that draws a warning is stepped through here, which tells the one from the other.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import simplejpeg

from augpipe.codecs.jpeg.any_scan import LEFT_OVER, SHORT, UNKNOWN_CODE, step_through
from augpipe.codecs.jpeg.bits import SLACK, unstuff_scan
from augpipe.codecs.jpeg.header import END, FIRST_AC_SLOT, HUFFMAN, RESTART, RESTART_INTERVAL, SCAN, SLOTS, START
from augpipe.codecs.jpeg.huffman import fill_lookup, list_codes
from augpipe.codecs.opening import BadImageError

MOST_SCANS = 100  # each is a pass over the whole picture; libjpeg's own encoder stops here too

_SEQUENTIAL, _PROGRESSIVE, _LOSSLESS = (0xFFC0, 0xFFC1, 0xFFC9), (0xFFC2, 0xFFCA), (0xFFC3,)
_ARITHMETIC = (0xFFC9, 0xFFCA)
_WITHOUT_LENGTH = (0xFF01, *range(RESTART, RESTART + 8))
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_FAULTS = {
    SHORT: "its data ends before the picture does",
    LEFT_OVER: "data is left over at the end of the picture",
    UNKNOWN_CODE: "it holds a code that its tables lack",
}


class _Frame(NamedTuple):
    marker: int  # says how the picture is coded
    height: int
    width: int
    names: bytes  # of the components
    sampling: list[tuple[int, int]]  # each component's blocks down and across a unit


class _Scan(NamedTuple):
    frame: _Frame
    components: list[int]
    slots: list[tuple[int, int]]  # each component's DC and AC table
    tables: dict[int, bytes]  # by slot
    restart_units: int
    first: int  # coefficient
    last: int
    refines: int  # the lowest bit that earlier scans gave, or 0 if this is the first
    low_bit: int
    start: int  # of its data in the file


def check_scans(data: np.ndarray) -> None:
    """Raises unless the scans' headers add up to the whole picture. libjpeg is silent when whole scans are lost."""
    known: dict[tuple[int, int], int] = {}  # the lowest bit given of each coefficient of each component
    for count, scan in enumerate(_scans(data), 1):
        if count > MOST_SCANS:
            raise BadImageError(f"a JPEG with more scans than the limit of {MOST_SCANS}")
        progressive = scan.frame.marker in _PROGRESSIVE
        if not progressive and len(scan.components) == len(scan.frame.names):
            return
        for component in scan.components:
            for coefficient in range(scan.first, scan.last + 1) if progressive else range(64):
                if known.get((component, coefficient), 0) != scan.refines or (
                    coefficient and (component, 0) not in known
                ):
                    raise _damaged("one of its scans is missing")
                known[component, coefficient] = scan.low_bit
    if not known or any(known.values()) or len(known) < 64 * len(scan.frame.names):
        raise _damaged("some of its scans are missing")


def check_data(data: np.ndarray, warning: str) -> None:
    """Raises unless each scan holds exactly its blocks, and then at most padding. `warning` is libjpeg's."""
    plain = np.zeros(len(data) + SLACK, np.uint8)
    nonzero: dict[int | None, np.ndarray] = {}  # by component; see `step_through`
    for count, scan in enumerate(_scans(data)):
        frame = scan.frame
        if frame.marker in _ARITHMETIC:
            raise BadImageError(f"an arithmetic-coded JPEG that may be damaged: {warning}")
        if count >= (MOST_SCANS if frame.marker in _PROGRESSIVE else len(frame.names)):
            raise _damaged("it has scans to spare")
        units, slots = _layout(scan)
        interval = scan.restart_units or max(units, 1)
        bounds = np.empty(min(-(-units // interval), len(data)) + 1, np.int64)
        end = unstuff_scan(data, scan.start, plain, bounds)
        if end < 0:
            raise _damaged("a restart marker is missing")
        if (after := _END_OF_SCAN.search(data.data, end)) and data[end + 2 : after.start()].tobytes().strip(b"\0\xff"):
            raise _damaged(_FAULTS[LEFT_OVER])
        tables = np.zeros((SLOTS, 1 << 16), np.uint16)
        for slot in set(slots.ravel().tolist()) & scan.tables.keys():
            fill_lookup(list_codes(np.frombuffer(bytearray(scan.tables[slot]), np.uint8)), tables[slot])
        history = nonzero.setdefault(
            scan.components[0] if scan.first else None, np.zeros(units * bool(scan.first), "u8")
        )
        selection = scan.first, scan.last, scan.refines > 0
        if fault := step_through(plain, bounds, units, interval, slots, tables, *selection, history):
            raise _damaged(_FAULTS[fault])


def _layout(scan: _Scan) -> tuple[int, np.ndarray]:
    """How many units a scan has, and the tables of each block of a unit."""
    frame, block_side = scan.frame, 1 if scan.frame.marker in _LOSSLESS else 8
    sampling = np.array(frame.sampling)
    if len(scan.components) == 1:
        scale, blocks = sampling[scan.components[0]], 1
    else:
        scale, blocks = 1, sampling[scan.components].prod(1)
    grid = -(-np.array([frame.height, frame.width]) * scale // (block_side * sampling.max(0)))
    return int(grid.prod()), np.repeat(scan.slots, blocks, 0)


def _scans(data: np.ndarray) -> Iterator[_Scan]:
    frame, tables, restart_units = None, dict(_standard_tables()), 0
    for marker, body, end in _segments(data.data):
        if marker == HUFFMAN:
            tables = tables | _huffman_tables(body)
        elif marker == RESTART_INTERVAL:
            restart_units = int.from_bytes(body)
        elif marker in _SEQUENTIAL + _PROGRESSIVE + _LOSSLESS and not frame:
            sampling = [(byte & 15, byte >> 4) for byte in body[7::3]]
            frame = _Frame(marker, int.from_bytes(body[1:3]), int.from_bytes(body[3:5]), body[6::3], sampling)
        elif marker == SCAN and frame:
            yield _read_scan(frame, body, tables, restart_units, end)


def _read_scan(frame: _Frame, body: bytes, tables: dict[int, bytes], restart_units: int, start: int) -> _Scan:
    components: list[int] = []
    for name in body[1:-3:2]:  # some cameras give all components one name
        components += [n for n, other in enumerate(frame.names) if other == name and n not in components][:1]
    slots = [(choice >> 4 & 3, FIRST_AC_SLOT + (choice & 3)) for choice in body[2:-3:2]]
    if not 0 < len(components) == len(slots) or not all(min(blocks) > 0 for blocks in frame.sampling):
        raise _damaged("a scan's header is wrong")
    if frame.marker in _PROGRESSIVE:
        selection = body[-3], body[-2], body[-1] >> 4, body[-1] & 15
        if not body[-3] <= body[-2] <= (63 if body[-3] else 0) or (body[-3] and len(components) > 1):
            raise _damaged("a scan's header is wrong")
    else:  # whatever the header says; a lossless sample is coded as a DC coefficient is
        selection = 0, 0 if frame.marker in _LOSSLESS else 63, 0, 0
    return _Scan(frame, components, slots, tables, restart_units, *selection, start)


def _segments(file: memoryview) -> Iterator[tuple[int, bytes, int]]:
    """Each marker up to the end of the first picture, with its body and where that ends. Junk between is skipped."""
    at, pattern = 2, _MARKER
    while (found := pattern.search(file, at)) and (marker := int.from_bytes(found[0])) != START:
        at, pattern = found.end(), _END_OF_SCAN if marker == SCAN else _MARKER
        if marker == END:
            return
        if marker not in _WITHOUT_LENGTH:
            start, at = at + 2, at + max(2, int.from_bytes(file[at : at + 2]))
            if at <= len(file):
                yield marker, bytes(file[start:at]), at
    raise _damaged("its end is missing")


def _huffman_tables(body: bytes) -> dict[int, bytes]:
    tables, at = {}, 0
    while at + 17 <= len(body):
        end = at + 17 + sum(body[at + 1 : at + 17])
        if end <= len(body):
            tables[FIRST_AC_SLOT * (body[at] >> 4 & 1) + (body[at] & 3)] = body[at + 1 : end]
        at = end
    return tables


@cache
def _standard_tables() -> dict[int, bytes]:
    """Frames of Motion JPEG leave these out."""
    segments = _segments(memoryview(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))))
    return _huffman_tables(b"".join(body for marker, body, _ in segments if marker == HUFFMAN))


def _damaged(how: str) -> BadImageError:
    return BadImageError(f"truncated or damaged JPEG: {how}")
