"""The damage to a PNG that Pillow and libpng pass over."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from augpipe.codecs.opening import BadImageError, opened

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The passes of an interlaced image: first column and row, then the steps between columns and between rows.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_STEP = 1 << 14  # deflate's 1,032 to 1 makes this 16 MiB at most
_SURPLUS = 1 << 20  # bytes after the last row that are inflated to reach the stream's own checksum


def check_png(data: np.ndarray) -> None:
    """Raises for a wrong checksum, and for pixel data that is not whole."""
    with opened(data) as again:
        again.verify()
    if not inflates_whole(data):
        raise BadImageError("truncated or damaged PNG: its pixel data is corrupt or ends early")


def inflates_whole(data: np.ndarray) -> bool:
    """Whether the pixel data has every row, and matches its own checksum, of which libpng only warns."""
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2xB", data.data, 16)
    bits, wanted = depth * _CHANNELS[colour], 0
    for left, top, across, down in _ADAM7 if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(left, width, across)):
            wanted += len(range(top, height, down)) * (1 + (columns * bits + 7) // 8)
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        for piece in _pixel_data(data):
            wanted -= len(inflater.decompress(piece))
            if inflater.eof or wanted < -_SURPLUS:
                return wanted <= 0
    return False


def _pixel_data(data: np.ndarray) -> Iterator[memoryview]:
    file, at = data.data, 8
    while at < len(file) and (kind := file[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(file[at : at + 4])
        if kind == b"IDAT":
            yield from (file[start : min(start + _STEP, end)] for start in range(at + 8, end, _STEP))
        at = end + 4
