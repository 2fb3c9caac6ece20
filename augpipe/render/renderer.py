"""A batch of samples: crop every copy from one decode, find partners, then apply the policy and pairing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from augpipe.augmenter import Augmenter, Params
from augpipe.concurrency import StageClock, ThreadPool
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.kernels.portable import Array
from augpipe.policy.pairing import Partners, others
from augpipe.policy.randomness import key
from augpipe.render.cropping import Cropper, Crops
from augpipe.render.partners import extra_partners, window_partners
from augpipe.render.recipe import Copy, Recipe
from augpipe.sources import Index

T = TypeVar("T")

# Copies are finished a few at a time: within the CPU's cache, or enough to fill a GPU.
_GROUP_BYTES = {"cpu": 8 << 20, "gpu": 256 << 20}
_GROUP_BUFFERS = 6  # the steps, pairing and an encoder each hold the group's pixels once or twice
_MOST_HALVINGS = 10


class Views(NamedTuple):
    """What was done to each output, as arrays of (copies, samples, ...)."""

    crops: np.ndarray
    steps: np.ndarray
    mirrored: np.ndarray
    partners: np.ndarray  # a sample, or -1
    partner_steps: np.ndarray
    partner_mirrored: np.ndarray


@dataclass
class Rendered(Generic[T]):
    """What became of a batch."""

    kept: np.ndarray  # positions among the samples asked for
    rejects: dict[int, str]  # by sample
    checksums: np.ndarray  # of the file of every sample asked for
    outputs: list[T]  # what `finish` made of each group of copies
    views: Views | None  # None if nothing was kept


class Renderer:
    """Makes the augmented copies of a source's samples. Several threads may render at once.

    `capacity` is the largest batch expected. Where an image is in the index several times, `originals` gives each
    sample's image a number, so that it is not paired with itself.
    """

    def __init__(
        self,
        index: Index,
        recipe: Recipe,
        backend: Backend,
        capacity: int,
        pairing: bool,
        pool: ThreadPool | None = None,
        clock: StageClock | None = None,
        originals: np.ndarray | None = None,
    ) -> None:
        self.index, self.recipe, self.backend, self.pool = index, recipe, backend, pool or ThreadPool()
        self.clock, self.originals = clock or StageClock(), originals
        self._augmenter = Augmenter(recipe.policy, fill=recipe.fill, patch=recipe.patch)
        self.table = self._augmenter.table
        self._cropper = Cropper(index, recipe, backend, capacity, self.pool, self.clock)
        self._partners = Partners(recipe.partner, index.labels, originals) if pairing else None
        self._halvings = 0

    def render(
        self,
        samples: np.ndarray,
        windows: np.ndarray,
        copies: list[Copy],
        finish: Callable[[Array], T],
        only: np.ndarray | None = None,
    ) -> Rendered[T]:
        """`windows` numbers each sample's window, in order. `finish` gets pixels, copy after copy.

        `only` picks ascending positions from a batch that is known to hold no bad sample. They come out as they would
        among the rest, and only they and their partners are read.
        """
        while True:
            halvings = self._halvings
            try:
                with self.backend.in_background():
                    batch = _Batch(self._cropper, self.backend.memory_budget() >> halvings)
                    return self._render(batch, samples, windows, copies, finish, only)
            except MemoryError:
                if halvings == _MOST_HALVINGS:
                    self._halvings = 0  # the caller may go on with a smaller batch
                    raise
                self._halvings = halvings + 1

    def _render(
        self,
        batch: "_Batch",
        samples: np.ndarray,
        windows: np.ndarray,
        copies: list[Copy],
        finish: Callable[[Array], T],
        only: np.ndarray | None,
    ) -> Rendered[T]:
        """Arrays here are of (copies, samples) unless they are flattened."""
        numbers, paired = np.array(copies, np.int64).T
        keys = key(self.recipe.seed, samples, numbers[:, None], False)
        result: Rendered[T] = Rendered(np.arange(len(samples)), {}, np.zeros(0, np.uint32), [], None)
        if only is None:
            views = batch.load_copies(samples, keys)
            result.kept, result.checksums = np.flatnonzero(views[0] >= 0), batch.parts[0].checksums
            result.rejects = {int(samples[position]): reason for position, reason in batch.parts[0].rejects.items()}
            samples, windows, keys, views = (array[..., result.kept] for array in (samples, windows, keys, views))
            if not len(samples):
                return result
        chosen = np.arange(len(samples)) if only is None else only
        with self.clock("augment"):
            partners, blends = self._draw_partners(samples, windows, numbers, paired > 0, keys)
            # Each copy's views: the samples that it shows, then an extra partner for each that needs one.
            needed = np.zeros((len(copies), 2 * len(samples)), bool)
            partners = np.where(partners[:, chosen] < 0, len(samples) + chosen, partners[:, chosen])
            needed[:, chosen] = True
            np.put_along_axis(needed, partners, True, 1)
            copy, column = np.nonzero(needed)
            is_extra, owner = column >= len(samples), column % len(samples)
            blend = np.where(is_extra, owner, blends[copy, owner])
            # An extra partner's draws are keyed by its owner, so they do not depend on what else is in the batch.
            view_keys = key(self.recipe.seed, samples[owner], numbers[copy], is_extra)
        if only is not None:
            read, views, result.kept = np.union1d(owner, blend), np.full(keys.shape, -1), only
            views[:, read] = batch.load_copies(samples[read], keys[:, read])
        shown = views[copy, owner]
        if self._partners and is_extra.any():
            wanted = samples[owner[is_extra]], numbers[copy[is_extra]], view_keys[is_extra]
            shown[is_extra] = extra_partners(self._partners, *wanted, self.recipe.seed, batch.load)
        with self.clock("augment"):
            place = np.cumsum(needed).reshape(needed.shape) - 1
            own, partners = place[:, chosen], np.take_along_axis(place, partners, 1)
            params = self._augmenter.make_params(
                view_keys,
                np.full((len(view_keys), 2), self.recipe.size),
                own=own.ravel(),
                partners=partners.ravel() if paired.any() else None,
                blends=views[copy, blend],
            )
        starts = np.searchsorted(copy, np.arange(len(copies) + 1))
        result.outputs = self._finish(batch, shown, params, starts, finish)
        result.views = batch.describe(shown, params, own, partners)
        return result

    def _draw_partners(
        self, samples: np.ndarray, windows: np.ndarray, numbers: np.ndarray, paired: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whom each view is averaged with (itself in a plain copy), and whom the SamplePairing op would blend in."""
        itself = np.tile(np.arange(len(samples)), (len(numbers), 1))
        partners, blends = itself.copy(), itself
        if paired.any():
            assert self._partners
            partners[paired] = window_partners(self._partners, samples, windows, numbers[paired], self.recipe.seed)
        if self.table.needs_partner:
            kinds = np.arange(len(numbers))[:, None] * (windows.max() + 1) + windows
            blends = others(keys.ravel(), kinds.ravel()).reshape(keys.shape) % len(samples)
        return partners, blends

    def _finish(
        self, batch: "_Batch", shown: np.ndarray, params: Params, starts: np.ndarray, finish: Callable[[Array], T]
    ) -> list[T]:
        """`starts` has each copy's first view, and then the end."""
        backend, cropped, outputs = self.backend, batch.images(self.backend), []
        group_bytes = min(_GROUP_BYTES[backend.name], batch.budget // _GROUP_BUFFERS)
        step = max(1, group_bytes // (int(np.diff(starts).max()) * self.recipe.image_bytes))
        for first in range(0, len(starts) - 1, step):
            start, stop = int(starts[first]), int(starts[min(first + step, len(starts) - 1)])
            with self.clock("augment"):
                views, drawn = cropped.pick(shown[start:stop]), params.section(start, stop)
                pixels = self._augmenter.apply(backend, views, drawn, blend_from=cropped).stacked()
                pixels = backend.to_grey(pixels) if self.recipe.grey else pixels
            outputs.append(finish(pixels))
        return outputs


class _Batch:
    """The cropped views of one batch, numbered in the order that they were loaded."""

    def __init__(self, cropper: Cropper, budget: int) -> None:
        self._cropper, self.budget = cropper, budget
        self.parts: list[Crops] = []
        self._samples = np.zeros(0, np.int64)  # of each view

    def load(self, samples: np.ndarray, sources: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """As `partners.Load`."""
        self.parts.append(crops := self._cropper.crop(samples, sources, keys, self.budget // 2))
        good, first = ~np.isin(sources, list(crops.rejects)), len(self._samples)
        self._samples = np.append(self._samples, samples[sources[good]])
        return np.where(good, first + np.cumsum(good) - 1, -1)

    def load_copies(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """`load`, with keys and numbers as (copies, samples)."""
        sources = np.repeat(np.arange(len(samples)), len(keys))
        return self.load(samples, sources, keys.T.ravel()).reshape(len(samples), len(keys)).T

    def images(self, backend: Backend) -> Images:
        parts = [part.images for part in self.parts if len(part.rows)]
        return backend.gather(parts) if len(parts) > 1 else parts[0]

    def describe(self, shown: np.ndarray, params: Params, own: np.ndarray, partners: np.ndarray) -> Views:
        crops, paired = np.concatenate([part.rows for part in self.parts]), partners != own
        mixed_in = np.where(paired, self._samples[shown[partners]], -1)
        if params.blends is not None:
            mixed_in = np.where(params.blended()[own] & ~paired, self._samples[params.blends[own]], mixed_in)
        steps, mirrored = params.steps, params.mirrored
        partner_steps = np.where(paired[..., None], steps[partners], -1)
        return Views(crops[shown[own]], steps[own], mirrored[own], mixed_in, partner_steps, mirrored[partners])
