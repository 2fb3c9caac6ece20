"""Framing batches of samples as USTAR. `tarfile` takes longer for a header than a GPU for an image."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.kernels.portable import Array, compiled, inlined
from augpipe.kernels.simd import copy_bytes

BLOCK = 512
END_OF_ARCHIVE = bytes(2 * BLOCK)

_SIZE_AT, _CHECKSUM_AT = 124, 148


def _blank_header() -> np.ndarray:
    """Mode 644, owned by 0, dated 1970: nothing that would differ between runs."""
    header = bytearray(BLOCK)
    header[100:157] = b"0000644\0" + b"0000000\0" * 2 + b"00000000000\0" * 2 + b" " * 8 + b"0"
    header[257:265] = b"ustar\x0000"
    return np.frombuffer(header, np.uint8)


_HEADER = _blank_header()


class Framed(NamedTuple):
    """Samples as tar members, and where each member's content lies, as (samples, members)."""

    records: Blobs
    offsets: np.ndarray  # within the sample's record
    sizes: np.ndarray


def frame(keys: Blobs, members: Mapping[str, Blobs]) -> Framed:
    """`members` maps each extension to every sample's content."""
    sizes = np.column_stack([blobs.sizes for blobs in members.values()])
    bounds = offsets(BLOCK + -(-sizes.ravel() // BLOCK) * BLOCK)
    headers = bounds[:-1].reshape(sizes.shape)
    data = np.empty(bounds[-1], np.uint8)
    for column, (extension, blobs) in enumerate(members.items()):
        suffix = np.frombuffer(bytearray(f".{extension}".encode()), np.uint8)
        _write_members(data, headers[:, column].copy(), *keys, suffix, *blobs)
    records = Blobs(data, bounds[:: len(members)].copy())
    return Framed(records, headers + BLOCK - headers[:, :1], sizes)


@inlined
def _octal(out: Array, at: int, value: int, digits: int) -> None:
    for place in range(digits):
        out[at + digits - 1 - place] = ord("0") + (value >> 3 * place & 7)


@compiled
def _write_members(
    out: Array, headers: Array, keys: Array, key_starts: Array, suffix: Array, contents: Array, starts: Array
) -> None:
    for n in range(len(headers)):
        at, key, size = headers[n], key_starts[n + 1] - key_starts[n], starts[n + 1] - starts[n]
        copy_bytes(out, at, _HEADER, 0, BLOCK)
        copy_bytes(out, at, keys, key_starts[n], key)
        copy_bytes(out, at + key, suffix, 0, len(suffix))
        _octal(out, at + _SIZE_AT, size, 11)
        header, checksum = out[at : at + BLOCK], 0
        for i in range(BLOCK):
            checksum += header[i]
        _octal(out, at + _CHECKSUM_AT, checksum, 6)
        out[at + _CHECKSUM_AT + 6] = 0
        copy_bytes(out, at + BLOCK, contents, starts[n], size)
        padding = out[at + BLOCK + size :]
        for i in range(-size % BLOCK):
            padding[i] = 0
