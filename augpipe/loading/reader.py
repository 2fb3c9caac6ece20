"""Loading any samples of a dataset, on threads."""

import os
import threading
import weakref
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from augpipe.cores import cores
from augpipe.errors import UsageError
from augpipe.gpu import choose_backend
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.loading.buffers import Buffer, BufferPool
from augpipe.loading.feeds import Labels, Load, Phase
from augpipe.loading.opening import open_feed
from augpipe.loading.threads import LoaderThreads
from augpipe.options.stream import SampleOptions
from augpipe.progress import log
from augpipe.sources import Source

_MOST_CPU_THREADS = 12  # by default; more would mostly wait for the GIL
_PART_BYTES = {"cpu": 8 << 20, "gpu": 1 << 30}  # of pixels; several threads share a batch that is larger
_SMALLEST_PART_BYTES = 1 << 20  # below this, handing a part to a thread costs more than it gains
_PREFETCH_BYTES = 384 << 20


class Details(TypedDict):
    """The third item of a batch, with `details=True`."""

    names: list[str]
    partner_names: list[str]  # "" where nothing was mixed in
    partner_labels: Array  # the sample's own label where nothing was mixed in


Batch: TypeAlias = tuple[Any, ...]  # images and labels, and then `Details` if they were asked for


class _Running(NamedTuple):
    """What a reader starts in each process that it is used in."""

    process: int
    backend: Backend
    load: Load
    threads: LoaderThreads
    buffers: BufferPool


class PendingBatch:
    """A batch whose parts are being loaded. Dropping it cancels the parts that have not begun.

    The threads' queue refers to it only weakly, so there is nothing to close and nothing waits for them: it may be
    collected on any thread, at exit, or in a forked child.
    """

    def __init__(self, running: _Running, samples: np.ndarray, phase: Phase, parts: list[slice], images: Array) -> None:
        self._running, self._samples, self._phase, self._images = running, samples, phase, images
        self._parts, self._labels = parts, dict[int, Labels]()
        self._outcome: Batch | BaseException = ()
        self._lock, self._finished = threading.Lock(), threading.Event()
        for number in range(len(parts)):
            running.threads.submit(partial(self._load_if_wanted, weakref.ref(self), number))

    def result(self) -> Batch:
        self._finished.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    @staticmethod
    def _load_if_wanted(reference: "weakref.ref[PendingBatch]", number: int) -> None:
        if (batch := reference()) and not batch._finished.is_set():
            try:
                batch._load(number)
            except BaseException as error:
                batch._outcome = error
                batch._finished.set()

    def _load(self, number: int) -> None:
        part = self._parts[number]
        labels = self._running.load(self._samples, part, self._phase, self._images[part])
        with self._lock:
            self._labels[number] = labels
            if len(self._labels) < len(self._parts):
                return
        self._outcome = self._assemble(Labels.join([self._labels[number] for number in sorted(self._labels)]))
        self._finished.set()

    def _assemble(self, known: Labels) -> Batch:
        hand_over = self._running.backend.hand_over
        batch = hand_over(self._images), hand_over(known.labels)
        if known.names is None or known.partner_names is None:
            return batch
        names, partner_names = known.names.tolist(), known.partner_names.tolist()
        return *batch, Details(names=names, partner_names=partner_names, partner_labels=hand_over(known.partner_labels))


class Reader:
    """An opened dataset, and the threads that load from it. It can be pickled, and used after a fork."""

    def __init__(self, source: Source, options: SampleOptions) -> None:
        self.options, self._schedule = options, options.schedule.with_share(options.pairing)
        self.feed = open_feed(source, options)
        if self.feed.pairing and options.epochs is None:
            raise UsageError(
                "With SamplePairing, give epochs=, the training's length: its last epochs have to be plain."
            )
        self.samples = int(self.feed.counts.sum())
        self._running: _Running | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_running": None}

    def phases(self, epoch: int, seen: list[int], each_epoch: int) -> list[Phase]:
        """The phase at each point of an epoch, given as the images that all ranks have `seen` of its `each_epoch`."""
        schedule, epochs = self._schedule, self.options.epochs
        if not (self.feed.pairing and epochs):
            return [Phase(epoch, False, epoch)] * len(seen)
        turn = schedule.turn(epoch, epochs)
        if schedule.unit == "epochs":
            return [Phase(epoch, schedule.is_paired(epoch, epochs), turn)] * len(seen)
        return [Phase(epoch, schedule.is_paired(epoch * each_epoch + n, epochs * each_epoch), turn) for n in seen]

    def start(self, processes: int = 1, device: str | None = None, buffer: type[Buffer] = Buffer) -> _Running:
        """Starts this process's threads, unless it has. So many `processes` of this rank share its cores.

        `device` overrides the option, and `buffer` is the kind of host memory that batches are loaded into.
        """
        if not self._running or self._running.process != os.getpid():
            backend, wanted = choose_backend(device or self.options.device), self.options.threads
            if self.options.device == "auto" and not device:  # it decides the type of the arrays, so it is not silent
                log.warning('device="auto" chose the %s.', backend.description)
            share = wanted or max(1, cores() // (processes * int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
            threads = (wanted or min(share, _MOST_CPU_THREADS)) if backend.name == "cpu" else backend.streams
            load = self.feed.start(backend, share)
            self._running = _Running(os.getpid(), backend, load, LoaderThreads(threads), BufferPool(buffer))
        return self._running

    def request(self, samples: np.ndarray, phase: Phase, urgent: bool = False) -> PendingBatch:
        """Begins to load these samples as one batch. An `urgent` one is spread over all the threads."""
        running, format = self.start(), self.feed.format
        pixel_bytes, part_bytes = format.size[0] * format.size[1] * 3, _PART_BYTES[running.backend.name]
        if urgent:
            each_thread = -(-len(samples) // running.threads.count) * pixel_bytes
            part_bytes = min(part_bytes, max(each_thread, _SMALLEST_PART_BYTES))
        parts = self.feed.parts(samples, phase, max(1, part_bytes // pixel_bytes))
        memory = running.buffers if running.backend.name == "cpu" else running.backend.xp
        with running.backend.in_background():
            images = memory.empty((len(samples), *format.shape), format.dtype)
        return PendingBatch(running, samples, phase, parts, images)

    def batches_ahead(self, batch_size: int) -> int:
        """How many batches to prefetch: enough for every thread, within a fixed number of bytes, and at least one."""
        running = self.start()
        fit = min(_PREFETCH_BYTES, running.backend.memory_budget()) // (batch_size * self.feed.format.image_bytes)
        return max(1, min(fit, running.threads.count + 1))
