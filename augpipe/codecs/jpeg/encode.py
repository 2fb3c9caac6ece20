"""JPEG for a whole batch in seven launches, so that only compressed bytes leave the device."""

from functools import cache
from typing import NamedTuple

import numpy as np
import simplejpeg

from augpipe.blobs import Blobs, offsets
from augpipe.codecs.jpeg import encode_stages as stages
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array

# cos((2x + 1) k pi / 16) * sqrt(2) * 2**13 for x under 4, rounded as libjpeg's factorisation rounds it.
_BASIS = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ],
    np.int32,
)
_ROW, _COLUMN = np.divmod(np.arange(64), 8)
_ZIGZAG = np.argsort(np.lexsort((np.where((_ROW + _COLUMN) % 2, _ROW, _COLUMN), _ROW + _COLUMN))).astype(np.int32)


def libjpeg(image: np.ndarray, quality: int, subsampling: str) -> bytes:
    """One (height, width, 1 or 3) image through libjpeg-turbo."""
    if image.shape[2] == 1:
        return simplejpeg.encode_jpeg(image, quality, "GRAY", "Gray")
    return simplejpeg.encode_jpeg(image, quality, "RGB", subsampling)


class _Tables(NamedTuple):
    header: np.ndarray
    steps: np.ndarray
    codes: np.ndarray


@cache
def _tables(shape: tuple[int, int, int], quality: int, subsampling: str) -> _Tables:
    """libjpeg-turbo's own header for such an image, and the tables in it."""
    blank = libjpeg(np.zeros(shape, np.uint8), quality, subsampling)
    steps, codes, at = np.ones((2, 64), np.int32), np.zeros((2, 2, 256), np.int32), 2
    while True:
        marker, end = blank[at + 1], at + 2 + int.from_bytes(blank[at + 2 : at + 4])
        body, at = blank[at + 4 : end], end
        if marker == 0xDB:
            steps[body[0]] = list(body[1:])
        elif marker == 0xC4:
            code, previous = 0, 0
            for symbol, length in zip(body[17:], np.repeat(np.arange(1, 17), list(body[1:17])).tolist()):
                code, previous = code << (length - previous), length
                codes[body[0] & 1, body[0] >> 4, symbol] = code << 5 | length
                code += 1
        elif marker == 0xDA:
            return _Tables(np.frombuffer(blank[:at], np.uint8).copy(), steps.ravel(), codes.ravel())


def encode_jpeg(backend: Backend, pixels: Array, quality: int, subsampling: str) -> Blobs:
    """For each image, the bytes that libjpeg-turbo gives with its accurate DCT, as Pillow uses it."""
    xp, (count, height, width, channels) = backend.xp, pixels.shape
    tables = _tables((height, width, channels), quality, subsampling)
    header, steps, codes, basis, zigzag = map(xp.asarray, (*tables, _BASIS, _ZIGZAG))
    side = np.int32(2 if channels == 3 and subsampling == "420" else 1)
    per_unit = np.int32(side * side + channels - 1)
    blocks = -(-height // (8 * int(side))) * -(-width // (8 * int(side))) * int(per_unit)
    measure, write = np.int32(0), np.int32(1)

    halfway, coefficients = (xp.empty((count, blocks, 64), np.int16) for _ in range(2))
    backend.launch(stages.transform_rows, count, 8 * blocks, pixels, side, basis, halfway)
    backend.launch(
        stages.transform_columns, count, 8 * blocks, halfway, per_unit, side, basis, zigzag, steps, coefficients
    )

    coding, bits = (pixels, side, coefficients, codes), xp.empty((count, blocks), np.int64)
    backend.launch(
        stages.code_blocks, count, blocks, *coding, bits, xp.empty(1, np.uint32), xp.empty(1, np.int64), measure
    )
    bits = xp.cumsum(bits, axis=1)
    sizes = (backend.to_host(xp.ascontiguousarray(bits[:, -1])) + 7) // 8
    word_starts = offsets((sizes + 3) // 4)
    words, firsts = xp.zeros(int(word_starts[-1]), np.uint32), xp.asarray(word_starts)
    backend.launch(stages.code_blocks, count, blocks, *coding, bits, words, firsts, write)

    stuffing, lanes = (words, firsts, xp.asarray(sizes)), (int(sizes.max()) + 3) // 4
    ends = xp.empty(len(words), np.int64)
    backend.launch(stages.stuff_words, count, lanes, *stuffing, ends, xp.empty(1, np.uint8), firsts, measure)
    ends = xp.cumsum(ends)
    framing = (len(header) + 2) * np.arange(count + 1)
    starts = framing + np.append(0, backend.to_host(ends[firsts[1:] - 1]))
    out = xp.zeros(int(starts[-1]), np.uint8)
    backend.launch(stages.stuff_words, count, lanes, *stuffing, ends, out, xp.asarray(framing + len(header)), write)
    backend.launch(stages.frame_scans, count, len(header), header, xp.asarray(starts), out)
    return Blobs(backend.to_host(out), starts)
