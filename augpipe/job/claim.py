"""Taking up an output: where a run writes, and what is left to do there. Nothing is written until `Claim.save`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.job.checksums import Checksums
from augpipe.job.identity import new_record, require_same_versions, settle
from augpipe.job.ranks import Share
from augpipe.job.resume import remaining, require_same_input
from augpipe.job.spec import SplitJob, Task
from augpipe.job.state import OtherJobError, Receipt, Record, State
from augpipe.shards.draft import SHARD_FILE
from augpipe.shards.manifest import TRAIN, FileRecord
from augpipe.shards.overwrite import STAGING, discard, holds_output, require_empty
from augpipe.sources import Index
from augpipe.storage import Store


@dataclass
class Claim:
    """One rank's part of a job, in the place where its shards will be written."""

    state: State
    checksums: Mapping[str, Checksums]
    jobs: dict[str, SplitJob] = field(default_factory=dict)  # with their ids, and the copies on record
    new: dict[str, Record] = field(default_factory=dict)  # records that the place lacks
    grown: dict[str, Record] = field(default_factory=dict)  # and those to which copies are added
    receipts: dict[Task, Receipt] = field(default_factory=dict)
    todo: dict[Task, set[FileRecord]] = field(default_factory=dict)
    clears_place: bool = False  # of an earlier --overwrite that was never finished

    @property
    def new_bytes(self) -> int:
        """An estimate of what this rank will add."""
        new = [(self.jobs[task.split], task) for task in self.todo if task not in self.receipts]
        return sum(job.outputs(task) * job.sample_bytes for job, task in new)

    def save(self) -> None:
        """Makes the place this job's, so that other runs join it or are refused."""
        store = self.state.store
        if self.clears_place:
            discard(store)
        for split, record in self.grown.items():
            self.state.save_record(split, record, replace=True)
        for split, record in self.new.items():
            try:
                self.state.save_record(split, record, replace=False)
            except FileExistsError:  # another rank was first
                theirs = self.state.record(split) or record
                self.jobs[split], _ = settle(self.jobs[split], theirs, self.checksums[split], store.location, False)
                require_same_versions(theirs, store.location)


def require_usable(out: Store, overwrite: bool) -> None:
    """It must be empty, or hold a job that this one may turn out to be, or an output that may be replaced."""
    try:
        require_empty(out, "--overwrite")
    except AugpipeError:  # another rank's record precedes its shards, so that is looked for last
        if not (holds_output(out) if overwrite else State(out).record(TRAIN)):
            raise


def require_apart(out: Store, sources: list[Index]) -> None:
    """Overwriting must not delete the shards that it reads."""
    place = os.path.realpath(out.location)
    for index in sources:
        for archive in np.unique(index.origins[index.members.sizes > 0]).tolist():
            folder, name = os.path.split(os.path.realpath(f"{index.store.location}/{index.files.text(archive)}"))
            if folder == place and SHARD_FILE.fullmatch(name):
                raise AugpipeError(f"{out.location} is both a source and the output. Choose another output.")


def record_to_join(out: Store, overwrite: bool) -> Record | None:
    """Training's record, of the job that this run expects to be."""
    state = State(out)
    if not overwrite:
        return state.record(TRAIN)
    with suppress(OtherJobError):  # a damaged record is overwritten too
        return State(out.inside(STAGING)).record(TRAIN) or (None if state.has_manifest() else state.record(TRAIN))
    return None


def take_up(
    out: Store, jobs: Mapping[str, SplitJob], checksums: Mapping[str, Checksums], share: Share, overwrite: bool
) -> Claim:
    """With `overwrite`, a job other than the output's is built beside it, so that the old stays whole meanwhile."""
    state = State(out)
    if not (overwrite and holds_output(out)):
        return _examine(Claim(state, checksums), jobs, state.records(), share, exactly=False)
    with suppress(OtherJobError):
        if TRAIN in (records := state.records()):
            return _examine(Claim(state, checksums), jobs, records, share, exactly=True)
    staged = State(out.inside(STAGING))
    try:
        return _examine(Claim(staged, checksums), jobs, staged.records(), share, exactly=True)
    except OtherJobError as error:
        if share.world_size > 1:  # it may be the other ranks' work
            raise OtherJobError(f"{error}\nIf no rank is at work on that, delete {staged.store.location}.") from None
        return _examine(Claim(staged, checksums, clears_place=True), jobs, {}, share, exactly=True)


def _examine(
    claim: Claim, jobs: Mapping[str, SplitJob], records: Mapping[str, Record], share: Share, exactly: bool
) -> Claim:
    """Unless the job must be `exactly` the recorded one, it may add copies, and leave recorded splits unmentioned."""
    state, place = claim.state, claim.state.store.location
    if exactly and (extra := records.keys() - jobs.keys()):
        raise OtherJobError(f"{place} holds a job that has a {min(extra)} split.")
    may_grow = not exactly and state.has_manifest()
    for split, job in jobs.items():
        if split not in records:
            claim.new[split] = new_record(job, claim.checksums[split])
        record = records.get(split) or claim.new[split]
        claim.jobs[split], settled = settle(job, record, claim.checksums[split], place, may_grow)
        if settled != record:
            claim.grown[split] = settled
    mine = [task for job in claim.jobs.values() for task in job.tasks][share.rank :: share.world_size]
    claim.receipts = state.receipts({task: claim.jobs[task.split].id for task in mine if task.split in records})
    for split, job in claim.jobs.items():
        require_same_input(job, claim.checksums[split], claim.receipts)
    claim.todo = remaining(mine, claim.receipts, state)
    if TRAIN in records and (exactly or claim.todo or claim.new or claim.grown):
        require_same_versions(records[TRAIN], place)
    return claim
