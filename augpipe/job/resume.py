"""Working out which tasks are left, and that the finished ones still stand."""

from collections.abc import Mapping

import numpy as np

from augpipe.concurrency import cores, ordered_map
from augpipe.errors import AugpipeError
from augpipe.job.plan import cut_batches
from augpipe.job.spec import SplitJob, Task
from augpipe.job.state import Receipt, State
from augpipe.progress import progress
from augpipe.render.pictures import content_digest
from augpipe.shards import manifest
from augpipe.shards.manifest import FileRecord
from augpipe.shards.verify import file_fault


def remaining(
    jobs: Mapping[str, SplitJob], tasks: list[Task], receipts: Mapping[Task, Receipt], state: State
) -> dict[Task, set[FileRecord]]:
    """Each task to do, with its files that are sound.

    An unfinished job is checked by sizes, so that resuming is quick. Running a finished one again can
    only be meant as a repair, and reads everything.
    """
    thorough = state.store.entry(manifest.NAME) is not None

    def check(receipt: Receipt) -> set[FileRecord] | None:
        job = jobs[receipt.task.split]
        if receipt.stamp != job.stamp and (digest := _digest(job, receipt.task)) != receipt.digest:
            raise AugpipeError(
                f"Files of {job.source} have changed since {receipt.task} was written from them: their checksum was "
                f"{receipt.digest:x}, is {digest:x}. Restore them, or choose another output."
            )
        files = [file for shard in receipt.shards for file in shard.files]
        if not any(file_fault(state.store, file, thorough) for file in files):
            return None
        return {file for file in files if not file_fault(state.store, file)}

    finished = [receipts[task] for task in tasks if task in receipts]
    damaged = {}
    with progress("Checking finished work", len(finished), "tasks") as advance:
        for receipt, sound in zip(finished, ordered_map(check, finished, 16 if state.store.remote else cores())):
            if sound is not None:
                damaged[receipt.task] = sound
            advance(1)
    return {task: damaged.get(task, set()) for task in tasks if task in damaged or task not in receipts}


def _digest(job: SplitJob, task: Task) -> int:
    """Files that were only touched or copied are still the same input."""
    index, samples = job.index, job.plan.samples_of(task.number)
    return sum(
        content_digest(samples[part], index.read(spans[samples[part]])[0])
        for spans in (index.images, index.captions, index.metadata)
        if len(spans)
        for part in cut_batches(np.arange(len(samples)), spans["size"][samples], 256)
    )
