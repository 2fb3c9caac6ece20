"""Which JPEG decoder DALI really uses.

Asked for the GPU's, it takes the host's without a word if nvJPEG cannot start. Only nvImageCodec's log tells.
"""

import gc
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from augpipe.dali.decoder import Decoder, ordinary_jpeg
from augpipe.kernels.backend import Backend

ON_HOST = {"libjpeg_turbo_decoder": "libjpeg-turbo, on the host", "opencv_jpeg_decoder": "OpenCV, on the host"}
_NAMES = ON_HOST | {"nvjpeg_hw_decoder": "nvJPEG, in hardware", "nvjpeg_cuda_decoder": "nvJPEG, on CUDA cores"}

_LOG_LEVEL, _INFO = "DALI_NVIMGCODEC_LOG_LEVEL", "5"
_LOG_LINE = re.compile(rb"^.*\[(?:INFO|DEBUG|TRACE)\].*\n?", re.MULTILINE)


def decoder_in_use(backend: Backend) -> str:
    """The decoder that takes an ordinary JPEG, in words; "unknown" if the log does not say."""
    with tempfile.TemporaryFile() as file:
        try:
            with _logging_to(file):
                Decoder(backend, 1).run_pipeline([ordinary_jpeg()])
                gc.collect()  # the pipeline logs as it goes, and it is in a reference cycle
        finally:
            file.seek(0)
            log = file.read()
            os.write(2, _LOG_LINE.sub(b"", log))  # warnings, and whatever other threads wrote
    # Decoders that take one image at a time log each. The hardware takes whole batches, and logs only their size.
    found = re.findall(rb"(\w+) process #", log) or re.findall(rb"(\w+) selecting max batch size", log)
    return _NAMES.get(found[-1].decode(), found[-1].decode()) if found else "unknown"


@contextmanager
def _logging_to(file: IO[bytes]) -> Iterator[None]:
    """Pipelines that are built in the block log to standard error, which is `file` meanwhile."""
    sys.stderr.flush()
    level, standard_error = os.environ.get(_LOG_LEVEL), os.dup(2)
    os.environ[_LOG_LEVEL] = _INFO
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        if level is None:
            del os.environ[_LOG_LEVEL]
        else:
            os.environ[_LOG_LEVEL] = level
