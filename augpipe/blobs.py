"""Many byte strings in two arrays: compact to hold, and open to compiled loops."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class Blobs(NamedTuple):
    data: np.ndarray  # uint8
    starts: np.ndarray  # int64, one more than there are blobs

    @classmethod
    def of(cls, items: Sequence[Any]) -> "Blobs":
        """From bytes, or arrays of them."""
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return cls(np.frombuffer(bytearray().join(items), np.uint8), offsets(sizes))

    @classmethod
    def join(cls, parts: Iterable["Blobs"]) -> "Blobs":
        data, sizes = zip(*((part.data[part.starts[0] : part.starts[-1]], part.sizes) for part in parts))
        return cls(np.concatenate(data), offsets(np.concatenate(sizes)))

    @property
    def total(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def at(self, number: int) -> np.ndarray:
        return self.data[self.starts[number] : self.starts[number + 1]]

    def text(self, number: int) -> str:
        return self.at(number).tobytes().decode(errors="surrogateescape")

    def texts(self) -> list[str]:
        data = self.data.tobytes()
        return [data[start:stop].decode(errors="surrogateescape") for start, stop in pairwise(self.starts.tolist())]

    def each(self) -> Iterator[np.ndarray]:
        bounds = self.starts.tolist()
        return (self.data[start:stop] for start, stop in pairwise(bounds))

    def select(self, mask: np.ndarray) -> "Blobs":
        if mask.all():
            return self
        sizes = self.sizes
        return Blobs(self.data[self.starts[0] : self.starts[-1]][np.repeat(mask, sizes)], offsets(sizes[mask]))

    def take(self, numbers: np.ndarray) -> "Blobs":
        """The blobs with these numbers, in that order."""
        sizes = self.starts[numbers + 1] - self.starts[numbers]
        starts = offsets(sizes)
        return Blobs(self.data[np.repeat(self.starts[numbers] - starts[:-1], sizes) + np.arange(starts[-1])], starts)

    def section(self, start: int, stop: int) -> "Blobs":
        return Blobs(self.data, self.starts[start : stop + 1])


class TextColumn:
    """Collects strings without keeping a Python object for each."""

    def __init__(self) -> None:
        self._data, self._starts = bytearray(), array("q", [0])

    def append(self, text: str) -> None:
        self._data += text.encode(errors="surrogateescape")
        self._starts.append(len(self._data))

    def append_empty(self, count: int) -> None:
        self._starts.extend(array("q", [len(self._data)]) * count)

    def finish(self) -> Blobs:
        return Blobs(np.frombuffer(self._data, np.uint8), np.frombuffer(self._starts, np.int64))


def offsets(sizes: np.ndarray) -> np.ndarray:
    """Where each item starts when they lie end to end, and then the end."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts
