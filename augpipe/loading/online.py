"""Batches straight from a source: an epoch is a copy that is never stored."""

import os
import threading
import weakref
from contextlib import ExitStack
from itertools import count, pairwise

import numpy as np

from augpipe.blobs import offsets
from augpipe.concurrency import ByteSemaphore, ThreadPool
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.loading.feeds import Labels, Load, Phase, as_targets
from augpipe.loading.formats import ImageFormat
from augpipe.options.stream import SampleOptions
from augpipe.policy.randomness import key
from augpipe.progress import log
from augpipe.render import Copy, Recipe, Renderer
from augpipe.render.budget import Budget
from augpipe.render.recipe import cut_windows
from augpipe.render.survey import survey
from augpipe.shards.manifest import TRAIN
from augpipe.sources import Index, ReadOptions, Reject, Source, temporary_dataset
from augpipe.text import readable

_FILE_BYTES_IN_FLIGHT = 128 << 20  # in all threads together
_FILE_BYTES_A_PART = 16 << 20  # a pairing window may have more, but the renderer reads no more at once
_GPU_HOST_THREADS = 8
_USUAL_PART = 256  # samples; a larger one only costs a new decoder


class OnlineFeed:
    """One split of a source, rendered as it is read."""

    def __init__(self, source: Source, options: SampleOptions) -> None:
        if options.given("stored_copy"):
            raise UsageError(
                "stored_copy: only for a stored dataset. From a source, epoch n gives what copy n would be."
            )
        if options.given("schedule") and not options.pairing:
            raise UsageError("schedule applies only with pairing=.")
        unpacked = ExitStack()
        weakref.finalize(self, _close_in_owner, unpacked, os.getpid())
        dataset = unpacked.enter_context(temporary_dataset(source, ReadOptions.of(options)))
        if options.split not in dataset.splits:
            raise UsageError(f"{dataset.name} has no split {options.split!r}. It has: {', '.join(dataset.splits)}.")
        recipe = Recipe.resolve(options, survey(dataset.train, options.levels))
        self.index, self.options = dataset.splits[options.split], options
        self.recipe = recipe if options.split == TRAIN else recipe.for_evaluation()
        self.counts, self.classes = np.array([len(self.index)]), self.index.classes or self.index.target_names
        self.pairing = bool(options.pairing) and options.split == TRAIN
        self.format = ImageFormat(options, recipe.size, recipe.grey)

    def shuffle_window(self, world_size: int) -> int:
        return len(self.index)

    def check(self, phase: Phase) -> None:
        pass

    def windows(self, samples: int, phase: Phase) -> np.ndarray:
        """For each sample of a batch, the group of neighbours among which it finds its partner."""
        return cut_windows(samples, self.recipe.window(phase.paired))

    def parts(self, samples: np.ndarray, phase: Phase, most: int) -> list[slice]:
        """Whole windows, and fewer of them where the files are large."""
        edges = np.flatnonzero(np.diff(self.windows(len(samples), phase), prepend=-1, append=-1))
        read = offsets(self.index.images["size"][samples])[edges]
        parts = max(-(-len(samples) // most), -(-int(read[-1]) // _FILE_BYTES_A_PART))
        cuts = np.unique(edges[np.arange(parts + 1) * (len(edges) - 1) // parts]).tolist()
        return list(map(slice, cuts, cuts[1:]))

    def start(self, backend: Backend, threads: int) -> Load:
        return _OnlineLoad(self, backend, ThreadPool(1 if backend.name == "cpu" else min(threads, _GPU_HOST_THREADS)))


class _OnlineLoad:
    """Renders parts of batches. Another sample stands in for a bad one, so that every rank's batches stay equal."""

    def __init__(self, feed: OnlineFeed, backend: Backend, pool: ThreadPool) -> None:
        self._feed, self._backend = feed, backend  # the feed's unpacked files last as long as it does
        self._renderer = Renderer(feed.index, feed.recipe, backend, _USUAL_PART, feed.pairing, pool)
        self._budget = Budget(feed.options.max_rejects, len(feed.index), "Raise max_rejects to go on.")
        self._budget_lock, self._memory = threading.Lock(), ByteSemaphore(_FILE_BYTES_IN_FLIGHT)
        self._note(feed.index.rejects)

    def __call__(self, samples: np.ndarray, part: slice, phase: Phase, images: Array) -> Labels:
        index, windows = self._feed.index, self._feed.windows(len(samples), phase)[part]
        samples, partners = samples[part].copy(), np.empty(len(images), np.int64)
        empty, copy = np.arange(len(images)), Copy(phase.epoch, phase.paired)
        for attempt in count(1):
            wanted = samples[empty]
            with self._memory.hold(min(int(index.images["size"][wanted].sum(dtype=np.int64)), _FILE_BYTES_A_PART)):
                done = self._renderer.render(wanted, windows[empty] - windows[0], [copy], lambda pixels: pixels)
            self._note([Reject(index.name(sample), reason) for sample, reason in done.rejects.items()])
            if done.views:
                self._place(done.outputs[0], images, empty[done.kept])
                partners[empty[done.kept]] = done.views.partners[0]
            if not len(empty := np.delete(empty, done.kept)):
                break
            samples[empty] = key(samples[empty], phase.epoch, attempt) % np.uint64(len(index))
        return _describe(index, samples, partners if self._feed.options.details else None)

    def _place(self, pixels: Array, images: Array, rows: np.ndarray) -> None:
        """Writes `pixels` to those ascending rows of `images`, a run of neighbours at a time."""
        edges = [0, *(np.flatnonzero(np.diff(rows) > 1) + 1).tolist(), len(rows)]
        with self._backend.in_background():
            for start, stop in pairwise(edges):
                first = int(rows[start])
                self._feed.format.write(self._backend, pixels[start:stop], images[first : first + stop - start])

    def _note(self, rejects: list[Reject]) -> None:
        index = self._feed.index
        with self._budget_lock:
            for reject in set(rejects) - self._budget.rejects.keys():
                log.warning("Left out %s: %s", *reject)
            self._budget.spend(rejects)
            if len(self._budget.rejects) >= len(index) + len(index.rejects):
                raise AugpipeError("None of the source's images can be decoded.")


def _describe(index: Index, samples: np.ndarray, partners: np.ndarray | None) -> Labels:
    """`partners` has -1 where nothing was mixed in."""

    def targets(of: np.ndarray) -> np.ndarray:
        if not len(index.targets):
            return as_targets(index.labels[of], "class", len(index.classes))
        return as_targets(index.targets[of], index.target, len(index.classes))

    def names(of: np.ndarray) -> np.ndarray:
        return np.array([readable(index.name(sample)) if sample >= 0 else "" for sample in of.tolist()], object)

    if partners is None:
        return Labels(targets(samples))
    return Labels(targets(samples), names(samples), names(partners), targets(np.where(partners < 0, samples, partners)))


def _close_in_owner(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        stack.close()
