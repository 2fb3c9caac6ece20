"""The one worker under every launcher: tasks in, published shards and receipts out.

Several threads each take a batch from reading to encoding; the calling thread and its helpers append the
results in order; a last thread publishes finished shards while the next task is already under way.
"""

import gc
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from augpipe.concurrency import StageClock, ThreadPool, ordered_map
from augpipe.interrupts import deferred_interrupts
from augpipe.job.batches import BatchLimits, BatchMaker, MadeBatch
from augpipe.job.identity import require_same_versions
from augpipe.job.spec import SplitJob, Task
from augpipe.job.state import Receipt, State
from augpipe.kernels.backend import Backend
from augpipe.shards.draft import ShardDraft
from augpipe.shards.manifest import TRAIN, FileRecord
from augpipe.sources import Reject
from augpipe.storage import Store

Todo = Mapping[Task, set[FileRecord]]  # each task, and its files that need no rewriting
Report = Callable[[int, list[Reject]], None]  # images written, and samples rejected; it may raise to stop the job


@dataclass
class _OpenTask:
    """A task whose shards are being written."""

    task: Task
    drafts: list[ShardDraft] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    checksums: list[np.ndarray] = field(default_factory=list)
    digest: int = 0

    def close(self) -> None:
        while self.drafts:
            self.drafts.pop().close()
        self.checksums.clear()


class Worker:
    """Runs tasks on one device. It keeps its threads, and so their decoders, between calls of `run`."""

    def __init__(
        self,
        jobs: Mapping[str, SplitJob],
        store: Store,
        backend: Backend,
        threads: int,
        batch_size: int | None = None,
        clock: StageClock | None = None,
    ) -> None:
        self._jobs, self._state, self.clock = jobs, State(store), clock or StageClock()
        if record := self._state.record(TRAIN):  # a cluster's workers may have other installs than its driver
            require_same_versions(record, store.location)
        limits = BatchLimits.of(list(jobs.values()), backend, threads, batch_size)
        self.batch_threads = limits.threads
        self._pool = ThreadPoolExecutor(limits.threads, "augpipe-batch")
        # Writing is a fifth of the work on the CPU, and up to half of what a GPU leaves to the host.
        self._writers, self._publishers = ThreadPool(threads if backend.name == "gpu" else threads // 4), ThreadPool(8)
        helpers = ThreadPool(threads if backend.name == "gpu" else 1)  # for the host's part of a GPU's batches
        self._makers = {split: BatchMaker(job, backend, limits, helpers, self.clock) for split, job in jobs.items()}

    def run(self, todo: Todo, report: Report) -> None:
        publishing: Future[None] | None = None
        with (
            deferred_interrupts() as take_interrupt,
            ExitStack() as cleanup,
            ThreadPoolExecutor(1, "augpipe-publisher") as publisher,
        ):
            if not gc.get_freeze_count():  # or each full collection would walk every imported module, holding the GIL
                gc.freeze()
                cleanup.callback(gc.unfreeze)
            batches = (batch for task in todo for batch in self._makers[task.split].batches(task))
            results = ordered_map(
                lambda batch: self._makers[batch.task.split].make(batch), batches, self.batch_threads, self._pool
            )
            with closing(results):
                current = None
                for made in chain.from_iterable(results):
                    current = current or self._open(made.batch.task, cleanup)
                    self._append(current, made)
                    if publishing and (made.batch.last or publishing.done()):
                        with self.clock("publish"):
                            publishing.result()
                    if made.batch.last:
                        publishing, current = publisher.submit(self._publish, current, todo[current.task]), None
                    report(sum(len(copy.labels) for copy in made.copies), made.rejects)
                    take_interrupt()
            if publishing:
                with self.clock("publish"):
                    publishing.result()

    def _open(self, task: Task, cleanup: ExitStack) -> _OpenTask:
        job, opened = self._jobs[task.split], cleanup.enter_context(closing(_OpenTask(task)))
        for copy in job.rounds[task.round]:
            opened.drafts.append(ShardDraft(self._state.store, job.id, job.split_of(copy), copy.number, task.number))
        return opened

    def _append(self, opened: _OpenTask, made: MadeBatch) -> None:
        opened.rejects += made.rejects
        opened.checksums.append(made.checksums)
        opened.digest += made.digest
        with self.clock("write"):
            self._writers.map(lambda pair: pair[0].append(pair[1]), zip(opened.drafts, made.copies))

    def _publish(self, done: _OpenTask, sound: set[FileRecord]) -> None:
        job, drafts = self._jobs[done.task.split], [draft for draft in done.drafts if not draft.empty]
        shards = self._publishers.map(lambda draft: draft.publish(sound), drafts)
        checksums = b"" if done.task.round else np.concatenate(done.checksums).astype("<u4").tobytes()
        self._state.save(Receipt(job.id, done.task, shards, done.rejects, job.stamp, done.digest, checksums))
        done.close()
