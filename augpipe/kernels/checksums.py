"""CRC-32, as zlib's, for whole batches and inside compiled loops.

By carry-less multiplication on x86-64 processors that have it, and by tables on all others.
"""

from functools import reduce
from operator import xor

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.portable import Array, compiled, i64, u32
from augpipe.kernels.simd import has_carryless_product
from augpipe.kernels.vectors import Memory, Vector, repeat, vectorised

_POLYNOMIAL = 0xEDB88320
_STRIDE = 128  # bytes that are folded at once


def _tables() -> np.ndarray:
    """Row k holds the effect of a byte that has k more after it."""
    tables = np.tile(np.arange(256, dtype=np.uint32), (16, 1))
    for _ in range(8):
        tables[0] = (tables[0] >> 1) ^ ((tables[0] & 1) * np.uint32(_POLYNOMIAL))
    for k in range(1, 16):
        tables[k] = (tables[k - 1] >> 8) ^ tables[0][tables[k - 1] & 255]
    return tables


def _factors(distance: int) -> list[int]:
    """What the two words of 16 bytes are multiplied by, to stand for them `distance` bytes further on."""
    remainders = [1 << 31]  # of the powers of x, with their bits reflected as the CRC's are
    for _ in range(8 * distance + 32):
        remainders.append(remainders[-1] >> 1 ^ (remainders[-1] & 1) * _POLYNOMIAL)
    return [remainders[8 * distance + 32] << 1, remainders[8 * distance - 32] << 1]


_TABLES = _tables()


@compiled
def crc32(data: Array, start: int, stop: int) -> int:
    crc, strides = 0xFFFFFFFF, (stop - start) // _STRIDE
    if has_carryless_product() and strides > 0:
        crc, start = _by_folding(data, start, strides, _TABLES), start + strides * _STRIDE
    while start + 16 <= stop:
        crc, start = _by_tables(data, start, crc, _TABLES), start + 16
    for at in range(start, stop):
        crc = crc >> 8 ^ _TABLES[0, (crc ^ data[at]) & 255]
    return u32(crc ^ 0xFFFFFFFF)


@vectorised
def _by_tables(data: Memory, start: Vector, crc: Vector, tables: Memory) -> Vector:
    """Takes the CRC on by 16 bytes."""
    return _of_words(data.load(start, 8).view(i64) ^ crc, data.load(start + 8, 8).view(i64), tables)


@vectorised
def _by_folding(data: Memory, start: Vector, strides: Vector, tables: Memory) -> Vector:
    """Shrinks the data to 16 bytes with the same CRC, and returns that."""

    def stride(number: Vector | int) -> Vector:
        return data.load(start + number * _STRIDE, _STRIDE).view(i64)

    first = stride(0) ^ [0xFFFFFFFF, *[0] * (_STRIDE // 8 - 1)]
    (words,) = repeat(strides - 1, [first], lambda n, words: [_fold(words, stride(n + 1))])
    while (half := len(words) // 2) > 1:
        words = _fold(words.pick(range(half)), words.pick(range(half, 2 * half)))
    return _of_words(words.pick([0]), words.pick([1]), tables)


def _of_words(first: Vector, second: Vector, tables: Memory) -> Vector:
    last_to_first = [word >> 8 * k & 255 for word in (second, first) for k in range(7, -1, -1)]
    return reduce(xor, (tables.load(byte + 256 * k) for k, byte in enumerate(last_to_first))).to(i64)


def _fold(words: Vector, following: Vector) -> Vector:
    """Words with the same CRC as these two runs of them, one after the other."""
    factors = words.filled(0, i64, len(words)) | _factors(8 * len(words)) * (len(words) // 2)
    return words.carryless(factors, 0) ^ words.carryless(factors, 1) ^ following


@compiled
def _crc32_each(data: Array, starts: Array) -> Array:
    crcs = np.empty(len(starts) - 1, np.uint32)
    for n in range(len(crcs)):
        crcs[n] = crc32(data, starts[n], starts[n + 1])
    return crcs


def checksums(blobs: Blobs) -> np.ndarray:
    """The CRC-32 of each blob."""
    return _crc32_each(*blobs)
