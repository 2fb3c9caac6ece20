"""What a loader needs from the place that its samples come from: shards, or a source."""

from typing import NamedTuple, Protocol

import numpy as np

from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.loading.formats import ImageFormat


class Phase(NamedTuple):
    """The point of a training at which a sample is read. It decides which copy of the sample is given."""

    epoch: int
    paired: bool
    turn: int  # how many earlier epochs were, like this one, paired or plain


class Labels(NamedTuple):
    """What is known of some samples, a row each. The last three are there only if `details` was asked for."""

    labels: np.ndarray
    names: np.ndarray | None = None
    partner_names: np.ndarray | None = None  # "" where nothing was mixed in
    partner_labels: np.ndarray | None = None  # the sample's own where nothing was mixed in

    @classmethod
    def join(cls, parts: list["Labels"], order: np.ndarray | slice = slice(None)) -> "Labels":
        return cls(*(np.concatenate(columns)[order] for columns in zip(*parts) if columns[0] is not None))


class Load(Protocol):
    """Fills `images` with the pixels of one part of a batch's `samples`. Several threads may call it at once."""

    def __call__(self, samples: np.ndarray, part: slice, phase: Phase, images: Array) -> Labels: ...


class Feed(Protocol):
    """One split's samples, numbered from 0. It can be pickled, and holds no thread."""

    counts: np.ndarray  # samples in each shard; an epoch's order keeps a shard's samples near each other
    classes: list[str]
    format: ImageFormat
    pairing: bool  # whether some epochs are paired

    def shuffle_window(self, world_size: int) -> int:
        """How many neighbouring samples may be shuffled together."""

    def check(self, phase: Phase) -> None:
        """Raises now if that phase cannot be served."""

    def parts(self, samples: np.ndarray, phase: Phase, most: int) -> list[slice]:
        """Cuts a batch into parts for threads to load, of about `most` samples at most."""

    def start(self, backend: Backend, threads: int) -> Load:
        """A loading function for this process. `threads` is the process's share of the cores."""


def as_targets(stored: np.ndarray, target: str, classes: int) -> np.ndarray:
    """Labels as a loss takes them: int64 classes, float32 rows of 0 and 1 for several labels, or float32 numbers."""
    if target == "class":
        return stored.astype(np.int64)
    if target == "number":
        return (stored[:, 0] if stored.shape[1:] == (1,) else stored).astype(np.float32)
    rows = np.zeros((len(stored), classes + 1), np.float32)  # the padding, -1, lands in the extra column
    np.put_along_axis(rows, stored.reshape(len(stored), -1).astype(np.int64), 1, 1)
    return rows[:, :classes]
