"""One DALI graph for both devices: decode each image once, then run a fused operator on the batch."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from augpipe.concurrency import START_UP, StageClock
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array

T = TypeVar("T")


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


class _Operator:
    """Apart from the graph, so that the pipeline that calls it is not part of a reference cycle."""

    work: Callable[[list[Array]], Any] | None = None
    outcome: Future[Any]

    def __call__(self, decoded: list[Array]) -> None:
        assert self.work
        try:
            self.outcome.set_result(self.work(decoded))
        except BaseException as error:  # DALI would turn it into text, as it does its own
            self.outcome.set_exception(error)


class Graph:
    """For one thread at a time. Everything that varies reaches it as data, so it is built once."""

    def __init__(
        self, backend: Backend, capacity: int, threads: int = 1, clock: StageClock | None = None, regions: bool = True
    ) -> None:
        self._backend, self._capacity, self._threads = backend, capacity, threads
        self._operator, self._clock = _Operator(), clock or StageClock()
        self._pipeline: Any = None
        # The CPU saves time on rows and columns that no crop shows; the GPU's decoder is fixed-function.
        self.decodes_regions = regions and backend.name == "cpu"

    def run(self, encoded: Sequence[np.ndarray], regions: Any, work: Callable[[list[Array]], T]) -> T:
        """Call `work` on the decoded images, which last only for that call.

        `regions` has rows of (top, left, height, width), which count only if `decodes_regions`.
        """

        def finished_work(decoded: list[Array]) -> T:
            self._clock.add("decode", time.perf_counter() - started)
            with self._backend.activate():
                result = work(decoded)
                self._backend.synchronize()
            return result

        if len(encoded) > (self._capacity if self._pipeline else 0):
            self._capacity = max(self._capacity, len(encoded))
            with self._clock(START_UP):
                self._pipeline = self.define()
                with _registering:
                    _pipelines.add(self._pipeline)
                self._pipeline.build()
        started = time.perf_counter()
        if not len(encoded):
            return finished_work([])
        inputs: dict[str, Any] = {"encoded": list(encoded)}
        if self.decodes_regions:
            inputs |= {"corner": regions[:, :2].astype(np.int32), "extent": regions[:, 2:].astype(np.int32)}
        self._operator.work, self._operator.outcome = finished_work, Future()
        try:
            self._pipeline.run(**inputs)
        except RuntimeError as error:
            raise DecodeError(str(error)) from None
        finally:
            self._operator.work = None
        return self._operator.outcome.result()

    def culprits(self, encoded: Sequence[np.ndarray], regions: np.ndarray, first: int = 0) -> list[int]:
        """The positions of the images that DALI refuses, by bisection."""
        try:
            return self.run(encoded, regions, lambda decoded: [])
        except DecodeError:
            if len(encoded) == 1:
                return [first]
        half = len(encoded) // 2
        early = self.culprits(encoded[:half], regions[:half], first)
        return early + self.culprits(encoded[half:], regions[half:], first + half)

    def define(self) -> Any:
        from nvidia.dali import Pipeline, fn

        pipeline = Pipeline(self._capacity, self._threads, self._backend.device_id, prefetch_queue_depth=1)
        # With these, the GPU's pixels stay within one level of the CPU's.
        settings = {"jpeg_fancy_upsampling": True, "adjust_orientation": False}
        with pipeline:
            encoded = fn.external_source(name="encoded", no_copy=True)
            if self.decodes_regions:
                corner, extent = fn.external_source(name="corner"), fn.external_source(name="extent")
                decoded = fn.decoders.image_slice(encoded, start=corner, shape=extent, axes=[0, 1], **settings)
            elif self._backend.device_id is None:
                decoded = fn.decoders.image(encoded, **settings)
            else:
                decoded = fn.decoders.image(encoded, device="mixed", hw_decoder_load=1.0, **settings)
            # The operator hands its pixels straight to their consumer; as an output DALI would copy them.
            fn.python_function(
                decoded, function=self._operator, num_outputs=0, batch_processing=True, device=decoded.device
            )
            pipeline.set_outputs(decoded)
        return pipeline
