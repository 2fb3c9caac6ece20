"""The damage to a PNG that Pillow passes over."""

import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from augpipe.codecs.opening import BadImageError, opened

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The passes of an interlaced image: first column and row, then the steps between columns and between rows.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_STEP = 1 << 14  # deflate's 1,032 to 1 makes this 16 MiB at most
_SURPLUS = 1 << 20  # bytes after the last row that are inflated to reach the stream's own checksum


def check_png(image: Image.Image, data: np.ndarray) -> None:
    """Raises for a wrong checksum, and for pixel data that ends before the last row."""
    with opened(data) as again:
        again.verify()
    bits, interlaced = int(data[24]) * _CHANNELS[data[25]], data[28]
    wanted = 0
    for left, top, across, down in _ADAM7 if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(left, image.width, across)):
            wanted += len(range(top, image.height, down)) * (1 + (columns * bits + 7) // 8)
    inflater = zlib.decompressobj()
    for piece in _pixel_data(data):
        wanted -= len(inflater.decompress(piece))
        if inflater.eof or wanted < -_SURPLUS:
            break
    if wanted > 0 or not (inflater.eof or wanted < -_SURPLUS):
        raise BadImageError("truncated or damaged PNG: its pixel data ends early")


def _pixel_data(data: np.ndarray) -> Iterator[memoryview]:
    file, at = data.data, 8
    while at < len(file) and (kind := file[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(file[at : at + 4])
        if kind == b"IDAT":
            yield from (file[start : min(start + _STEP, end)] for start in range(at + 8, end, _STEP))
        at = end + 4
