"""One DALI pipeline for both devices. It decodes each image once; the fused kernels then read its buffers in place.

They are not a node of its graph because DALI runs all Python operators of a process under one lock, which
would leave every thread but one waiting.
"""

import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import simplejpeg

from augpipe.codecs.jpeg.decode import decode_jpegs, is_jpeg
from augpipe.concurrency import starting_up
from augpipe.errors import AugpipeError
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images, packed

# DALI reports every failure of a running pipeline as a RuntimeError, so only the text tells this one apart.
_OUT_OF_MEMORY = re.compile(r"Can't allocate|allocation failed|bad_alloc|out of memory")

# A forked child has none of a pipeline's threads, and would wait for them for ever as it freed it.
# So the pipelines are held across a fork, and the child never lets go.
_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()
_held: list[list[Any]] = []
_registering = threading.Lock()


def _hold() -> None:
    _registering.acquire()
    _held.append(list(_pipelines))


def _release_in_parent() -> None:
    _held.pop()
    _registering.release()


os.register_at_fork(before=_hold, after_in_parent=_release_in_parent, after_in_child=_registering.release)


class DecodeError(Exception):
    """DALI refused the batch. It does not say for which image."""


class Decoder:
    """Decodes batches of JPEGs and PNGs with DALI; on the CPU, a batch of JPEGs without it. Not thread-safe.

    `capacity` is the largest batch expected; a larger one costs a new pipeline. `threads` counts the helpers of all the
    backend's streams together, and this decoder takes its share of them.
    """

    def __init__(self, backend: Backend, capacity: int, threads: int = 1) -> None:
        self._backend, self._capacity, self._threads = backend, capacity, -(-threads // backend.streams)
        self._on_gpu = backend.device_id is not None
        self._pipeline: Any = None

    @contextmanager
    def decode(self, encoded: Sequence[np.ndarray]) -> Iterator[Images]:
        """The images, in DALI's own memory. Leaving the block waits for this thread's kernels, then gives it back.

        Raises DecodeError for a bad image, and MemoryError for a batch that does not fit.
        """
        images = self._images(encoded)
        try:
            yield images
        finally:
            self._backend.synchronize()

    def culprits(self, encoded: Sequence[np.ndarray]) -> list[int]:
        """The positions of the images that DALI refuses, in a batch that failed."""
        found = self._bisect(encoded, 0)
        if self._on_gpu and not found:  # nvJPEG reports a lack of memory as a failure of the image at hand
            raise MemoryError(f"{self._backend.description} has no room to decode {len(encoded)} images at once.")
        return found

    def define(self) -> Any:
        """The pipeline, not yet built."""
        from nvidia.dali import Pipeline, fn

        pipeline = Pipeline(self._capacity, self._threads, self._backend.device_id, prefetch_queue_depth=1)
        # With these, the GPU's pixels stay within one level of the CPU's.
        settings: dict[str, Any] = {"jpeg_fancy_upsampling": True, "adjust_orientation": False}
        if self._on_gpu:  # `affine` would pin the threads of every pipeline to the same few cores
            settings |= {"device": "mixed", "hw_decoder_load": 1.0, "affine": False}
        with pipeline:
            encoded = fn.external_source(name="encoded", no_copy=True)
            pipeline.set_outputs(fn.decoders.image(encoded, **settings))
        return pipeline

    def _bisect(self, encoded: Sequence[np.ndarray], first: int) -> list[int]:
        try:
            self._images(encoded)
        except DecodeError:
            if len(encoded) == 1:
                return [first]
            half = len(encoded) // 2
            return self._bisect(encoded[:half], first) + self._bisect(encoded[half:], first + half)
        return []

    def _images(self, encoded: Sequence[np.ndarray]) -> Images:
        if not self._on_gpu and all(map(is_jpeg, encoded)):
            try:
                owner, layout = decode_jpegs(encoded)
            except ValueError as error:
                raise DecodeError(str(error)) from None
            layout[:, 0] += owner.ctypes.data
        else:
            try:
                owner = self.run_pipeline(encoded)
            except MemoryError:
                self._backend.release_memory()  # CuPy's pool may be keeping what DALI needs
                owner = self.run_pipeline(encoded)
            # The images lie end to end: `data_ptr` raises otherwise.
            layout, _ = packed(np.array(owner.shape(), np.int64)[:, :2])
            layout[:, 0] += owner.data_ptr()
        return self._backend.at_addresses(layout, owner)

    def run_pipeline(self, encoded: Sequence[np.ndarray]) -> Any:
        """DALI's batch of images, once the device has finished them."""
        if self._pipeline is None or len(encoded) > self._capacity:
            self._capacity = max(self._capacity, len(encoded))
            with starting_up(), _failures_as(AugpipeError, "DALI's decoder cannot start: "):
                self._pipeline = None  # the old one's memory goes first
                self._pipeline = self._build()
        with _failures_as(DecodeError):
            return _feed(self._pipeline, encoded)

    def _build(self) -> Any:
        pipeline = self.define()
        with _registering:
            _pipelines.add(pipeline)
        pipeline.build()
        if self._on_gpu:
            # nvImageCodec never gives the hardware decoder more images than its first batch had. The rest would go to
            # the CUDA decoder, which is slower and rounds otherwise.
            _feed(pipeline, [ordinary_jpeg()] * self._capacity)
        return pipeline


def ordinary_jpeg() -> np.ndarray:
    """A small file that every decoder takes."""
    return np.frombuffer(bytearray(simplejpeg.encode_jpeg(np.zeros((64, 64, 3), np.uint8), 90, "RGB", "420")), np.uint8)


def _feed(pipeline: Any, encoded: Sequence[np.ndarray]) -> Any:
    from nvidia.dali.tensors import TensorCPU, TensorListCPU

    # Given a plain list, DALI inspects each array in Python, holding the GIL.
    return pipeline.run(encoded=TensorListCPU(list(map(TensorCPU, encoded)), contiguous=False))[0]


@contextmanager
def _failures_as(kind: type[Exception], prefix: str = "") -> Iterator[None]:
    """Raises DALI's failures as `kind`, or as MemoryError where that is what they are."""
    try:
        yield
    except RuntimeError as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError("DALI ran out of memory while decoding.") from None
        raise kind(f"{prefix}{error}") from None
