"""Decoding whole JPEGs that are known to be sound on the CPU.

DALI gives the same pixels there, but more slowly, and takes a quarter of a second to import.
"""

from collections.abc import Sequence

import numpy as np
import simplejpeg

from augpipe.blobs import Blobs
from augpipe.buffers import recycled
from augpipe.codecs.jpeg import vector_decode
from augpipe.codecs.triage import triage
from augpipe.kernels.images import Images, packed


def is_jpeg(file: np.ndarray) -> bool:
    return file.data[:2] == b"\xff\xd8"


def decode_jpegs(files: Sequence[np.ndarray], out: np.ndarray | None = None) -> Images:
    """As RGB, end to end; in `out` if that is given. Raises ValueError for a file that libjpeg-turbo refuses."""
    if vector_decode.applies() and (verdicts := triage(Blobs.of(files))).ordinary_jpegs().all():
        return verdicts.decode(np.arange(len(files)), verdicts.routes[:, [1, 2, 1, 2]] * [0, 0, 1, 1], out)[0]
    layout, size = packed(np.array([simplejpeg.decode_jpeg_header(file, strict=False)[:2] for file in files]))
    images = Images(recycled(size) if out is None else out.reshape(size), layout)
    for file, target in zip(files, images.each()):
        simplejpeg.decode_jpeg(file, buffer=target, strict=False)
    return images
