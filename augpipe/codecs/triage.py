"""Which files DALI may decode, and what can be done with the ordinary JPEGs among them.

DALI's CPU and GPU decoders disagree on unusual and damaged JPEGs, silently. So it gets only files that are found
ordinary and whole here; the rest go to `host_decode`, and both devices reach the same verdict.
"""

from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.buffers import recycled
from augpipe.codecs.fields import number
from augpipe.codecs.jpeg import vector_decode
from augpipe.codecs.jpeg.cut import cut, room
from augpipe.codecs.jpeg.header import HEADER, START, block_count, read_header, same_codes, widened
from augpipe.codecs.jpeg.scan import find_blocks, make_workspace
from augpipe.codecs.png_check import inflates_whole
from augpipe.kernels.checksums import crc32
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array, compiled, inlined

HOST, DALI, RAW = range(3)  # RAW: a PPM, whose last bytes are its pixels

# Larger ones are shrunk one at a time as they are decoded, so that a batch of them stays small.
DALI_PIXELS = 2_100_000

_HARMLESS_CHUNKS = np.frombuffer(b"IHDRIDATIENDpHYsgAMAcHRMsRGBtEXttIMEbKGD", ">u4").astype(np.int64)
_PNG, _PPM, _IHDR, _IEND = map(int.from_bytes, (b"\x89PNG", b"P6\n", b"IHDR", b"IEND"))

Checked = tuple[Array, Array, Array, Array, Array]  # what compiled loops need of `Verdicts`


