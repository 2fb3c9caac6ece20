"""A bounded, labelled sample of a source, held on the device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from augpipe.augmenter import Augmenter
from augpipe.concurrency import ordered_map
from augpipe.cores import cores
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.kernels.portable import Array
from augpipe.policy import Policy
from augpipe.progress import log, progress
from augpipe.render import Copy, Recipe, Rendered, Renderer
from augpipe.render.survey import Survey
from augpipe.sources import Index

_BATCH = 128
_FEWEST_A_CLASS = 4


def torch_device(backend: Backend) -> torch.device:
    return torch.device("cpu" if backend.device_id is None else f"cuda:{backend.device_id}")


@dataclass(frozen=True)
class LabelledImages:
    """Decoded images of one size, with their classes and groups."""

    backend: Backend
    pixels: Array  # (images, height, width, 3)
    labels: np.ndarray
    groups: np.ndarray
    classes: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def device(self) -> torch.device:
        return torch_device(self.backend)

    def subset(self, chosen: np.ndarray) -> "LabelledImages":
        pixels = self.pixels[self.backend.xp.asarray(chosen)]
        return LabelledImages(self.backend, pixels, self.labels[chosen], self.groups[chosen], self.classes)

    def augmented(self, chosen: np.ndarray, augmenter: Augmenter, keys: np.ndarray, **given: Any) -> Images:
        """A view of each chosen image. `given` goes to `make_params`."""
        everything = Images.dense(self.pixels)
        blends = (chosen + 1 + (keys % np.uint64(max(len(self) - 1, 1))).astype(np.int64)) % len(self)
        params = augmenter.make_params(keys, everything.shapes[chosen], blends=blends, **given)
        return augmenter.apply(self.backend, everything.pick(chosen), params, blend_from=everything)


def load_images(
    index: Index, size: tuple[int, int], seen: Survey, most: int, backend: Backend, rng: np.random.Generator
) -> LabelledImages:
    """At most `most`, at `size`: whole if the training images were `seen` to share a size, else their centres."""
    recipe = Recipe(Policy.load(None), size, "none" if seen.size else "center", levels=seen.levels)
    samples, pixels = zip(*readable_sample(index, recipe, most, backend, rng))
    kept = np.concatenate(samples)
    groups = index.groups[kept] if len(index.groups) else np.arange(len(kept))
    return LabelledImages(
        backend, backend.xp.concatenate(pixels), index.labels[kept].astype(np.int64), groups, index.classes
    )


def readable_sample(
    index: Index, recipe: Recipe, most: int, backend: Backend, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Array]]:
    """Batches of sample numbers and pixels, of at most `most` images. Bad ones are left out with a warning."""
    if index.target != "class":
        raise UsageError(f"Searching and evaluating need one class an image, not --target {index.target}.")
    if (index.labels < 0).any():
        raise AugpipeError("The source has no labels. See docs/sources.md for how to give them.")
    samples, any_read = np.sort(_stratified(index.labels, most, rng)), False
    with progress("Decoding", len(samples), "images") as advance:
        for batch, done in rendered(index, recipe, samples, backend):
            advance(len(batch))
            for sample, reason in done.rejects.items():
                log.warning("Left out %s: %s", index.name(sample), reason)
            if done.outputs:
                any_read = True
                yield batch[done.kept], done.outputs[0]
    if not any_read:
        raise AugpipeError("None of the source's images can be decoded.")


def rendered(
    index: Index, recipe: Recipe, samples: np.ndarray, backend: Backend
) -> Iterator[tuple[np.ndarray, Rendered[Array]]]:
    """Batches of `samples`, each with its first copy."""
    renderer = Renderer(index, recipe, backend, _BATCH, False)

    def render(batch: np.ndarray) -> tuple[np.ndarray, Rendered[Array]]:
        return batch, renderer.render(batch, np.arange(len(batch)), [Copy(0)], lambda pixels: pixels)

    batches = np.array_split(samples, -(-len(samples) // _BATCH))
    return ordered_map(render, batches, cores() if backend.name == "cpu" else 1)


def _stratified(labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """In the classes' proportions, but with enough of each to split: of very many classes, only some."""
    if len(labels) <= most:
        return np.arange(len(labels))
    counts = np.bincount(labels)
    rank = rank_in_class(labels, rng)
    first = rng.permutation(len(counts))[labels] - len(counts)
    floor = 2 * _FEWEST_A_CLASS
    return np.argsort(np.where(rank < floor, first, rank / counts[labels]), kind="stable")[:most]


def rank_in_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each sample's place in a shuffle of its class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank


def searchable(data: LabelledImages) -> LabelledImages:
    """Without classes too small to split, and renumbered."""
    pairs = np.unique(np.column_stack([data.labels, data.groups]), axis=0)
    counts = np.bincount(pairs[:, 0])
    present, usable = np.flatnonzero(counts), np.flatnonzero(counts >= _FEWEST_A_CLASS)
    if len(present) < 2:
        raise AugpipeError(f"The source has one class, {data.classes[present[0]]!r}; a search needs at least two.")
    chosen = np.flatnonzero(np.isin(data.labels, usable))
    if len(usable) < len(present):
        small = np.setdiff1d(present, usable)
        message = (
            f"{len(small)} of {len(present)} classes have too few images: a search needs {_FEWEST_A_CLASS} "
            f"(or as many groups) a class, and {data.classes[small[0]]!r} has {counts[small[0]]}."
        )
        if len(usable) < 2 or len(chosen) < len(data) / 2:
            raise AugpipeError(message)
        log.warning("%s They are left out.", message)
    kept = data.subset(chosen)
    names = [data.classes[label] for label in usable]
    return LabelledImages(kept.backend, kept.pixels, np.searchsorted(usable, kept.labels), kept.groups, names)


def split(data: LabelledImages, fit_share: float, rng: np.random.Generator) -> tuple[LabelledImages, LabelledImages]:
    """Stratified, with no group on both sides. The held-out part takes classes in turn, so any start is balanced."""
    _, first, group_of = np.unique(data.groups, return_index=True, return_inverse=True)
    labels = data.labels[first]
    counts = np.bincount(labels)[labels]
    fits = (rank_in_class(labels, rng) < np.clip(np.rint(counts * fit_share), 1, np.maximum(counts - 1, 1)))[group_of]
    held = np.flatnonzero(~fits)
    held = held[np.lexsort((rng.random(len(held)), rank_in_class(data.labels[held], rng)))]
    return data.subset(np.flatnonzero(fits)), data.subset(held)
