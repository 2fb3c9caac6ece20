"""JPEG for a whole batch in seven launches, so that only compressed bytes leave the device."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.codecs.jpeg import encode_stages as stages
from augpipe.codecs.jpeg.tables import DCT_BASIS, NATURAL_ORDER, libjpegs_tables
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array

_ZIGZAG = np.argsort(NATURAL_ORDER).astype(np.int32)
_MEASURE, _WRITE = np.int32(0), np.int32(1)  # a coding kernel's two passes


class _Tables(NamedTuple):
    """What the kernels look up, on their device."""

    header: Array  # of a file, up to its scan
    steps: Array  # of quantisation
    codes: Array  # Huffman's
    basis: Array
    zigzag: Array


@lru_cache(16)
def _tables(backend: Backend, shape: tuple[int, int, int], quality: int, subsampling: str) -> _Tables:
    tables = _Tables(*map(backend.xp.asarray, (*libjpegs_tables(shape, quality, subsampling), DCT_BASIS, _ZIGZAG)))
    backend.synchronize()  # other threads will use them, on other streams
    return tables


def encode_jpeg(backend: Backend, pixels: Array, quality: int, subsampling: str) -> Blobs:
    """For each image, the bytes that libjpeg-turbo gives with its accurate DCT, as Pillow uses it.

    The host waits for the device three times: for the size of the codes, for that of the files, and for the files.
    """
    tables = _tables(backend, pixels.shape[1:], quality, subsampling)
    side = np.int32(2 if pixels.shape[3] == 3 and subsampling == "420" else 1)
    coefficients = _transform(backend, pixels, side, tables)
    return _assemble(backend, _code(backend, pixels, side, coefficients, tables.codes), tables.header)


class _Scans(NamedTuple):
    """Each image's Huffman codes, starting on a 32-bit word, before any byte is stuffed."""

    words: Array
    firsts: Array  # each image's first word, and then the end
    bits: Array  # each image's length
    most_words: int


def _transform(backend: Backend, pixels: Array, side: np.int32, tables: _Tables) -> Array:
    """Quantised coefficients, as (images, blocks, 64)."""
    count, height, width, channels = pixels.shape
    per_unit = np.int32(side * side + channels - 1)
    blocks = -(-height // (8 * int(side))) * -(-width // (8 * int(side))) * int(per_unit)
    halfway, coefficients = (backend.xp.empty((count, blocks, 64), np.int16) for _ in range(2))
    backend.launch(stages.transform_rows, count, 8 * blocks, pixels, side, tables.basis, halfway)
    lookups = tables.basis, tables.zigzag, tables.steps
    backend.launch(stages.transform_columns, count, 8 * blocks, halfway, per_unit, side, *lookups, coefficients)
    return coefficients


def _code(backend: Backend, pixels: Array, side: np.int32, coefficients: Array, codes: Array) -> _Scans:
    xp, (count, blocks, _) = backend.xp, coefficients.shape
    coding, ends = (pixels, side, coefficients, codes), xp.empty((count, blocks), np.int64)
    unused = xp.empty(1, np.uint32), xp.empty(1, np.int64)
    backend.launch(stages.code_blocks, count, blocks, *coding, ends, *unused, _MEASURE)
    ends = xp.cumsum(ends, axis=1)
    bits = xp.ascontiguousarray(ends[:, -1])
    lengths = (backend.to_host(bits) + 31) // 32
    words, firsts = xp.zeros(int(lengths.sum()), np.uint32), xp.asarray(offsets(lengths))
    backend.launch(stages.code_blocks, count, blocks, *coding, ends, words, firsts, _WRITE)
    return _Scans(words, firsts, bits, int(lengths.max()))


def _assemble(backend: Backend, scans: _Scans, header: Array) -> Blobs:
    xp, count, (words, firsts, bits, lanes) = backend.xp, len(scans.bits), scans
    ends, starts = xp.empty(len(words), np.int64), xp.empty(count + 1, np.int64)
    out = xp.empty(8 * len(words) + count * (len(header) + 2), np.uint8)  # enough if every byte is stuffed
    backend.launch(stages.stuff_words, count, lanes, words, firsts, bits, header, ends, out, _MEASURE)
    ends = xp.cumsum(ends)
    backend.launch(stages.stuff_words, count, lanes, words, firsts, bits, header, ends, out, _WRITE)
    backend.launch(stages.frame_scans, count, len(header), header, firsts, ends, out, starts)
    starts = backend.to_host(starts)
    return Blobs(backend.to_host(out[: int(starts[-1])]), starts)
