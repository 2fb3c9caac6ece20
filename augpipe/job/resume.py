"""Working out which tasks are left, and that the finished ones still stand."""

from collections.abc import Mapping

import numpy as np

from augpipe.concurrency import ordered_map
from augpipe.cores import cores
from augpipe.job.checksums import Checksums
from augpipe.job.identity import source_changed
from augpipe.job.spec import SplitJob, Task
from augpipe.job.state import Receipt, State
from augpipe.progress import progress
from augpipe.shards.manifest import FileRecord
from augpipe.shards.verify import file_fault


def require_same_input(job: SplitJob, checksums: Checksums, receipts: Mapping[Task, Receipt]) -> None:
    """A source that was only touched or copied is still the same input, which takes reading it to tell."""
    touched = [receipt for task, receipt in receipts.items() if task.split == job.name and receipt.stamp != job.stamp]
    samples = [job.plan.samples_of(receipt.task.number) for receipt in touched]
    if touched:
        checksums.of(np.unique(np.concatenate(samples)))  # all at once, and so in the source's order
    for receipt, some in zip(touched, samples):
        if (digest := checksums.digest(some)) != receipt.digest:
            raise source_changed(job, f"{receipt.task} was written from them", f"{receipt.digest:x}", f"{digest:x}")


def remaining(tasks: list[Task], receipts: Mapping[Task, Receipt], state: State) -> dict[Task, set[FileRecord]]:
    """Each task to do, with its files that are sound.

    An unfinished job is checked by sizes, so that resuming is quick. Running a finished one again may
    be meant as a repair, and reads everything.
    """
    thorough = state.has_manifest()

    def check(receipt: Receipt) -> set[FileRecord] | None:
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
