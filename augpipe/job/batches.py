"""Cutting a task into batches that fit in memory, and taking each from the source to encoded samples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.concurrency import StageClock, ThreadPool
from augpipe.gpu import SpotCheck
from augpipe.job.checksums import content_digest
from augpipe.job.plan import cut_batches
from augpipe.job.records import Records
from augpipe.job.spec import SplitJob, Task
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.render import Renderer
from augpipe.render.recipe import cut_windows
from augpipe.shards.draft import Samples
from augpipe.sources import Reject

_BYTES_IN_FLIGHT = 4 << 30  # of one worker's batches: their files and outputs. The renderer bounds its decoding.
_MOST_BATCH_BYTES = 256 << 20
_WAITING_BATCHES = 2  # finished, or being written, while every thread has another
_USUAL_PIXEL_BYTES = {"cpu": 48 << 20, "gpu": 512 << 20}  # of a batch's outputs
_USUAL_SAMPLES = {"cpu": (72, 512), "gpu": (1024, 4096)}  # at most: of photos, and of small images
_SMALL_BYTES = 64 * 64 * 3


class Batch(NamedTuple):
    """Some neighbours in a task's order."""

    task: Task
    samples: np.ndarray
    windows: np.ndarray
    first: int  # its position in the shuffled order
    last: bool  # of its task

    def halves(self) -> tuple["Batch", "Batch"]:
        """Of whole windows."""
        middle = int(np.searchsorted(self.windows, (self.windows[0] + self.windows[-1] + 1) // 2))
        return (
            Batch(self.task, self.samples[:middle], self.windows[:middle], self.first, False),
            Batch(self.task, self.samples[middle:], self.windows[middle:], self.first + middle, self.last),
        )


class MadeBatch(NamedTuple):
    """A batch that is ready to be written."""

    batch: Batch
    copies: list[Samples]
    rejects: list[Reject]
    checksums: np.ndarray  # of its source images
    digest: int


class BatchLimits(NamedTuple):
    """How many batches are made at once, and how large each may be, so that memory is bounded on any host."""

    threads: int
    bytes: int
    samples: int | None  # as the user asked
    backend: Backend

    @classmethod
    def of(cls, jobs: Sequence[SplitJob], backend: Backend, threads: int, batch_size: int | None) -> "BatchLimits":
        """A pairing window is never divided, so where windows are large there are fewer threads."""
        limits = cls(backend.streams if backend.name == "gpu" else threads, 0, batch_size, backend)
        window = max(job.window * (job.index.images["size"].mean() + limits.output_bytes(job)) for job in jobs)
        threads = max(1, min(limits.threads, int(_BYTES_IN_FLIGHT // window) - _WAITING_BATCHES))
        return limits._replace(
            threads=threads, bytes=min(_MOST_BATCH_BYTES, _BYTES_IN_FLIGHT // (threads + _WAITING_BATCHES))
        )

    def output_bytes(self, job: SplitJob) -> int:
        """What the host holds of one sample's outputs."""
        return job.round_copies * job.output_bytes(pixels_on_host=self.backend.name == "cpu")

    def batch_size(self, job: SplitJob) -> int:
        device, pixels = self.backend.name, job.recipe.image_bytes * job.round_copies
        usual = min(
            _USUAL_SAMPLES[device][job.recipe.image_bytes <= _SMALL_BYTES], _USUAL_PIXEL_BYTES[device] // pixels
        )
        fitting = min(self.bytes // self.output_bytes(job), self.backend.memory_budget() // (2 * pixels))
        return max(min(self.samples or usual, fitting), job.window)


class BatchMaker:
    """Makes the batches of one split. Several threads may use it at once."""

    def __init__(
        self, job: SplitJob, backend: Backend, limits: BatchLimits, helpers: ThreadPool, clock: StageClock
    ) -> None:
        self._job, self._backend, self._limits, self._helpers, self._clock = job, backend, limits, helpers, clock
        self._batch_size = limits.batch_size(job)
        self._renderer = Renderer(
            job.index, job.recipe, backend, self._batch_size, job.pairing, helpers, clock, job.originals
        )
        self._records, self._spot_check = Records(job, self._renderer.table), SpotCheck(self._renderer, job.encoding)

    def batches(self, task: Task) -> Iterator[Batch]:
        job, limits, index = self._job, self._limits, self._job.index
        samples, first = job.plan.samples_of(task.number), job.plan.bounds(task.number)[0]
        windows, sizes = cut_windows(len(samples), job.window), np.full(len(samples), limits.output_bytes(job))
        for spans in index.images, index.captions, index.metadata:
            sizes += spans["size"][samples] if len(spans) else 0
        for part in cut_batches(windows, sizes, self._batch_size, limits.bytes):
            yield Batch(task, samples[part], windows[part], first + part.start, part.stop == len(samples))

    def make(self, batch: Batch) -> list[MadeBatch]:
        """In one piece, or in smaller ones if the device's memory runs out."""
        try:
            return [self._make(batch)]
        except MemoryError:
            if batch.windows[0] == batch.windows[-1]:
                raise
        return [made for half in batch.halves() for made in self.make(half)]

    def _make(self, batch: Batch) -> MadeBatch:
        copies = self._job.rounds[batch.task.round]
        done = self._renderer.render(batch.samples, batch.windows, copies, self._encode)
        rejects = [Reject(self._job.index.name(sample), reason) for sample, reason in done.rejects.items()]
        with self._clock("read"):
            texts, digest = self._records.texts(batch.samples)
        digest += content_digest(batch.samples, done.checksums)
        if not done.views:
            return MadeBatch(batch, [], rejects, done.checksums, digest)
        images, count = [part for group in done.outputs for part in group], len(done.kept)
        if batch.last:
            self._spot_check.verify(batch.samples, batch.windows, copies, done.kept, images)
        with self._clock("frame"):
            samples = self._records.samples(batch.samples, batch.first, done.kept, copies, images, done.views, texts)
            by_copy = [samples.section(n * count, (n + 1) * count) for n in range(len(copies))]
        return MadeBatch(batch, by_copy, rejects, done.checksums, digest)

    def _encode(self, pixels: Array) -> list[Blobs]:
        with self._clock("encode"):
            return self._job.encoding.encode(pixels, self._backend, self._helpers)
