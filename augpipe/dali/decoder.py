"""One DALI graph for both devices. It decodes each image once; the fused kernels then read its buffers in place.

They are not a node of the graph because DALI runs all Python operators of a process under one lock, which
would leave every lane but one waiting.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from augpipe.concurrency import starting_up
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images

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
    """Decodes batches of JPEGs and PNGs with DALI. Not thread-safe."""

    def __init__(self, backend: Backend, capacity: int, threads: int = 1) -> None:
        self._backend, self._capacity, self._threads = backend, capacity, threads
        self._pipeline: Any = None

    @contextmanager
    def decode(self, encoded: Sequence[np.ndarray]) -> Iterator[Images]:
        """The images, in DALI's own memory. Leaving the block waits for this thread's kernels, then gives it back."""
        images = self._run(encoded)
        try:
            yield images
        finally:
            self._backend.synchronize()

    def _run(self, encoded: Sequence[np.ndarray]) -> Images:
        if len(encoded) > (self._capacity if self._pipeline else 0):
            self._capacity = max(self._capacity, len(encoded))
            with starting_up():
                self._pipeline = self.define()
                with _registering:
                    _pipelines.add(self._pipeline)
                self._pipeline.build()
        try:
            (decoded,) = self._pipeline.run(encoded=list(encoded))  # returns once the device has finished
        except RuntimeError as error:
            raise DecodeError(str(error)) from None
        layout = np.array([(image.data_ptr(), *image.shape()[:2]) for image in decoded], np.int64)
        return self._backend.at_addresses(layout, decoded)

    def culprits(self, encoded: Sequence[np.ndarray], first: int = 0) -> list[int]:
        """The positions of the images that DALI refuses, by bisection."""
        try:
            self._run(encoded)
        except DecodeError:
            if len(encoded) == 1:
                return [first]
            half = len(encoded) // 2
            early = self.culprits(encoded[:half], first)
            return early + self.culprits(encoded[half:], first + half)
        return []

    def define(self) -> Any:
        from nvidia.dali import Pipeline, fn

        pipeline = Pipeline(self._capacity, self._threads, self._backend.device_id, prefetch_queue_depth=1)
        # With these, the GPU's pixels stay within one level of the CPU's.
        settings: dict[str, Any] = {"jpeg_fancy_upsampling": True, "adjust_orientation": False}
        if self._backend.device_id is not None:
            settings |= {"device": "mixed", "hw_decoder_load": 1.0}
        with pipeline:
            encoded = fn.external_source(name="encoded", no_copy=True)
            pipeline.set_outputs(fn.decoders.image(encoded, **settings))
        return pipeline
