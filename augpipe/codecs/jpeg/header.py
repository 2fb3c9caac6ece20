"""The header of an ordinary JPEG: upright, baseline, in one scan, and grey or YCbCr."""

import numpy as np

from augpipe.codecs.exif import EXIF, exif_orientation
from augpipe.codecs.fields import number
from augpipe.kernels.portable import Array, compiled, i64, inlined, u64

FRAME, HUFFMAN, RESTART, START, END, SCAN = 0xFFC0, 0xFFC4, 0xFFD0, 0xFFD8, 0xFFD9, 0xFFDA
QUANTISATION, RESTART_INTERVAL, _COMMENT = 0xFFDB, 0xFFDD, 0xFFFE
_APP0, _APP1, _APP2, _APP14, _APP15 = 0xFFE0, 0xFFE1, 0xFFE2, 0xFFEE, 0xFFEF
_ICC_PROFILE = int.from_bytes(b"ICC_PRO")

SMALLEST_SIDE, _LARGEST_SIDE = 16, 65500  # the second is libjpeg's
SLOTS, FIRST_AC_SLOT = 8, 4  # a file has room for four DC and four AC Huffman tables
_UPSAMPLING_REACH = 2  # pixels

# A block is 8 by 8 samples. A unit (the standard's MCU) is `across` by `down` blocks of luma, then one block of each
# chroma plane. Places count from the file's start.
HEADER = np.dtype(
    [
        *((name, np.int64) for name in ("height", "width", "across", "down", "unit_blocks", "restart_units")),
        ("scan", np.int64),  # the place of the scan's marker
        ("data", np.int64),  # the place of the first compressed byte
        ("profile", np.int64, 2),  # where the colour profile starts and ends; zeros if there is none
        ("tables", np.int64, SLOTS),  # the place of each Huffman table in use, else 0
        ("quantisers", np.int64, 3),  # the place of each plane's quantisation table
        ("slots", np.int64, (6, 2)),  # the DC and AC table of each block of a unit
    ]
)


