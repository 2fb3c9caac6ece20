"""`stream` and `Loader`: an epoch's batches, as arrays that any framework takes through DLPack."""

import os
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from augpipe.concurrency import ThreadPool, cores, ordered_map
from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import backend_for
from augpipe.kernels.portable import Array
from augpipe.loading.feeds import Feed, Load, OnlineFeed, StoredFeed
from augpipe.loading.order import batch_bounds, epoch_order
from augpipe.options import StreamOptions
from augpipe.policy.randomness import Purpose, key
from augpipe.shards.manifest import TRAIN, NoDatasetError
from augpipe.sources import ReadOptions, Source, temporary_dataset
from augpipe.storage import open_store

Batch = tuple[Array, Array]

_MOST_LANES = {"cpu": 12, "gpu": 2}


class _Running(NamedTuple):
    process: int
    backend: Backend
    load: Load
    lanes: int
    pool: ThreadPoolExecutor


class Epoch(Iterator[Batch]):
    """An iterator that knows its length. To resume, pass its `position` back as `start`."""

    def __init__(self, batches: Iterator[Batch], start: int, stop: int) -> None:
        self._batches, self._length, self.position = batches, max(0, stop - start), start

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> Batch:
        batch = next(self._batches)
        self.position += 1
        return batch


class Loader:
    """A dataset opened once for many epochs. docs/streaming.md lists the options."""

    def __init__(self, source: Source, **options: Any) -> None:
        self.options = settings = StreamOptions.parse(options)
        self._running: _Running | None = None
        self._feed: Feed
        if settings.policy is not None:
            unpacked = ExitStack()
            weakref.finalize(self, _close_in_owner, unpacked, os.getpid())
            self._feed = OnlineFeed(
                unpacked.enter_context(temporary_dataset(source, ReadOptions.of(settings))), settings
            )
        else:
            try:
                self._feed = StoredFeed(
                    open_store(source if isinstance(source, str | os.PathLike) else source[0]), settings
                )
            except NoDatasetError as error:
                raise NoDatasetError(f"{error} To stream from images, give policy=.") from None
        if self._feed.pairing and settings.epochs is None:
            raise UsageError(
                "With SamplePairing, give epochs=, the training's length: its last epochs have to be plain."
            )
        self.classes, self.samples = self._feed.classes, int(self._feed.counts.sum())
        self._bounds = batch_bounds(
            self.samples, settings.world_size, settings.num_workers, settings.batch_size, settings.drop_last
        )
        if len(self._bounds) < 2:
            raise UsageError(f"With drop_last, {self.samples} samples do not fill one batch for every rank and worker.")

    def __len__(self) -> int:
        """Batches an epoch, for this rank and worker."""
        return self.rank_batches // self.options.num_workers

    @property
    def rank_batches(self) -> int:
        return len(self._bounds) - 1

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_running": None}

    def epoch(self, epoch: int, start: int = 0) -> Epoch:
        """From batch `start` on."""
        if not 0 <= start <= len(self):
            raise UsageError(f"start must be from 0 to {len(self)}, not {start}.")
        numbers = range(self.options.worker, self.rank_batches, self.options.num_workers)
        return Epoch(self.batches(epoch, numbers[start:], self.options.num_workers), start, len(self))

    def batches(self, epoch: int, numbers: range, processes: int) -> Iterator[Batch]:
        """Some of this rank's batches, on this process's part of the cores."""
        settings = self.options
        if epoch < 0 or (settings.epochs is not None and epoch >= settings.epochs):
            raise UsageError(f"epoch counts from 0 and must be less than epochs; it is {epoch}.")
        turn = settings.schedule.turn(epoch, settings.epochs) if self._feed.pairing and settings.epochs else epoch
        paired = [self._is_paired(epoch, number) for number in numbers]
        for kind in set(paired):
            self._feed.check(turn, kind)
        running, samples = self._start(processes), self._order(epoch)

        def load(job: tuple[int, bool]) -> tuple[Array, np.ndarray]:
            return running.load(samples[self._bounds[job[0]] : self._bounds[job[0] + 1]], epoch, turn, job[1])

        def generate() -> Iterator[Batch]:
            with closing(ordered_map(load, zip(numbers, paired), running.lanes, running.pool)) as loaded:
                for images, labels in loaded:
                    with running.backend.activate():
                        batch = running.backend.hand_over(images), running.backend.xp.asarray(labels)
                    yield batch
            _ = self  # an online loader's unpacked files go when it does

        return generate()

    def _is_paired(self, epoch: int, number: int) -> bool:
        schedule, epochs = self.options.schedule, self.options.epochs
        if not (self._feed.pairing and epochs):
            return False
        if schedule.unit == "epochs":
            return schedule.is_paired(epoch, epochs)
        each_epoch, so_far = (int(self._bounds[n]) * self.options.world_size for n in (-1, number))
        return schedule.is_paired(epoch * each_epoch + so_far, epochs * each_epoch)

    def _order(self, epoch: int) -> np.ndarray:
        settings, share = self.options, int(self._bounds[-1])
        positions = settings.rank * share + np.arange(share)
        if not (settings.split.startswith(TRAIN) if settings.shuffle is None else settings.shuffle):
            return positions % self.samples
        return epoch_order(positions, self._feed.counts, self._feed.window, key(Purpose.EPOCH, settings.seed, epoch))

    def _start(self, processes: int) -> _Running:
        """Threads and graphs are kept from epoch to epoch, but do not survive a fork."""
        if not self._running or self._running.process != os.getpid():
            backend = backend_for(self.options.device)
            sharing = processes * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            threads = self.options.threads or max(1, cores() // sharing)
            on_gpu = backend.name == "gpu"
            lanes = _MOST_LANES["gpu"] if on_gpu else self.options.threads or min(threads, _MOST_LANES["cpu"])
            load = self._feed.start(
                backend, ThreadPool(min(threads, 8) if on_gpu else 1), partial(_finish, backend, self.options)
            )
            self._running = _Running(os.getpid(), backend, load, lanes, ThreadPoolExecutor(lanes, "augpipe-loader"))
        return self._running


def stream(source: Source, epoch: int = 0, *, start: int = 0, **options: Any) -> Epoch:
    """One epoch of (images, labels): uint8 NHWC and int64, unless the options say otherwise."""
    return Loader(source, **options).epoch(epoch, start)


def _finish(backend: Backend, options: StreamOptions, pixels: Array) -> Array:
    xp, (width, channels) = backend.xp, pixels.shape[2:]
    planar = options.layout == "NCHW"
    if planar:
        pixels = xp.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
    if options.mean is None and options.std is None:
        return pixels
    if {len(options.mean or [0]), len(options.std or [1])} - {1, channels}:
        raise UsageError(f"mean and std need one value, or one for each of {channels} channels.")
    mean, std = (np.broadcast_to(values, channels) for values in (options.mean or 0, options.std or 1))
    # Spread along a whole row: broadcasting over an axis of three is several times slower.
    spread = (lambda x: x[:, None, None]) if planar else (lambda x: np.tile(x, (width, 1)))
    images = xp.multiply(pixels, xp.asarray(spread(1 / (255 * std)), np.float32), dtype=np.float32)
    images -= xp.asarray(spread(mean / std), np.float32)
    return images


def _close_in_owner(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        stack.close()
