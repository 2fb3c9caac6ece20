"""Decoding JPEGs that are known to be sound on the CPU.

DALI calls the same library there, for the same pixels, but takes a quarter of a second to import.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import simplejpeg

from augpipe.buffers import recycled
from augpipe.kernels.images import Images, packed


def is_jpeg(file: np.ndarray) -> bool:
    return file.data[:2] == b"\xff\xd8"


def decode_jpegs(files: Sequence[np.ndarray]) -> Images:
    """As RGB. Raises ValueError for a file that libjpeg-turbo refuses."""
    layout, size = packed(np.array([simplejpeg.decode_jpeg_header(file, strict=False)[:2] for file in files]))
    images = Images(recycled(size), layout)
    decode_into(files, images.each())
    return images


def decode_into(files: Iterable[np.ndarray], targets: Iterable[np.ndarray]) -> None:
    """Each target has room for its file's pixels."""
    for file, target in zip(files, targets):
        simplejpeg.decode_jpeg(file, buffer=target, strict=False)
