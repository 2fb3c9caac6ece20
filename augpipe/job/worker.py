"""The one worker under every launcher: tasks in, published shards and receipts out.

Several lanes each take a batch from reading to tar framing; the calling thread appends the results in
order; a last thread publishes finished shards while the next task is already under way.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.concurrency import StageClock, ThreadPool, ordered_map
from augpipe.job.plan import cut_batches
from augpipe.job.records import Records
from augpipe.job.spec import SplitJob, Task
from augpipe.job.state import Receipt, State
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.render import Renderer
from augpipe.render.recipe import cut_windows
from augpipe.shards.manifest import FileRecord
from augpipe.shards.writer import Samples, ShardDraft
from augpipe.sources import Reject
from augpipe.storage import Store

_GPU_LANES = 3  # one decoding, one augmenting, one encoding
_LANES_BYTES = 8 << 30
_BATCH_BYTES = {"cpu": 24 << 20, "gpu": 512 << 20}  # of output pixels
_BATCH_SIZES = {"cpu": (72, 512), "gpu": (256, 4096)}  # most source images: photos, then small ones
_SMALL_BYTES = 64 * 64 * 3

Todo = Mapping[Task, set[FileRecord]]  # each task, and its files that need no rewriting
Report = Callable[[int, list[Reject]], None]  # images written, and samples rejected; it may raise to stop the job


class Batch(NamedTuple):
    task: Task
    samples: np.ndarray
    windows: np.ndarray
    first: int  # its position in the shuffled order
    last: bool  # of its task


class FramedBatch(NamedTuple):
    batch: Batch
    copies: list[Samples]
    rejects: list[Reject]
    digest: int


@dataclass
class _Open:
    """A task whose shards are being written."""

    writers: list[ShardDraft]
    rejects: list[Reject] = field(default_factory=list)
    digest: int = 0


class Worker:
    """Keeps its threads, and so its DALI graphs, between calls of `run`."""

    def __init__(
        self,
        jobs: Mapping[str, SplitJob],
        store: Store,
        backend: Backend,
        threads: int,
        batch_size: int | None = None,
        clock: StageClock | None = None,
    ) -> None:
        self._jobs, self._state, self._backend, self._batch_size = jobs, State(store), backend, batch_size
        on_gpu = backend.name == "gpu"
        window_bytes = max(job.recipe.window(job.pairing) * job.recipe.image_bytes for job in jobs.values())
        self.lanes = max(1, min(_GPU_LANES if on_gpu else threads, _LANES_BYTES // (4 * window_bytes)))
        self._pool = ThreadPoolExecutor(self.lanes, "augpipe-lane")
        self._helpers, self._writers = ThreadPool(threads if on_gpu else 1), ThreadPool(threads // 4)
        self._publishers, self.clock = ThreadPool(8), clock or StageClock()
        self._tools = {split: self._make_tools(job) for split, job in jobs.items()}

    def run(self, todo: Todo, report: Report) -> None:
        publishing: Future[None] | None = None
        with ExitStack() as stack:
            drafts: set[ShardDraft] = set()
            stack.callback(_discard_all, drafts)
            publisher = stack.enter_context(ThreadPoolExecutor(1, "augpipe-publisher"))
            batches = (batch for task in todo for batch in self._batches(task))
            results = stack.enter_context(closing(ordered_map(self._make, batches, self.lanes, self._pool)))
            current = None
            for made in results:
                task = made.batch.task
                current = current or self._open(task, drafts)
                current.rejects += made.rejects
                current.digest += made.digest
                with self.clock("write"):
                    self._writers.map(lambda pair: pair[0].append(pair[1]), zip(current.writers, made.copies))
                if publishing and (made.batch.last or publishing.done()):
                    with self.clock("publish"):
                        publishing.result()
                if made.batch.last:
                    publishing = publisher.submit(self._publish, task, current, todo[task], drafts)
                    current = None
                report(sum(len(copy.labels) for copy in made.copies), made.rejects)
            if publishing:
                with self.clock("publish"):
                    publishing.result()

    def _make_tools(self, job: SplitJob) -> tuple[Renderer, Records, int]:
        device = self._backend.name
        most = _BATCH_SIZES[device][job.recipe.image_bytes <= _SMALL_BYTES]
        fitting = _BATCH_BYTES[device] // (job.recipe.image_bytes * len(job.copies))
        batch_size = max(self._batch_size or min(most, fitting), job.recipe.window(job.pairing))
        renderer = Renderer(job.index, job.recipe, self._backend, batch_size, job.pairing, self._helpers, self.clock)
        return renderer, Records(job, renderer.table), batch_size

    def _batches(self, task: Task) -> Iterator[Batch]:
        job = self._jobs[task.split]
        samples, first = job.plan.samples_of(task.number), job.plan.bounds(task.number)[0]
        windows = cut_windows(len(samples), job.recipe.window(job.pairing))
        for part in cut_batches(windows, job.index.images["size"][samples], self._tools[task.split][2]):
            yield Batch(task, samples[part], windows[part], first + part.start, part.stop == len(samples))

    def _make(self, batch: Batch) -> FramedBatch:
        job = self._jobs[batch.task.split]
        renderer, records, _ = self._tools[job.name]

        def encode(pixels: Array) -> list[Blobs]:
            with self.clock("encode"):
                return job.encoding.encode(pixels, self._backend, self._helpers)

        done = renderer.render(batch.samples, batch.windows, job.copies, encode)
        rejects = [Reject(job.index.name(sample), reason) for sample, reason in done.rejects.items()]
        with self.clock("read"):
            texts, digest = records.texts(batch.samples)
        if not done.views:
            return FramedBatch(batch, [], rejects, done.digest + digest)
        with self.clock("frame"):
            kept, count = batch.samples[done.kept], len(done.kept)
            texts = {kind: [column[position] for position in done.kept] for kind, column in texts.items()}
            keys, members = records.members(kept, batch.first + done.kept, done.views, texts)
            images = Blobs.join(part for group in done.outputs for part in group)
            labels = np.tile(job.index.labels[kept], len(job.copies))
            samples = Samples.of(keys, {job.encoding.format: images, **members}, labels)
            copies = [samples.section(n * count, (n + 1) * count) for n in range(len(job.copies))]
        return FramedBatch(batch, copies, rejects, done.digest + digest)

    def _open(self, task: Task, drafts: set[ShardDraft]) -> _Open:
        job, writers = self._jobs[task.split], []
        for copy in job.copies:
            writers.append(ShardDraft(self._state.store, job.stem(copy, task.number), job.split_of(copy), copy.number))
            drafts.add(writers[-1])
        return _Open(writers)

    def _publish(self, task: Task, done: _Open, healthy: set[FileRecord], drafts: set[ShardDraft]) -> None:
        job = self._jobs[task.split]
        shards = self._publishers.map(lambda writer: writer.publish(healthy), done.writers)
        self._state.save(
            Receipt(job.id, task, [shard for shard in shards if shard], done.rejects, job.stamp, done.digest)
        )
        for writer in done.writers:
            writer.discard()
            drafts.remove(writer)


def _discard_all(drafts: set[ShardDraft]) -> None:
    for writer in drafts:
        writer.discard()
