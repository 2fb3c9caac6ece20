"""A rank's batches, and iterating over them with a few loaded ahead."""

import os
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from augpipe.errors import UsageError
from augpipe.loading.order import batch_bounds, epoch_order
from augpipe.loading.reader import Batch, PendingBatch, Reader
from augpipe.options.stream import BatchOptions
from augpipe.policy.randomness import Purpose, key


class Epoch(Iterator[Batch]):
    """An iterator of batches that knows its length. To resume, pass its `position` back as `start`.

    It may be dropped half read. After a fork, parent and child can each go on from where it stood.
    """

    def __init__(self, request: Callable[[int], PendingBatch], start: int, stop: int, ahead: int) -> None:
        self._request, self._stop, self._ahead = request, stop, ahead
        self._length, self.position = stop - start, start
        self._pending, self._process = deque[PendingBatch](), os.getpid()

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> Batch:
        if self._process != os.getpid():  # the threads that were loading these stayed in the parent
            self._pending, self._process = deque(), os.getpid()
        pending = self._pending
        wanted = range(self.position + len(pending), min(self.position + 1 + self._ahead, self._stop))
        pending.extend(map(self._request, wanted))
        if not pending:
            raise StopIteration
        batch = pending[0].result()  # left in place if it fails, so that a retry cannot skip it
        pending.popleft()
        self.position += 1
        return batch

    def close(self) -> None:
        """Ends the epoch early, and frees what was loaded ahead."""
        self._stop, self._pending = 0, deque()


class RankShare:
    """One rank's batches of any epoch. Its length is their number, which is the same for every rank."""

    def __init__(self, reader: Reader, options: BatchOptions, rank: int, world_size: int) -> None:
        if rank >= world_size:
            raise UsageError(f"rank is {rank}, but must be less than world_size, which is {world_size}.")
        self._reader, self._options, self._rank, self._world_size = reader, options, rank, world_size
        self._bounds = batch_bounds(
            reader.samples, world_size, options.num_workers or 1, options.batch_size, options.drop_last
        )
        if not len(self):
            raise UsageError(f"With drop_last, {reader.samples} samples do not fill a batch for every rank and worker.")

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def epoch(self, epoch: int, numbers: range, start: int = 0) -> Epoch:
        """The batches `numbers[start:]`."""
        reader, bounds = self._reader, self._bounds
        *seen, each_epoch = (bounds * self._world_size).tolist()
        phases = reader.phases(epoch, seen, each_epoch)
        for phase in {phases[number] for number in numbers[start:]}:
            reader.feed.check(phase)
        samples = self._samples(epoch)

        def request(position: int) -> PendingBatch:
            number = numbers[position]
            return reader.request(samples[bounds[number] : bounds[number + 1]], phases[number])

        return Epoch(request, start, len(numbers), reader.batches_ahead(int(np.diff(bounds).max())))

    def _samples(self, epoch: int) -> np.ndarray:
        options, feed, count = self._options, self._reader.feed, int(self._bounds[-1])
        positions = self._rank * count + np.arange(count)
        if not (options.training if options.shuffle is None else options.shuffle):
            return positions % self._reader.samples
        window = feed.shuffle_window(self._world_size)
        return epoch_order(positions, feed.counts, window, key(Purpose.EPOCH, options.seed, epoch))