class Verdicts(NamedTuple):
    """How each of a batch of files is to be decoded, and where the blocks of its ordinary JPEGs lie."""

    files: Blobs
    checksums: np.ndarray  # each file's CRC-32
    routes: np.ndarray  # rows of (route, height, width); the size is unknown on the HOST route
    headers: np.ndarray
    ends: np.ndarray  # of each block, in bits; see `find_blocks`
    firsts: np.ndarray  # where each file's blocks start among those; only a JPEG has any

    def ordinary_jpegs(self) -> np.ndarray:
        """Whether each file is one that `cut` and `decode` take."""
        return (self.routes[:, 0] == DALI) & (self.firsts[1:] > self.firsts[:-1])

    def cut(self, positions: np.ndarray, regions: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """For some ordinary JPEGs and a (top, left, bottom, right) in each: smaller JPEGs, and what those hold."""
        positions, held = np.array(positions, np.int64), np.array(regions, np.int64, order="C")
        sizes = self.files.sizes[positions]
        most = room(int(sizes.max()), int(np.diff(self.firsts).max()))
        out, space = recycled(sizes.sum() + most), recycled(2 * most).reshape(2, -1)
        starts = _cut_each(self._checked(), positions, held, space, out)
        smaller = zip(Blobs(out, starts).each(), positions.tolist())
        return [file if len(file) else self.files.at(position) for file, position in smaller], held

    def decode(self, positions: np.ndarray, regions: np.ndarray, out: Array = None) -> tuple[Images, np.ndarray]:
        """As `cut`, but gives those JPEGs' pixels, end to end in `out`. Only where `vector_decode.applies`."""
        positions = np.array(positions, np.int64)
        held = _widen_each(self.headers, positions, np.array(regions, np.int64, order="C"))
        layout, size = packed(held[:, 2:] - held[:, :2])
        images = Images(recycled(size) if out is None else out.reshape(size), layout)
        space = vector_decode.make_workspace(int(self.files.sizes[positions].max()), images.shapes)
        _decode_each(self._checked(), positions, held, space, *images)
        return images, held

    def _checked(self) -> Checked:
        return *self.files, self.headers, self.ends, self.firsts


def triage(files: Blobs) -> Verdicts:
    headers = np.zeros(files.total, HEADER)
    routes, counts = _by_headers(*files, headers)
    ends, firsts = recycled(counts.sum(), np.uint32), offsets(counts)
    checksums = _by_contents(*files, routes, headers, ends, firsts)
    for png in np.flatnonzero((routes[:, 0] == DALI) & (counts == 0)).tolist():
        if not inflates_whole(files.at(png)):
            routes[png] = HOST, 0, 0
    return Verdicts(files, checksums, routes, headers, ends, firsts)


def likely_routes(files: Blobs) -> np.ndarray:
    """From the headers: the rows of `Verdicts.routes` if all files are whole, but with the size of any small PNG."""
    routes = _by_headers(*files, np.zeros(files.total, HEADER))[0]
    _add_png_sizes(*files, routes)
    return routes


@compiled
def _add_png_sizes(data: Array, starts: Array, routes: Array) -> None:
    for n in range(len(routes)):
        file = data[starts[n] : starts[n + 1]]
        height, width = _png_size(file)
        if number(file, 0, 4) == _PNG and height * width <= DALI_PIXELS:
            routes[n, 1], routes[n, 2] = height, width


@compiled
def _cut_each(checked: Checked, positions: Array, regions: Array, space: Array, out: Array) -> Array:
    data, starts, headers, ends, firsts = checked
    places = np.zeros(len(positions) + 1, np.int64)
    for k, n in enumerate(positions):
        file, blocks = data[starts[n] : starts[n + 1]], ends[firsts[n] : firsts[n + 1]]
        places[k + 1] = places[k] + cut(file, headers[n], blocks, regions[k], space[0], space[1], out[places[k] :])
    return places


@compiled
def _widen_each(headers: Array, positions: Array, regions: Array) -> Array:
    for k, n in enumerate(positions):
        regions[k] = widened(headers[n], regions[k])
    return regions


@compiled
def _decode_each(
    checked: Checked, positions: Array, regions: Array, space: vector_decode.Workspace, out: Array, layout: Array
) -> None:
    data, starts, headers, ends, firsts = checked
    for k, n in enumerate(positions):
        file, blocks, last = data[starts[n] : starts[n + 1]], ends[firsts[n] : firsts[n + 1]], positions[k - 1]
        new_codes = k == 0 or not same_codes(file, headers[n], data[starts[last] :], headers[last])
        vector_decode.decode(file, headers[n], blocks, regions[k], new_codes, space, out[layout[k, 0] :])


@compiled
def _by_contents(data: Array, starts: Array, routes: Array, headers: Array, ends: Array, firsts: Array) -> Array:
    """Sends JPEGs that are not whole to the host. Returns the checksums: taken here, files are fetched only once."""
    checksums, most_blocks, most_bytes = np.empty(len(routes), np.uint32), 0, 0
    for n in range(len(routes)):
        if firsts[n + 1] > firsts[n]:
            most_blocks = max(most_blocks, firsts[n + 1] - firsts[n])
            most_bytes = max(most_bytes, starts[n + 1] - starts[n])
    workspace, last = make_workspace(most_bytes, most_blocks), -1  # the file whose codes it holds
    for n in range(len(routes)):
        checksums[n], blocks = crc32(data, starts[n], starts[n + 1]), ends[firsts[n] : firsts[n + 1]]
        if len(blocks):
            file = data[starts[n] : starts[n + 1]]
            new_codes = last < 0 or not same_codes(file, headers[n], data[starts[last] :], headers[last])
            last = n
            if not find_blocks(file, headers[n], blocks, new_codes, workspace):
                routes[n], last = (HOST, 0, 0), -1
    return checksums


@compiled
def _by_headers(data: Array, starts: Array, headers: Array) -> tuple[Array, Array]:
    """The routes, and how many blocks each ordinary JPEG has to show."""
    routes, blocks = np.zeros((len(headers), 3), np.int64), np.zeros(len(headers), np.int64)
    for n in range(len(headers)):
        file = data[starts[n] : starts[n + 1]]
        if not 12 <= len(file) < 1 << 28:  # a block's place, in bits, must fit in 32
            continue
        route, height, width, count = DALI, 0, 0, 0
        if number(file, 0, 2) == START and read_header(file, headers[n]):
            height, width, count = headers[n].height, headers[n].width, block_count(headers[n])
        elif number(file, 0, 4) == _PNG and number(file, 4, 4) == 0x0D0A1A0A:
            height, width = _ordinary_png(file)
        elif number(file, 0, 3) == _PPM:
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
            return _png_size(file)
        at = end + 4


@inlined
def _png_size(file: Array) -> tuple[int, int]:
    if number(file, 12, 4) != _IHDR:
        return 0, 0
    return min(number(file, 20, 4), 1 << 30), min(number(file, 16, 4), 1 << 30)


@compiled
def _plain_ppm(file: Array) -> tuple[int, int]:
    fields, at = np.zeros(3, np.int64), 3  # width, height, top level
    for field in range(3):
        while 48 <= number(file, at, 1) <= 57 and fields[field] < 1 << 20:
            fields[field], at = fields[field] * 10 + file[at] - 48, at + 1
        at += 1
    whole = fields[2] == 255 and len(file) - at == fields[0] * fields[1] * 3
    return (fields[1], fields[0]) if whole else (0, 0)
