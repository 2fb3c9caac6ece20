"""`materialize`: from a source to a finished dataset."""

import errno
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from augpipe.concurrency import START_UP, StageClock
from augpipe.errors import AugpipeError, UsageError
from augpipe.job import finish, launch
from augpipe.job.ranks import Share, find_share
from augpipe.job.resume import remaining
from augpipe.job.spec import SplitJob, held_out_job, train_job
from augpipe.job.state import State
from augpipe.job.worker import Todo
from augpipe.options import JobOptions
from augpipe.policy import Policy
from augpipe.policy.pairing import Partners
from augpipe.progress import log, progress
from augpipe.render.budget import Budget
from augpipe.shards.manifest import NAME as MANIFEST
from augpipe.shards.manifest import TRAIN, Manifest
from augpipe.sources import ReadOptions, Reject, Source, open_dataset
from augpipe.sources.dataset import require_samples
from augpipe.storage import Location, Store, open_store
from augpipe.storage.locate import Listing, find
from augpipe.text import byte_size

_GO_ON = "Finished shards are kept. To go on without such samples, run again with a higher --max-rejects."
_SMALLEST_LIKELY = 0.6  # share of the estimate, which is for photographs, that plainer images take


@dataclass(frozen=True)
class Result:
    out: str
    complete: bool  # False while other ranks have work left
    images: int  # written by this run
    samples: int  # in the whole dataset, once it is complete; likewise the next three
    shards: int
    bytes: int
    rejects: int
    device: str
    seconds: float
    images_per_second: float  # from the first batch's start to the last shard's publication
    stages: dict[str, float]  # seconds that threads were busy in each
    bottleneck: str | None


def materialize(
    source: Source, out: Location, *, config: str | os.PathLike[str] | None = None, **options: Any
) -> Result:
    """Write augmented WebDataset shards, or finish or repair those begun. docs/materialize.md lists the options."""
    started, settings = time.perf_counter(), JobOptions.parse(options, config)
    Policy.load(settings.policy)  # a mistyped one fails before any indexing
    listing = find(source)  # likewise, before the output is created
    share, store = find_share(settings.rank, settings.world_size), open_store(out)
    state, clock = State(store), StageClock()
    try:
        with ExitStack() as stack:
            device = stack.enter_context(launch.prepared(settings))
            state.require_ours_or_empty()
            stack.enter_context(store.writing(str(share)))
            jobs = _plan(listing, settings, device, state)
            unusable = [reject for job in jobs.values() for reject in job.index.rejects]
            budget = Budget(settings.max_rejects, sum(len(job.index) for job in jobs.values()) + len(unusable), _GO_ON)
            budget.spend(unusable)
            todo = _take_up(jobs, share, state, budget)
            assignment = launch.Assignment(jobs, store, str(share), settings.batch_size)
            images, busy = _run(assignment, settings, share, todo, budget, clock)
            manifest = _finish(state, budget)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise AugpipeError(
            f"Cannot write to {store.location}: {error.strerror}. Finished shards are kept: make room and run again."
        ) from None
    stages = {stage: round(seconds, 3) for stage, seconds in sorted(clock.take().items(), key=lambda item: -item[1])}
    shards = manifest.shards if manifest else []
    return Result(
        out=store.location,
        complete=manifest is not None,
        images=images,
        samples=sum(shard.count for shard in shards),
        shards=len(shards),
        bytes=sum(shard.size for shard in shards),
        rejects=len(budget.rejects),
        device=device,
        seconds=round(time.perf_counter() - started, 3),
        images_per_second=round(images / busy, 1),
        stages=stages,
        bottleneck=next((stage for stage in stages if stage != START_UP), None),
    )


