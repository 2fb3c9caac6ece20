"""Keys for a `Transform`, which is told nothing of the sample or the epoch that an image belongs to."""

import hashlib
import os
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


class KeyStream:
    """A new key for each image, in a sequence of its own for each rank and for each process that gets a copy.

    A DataLoader's workers start every epoch from the parent's state, which has not moved on. So the parent counts the
    copies that it makes, by fork or through multiprocessing's pickler, and each continues from its own number. A plain
    pickle of a seeded stream goes on as the original does.
    """

    def __init__(self, seed: int | None, lineage: tuple[int, ...] = (), taken: int = 0, children: int = 0) -> None:
        self._seed, self._lineage, self._taken, self._children = seed, lineage, taken, children
        self._entropy = secrets.randbits(64) if seed is None else seed
        self._place: tuple[int, int] | None = None
        self._launcher_rank: int | None = None
        self._first = 0
        self._lock = threading.Lock()
        _streams.add(self)

    def take(self, count: int) -> np.ndarray:
        """The next `count` keys."""
        place = self._rank(), _worker()
        with self._lock:
            if place != self._place:
                digest = hashlib.sha256(repr((self._entropy, self._lineage, place)).encode()).digest()
                self._place, self._first = place, int.from_bytes(digest[:7])
            start, self._taken = self._first + self._taken, self._taken + count
        return np.arange(start, start + count, dtype=np.uint64)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return KeyStream, (self._seed, self._lineage, self._taken, self._children)

    def _for_child(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        self._children += 1
        return KeyStream, (self._seed, (*self._lineage, self._rank(), self._children))

    def _rank(self) -> int:
        """Asked for every image, since the process group may be made after the first."""
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank()
        if self._launcher_rank is None:
            self._launcher_rank = int(next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), 0))
        return self._launcher_rank


def _worker() -> int:
    """For a Transform that a DataLoader's worker builds or unpickles by itself."""
    data = sys.modules.get("torch.utils.data")
    return info.id if data and (info := data.get_worker_info()) else -1


def _count_fork() -> None:
    for stream in list(_streams):
        stream._children += 1


def _become_children() -> None:
    for stream in list(_streams):
        KeyStream.__init__(stream, stream._seed, (*stream._lineage, stream._children))


_streams: weakref.WeakSet[KeyStream] = weakref.WeakSet()
ForkingPickler.register(KeyStream, KeyStream._for_child)
os.register_at_fork(before=_count_fork, after_in_child=_become_children)
