"""Which epoch a pass over a dataset is, agreed between a rank's main process and its DataLoader workers."""

import re
from multiprocessing import current_process
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.utils.data import get_worker_info

from augpipe.errors import UsageError
from augpipe.loading.pytorch.callers import Progress, lightning_position, prefetch_factor

_PEEK_BATCHES = 2  # a look at the data, or a trainer's sanity check

# Ranks that are forked or spawned from one parent share its memory, so each keeps to a row of its own.
_ROWS = 128
_WORKERS = 32  # any more share their counters
_ROW = np.dtype(
    [
        ("version", "i8"),  # goes up whenever the epoch is set, so that passes begun before then no longer count
        ("epoch", "i8"),  # of the next pass
        ("start", "i8"),  # its first batch
        ("peek", "i8"),  # a pass of at most this many batches is not an epoch
        ("counted", "i8", 3),  # the identity, epoch and start of the last pass that was one
        ("fetched", "i8", (_WORKERS + 1, 2)),  # batches and samples of a map-style pass: by each worker, then by main
    ]
)


class Pass(NamedTuple):
    """One iteration over a dataset, by all of a DataLoader's workers together."""

    identity: int
    epoch: int
    start: int
    version: int


class Passes:
    """Counts a dataset's epochs. A pass is the next epoch, unless the last one was only a peek."""

    def __init__(self) -> None:
        self._memory = torch.zeros(_ROWS * _ROW.itemsize, dtype=torch.uint8).share_memory_()
        self._rows["peek"] = _PEEK_BATCHES
        self._place, self._prefetch_factor, self._begun = (0, 1), 2, 0
        self._followed: Progress | None = None
        self.set_by_user = False

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group nor a DataLoader to ask.
        return self.__dict__ | {"_place": self.place, "_prefetch_factor": prefetch_factor(self._prefetch_factor)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._memory.share_memory_()  # a plain copy arrives in private memory

    @property
    def place(self) -> tuple[int, int]:
        """The rank and world size."""
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._place

    @property
    def _rows(self) -> np.ndarray:
        return self._memory.numpy().view(_ROW)

    @property
    def row(self) -> Any:
        return self._rows[self.place[0] % _ROWS]

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        if epoch < 0 or start < 0:
            raise UsageError(f"epoch and start count from 0; they are {epoch} and {start}.")
        rank, world_size = self.place
        rows = self._rows[rank % _ROWS, None] if world_size > 1 else self._rows  # the rank may not be known yet
        rows["version"] += 1
        rows["epoch"], rows["start"], rows["counted"], rows["fetched"] = epoch, start, 0, 0

    def follow(self, progress: Progress) -> None:
        """Takes a trainer's word, whenever that changes, unless the user sets the epoch."""
        if progress != self._followed and not self.set_by_user:
            self._followed = progress
            self.set_epoch(progress.epoch)

    def follow_lightning(self, loop: Any) -> None:
        if not self.set_by_user:
            self.set_epoch(*lightning_position(loop))
        limit = loop.trainer.limit_train_batches
        if isinstance(limit, int) or limit < 1:  # its epochs may be as short as a peek
            self.row["peek"] = 0

    def is_peek(self, asked: int, workers: int) -> bool:
        """Whether a pass can have asked for so many batches and still be a peek."""
        peek = self.row["peek"]
        return bool(asked <= (peek and peek + self._prefetch_factor * workers))

    def identify(self) -> int:
        """A number for the pass that is beginning: the same in each of its workers, and new for every pass."""
        self._begun += 1
        if not (worker := get_worker_info()):
            return self._begun
        self._prefetch_factor = prefetch_factor(self._prefetch_factor)
        # A DataLoader creates its workers one after another, and multiprocessing numbers them in that order.
        return (int(re.split("[-:]", current_process().name)[-1]) - worker.id << 32) + self._begun

    def join(self, identity: int) -> Pass:
        """The pass with this identity. A worker may come to it after another has counted it."""
        row = self.row
        version, epoch, start = int(row["version"]), int(row["epoch"]), int(row["start"])
        if row["counted"][0] == identity:
            _, epoch, start = row["counted"].tolist()
        return Pass(identity, epoch, start, version)

    def count(self, current: Pass) -> None:
        """Makes this pass an epoch, so that the one after it is the next."""
        row = self.row
        if (row["version"], row["epoch"]) == (current.version, current.epoch):
            # In this order, so that `join` needs no lock: once it can see the next epoch, it can see this record.
            row["counted"][1:] = current.epoch, current.start
            row["counted"][0] = current.identity
            row["epoch"], row["start"] = current.epoch + 1, 0

    def note_fetch(self, samples: int) -> None:
        """Records a batch of a map-style dataset, whose workers do not know where in a pass they are."""
        worker = get_worker_info()
        self.row["fetched"][worker.id % _WORKERS if worker else _WORKERS] += 1, samples

    def end_fetching(self, rank_samples: float, ahead: int = 0) -> None:
        """Closes a map-style pass that was to have so many samples, and that was read `ahead` of its consumer."""
        fetched = self.row["fetched"]
        (batches, samples), workers = fetched.sum(0).tolist(), np.count_nonzero(fetched[:_WORKERS, 0])
        whole = batches and samples + samples / batches > rank_samples  # drop_last may leave out nearly a batch
        self.set_epoch(int(self.row["epoch"]) + bool(whole or not self.is_peek(batches - ahead, int(workers))))
        self._prefetch_factor = prefetch_factor(self._prefetch_factor)  # of the pass that begins now
