"""What a job keeps in its output so that any run can take it up: a record a split and a receipt a task."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import numpy as np

from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError
from augpipe.job.spec import Task, tasks_of
from augpipe.render import Copy
from augpipe.shards.manifest import NAME as MANIFEST
from augpipe.shards.manifest import SPLITS, Shard
from augpipe.shards.overwrite import RECEIPTS, record_name
from augpipe.sources import Reject
from augpipe.storage import Store

Record: TypeAlias = dict[str, Any]  # `identity.new_record` makes one
OR_ELSE = "choose another output, or replace this one with --overwrite"


class OtherJobError(AugpipeError):
    """The output was begun from other inputs, options or versions."""


@dataclass(frozen=True)
class Receipt:
    """Says that a task's shards are published, and what they were made from."""

    job: str
    task: Task
    shards: list[Shard]
    rejects: list[Reject]
    stamp: str  # the source's, when it was read
    digest: int  # of the bytes that were read
    checksums: bytes = b""  # each image's CRC-32, in the task's order; only the first round keeps them

    @property
    def crcs(self) -> np.ndarray:
        return np.frombuffer(self.checksums, "<u4")

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self) | {"checksums": base64.b64encode(self.checksums).decode()}).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Receipt":
        fields = json.loads(data)
        parsed = {
            "task": Task(*fields["task"]),
            "shards": list(map(Shard.from_json, fields["shards"])),
            "rejects": [Reject(*reject) for reject in fields["rejects"]],
            "checksums": base64.b64decode(fields.get("checksums", "")),
        }
        return cls(**fields | parsed)


class State:
    """The records and receipts in one output."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def record(self, split: str) -> Record | None:
        try:
            return json.loads(self.store.read(record_name(split)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise OtherJobError(f"{self.store.location}/{record_name(split)} is damaged: {OR_ELSE}.") from None

    def records(self) -> dict[str, Record]:
        return {split: record for split in SPLITS if (record := self.record(split))}

    def save_record(self, split: str, record: Record, replace: bool) -> None:
        """Without `replace`, raises FileExistsError if another run was first."""
        self.store.write(record_name(split), json.dumps(record).encode(), replace)

    def has_manifest(self) -> bool:
        return self.store.entry(MANIFEST) is not None

    def unreceipted(self, records: Mapping[str, Record]) -> list[Task]:
        """Going by the names of the receipts alone."""
        names = {entry.name for entry in self.store.walk(RECEIPTS)}
        return [task for task in recorded_tasks(records) if _receipt_name(task) not in names]

    def receipts(self, job_ids: Mapping[Task, str]) -> dict[Task, Receipt]:
        """Of those tasks, the ones that have a sound receipt from that job."""
        names = {entry.name for entry in self.store.walk(RECEIPTS)}
        tasks = [task for task in job_ids if _receipt_name(task) in names]
        receipts = ThreadPool(16 if self.store.remote else 1).map(self._read, tasks)
        return {receipt.task: receipt for receipt in receipts if receipt and receipt.job == job_ids.get(receipt.task)}

    def save(self, receipt: Receipt) -> None:
        self.store.settle()  # a receipt must not outlast its shards
        self.store.write(_receipt_name(receipt.task), receipt.to_bytes())

    def _read(self, task: Task) -> Receipt | None:
        try:
            return Receipt.from_bytes(self.store.read(_receipt_name(task)))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None


def rounds_of(record: Record) -> list[list[Copy]]:
    """A record that lists no rounds has all its copies in one."""
    total, paired = record["options"]["copies"], record["options"]["paired_copies"]
    one = [[(number, number >= total - paired) for number in range(total)]]
    return [[Copy(*copy) for copy in copies] for copies in record.get("rounds", one)]


def recorded_tasks(records: Mapping[str, Record]) -> dict[Task, str]:
    """Every task of the recorded splits, with its job's id."""
    return {
        task: record["id"]
        for split, record in records.items()
        for task in tasks_of(split, record["options"]["shards"], len(rounds_of(record)))
    }


def state_files(records: Mapping[str, Record], receipts: Mapping[Task, Receipt]) -> dict[str, bytes]:
    """In an order that is safe to write them in: training's record, which makes the others count, is last."""
    files = {_receipt_name(task): receipt.to_bytes() for task, receipt in receipts.items()}
    return files | {record_name(split): json.dumps(records[split]).encode() for split in reversed(list(records))}


def _receipt_name(task: Task) -> str:
    return f"{RECEIPTS}/{task}.json"
