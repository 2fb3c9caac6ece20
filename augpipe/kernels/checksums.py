"""CRC-32, as zlib's, for whole batches and inside compiled loops."""

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.portable import Array, compiled, u32, u64
from augpipe.kernels.simd import load_word


def _tables() -> np.ndarray:
    """Row k holds the effect of a byte that has k more after it."""
    tables = np.tile(np.arange(256, dtype=np.uint32), (16, 1))
    for _ in range(8):
        tables[0] = (tables[0] >> 1) ^ ((tables[0] & 1) * np.uint32(0xEDB88320))
    for k in range(1, 16):
        tables[k] = (tables[k - 1] >> 8) ^ tables[0][tables[k - 1] & 255]
    return tables


_TABLES = _tables()


@compiled
def crc32(data: Array, start: int, stop: int) -> int:
    crc = u32(0xFFFFFFFF)
    while start + 16 <= stop:
        first, second = load_word(data, start) ^ u64(crc), load_word(data, start + 8)
        crc = u32(0)
        for k in range(8):
            crc = u32(crc ^ _TABLES[7 - k, (second >> u64(8 * k)) & u64(255)])
        for k in range(7, -1, -1):
            crc = u32(crc ^ _TABLES[15 - k, (first >> u64(8 * k)) & u64(255)])
        start += 16
    for at in range(start, stop):
        crc = u32((crc >> 8) ^ _TABLES[0, (crc ^ data[at]) & 255])
    return u32(crc ^ 0xFFFFFFFF)


@compiled
def _crc32_each(data: Array, starts: Array) -> Array:
    crcs = np.empty(len(starts) - 1, np.uint32)
    for n in range(len(crcs)):
        crcs[n] = crc32(data, starts[n], starts[n + 1])
    return crcs


def checksums(blobs: Blobs) -> np.ndarray:
    return _crc32_each(*blobs)
