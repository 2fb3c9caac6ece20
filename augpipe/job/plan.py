"""Which samples go where: a pure function of the sample count, the options and the seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from augpipe.policy.randomness import Purpose, key, shuffled


@dataclass(frozen=True)
class Plan:
    """A shuffle of the samples, cut into equal parts, one for each shard of a copy. It is never held whole."""

    samples: int
    tasks: int
    seed: int | None  # None keeps the source's order
    run: int = 1  # neighbours that land in one task, so that a bucket can be read in large ranges

    def bounds(self, task: int) -> tuple[int, int]:
        return self.samples * task // self.tasks, self.samples * (task + 1) // self.tasks

    def size(self, task: int) -> int:
        start, stop = self.bounds(task)
        return stop - start

    def samples_of(self, task: int) -> np.ndarray:
        start, stop = self.bounds(task)
        positions = np.arange(start, stop)
        if self.seed is None:
            return positions
        order = key(Purpose.ORDER, self.seed)
        if self.run > 1:
            positions = start + shuffled(positions - start, stop - start, key(order, task))
        runs, within = np.divmod(positions, self.run)
        whole = runs < self.samples // self.run
        runs[whole] = shuffled(runs[whole], self.samples // self.run, order)
        return runs * self.run + within


def cut_batches(windows: np.ndarray, sizes: np.ndarray, batch_size: int, most_bytes: int) -> Iterator[slice]:
    """Whole windows, and at least one: up to `batch_size` samples, whose `sizes` add up to `most_bytes` at most."""
    edges = np.flatnonzero(np.diff(windows, prepend=-1, append=-1))
    read = np.append(0, np.cumsum(sizes, dtype=np.int64))[edges]
    first = 0
    while first < len(edges) - 1:
        by_count = np.searchsorted(edges, edges[first] + batch_size, "right")
        by_bytes = np.searchsorted(read, read[first] + most_bytes, "right")
        last = max(first + 1, int(min(by_count, by_bytes)) - 1)
        yield slice(int(edges[first]), int(edges[last]))
        first = last
