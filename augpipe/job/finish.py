"""The last step, taken by whichever run finds every task done: from the receipts to the manifest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from augpipe.errors import AugpipeError
from augpipe.job.leaks import Leaks
from augpipe.job.spec import Task
from augpipe.job.state import Receipt, Record, State, recorded_tasks, state_files
from augpipe.shards.manifest import LEAKS, REJECTS, SPLITS, TRAIN, Manifest
from augpipe.shards.overwrite import STAGING, move_in
from augpipe.shards.publish import publish
from augpipe.sources import Reject
from augpipe.sources.dataset import CACHE_FOLDER
from augpipe.storage import Store
from augpipe.text import readable


@dataclass(frozen=True)
class Finished:
    """A job whose every task has its receipt."""

    state: State
    records: dict[str, Record]
    receipts: dict[Task, Receipt]

    @classmethod
    def find(cls, state: State) -> "Finished | None":
        records = state.records()
        if TRAIN not in records or state.unreceipted(records):
            return None
        tasks = recorded_tasks(records)
        receipts = state.receipts(tasks)
        return cls(state, records, receipts) if len(receipts) == len(tasks) else None

    def rejects(self) -> list[tuple[str, Reject]]:
        """With their splits, and each once, however many rounds and repeats met it."""
        indexed = {(split, Reject(*reject)) for split, record in self.records.items() for reject in record["rejects"]}
        read = {(task.split, reject) for task, receipt in self.receipts.items() for reject in receipt.rejects}
        return sorted(indexed | read)

    def publish(self, out: Store, leaks: Leaks, searched: Mapping[str, object]) -> Manifest:
        """`leaks` are those of the `searched` splits. Any others keep what an earlier run listed."""
        train, rejects = self.records[TRAIN], self.rejects()
        shards = [(SPLITS.index(task.split), shard) for task, done in self.receipts.items() for shard in done.shards]
        ordered = [shard for _, shard in sorted(shards, key=lambda pair: (pair[0], pair[1].copy))]
        if not any(shard.split.startswith(TRAIN) for shard in ordered):
            raise AugpipeError("None of the images can be read. {}: {}.".format(*rejects[0][1]))
        options = {"policy": train["policy"]["name"], **train["options"]}
        described = train["versions"], train["source"], options, train["policy"], train["classes"]
        manifest = Manifest(*described, len(rejects), ordered, [])
        lines = ({"split": split, "source": readable(source), "reason": why} for split, (source, why) in rejects)
        reports = {REJECTS: "".join(f"{json.dumps(line)}\n" for line in lines).encode()}
        if leaked := leaks.to_bytes() + self._earlier_leaks(out, self.records.keys() - searched.keys()):
            reports[LEAKS] = leaked
        if self.state.store is out:
            return publish(out, manifest, reports)
        return move_in(out, manifest, reports, state_files(self.records, self.receipts))

    @staticmethod
    def _earlier_leaks(out: Store, splits: set[str]) -> bytes:
        lines = out.read(LEAKS).splitlines(keepends=True) if splits and out.entry(LEAKS) else []
        return b"".join(line for line in lines if json.loads(line)["split"] in splits)


def clear_cache(out: Store) -> None:
    """Deletes what was unpacked, unless another run is reading it or is still to come."""
    state = State(out)
    if not state.has_manifest() or state.unreceipted(state.records()) or State(out.inside(STAGING)).record(TRAIN):
        return
    if not out.other_writers():
        for entry in list(out.walk(CACHE_FOLDER)):
            out.delete(entry.name)