def _plan(listing: Listing, settings: JobOptions, device: str, state: State) -> dict[str, SplitJob]:
    dataset = open_dataset(listing, state.store, ReadOptions.of(settings))
    dataset.announce()
    require_samples(dataset.train, dataset.name)
    train = train_job(dataset.train, settings, device, dataset.name, dataset.stamp, state.record(TRAIN))
    held_out = {split: (dataset, index) for split, index in dataset.splits.items() if split != TRAIN}
    for split, given in ("validation", settings.validation), ("test", settings.test):
        if given:
            other = open_dataset(find(given), state.store, ReadOptions.of(settings).for_held_out(dataset.train.classes))
            if len(other.splits) > 1 and split not in other.splits:
                raise UsageError(f"--{split} must be one split; {other.name} holds {', '.join(other.splits)}.")
            held_out[split] = other, other.splits.get(split, other.train)
    jobs = {TRAIN: train}
    for split, (origin, index) in held_out.items():
        require_samples(index, f"The {split} split")
        jobs[split] = held_out_job(split, index, train, origin.name, origin.stamp)
    if train.pairing:
        Partners(train.recipe.partner, train.index.labels)  # refuses a rule that cannot be met
    if all(copy.paired for copy in train.copies):
        log.warning("Every copy is paired. Training has to end on plain copies; lower --pairing to get some.")
    return jobs


def _take_up(jobs: Mapping[str, SplitJob], share: Share, state: State, budget: Budget) -> Todo:
    """This rank's tasks that are still to do. The output is claimed only once nothing speaks against the job."""
    try:
        for job in jobs.values():
            state.require_same(job)
    except AugpipeError:
        if state.store.entry(MANIFEST):  # no run will come to clear what was just unpacked
            finish.clear_cache(state.store)
        raise
    tasks = {task: job.id for job in jobs.values() for task in job.tasks}
    mine = list(tasks)[share.rank :: share.world_size]
    receipts = state.receipts({task: tasks[task] for task in mine})
    todo = remaining(jobs, mine, receipts, state)
    budget.spend([reject for receipt in receipts.values() for reject in receipt.rejects])
    if 0 < len(todo) < len(mine):
        log.info("Resuming: %d of %d tasks are left.", len(todo), len(mine))
    new = [(jobs[task.split], task.number) for task in todo if task not in receipts]
    if new:
        _require_room(sum(job.estimated_bytes(job.plan.size(number)) for job, number in new), state.store)
    for job in jobs.values():
        state.claim(job)
    return todo


def _require_room(needed: int, store: Store) -> None:
    log.info("Writing about %s.", byte_size(needed))
    if (free := store.free_bytes()) is None or needed <= free:
        return
    if needed * _SMALLEST_LIKELY > free:
        raise AugpipeError(
            f"This job needs about {byte_size(needed)}, and {store.location} has {byte_size(free)} free. "
            "Make room, or lower --copies, --size or --quality."
        )
    log.warning("Only %s is free. If that runs out, make room and run the command again.", byte_size(free))


def _run(
    assignment: launch.Assignment, settings: JobOptions, share: Share, todo: Todo, budget: Budget, clock: StageClock
) -> tuple[int, float]:
    """The images written, and the seconds that took."""
    jobs, images, started = assignment.jobs, 0, time.perf_counter()
    total = sum(jobs[task.split].plan.size(task.number) * len(jobs[task.split].copies) for task in todo)
    with progress("Writing", total, "images") as advance:

        def report(written: int, rejects: list[Reject]) -> None:
            nonlocal images
            images += written
            advance(written)
            budget.spend(rejects)

        if todo:
            launch.run(assignment, settings, share, todo, report, clock)
    return images, time.perf_counter() - started


def _finish(state: State, budget: Budget) -> Manifest | None:
    if not (assembled := finish.assemble(state)):
        return None
    manifest, rejects = assembled
    budget.spend([reject for _, reject in rejects])
    if not any(shard.split.startswith(TRAIN) for shard in manifest.shards):
        raise AugpipeError("None of the images can be read. {}: {}.".format(*rejects[0][1]))
    return finish.publish(state.store, manifest, rejects)
