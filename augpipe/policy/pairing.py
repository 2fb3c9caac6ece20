"""SamplePairing's draws: who is mixed in, and where."""

from typing import Literal

import numpy as np

from augpipe.errors import UsageError
from augpipe.policy.randomness import Purpose, below, uniform

Partner = Literal["any", "other-class", "next-class"]


class Partners:
    """Finds partners for the samples of a labelled set. Samples with one number in `originals` are one image."""

    def __init__(self, rule: Partner, labels: np.ndarray, originals: np.ndarray | None = None) -> None:
        self._rule, self._labels, self._originals = rule, labels, originals
        if len(labels) < 2:
            raise UsageError("SamplePairing needs at least two images.")
        if rule != "any":
            self._classes, self._counts = np.unique(labels, return_counts=True)
            if len(self._classes) < 2:
                raise UsageError(f"--partner {rule} needs labels of at least two classes.")
            self._by_class = np.argsort(labels, kind="stable")
            self._firsts = np.cumsum(self._counts) - self._counts

    def allowed(self, samples: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each of `others` may be mixed into each of `samples`; the two broadcast."""
        if self._rule == "next-class":
            return self._classes[self._next_class(samples)] == self._labels[others]
        return self.differ(samples, others)

    def differ(self, samples: np.ndarray, others: np.ndarray | int) -> np.ndarray:
        """Whether they are of different classes or, under the rule "any", different images."""
        kinds = self._originals if self._rule == "any" else self._labels
        return samples != others if kinds is None else kinds[samples] != kinds[others]

    def anywhere(self, samples: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """An allowed partner for each sample, from the whole set."""
        total = len(self._labels)
        if self._rule == "any":
            return (samples + 1 + below(numbers, total - 1)) % total
        following = self._next_class(samples)
        eligible = self._counts[following] if self._rule == "next-class" else total - self._counts[following - 1]
        return self._by_class[(self._firsts[following] + below(numbers, eligible)) % total]

    def _next_class(self, samples: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self._classes, self._labels[samples]) + 1) % len(self._classes)


def choose(allowed: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For each row of `allowed` and each of its numbers, one of the true columns (any, if none is)."""
    columns = np.argsort(~allowed, axis=1, kind="stable")
    return np.take_along_axis(columns, below(numbers, allowed.sum(1, keepdims=True)), 1)


def others(keys: np.ndarray, kinds: np.ndarray | None = None) -> np.ndarray:
    """For each image of a batch, another one of the same kind; itself where there is none."""
    kinds = np.zeros(len(keys), np.int64) if kinds is None else kinds
    order = np.argsort(kinds, kind="stable")
    first, stop = (np.searchsorted(kinds[order], kinds, side) for side in ("left", "right"))
    step = 1 + below(uniform(keys, Purpose.BLEND, 1)[:, 0], stop - first - 1)
    return order[first + (np.argsort(order) - first + step) % (stop - first)]


def draw_mixes(keys: np.ndarray, partners: np.ndarray, patch: float, shapes: np.ndarray) -> np.ndarray:
    """Rows of (partner, own top, own left, partner's top, partner's left, height, width)."""
    sides = np.maximum(np.rint(shapes * patch), 1).astype(np.int64)
    corners = below(uniform(keys, Purpose.PATCH, 4), np.tile(shapes - sides + 1, 2))
    return np.column_stack([partners, corners, sides])
