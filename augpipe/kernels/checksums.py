"""CRC-32, as zlib's, for whole batches and inside compiled loops.

By carry-less multiplication on x86-64 processors that have it, and by tables on all others.
"""

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.portable import Array, compiled, inlined, u32, u64
from augpipe.kernels.simd import can_fold, fold, load_pair, load_word, pair_words

_POLYNOMIAL = 0xEDB88320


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
_FACTORS = np.array([*_factors(64), *_factors(16)], np.uint64)


@compiled
def crc32(data: Array, start: int, stop: int) -> int:
    crc = u64(0xFFFFFFFF)
    if can_fold() and start + 64 <= stop:
        crc, start = _by_folding(data, start, stop, crc)
    while start + 16 <= stop:
        crc, start = _of_words(load_word(data, start) ^ crc, load_word(data, start + 8)), start + 16
    for at in range(start, stop):
        crc = (crc >> u64(8)) ^ u64(_TABLES[0, (crc ^ u64(data[at])) & u64(255)])
    return u32(crc ^ u64(0xFFFFFFFF))


@inlined
def _of_words(first: int, second: int) -> int:
    crc = u64(0)
    for k in range(8):
        crc ^= u64(_TABLES[7 - k, (second >> u64(8 * k)) & u64(255)])
    for k in range(7, -1, -1):
        crc ^= u64(_TABLES[15 - k, (first >> u64(8 * k)) & u64(255)])
    return crc


@inlined
def _by_folding(data: Array, start: int, stop: int, crc: int) -> tuple[int, int]:
    """Shrinks the data, 64 bytes at a time, to 16 with the same CRC. Returns that, and where the rest starts."""
    zero = u64(0)
    far, near = load_pair(_FACTORS, 0, zero), load_pair(_FACTORS, 2, zero)
    a, b = load_pair(data, start, crc), load_pair(data, start + 16, zero)
    c, d = load_pair(data, start + 32, zero), load_pair(data, start + 48, zero)
    end = stop - (stop - start) % 64
    for at in range(start + 64, end, 64):
        a, b = fold(a, far, load_pair(data, at, zero)), fold(b, far, load_pair(data, at + 16, zero))
        c, d = fold(c, far, load_pair(data, at + 32, zero)), fold(d, far, load_pair(data, at + 48, zero))
    first, second = pair_words(fold(fold(fold(a, near, b), near, c), near, d))
    return _of_words(first, second), end


@compiled
def _crc32_each(data: Array, starts: Array) -> Array:
    crcs = np.empty(len(starts) - 1, np.uint32)
    for n in range(len(crcs)):
        crcs[n] = crc32(data, starts[n], starts[n + 1])
    return crcs


def checksums(blobs: Blobs) -> np.ndarray:
    """The CRC-32 of each blob."""
    return _crc32_each(*blobs)
