"""Which files DALI may decode.

Its CPU and GPU decoders disagree on unusual and damaged files, silently. So it gets only those proved
ordinary and whole here; the rest go to `host_decode`, and both devices reach the same verdict.
"""

import numpy as np

from augpipe.kernels.checksums import crc32
from augpipe.kernels.portable import Array, compiled, i64, inlined
from augpipe.render.jpeg_scan import PEEK, build_lookup, scan_is_whole

HOST, DALI, RAW = range(3)  # RAW: a PPM, whose last bytes are its pixels

# Larger ones are shrunk one at a time as they are decoded, so that a batch of them stays small.
DALI_PIXELS = 2_100_000
_SMALLEST_SIDE = 16

_HARMLESS_CHUNKS = np.frombuffer(b"IHDRIDATIENDpHYsgAMAcHRMsRGBtEXttIMEbKGD", ">u4").astype(np.int64)
_IEND = int(_HARMLESS_CHUNKS[2])


@compiled
def triage(data: Array, starts: Array) -> Array:
    """Rows of (route, height, width); the size is unknown on the HOST route."""
    verdicts = np.zeros((len(starts) - 1, 3), np.int64)
    singles, runs = np.empty((8, 1 << PEEK), np.uint16), np.empty((8, 1 << PEEK), np.uint16)
    for n in range(len(verdicts)):
        file = data[starts[n] : starts[n + 1]]
        if len(file) < 12:
            continue
        route, height, width = DALI, 0, 0
        if _number(file, 0, 2) == 0xFFD8:
            height, width = _ordinary_jpeg(file, singles, runs)
        elif _number(file, 0, 4) == 0x89504E47:
            height, width = _ordinary_png(file)
        elif _number(file, 0, 3) == 0x50360A:
            route = RAW
            height, width = _plain_ppm(file)
        if 0 < height * width <= DALI_PIXELS:
            verdicts[n, 0], verdicts[n, 1], verdicts[n, 2] = route, height, width
    return verdicts


@inlined
def _number(file: Array, at: int, length: int, big_endian: bool = True) -> int:
    """Bytes past the end count as zeros."""
    value = 0
    for k in range(length):
        place = at + (k if big_endian else length - 1 - k)
        value = value << 8 | (i64(file[place]) if place < len(file) else 0)
    return value


@compiled
def _ordinary_jpeg(file: Array, singles: Array, runs: Array) -> tuple[int, int]:
    """The size of a whole, upright, baseline, grey or YCbCr JPEG; else zeros."""
    tables = np.zeros(8, np.int64)  # four DC, then four AC
    at, frame, interval = 2, 0, 0
    while True:
        marker, body, at = _number(file, at, 2), at + 4, at + 2 + _number(file, at + 2, 2)
        if at > len(file) or at < body:
            return 0, 0
        if marker == 0xFFDA:
            break
        if marker == 0xFFC0 and not frame:
            frame = body
        elif marker == 0xFFC4:
            while body < at:
                slot, size = ((file[body] >> 4) * 4 + (file[body] & 15), 17 + i64(file[body + 1 : body + 17].sum()))
                if slot > 7 or body + size > at:
                    return 0, 0
                tables[slot], body = body + 1, body + size
        elif marker == 0xFFDD:
            interval = _number(file, body, 2)
        elif marker == 0xFFE1 and _number(file, body, 4) == 0x45786966:  # Exif
            if _orientation(file[body + 6 : at]) > 1:
                return 0, 0
        elif marker == 0xFFEE:  # Adobe's, whose last byte says whether the colours are YCbCr
            if _number(file, body + 11, 1) != 1:
                return 0, 0
        elif not (0xFFE0 <= marker <= 0xFFEF or marker == 0xFFDB or marker == 0xFFFE):
            return 0, 0
    height, width, planes = (_number(file, frame + 1, 2), _number(file, frame + 3, 2), _number(file, frame + 5, 1))
    if not frame or file[frame] != 8 or (planes != 1 and planes != 3) or at != body + 4 + 2 * planes:
        return 0, 0
    if file[body] != planes or _number(file, at - 3, 3) != 63 << 8:
        return 0, 0
    if min(height, width) < _SMALLEST_SIDE or height * width > DALI_PIXELS:
        return 0, 0
    sampling = _number(file, frame + 7, 1)
    if sampling != 0x11 and (planes == 1 or (sampling != 0x21 and sampling != 0x22)):
        return 0, 0
    across, down = sampling >> 4, sampling & 15
    blocks, built = np.empty((across * down + planes - 1, 2), np.int64), 0
    for block in range(len(blocks)):
        plane = max(0, block - across * down + 1)
        component, choice = frame + 6 + 3 * plane, i64(file[body + 2 + 2 * plane])
        if _number(file, component, 1) != plane + 1 or file[body + 1 + 2 * plane] != plane + 1:
            return 0, 0  # planes called R, G and B, for one
        if choice & 0xCC or (plane and _number(file, component + 1, 1) != 0x11):
            return 0, 0
        blocks[block, 0], blocks[block, 1] = choice >> 4, 4 + (choice & 15)
        for slot in blocks[block]:
            if not built >> slot & 1:
                if not (tables[slot] and build_lookup(file[tables[slot] :], slot > 3, singles[slot], runs[slot])):
                    return 0, 0
                built |= 1 << slot
    units = -(-width // (8 * across)) * -(-height // (8 * down))
    return (height, width) if scan_is_whole(file, at, units, interval, blocks, tables, singles, runs) else (0, 0)


@compiled
def _orientation(exif: Array) -> int:
    big = _number(exif, 0, 1) == 0x4D
    directory = _number(exif, 4, 4, big)
    for entry in range(directory + 2, min(directory + 2 + 12 * _number(exif, directory, 2, big), len(exif)), 12):
        if _number(exif, entry, 2, big) == 0x0112:
            return _number(exif, entry + 8, 2 if _number(exif, entry + 2, 2, big) == 3 else 4, big)
    return 1


@compiled
def _ordinary_png(file: Array) -> tuple[int, int]:
    """The size of a whole, opaque, 8-bit grey or RGB PNG; else zeros."""
    if _number(file, 24, 2) != 0x0800 and _number(file, 24, 2) != 0x0802:
        return 0, 0
    at = 8
    while True:
        kind, end = _number(file, at + 4, 4), at + 8 + _number(file, at, 4)
        if end + 4 > len(file) or kind not in _HARMLESS_CHUNKS or crc32(file, at + 4, end) != _number(file, end, 4):
            return 0, 0
        if kind == _IEND:
            return min(_number(file, 20, 4), 1 << 30), min(_number(file, 16, 4), 1 << 30)
        at = end + 4


@compiled
def _plain_ppm(file: Array) -> tuple[int, int]:
    fields, at = np.zeros(3, np.int64), 3  # width, height, top level
    for field in range(3):
        while 48 <= _number(file, at, 1) <= 57 and fields[field] < 1 << 20:
            fields[field], at = fields[field] * 10 + file[at] - 48, at + 1
        at += 1
    whole = fields[2] == 255 and len(file) - at == fields[0] * fields[1] * 3
    return (fields[1], fields[0]) if whole else (0, 0)
