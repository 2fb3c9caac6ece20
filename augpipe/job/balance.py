"""Balancing classes, by showing the rarer ones' images several times in each copy."""

import numpy as np

from augpipe.blobs import offsets
from augpipe.concurrency import ordered_map
from augpipe.cores import cores
from augpipe.job.plan import cut_batches
from augpipe.kernels.devices import CPU
from augpipe.policy import Policy
from augpipe.policy.randomness import key
from augpipe.render import Copy, Recipe, Renderer
from augpipe.sources import Index

_SMALL_CLASS = 1000
_BATCH_SIZE, _BATCH_BYTES = 64, 32 << 20


def worth_repeating(index: Index, recipe: Recipe) -> np.ndarray:
    """For each sample, False if it is in a small, rare class and cannot be decoded.

    There, one bad file with its repeats would leave the class well short.
    """
    counts, usable = np.bincount(index.labels), np.ones(len(index), bool)
    rare = np.flatnonzero(counts[index.labels] <= min(_SMALL_CLASS, counts.max() // 2))
    renderer = Renderer(
        index, Recipe(Policy.load(None), recipe.size, "center", levels=recipe.levels), CPU, _BATCH_SIZE, False
    )

    def rejected(part: slice) -> list[int]:
        return list(renderer.render(rare[part], rare[part], [Copy(0)], len).rejects)

    parts = cut_batches(rare, index.images["size"][rare] + recipe.image_bytes, _BATCH_SIZE, _BATCH_BYTES)
    for samples in ordered_map(rejected, parts, min(cores(), 16)):
        usable[samples] = False
    return usable


def repeats(labels: np.ndarray, usable: np.ndarray, seed: int) -> np.ndarray:
    """The samples to add, so that each class has as many `usable` ones as the largest.

    A class's images are repeated equally often, but for a seeded remainder.
    """
    samples = np.flatnonzero(usable)
    samples = samples[np.lexsort((key(seed, samples), labels[samples]))]
    counts = np.unique(labels[samples], return_counts=True)[1]
    missing = counts.max(initial=0) - counts
    class_of = np.repeat(np.arange(len(counts)), missing)
    nth = np.arange(len(class_of)) - offsets(missing)[class_of]
    return np.sort(samples[offsets(counts)[class_of] + nth % counts[class_of]])
