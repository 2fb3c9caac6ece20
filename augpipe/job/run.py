"""One rank's run of a job: plan it, check that nothing speaks against it, write, and finish if it is the last."""

import time
from contextlib import ExitStack
from dataclasses import replace

from augpipe.concurrency import START_UP, StageClock
from augpipe.errors import AugpipeError
from augpipe.job.checksums import Checksums
from augpipe.job.claim import Claim, require_apart, require_usable, take_up
from augpipe.job.finish import Finished, clear_cache
from augpipe.job.launch import Assignment, Launcher, open_launcher
from augpipe.job.leaks import Leaks, find_leaks
from augpipe.job.ranks import Share
from augpipe.job.result import Result, choices, understood, warnings
from augpipe.job.spec import Task
from augpipe.job.splits import find_sources, open_splits, split_jobs
from augpipe.job.state import Receipt, State
from augpipe.options import JobOptions
from augpipe.progress import log, progress
from augpipe.render.budget import Budget
from augpipe.shards.manifest import LEAKS, TRAIN, Manifest
from augpipe.shards.overwrite import STAGING, discard
from augpipe.sources import Reject, Source
from augpipe.storage import Scratch, Store
from augpipe.text import byte_size

_GO_ON = "Finished shards are kept. To go on without such samples, run again with a higher --max-rejects."
_SMALLEST_LIKELY = 0.6  # share of the estimate, which is for photographs, that plainer images take


class Run:
    """Call `rehearse` or `write`, once."""

    # Set by `_prepare`.
    _claim: Claim
    _budget: Budget
    _leaks: Leaks
    _understood: Result

    def __init__(self, source: Source, out: Store, settings: JobOptions, share: Share, overwrite: bool) -> None:
        self._sources = find_sources(source, settings)
        self._out, self._settings, self._share, self._overwrite = out, settings, share, overwrite

    def rehearse(self) -> Result:
        """Makes every check that precedes the first shard, and writes nothing."""
        with open_launcher(self._settings, self._share) as launcher, Scratch() as cache:
            require_usable(self._out, self._overwrite)
            self._prepare(launcher.device, cache)
        return self._result()

    def write(self) -> Result:
        with ExitStack() as stack:
            launcher, clock = stack.enter_context(open_launcher(self._settings, self._share)), StageClock()
            require_usable(self._out, self._overwrite)
            stack.enter_context(self._out.writing(str(self._share)))
            stack.callback(clear_cache, self._out)
            self._prepare(launcher.device, self._out)
            if self._claim.state.store is not self._out:
                stack.enter_context(self._claim.state.store.writing(str(self._share)))
            self._claim.save()
            if self._claim.new_bytes:
                log.info("Writing about %s.", byte_size(self._claim.new_bytes))
            images, busy = self._render(launcher, clock)
            manifest = self._finish()
        stages = {stage: round(spent, 3) for stage, spent in sorted(clock.take().items(), key=lambda item: -item[1])}
        shards = manifest.shards if manifest else []
        return replace(
            self._result(),
            dry_run=False,
            complete=manifest is not None,
            images=images,
            samples=sum(shard.count for shard in shards),
            shards=len(shards),
            bytes=sum(shard.size for shard in shards),
            images_per_second=round(images / busy, 1),
            stages=stages,
            bottleneck=next((stage for stage in stages if stage != START_UP), None),
        )

    def _prepare(self, device: str, cache: Store) -> None:
        settings = self._settings
        splits = open_splits(self._sources, settings, cache)
        if self._overwrite:
            require_apart(self._out, [split.index for split in splits.values()])
        jobs = split_jobs(splits, settings, device, None if self._overwrite else State(self._out).record(TRAIN))
        chosen, warned = choices(jobs[TRAIN]), warnings(jobs[TRAIN], settings, splits)
        for say, sentences in (log.info, chosen), (log.warning, warned):
            for sentence in sentences:
                say("%s", sentence)
        self._understood = understood(self._out.location, splits, jobs, chosen + warned)
        unusable = [reject for job in jobs.values() for reject in job.index.rejects]
        self._budget = Budget(settings.max_rejects, sum(job.images for job in jobs.values()) + len(unusable), _GO_ON)
        self._budget.spend(unusable)
        checksums = {split: Checksums(job.index) for split, job in jobs.items()}
        self._claim = claim = take_up(self._out, jobs, checksums, self._share, self._overwrite)
        self._budget.spend([reject for receipt in claim.receipts.values() for reject in receipt.rejects])
        self._search_for_leaks(claim.receipts, thorough=False)
        if claim.receipts and claim.todo:
            log.info("Resuming: %d of %d tasks are left.", len(claim.todo), len(claim.todo | claim.receipts))
        _require_room(claim.new_bytes, self._out)

    def _search_for_leaks(self, receipts: dict[Task, Receipt], thorough: bool) -> None:
        jobs, checksums = self._claim.jobs, self._claim.checksums
        for task, receipt in receipts.items():
            if len(jobs) > 1 and task.split in jobs and receipt.checksums:
                checksums[task.split].learn(jobs[task.split].plan.samples_of(task.number), receipt.crcs)
        self._leaks = find_leaks(jobs, checksums, thorough)
        if not self._settings.allow_leaks:
            self._leaks.require_few(jobs)

    def _render(self, launcher: Launcher, clock: StageClock) -> tuple[int, float]:
        """The images written, and the seconds that took."""
        claim, settings, images, started = self._claim, self._settings, 0, time.perf_counter()
        assignment = Assignment(claim.jobs, claim.state.store, batch_size=settings.batch_size)
        with progress("Writing", sum(claim.jobs[task.split].outputs(task) for task in claim.todo), "images") as advance:

            def report(written: int, rejects: list[Reject]) -> None:
                nonlocal images
                images += written
                advance(written)
                self._budget.spend(rejects)

            if claim.todo:
                launcher.run(assignment, claim.todo, report, clock)
        return images, time.perf_counter() - started

    def _finish(self) -> Manifest | None:
        if not (finished := Finished.find(self._claim.state)):
            return None
        self._budget.spend([reject for _, reject in finished.rejects()])
        if not self._leaks.complete:
            self._search_for_leaks(finished.receipts, thorough=True)
        manifest = finished.publish(self._out, self._leaks, self._claim.jobs)
        if self._overwrite:
            discard(self._out.inside(STAGING))
        return manifest

    def _result(self) -> Result:
        leaked = self._leaks.summary(self._claim.jobs)
        for sentence in leaked:
            log.warning("%s", sentence)
        partial = [] if self._leaks.complete else [f"Leaks were only probed for. The finished job's {LEAKS} has any."]
        return replace(
            self._understood,
            notes=[*self._understood.notes, *leaked, *partial],
            leaks=[leak._asdict() for leak in self._leaks.found],
            rejects=len(self._budget.rejects),
        )


def _require_room(needed: int, store: Store) -> None:
    if (free := store.free_bytes()) is None or needed <= free:
        return
    if needed * _SMALLEST_LIKELY > free:
        raise AugpipeError(
            f"This job needs about {byte_size(needed)}, and {store.location} has {byte_size(free)} free. "
            "Make room, or lower --copies, --size or --quality."
        )
    log.warning("Only %s is free. If that runs out, make room and run the command again.", byte_size(free))
