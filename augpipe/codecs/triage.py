"""Which files DALI may decode.

Its CPU and GPU decoders disagree on unusual and damaged files, silently. So it gets only those proved
ordinary and whole here; the rest go to `host_decode`, and both devices reach the same verdict.
"""

from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.codecs.fields import number
from augpipe.codecs.jpeg.header import HEADER, block_count, read_header
from augpipe.codecs.jpeg.scan import BLOCK, Scan, find_blocks
from augpipe.kernels.checksums import crc32
from augpipe.kernels.portable import Array, compiled

HOST, DALI, RAW = range(3)  # RAW: a PPM, whose last bytes are its pixels

# Larger ones are shrunk one at a time as they are decoded, so that a batch of them stays small.
DALI_PIXELS = 2_100_000

_HARMLESS_CHUNKS = np.frombuffer(b"IHDRIDATIENDpHYsgAMAcHRMsRGBtEXttIMEbKGD", ">u4").astype(np.int64)
_IEND = int(_HARMLESS_CHUNKS[2])


class Verdicts(NamedTuple):
    routes: np.ndarray  # rows of (route, height, width); the size is unknown on the HOST route
    headers: np.ndarray
    blocks: np.ndarray
    firsts: np.ndarray  # of each file's blocks; only a JPEG has any

    def scan(self, position: int) -> Scan | None:
        blocks = self.blocks[self.firsts[position] : self.firsts[position + 1]]
        return Scan(self.headers[position], blocks) if len(blocks) else None


def triage(files: Blobs) -> Verdicts:
    headers = np.zeros(files.total, HEADER)
    routes, counts = _by_headers(*files, headers)
    verdicts = Verdicts(routes, headers, np.empty(counts.sum(), BLOCK), offsets(counts))
    _by_scans(*files, *verdicts)
    return verdicts


@compiled
def _by_scans(data: Array, starts: Array, routes: Array, headers: Array, blocks: Array, firsts: Array) -> None:
    for n in np.flatnonzero(firsts[1:] - firsts[:-1]):
        if not find_blocks(data[starts[n] : starts[n + 1]], headers[n], blocks[firsts[n] : firsts[n + 1]]):
            routes[n] = HOST, 0, 0


@compiled
def _by_headers(data: Array, starts: Array, headers: Array) -> tuple[Array, Array]:
    """The routes, and how many blocks each ordinary JPEG has to show."""
    routes, blocks = np.zeros((len(headers), 3), np.int64), np.zeros(len(headers), np.int64)
    for n in range(len(headers)):
        file = data[starts[n] : starts[n + 1]]
        if not 12 <= len(file) < 1 << 28:  # a block's place is 32 bits
            continue
        route, height, width, count = DALI, 0, 0, 0
        if number(file, 0, 2) == 0xFFD8 and read_header(file, headers[n]):
            height, width, count = headers[n].height, headers[n].width, block_count(headers[n])
        elif number(file, 0, 4) == 0x89504E47:
            height, width = _ordinary_png(file)
        elif number(file, 0, 3) == 0x50360A:
            route = RAW
            height, width = _plain_ppm(file)
        if 0 < height * width <= DALI_PIXELS:
            routes[n, 0], routes[n, 1], routes[n, 2], blocks[n] = route, height, width, count
    return routes, blocks


@compiled
def _ordinary_png(file: Array) -> tuple[int, int]:
    """The size of a whole, opaque, 8-bit grey or RGB PNG; else zeros."""
    if number(file, 24, 2) != 0x0800 and number(file, 24, 2) != 0x0802:
        return 0, 0
    at = 8
    while True:
        kind, end = number(file, at + 4, 4), at + 8 + number(file, at, 4)
        if end + 4 > len(file) or kind not in _HARMLESS_CHUNKS or crc32(file, at + 4, end) != number(file, end, 4):
            return 0, 0
        if kind == _IEND:
            return min(number(file, 20, 4), 1 << 30), min(number(file, 16, 4), 1 << 30)
        at = end + 4


@compiled
def _plain_ppm(file: Array) -> tuple[int, int]:
    fields, at = np.zeros(3, np.int64), 3  # width, height, top level
    for field in range(3):
        while 48 <= number(file, at, 1) <= 57 and fields[field] < 1 << 20:
            fields[field], at = fields[field] * 10 + file[at] - 48, at + 1
        at += 1
    whole = fields[2] == 255 and len(file) - at == fields[0] * fields[1] * 3
    return (fields[1], fields[0]) if whole else (0, 0)
