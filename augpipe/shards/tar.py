"""Framing batches of samples as USTAR. `tarfile` takes longer for a header than a GPU for an image."""

from collections.abc import Mapping, Sequence

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.buffers import recycled
from augpipe.kernels.portable import Array, compiled, inlined
from augpipe.kernels.simd import copy_bytes

HEADER_BYTES = 512  # contents are padded to a multiple of this too
END_OF_ARCHIVE = bytes(2 * HEADER_BYTES)

_SIZE_AT, _SIZE_DIGITS, _CHECKSUM_AT = 124, 11, 148


def _blank_header() -> np.ndarray:
    """Mode 644, owned by 0, dated 1970: nothing that would differ between runs."""
    header = bytearray(HEADER_BYTES)
    header[100:157] = b"0000644\0" + b"0000000\0" * 2 + b"00000000000\0" * 2 + b" " * 8 + b"0"
    header[257:265] = b"ustar\x0000"
    return np.frombuffer(header, np.uint8)


_HEADER = _blank_header()


def padded(sizes: np.ndarray) -> np.ndarray:
    """The room that contents of these sizes take in a tar."""
    return -(-sizes // HEADER_BYTES) * HEADER_BYTES


def member_sizes(headers: np.ndarray) -> np.ndarray:
    """The sizes of content that some headers state, from their bytes end to end."""
    digits = headers.reshape(-1, HEADER_BYTES)[:, _SIZE_AT : _SIZE_AT + _SIZE_DIGITS] - np.uint8(ord("0"))
    if (digits > 7).any():
        raise ValueError("not a tar header")
    return digits @ 8 ** np.arange(_SIZE_DIGITS)[::-1]


def content_offsets(sizes: np.ndarray) -> np.ndarray:
    """Where contents of these sizes begin, in a tar that holds them in this order."""
    return offsets(HEADER_BYTES + padded(sizes.ravel()))[:-1].reshape(sizes.shape) + HEADER_BYTES


def frame(keys: Blobs, members: Mapping[str, Sequence[Blobs]], sizes: np.ndarray) -> np.ndarray:
    """The stretch of a tar that holds these samples.

    `members` maps each extension to every sample's content, in parts as the encoders leave them. `sizes` are the
    contents', as (samples, members).
    """
    bounds = offsets(HEADER_BYTES + padded(sizes.ravel()))
    data = recycled(bounds[-1])
    for headers, (extension, parts) in zip(bounds[:-1].reshape(sizes.shape).T.copy(), members.items()):
        suffix, first = np.frombuffer(bytearray(f".{extension}".encode()), np.uint8), 0
        for part in parts:
            _write_members(data, headers[first:], keys.data, keys.starts[first:], suffix, *part)
            first += part.total
    return data


@inlined
def _octal(out: Array, at: int, value: int, digits: int) -> None:
    for place in range(digits):
        out[at + digits - 1 - place] = ord("0") + (value >> 3 * place & 7)


@compiled
def _write_members(
    out: Array, headers: Array, keys: Array, key_starts: Array, suffix: Array, contents: Array, starts: Array
) -> None:
    for n in range(len(starts) - 1):
        at, key, size = headers[n], key_starts[n + 1] - key_starts[n], starts[n + 1] - starts[n]
        copy_bytes(out, at, _HEADER, 0, HEADER_BYTES)
        copy_bytes(out, at, keys, key_starts[n], key)
        copy_bytes(out, at + key, suffix, 0, len(suffix))
        _octal(out, at + _SIZE_AT, size, _SIZE_DIGITS)
        header, checksum = out[at : at + HEADER_BYTES], 0
        for i in range(HEADER_BYTES):
            checksum += header[i]
        _octal(out, at + _CHECKSUM_AT, checksum, 6)
        out[at + _CHECKSUM_AT + 6] = 0
        copy_bytes(out, at + HEADER_BYTES, contents, starts[n], size)
        padding = out[at + HEADER_BYTES + size :]
        for i in range(-size % HEADER_BYTES):
            padding[i] = 0
