"""Density matching: how a model fitted without augmentation takes augmented held-out images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from augpipe.augmenter import Augmenter
from augpipe.kernels.images import Images
from augpipe.policy import Policy
from augpipe.policy.randomness import key
from augpipe.policy.steps import SubPolicy
from augpipe.progress import Advance
from augpipe.search.data import LabelledImages
from augpipe.search.training import Classifier, outputs

_BYTES_AT_ONCE = {"cpu": 8 << 20, "gpu": 256 << 20}


class Verdicts(NamedTuple):
    """One entry for each image that the model saw."""

    loss: np.ndarray
    right: np.ndarray
    confidence: np.ndarray  # in its guess
    guess: np.ndarray


class Score(NamedTuple):
    """How a model fitted without augmentation takes held-out images under one policy."""

    policy: str
    loss: float
    accuracy: float
    strength: float  # mean RMS change of an image, in levels
    untouched: float


class Probe:
    """Scores policies with a model and its held-out images.

    A position names one image and one random draw. All candidates meet the same positions, so their noise cancels.
    """

    def __init__(self, model: Classifier, held_out: LabelledImages, seed: int) -> None:
        self.model, self.data, self._seed = model, held_out, seed

    def judge(
        self, policy: Policy, positions: np.ndarray, each: bool = False, advance: Advance | None = None
    ) -> Verdicts:
        """Arrays of (positions,), or with `each` of (sub-policies, positions)."""
        parts = []
        for chosen, images in self._batches(policy, positions, each):
            log_p = outputs(self.model, images.stacked()).log_softmax(1).cpu().numpy()
            labels, guess = self.data.labels[chosen], log_p.argmax(1)
            parts.append((-log_p[np.arange(len(labels)), labels], guess == labels, np.exp(log_p.max(1)), guess))
            if advance:
                advance(len(chosen))
        shape = (len(policy), -1) if each else (-1,)
        return Verdicts(*(np.concatenate(column).reshape(shape) for column in zip(*parts)))

    def change(self, policy: Policy, positions: np.ndarray, each: bool = False) -> np.ndarray:
        """RMS change in levels, shaped as `judge`'s arrays. It needs no model."""
        parts = []
        for chosen, images in self._batches(policy, positions, each):
            after, before = (torch.from_dlpack(images.stacked()), torch.from_dlpack(self.data.subset(chosen).pixels))
            parts.append(after.float().sub_(before).flatten(1).square_().mean(1).sqrt().cpu().numpy())
        return np.concatenate(parts).reshape((len(policy), -1) if each else (-1,))

    def score(self, policy: Policy, passes: int = 1000) -> Score:
        positions = np.arange(len(self.data) * (-(-passes // len(self.data)) if policy.frequencies() else 1))
        verdicts, change = self.judge(policy, positions), self.change(policy, positions)
        measures = verdicts.loss, verdicts.right, change, change == 0
        return Score(policy.name, *(round(float(values.mean()), 4) for values in measures))

    def examples(self, sub_policies: Sequence[SubPolicy], count: int) -> np.ndarray:
        """Pixels of (sub-policies, count, height, width, 3)."""
        batches = self._batches(Policy(tuple(sub_policies)), np.arange(count), each=True)
        pixels = np.concatenate([self.data.backend.to_host(images.stacked()) for _, images in batches])
        return pixels.reshape(len(sub_policies), count, *pixels.shape[1:])

    def _batches(self, policy: Policy, positions: np.ndarray, each: bool) -> Iterator[tuple[np.ndarray, Images]]:
        augmenter, total = Augmenter(policy), len(positions) * (len(policy) if each else 1)
        step = max(1, _BYTES_AT_ONCE[self.data.backend.name] // self.data.pixels[0].size)
        for start in range(0, total, step):
            sub_policies, places = np.divmod(np.arange(start, min(start + step, total)), len(positions))
            chosen, keys = positions[places] % len(self.data), key(self._seed, positions[places])
            yield chosen, self.data.augmented(chosen, augmenter, keys, **{"sub_policies": sub_policies} if each else {})
