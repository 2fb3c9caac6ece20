"""libjpeg-turbo's bytes for the usual case: 4:2:0 with its fast DCT, and sides that 16 divides.

libjpeg-turbo codes one coefficient at a time. This takes half its time with AVX2, and a third with AVX-512.
"""

from functools import lru_cache

import numpy as np

from augpipe.blobs import Blobs
from augpipe.buffers import recycled
from augpipe.codecs.jpeg.bits import stuff
from augpipe.codecs.jpeg.tables import libjpegs_tables
from augpipe.codecs.jpeg.vector_dct import quantisers, transform_unit
from augpipe.codecs.jpeg.vector_huffman import GROUP, SYMBOLS_A_BLOCK, code_blocks, code_table, put
from augpipe.kernels.portable import Array, compiled, i64, u64
from augpipe.kernels.simd import RUN, copy_bytes, cpu_has, prefetch

_HIGHEST_FAST_QUALITY = 95  # above it TurboJPEG takes the accurate DCT
_BLOCK_BYTES = 256  # the most that a block's codes take


def applies(shape: tuple[int, ...], quality: int, subsampling: str) -> bool:
    """Whether it gives libjpeg-turbo's bytes for images of (height, width, channels), and is the faster here."""
    usual = shape[2] == 3 and subsampling == "420" and quality <= _HIGHEST_FAST_QUALITY
    return usual and shape[0] % 16 == shape[1] % 16 == 0 and cpu_has("avx2")


def encode(pixels: np.ndarray, quality: int) -> Blobs:
    """The files of contiguous (images, height, width, 3) pixels."""
    tables = _tables(pixels.shape[1:], quality)
    plain = recycled(pixels[0].size // 128 * _BLOCK_BYTES + RUN)  # one scan, before its bytes are stuffed
    out = recycled(len(pixels) * len(tables[0]) + pixels.size // 2 + 2 * len(plain))
    done, starts = 0, np.zeros(len(pixels) + 1, np.int64)
    while (done := _encode(pixels, done, *tables, plain, out, starts)) < len(pixels):
        out = np.append(out, out)  # only noise takes half of its pixels' size
    return Blobs(out[: starts[-1]], starts)


@lru_cache(16)
def _tables(shape: tuple[int, int, int], quality: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    header, steps, codes = libjpegs_tables(shape, quality, "420")
    return header, quantisers(steps), code_table(codes)


@compiled
def _encode(
    pixels: Array, first: int, header: Array, steps: Array, table: Array, plain: Array, out: Array, starts: Array
) -> int:
    """From image `first` on, as far as `out` has room. Returns where it stopped."""
    count, height, width, _ = pixels.shape
    blocks, previous = np.empty(width // 16 * 6 * 64, np.int16), np.empty(3, np.int64)
    space = np.empty((3, width // 16 * 6 * SYMBOLS_A_BLOCK + 2 * GROUP), np.uint32)
    for n in range(first, count):
        if starts[n] + len(header) + 2 * len(plain) > len(out):
            return n
        image, bits, at = pixels[n].reshape(-1), u64(0), u64(0)
        previous[:] = 0
        for top in range(0, height, 16):
            for left in range(0, width, 16):
                transform_unit(image, (top * width + left) * 3, 3 * width, steps, blocks, left // 16 * 6 * 64)
                for line in range(0, 16 * 16 * 3, 64):  # this unit's share of the next row of them
                    prefetch(image, ((top + 16) * width + 16 * left) * 3 + line)
            bits, at = code_blocks(blocks, previous, table, space, plain, bits, at)
        _, at = put(plain, bits, at, u64(0x7F), u64(7))
        copy_bytes(out, starts[n], header, 0, len(header))
        end = stuff(plain, i64(at >> u64(3)), out, starts[n] + len(header))
        out[end], out[end + 1], starts[n + 1] = 0xFF, 0xD9, end + 2
    return count
