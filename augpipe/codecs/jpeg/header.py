"""The header of an ordinary JPEG: upright, baseline, in one scan, and grey or YCbCr."""

import numpy as np

from augpipe.codecs.fields import number
from augpipe.kernels.portable import Array, compiled, i64, inlined

FRAME, HUFFMAN, RESTART, END, SCAN, QUANTISATION = 0xFFC0, 0xFFC4, 0xFFD0, 0xFFD9, 0xFFDA, 0xFFDB
SMALLEST_SIDE = 16
SLOTS, FIRST_AC_SLOT = 8, 4

# A unit is `across` by `down` blocks of luma, then one of each chroma plane. Places count from the file's start.
HEADER = np.dtype(
    [
        *((name, np.int64) for name in ("height", "width", "across", "down", "unit_blocks", "restart_units")),
        ("scan", np.int64),  # the place of its marker
        ("data", np.int64),  # of the first compressed byte
        ("tables", np.int64, SLOTS),  # of each Huffman table in use, else 0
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
    return header.restart_units * header.unit_blocks or block_count(header)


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


@compiled
def read_header(file: Array, header: Array) -> bool:
    """Fills in a zeroed `header`, and says whether the JPEG is ordinary."""
    tables = np.zeros(SLOTS, np.int64)
    at, frame = 2, 0
    while True:
        marker, body, at = number(file, at, 2), at + 4, next_segment(file, at)
        if at > len(file) or at < body:
            return False
        if marker == SCAN:
            header.scan, header.data = body - 4, at
            return frame > 0 and _read_planes(file, frame, tables, header)
        if marker == FRAME and not frame:
            frame = body
        elif marker == HUFFMAN:
            while body < at:
                slot, end = (file[body] >> 4) * 4 + (file[body] & 15), body + 1 + table_size(file, body + 1)
                if file[body] & 0xEC or end > at:
                    return False
                tables[slot], body = body + 1, end
        elif marker == 0xFFDD:
            header.restart_units = number(file, body, 2)
        elif marker == 0xFFE1 and number(file, body, 4) == 0x45786966:  # Exif
            if _orientation(file[body + 6 : at]) > 1:
                return False
        elif marker == 0xFFEE:  # Adobe's, whose last byte says whether the colours are YCbCr
            if number(file, body + 11, 1) != 1:
                return False
        elif not (0xFFE0 <= marker <= 0xFFEF or marker == QUANTISATION or marker == 0xFFFE):
            return False


@compiled
def _read_planes(file: Array, frame: int, tables: Array, header: Array) -> bool:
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
        if choice & 0xCC or (plane and file[component + 1] != 0x11):
            return False
        header.slots[block, 0], header.slots[block, 1] = choice >> 4, FIRST_AC_SLOT + (choice & 15)
        for slot in header.slots[block]:
            if not tables[slot]:
                return False
            header.tables[slot] = tables[slot]
    # A block takes at least two bits, so a small file cannot ask for much memory.
    return min(header.height, header.width) >= SMALLEST_SIDE and block_count(header) <= 4 * len(file)


@compiled
def _orientation(exif: Array) -> int:
    big = number(exif, 0, 1) == 0x4D
    directory = number(exif, 4, 4, big)
    for entry in range(directory + 2, min(directory + 2 + 12 * number(exif, directory, 2, big), len(exif)), 12):
        if number(exif, entry, 2, big) == 0x0112:
            return number(exif, entry + 8, 2 if number(exif, entry + 2, 2, big) == 3 else 4, big)
    return 1
