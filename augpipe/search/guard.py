"""Whether augmented images keep their classes, by a model's verdicts before and after."""

import numpy as np

from augpipe.policy import Policy
from augpipe.policy.steps import SubPolicy
from augpipe.search.data import rank_in_class
from augpipe.search.probe import Probe, Verdicts

_ERASED_BELOW = 0.25  # of the model's lead over chance
_CHANGED_ABOVE = 0.25  # of all images, taken with confidence for another class

_WITNESSES, _FEWEST_WITNESSES = 8, 3  # of each class
_FIRST_LOOK = 48  # images, but at least one of each class
_SWAPPED_FROM = 0.7  # of one class's witnesses, taken for one other class
_CONVINCED_FROM = 0.75  # of the model's usual confidence in that class


class Guard:
    """Judges whole sets of held-out images: an op is unsafe if it erases the class of most, or changes that of many."""

    def __init__(self, probe: Probe, count: int) -> None:
        self._clean = probe.judge(Policy.load(None), np.arange(count))
        self._chance = 1 / len(probe.data.classes)
        self.informed = self._clean.right.mean() > self._chance + 0.1 * (1 - self._chance)
        self._sure = np.quantile(self._clean.confidence[self._clean.right], 0.25) if self.informed else 1

    def keeps_class(self, verdicts: Verdicts) -> np.ndarray:
        """For each row of verdicts, which are on the first of the images that this guard has seen untouched."""
        known = self._clean.right[: verdicts.right.shape[1]]
        if not (self.informed and known.any()):
            return np.ones(len(verdicts.right), bool)
        right = verdicts.right[:, known]
        changed = ~right & (verdicts.confidence[:, known] >= self._sure)
        erased = right.mean(1) - self._chance < _ERASED_BELOW * (1 - self._chance)
        return ~erased & (changed.mean(1) <= _CHANGED_ABOVE)


class SwapFinder:
    """Finds a single class that turns into another, as a 6 does into a 9, which among many would go unnoticed.

    Each class has witnesses: images that the model gets right. It looks at a few of each class, and at the rest only
    where one of those has turned. So the cost is about one image a class.
    """

    def __init__(self, probe: Probe, seed: int) -> None:
        """`probe` may hold images that the model was fitted to: a small class has too few others."""
        self._probe, labels, rng = probe, probe.data.labels, np.random.default_rng(seed)
        tried = np.flatnonzero(rank_in_class(labels, rng) < 2 * _WITNESSES)
        clean = probe.judge(Policy.load(None), tried)
        known, classes = tried[clean.right], len(probe.data.classes)
        counts = np.bincount(labels[known], minlength=classes)
        totals = np.bincount(labels[known], clean.confidence[clean.right], classes)
        self._convinced = np.where(counts, _CONVINCED_FROM * totals / np.maximum(counts, 1), np.inf)
        rank, enough = rank_in_class(labels[known], rng), counts[labels[known]] >= _FEWEST_WITNESSES
        self._witnesses = known[enough & (rank < _WITNESSES)]
        self._first = known[enough & (rank < np.clip(_FIRST_LOOK // classes, 1, _WITNESSES))]

    def find(self, steps: SubPolicy) -> tuple[str, str] | None:
        """The names of a class and of what those steps make of it."""
        labels, names = self._probe.data.labels, self._probe.data.classes
        suspects = labels[self._first][self._turned_into(steps, self._first) >= 0]
        witnesses = self._witnesses[np.isin(labels[self._witnesses], suspects)]
        turned = self._turned_into(steps, witnesses)
        changes = np.column_stack([labels[witnesses], turned])[turned >= 0]
        for (before, after), count in zip(*np.unique(changes, axis=0, return_counts=True)):
            if count >= _SWAPPED_FROM * np.count_nonzero(labels[witnesses] == before):
                return names[before], names[after]
        return None

    def _turned_into(self, steps: SubPolicy, images: np.ndarray) -> np.ndarray:
        """The other class that each image convincingly passes for, or -1."""
        if not len(images):
            return images
        verdicts = self._probe.judge(Policy((steps,)), images)
        return np.where(~verdicts.right & (verdicts.confidence >= self._convinced[verdicts.guess]), verdicts.guess, -1)