@inlined
def unit_grid(header: Array) -> tuple[int, int]:
    return -(-header.height // (8 * header.down)), -(-header.width // (8 * header.across))


@inlined
def block_count(header: Array) -> int:
    rows, columns = unit_grid(header)
    return rows * columns * header.unit_blocks


@inlined
def interval_blocks(header: Array) -> int:
    """How many blocks lie between two restart markers."""
    return header.restart_units * header.unit_blocks or block_count(header)


@inlined
def interval_count(header: Array) -> int:
    return -(-block_count(header) // interval_blocks(header))


@inlined
def plane_of(header: Array, block: int) -> int:
    return max(0, block - header.across * header.down + 1)


@inlined
def next_segment(file: Array, at: int) -> int:
    return at + 2 + number(file, at + 2, 2)


@inlined
def table_size(file: Array, at: int) -> int:
    """Sixteen counts, then as many symbols as they add up to."""
    return 16 + i64(file[at : at + 16].sum())


@inlined
def same_codes(file: Array, header: Array, other_file: Array, other: Array) -> bool:
    """Whether two scans have the same units and Huffman tables, so that what was built for one serves the other."""
    differ = header.across != other.across or header.unit_blocks != other.unit_blocks
    for block in range(header.unit_blocks):
        differ |= header.slots[block, 0] != other.slots[block, 0] or header.slots[block, 1] != other.slots[block, 1]
    for slot in range(SLOTS):
        for start, stop in (0, 16), (16, table_size(file, header.tables[slot])):  # the counts, then the symbols
            for n in range(start, stop * (header.tables[slot] > 0 and not differ)):
                differ |= file[u64(header.tables[slot] + n)] != other_file[u64(other.tables[slot] + n)]
    return not differ


@inlined
def widened(header: Array, region: Array) -> tuple[int, int, int, int]:
    """What has to be decoded for the pixels of a (top, left, bottom, right): it starts at a whole unit."""
    top, bottom = _widened(region[0], region[2], header.height, 8 * header.down)
    left, right = _widened(region[1], region[3], header.width, 8 * header.across)
    return top, left, bottom, right


@inlined
def _widened(near: int, far: int, side: int, unit: int) -> tuple[int, int]:
    reach = _UPSAMPLING_REACH * (unit > 8)
    near = max(0, min(near - reach, side - SMALLEST_SIDE)) // unit * unit
    return near, min(side, max(far + reach, near + SMALLEST_SIDE))


@compiled
def read_header(file: Array, header: Array) -> bool:
    """Fills in a zeroed `header`, and says whether the JPEG is ordinary.

    It refuses whatever libjpeg would, even in parts that cutting leaves out, so that no crop changes a verdict.
    """
    places = np.zeros(SLOTS + 4, np.int64)
    tables, quantisers, at, frame = places[:SLOTS], places[SLOTS:], 2, 0
    while True:
        marker, body, at = number(file, at, 2), at + 4, next_segment(file, at)
        if at > len(file) or at < body:
            return False
        if marker == SCAN:
            header.scan, header.data = body - 4, at
            return frame > 0 and _read_planes(file, frame, tables, quantisers, header)
        if marker == FRAME and not frame:
            frame = body
        elif marker == HUFFMAN:
            while body < at:
                slot, end = (file[body] >> 4) * 4 + (file[body] & 15), body + 1 + table_size(file, body + 1)
                if file[body] & 0xEC or end > min(at, body + 17 + 256):
                    return False
                tables[slot], body = body + 1, end
        elif marker == QUANTISATION:
            while body < at:
                end = body + 65 + 64 * (file[body] >> 4)
                if file[body] & 0xEC or end > at:
                    return False
                quantisers[file[body] & 3], body = body + 1, end
        elif marker == RESTART_INTERVAL and at == body + 2:
            header.restart_units = number(file, body, 2)
        elif marker == _APP2 and number(file, body, 7) == _ICC_PROFILE:
            if header.profile[0] or at < body + 14 or number(file, body + 12, 2) != 0x0101:  # "part 1 of 1"
                return False
            header.profile[0], header.profile[1] = body + 14, at
        elif marker == _APP1 and number(file, body, 4) == EXIF:
            if exif_orientation(file[body:at]) > 1:
                return False
        elif marker == _APP14:  # Adobe's, whose last byte says whether the colours are YCbCr
            if number(file, body + 11, 1) != 1:
                return False
        elif not (_APP0 <= marker <= _APP15 or marker == _COMMENT):
            return False


@compiled
def _read_planes(file: Array, frame: int, tables: Array, quantisers: Array, header: Array) -> bool:
    """`tables` and `quantisers` have the place of each table that the file defines, and else 0."""
    planes, sampling, choices = number(file, frame + 5, 1), number(file, frame + 7, 1), header.scan + 5
    if file[frame] != 8 or (planes != 1 and planes != 3) or number(file, frame - 2, 2) != 8 + 3 * planes:
        return False
    if header.data != choices + 2 * planes + 3 or file[choices - 1] != planes:
        return False
    if number(file, header.data - 3, 3) != 63 << 8:
        return False
    if sampling != 0x11 and (planes == 1 or (sampling != 0x21 and sampling != 0x22)):
        return False
    header.height, header.width = number(file, frame + 1, 2), number(file, frame + 3, 2)
    header.across, header.down = sampling >> 4, sampling & 15
    header.unit_blocks = header.across * header.down + planes - 1
    for block in range(header.unit_blocks):
        plane = plane_of(header, block)
        component, choice = frame + 6 + 3 * plane, i64(file[choices + 2 * plane + 1])
        if file[component] != plane + 1 or file[choices + 2 * plane] != plane + 1:
            return False  # planes called R, G and B, for one
        quantiser = file[component + 2]
        if choice & 0xCC or (plane and file[component + 1] != 0x11) or quantiser > 3 or not quantisers[quantiser]:
            return False
        header.quantisers[plane] = quantisers[quantiser]
        header.slots[block, 0], header.slots[block, 1] = choice >> 4, FIRST_AC_SLOT + (choice & 15)
        for slot in header.slots[block]:
            if not tables[slot]:
                return False
            header.tables[slot] = tables[slot]
            for symbol in file[tables[slot] + 16 : tables[slot] + table_size(file, tables[slot])]:
                if slot < FIRST_AC_SLOT and symbol > 15:
                    return False
    if min(header.height, header.width) < SMALLEST_SIDE or max(header.height, header.width) > _LARGEST_SIDE:
        return False
    return block_count(header) <= 4 * len(file)  # a block takes two bits or more, so a small file gets little memory
