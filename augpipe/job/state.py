"""What a job keeps in its output so that any run can take it up: a record a split and a receipt a task."""

import json
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from augpipe import __version__
from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError
from augpipe.job.spec import SplitJob, Task
from augpipe.shards.manifest import Shard
from augpipe.sources import Reject
from augpipe.storage import Store
from augpipe.storage.store import OWN_FOLDER

SPLITS = ("train", "validation", "test")
_RECEIPTS = f"{OWN_FOLDER}/receipts"
_LIBRARIES = ("nvidia-dali-cuda130", "numpy", "pillow", "simplejpeg")


@dataclass(frozen=True)
class Receipt:
    job: str
    task: Task
    shards: list[Shard]
    rejects: list[Reject]
    stamp: str  # the source's, when it was read
    digest: int  # of the bytes that were read


class State:
    def __init__(self, store: Store) -> None:
        self.store = store

    def require_ours_or_empty(self) -> None:
        """Before anything is written. Another rank's record precedes its shards, so it is looked for last."""
        names = (entry.name for entry in self.store.walk())
        foreign = next((name for name in names if not name.startswith(".")), None)
        if foreign and not self.record("train"):
            raise AugpipeError(
                f"{self.store.location} is not empty ({foreign}), and holds no augpipe job to resume. "
                "Choose a new or empty folder."
            )

    def record(self, split: str) -> dict[str, Any] | None:
        try:
            return json.loads(self.store.read(_record_name(split)))
        except FileNotFoundError:
            return None
        except ValueError:
            raise AugpipeError(f"{self.store.location}/{_record_name(split)} is damaged. Use a new output.") from None

    def records(self) -> dict[str, dict[str, Any]]:
        return {split: record for split in SPLITS if (record := self.record(split))}

    def claim(self, job: SplitJob) -> None:
        """Make the output this job's, or refuse if it is another's."""
        if not self.record(job.name):
            record = {
                "id": job.id,
                "identity": job.identity,
                "options": job.options,
                "policy": {"name": job.recipe.policy.name, **job.recipe.policy.to_json()},
                "classes": job.index.classes,
                "source": job.source,
                "native": job.native,
                "rejects": job.index.rejects,
                "versions": {"augpipe": __version__} | {name: version(name) for name in _LIBRARIES},
            }
            try:
                return self.store.write(_record_name(job.name), json.dumps(record).encode(), replace=False)
            except FileExistsError:
                pass  # another rank was first
        self.require_same(job)

    def require_same(self, job: SplitJob) -> None:
        if not (record := self.record(job.name)):
            return
        before, now = record["identity"], job.identity
        if names := [name for name in now if before.get(name) != now[name]]:
            if "policy" in names:
                before["policy"] = f"{record['policy']['name']}, {before['policy']}"
                now = now | {"policy": f"{job.recipe.policy.name}, {now['policy']}"}
            changes = "".join(f"\n  {name}: was {before.get(name)}, is {now[name]}" for name in names)
            raise AugpipeError(
                f"{self.store.location} holds another job's {job.name} split:{changes}\n"
                "Restore these to resume it, or choose another output."
            )

    def finished(self) -> set[str]:
        """The tasks that have a receipt, by name."""
        return {entry.name.rpartition("/")[2].removesuffix(".json") for entry in self.store.walk(_RECEIPTS)}

    def receipts(self, job_ids: dict[Task, str]) -> dict[Task, Receipt]:
        """Of those tasks, the ones that have a sound receipt from that job."""
        finished = self.finished()
        tasks = [task for task in job_ids if str(task) in finished]
        receipts = ThreadPool(16 if self.store.remote else 1).map(self._read, tasks)
        return {receipt.task: receipt for receipt in receipts if receipt and receipt.job == job_ids.get(receipt.task)}

    def save(self, receipt: Receipt) -> None:
        self.store.settle()  # a receipt must not outlast its shards
        self.store.write(f"{_RECEIPTS}/{receipt.task}.json", json.dumps(asdict(receipt)).encode())

    def _read(self, task: Task) -> Receipt | None:
        try:
            fields = json.loads(self.store.read(f"{_RECEIPTS}/{task}.json"))
            shards, rejects = (
                map(Shard.from_json, fields["shards"]),
                (Reject(*reject) for reject in fields["rejects"]),
            )
            return Receipt(**fields | {"task": Task(*fields["task"]), "shards": list(shards), "rejects": list(rejects)})
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None


def tasks_of(records: dict[str, dict[str, Any]]) -> dict[Task, str]:
    """Every task of the recorded splits, with its job's id."""
    return {
        Task(split, n): record["id"] for split, record in records.items() for n in range(record["options"]["shards"])
    }


def _record_name(split: str) -> str:
    return f"{OWN_FOLDER}/{split}.json"
