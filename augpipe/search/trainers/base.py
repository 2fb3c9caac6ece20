"""What both trainers share: the length of a training, the copy that each epoch sees, and arms from stored shards."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from augpipe.errors import AugpipeError, UsageError
from augpipe.loading.loader import Loader
from augpipe.options import EvaluateOptions
from augpipe.policy import Policy
from augpipe.policy.crops import Crop
from augpipe.policy.schedule import paired_copies
from augpipe.progress import Advance, progress
from augpipe.render import Copy, Recipe
from augpipe.search.training import Batch
from augpipe.storage import Location


class Arm(NamedTuple):
    """One way to train."""

    name: str
    crop: str  # its crop and flips, in words
    batches: Callable[[int], Iterator[Batch]]  # those of a whole training, by seed
    testing: Recipe | None = None  # how its test images are framed, if not as the trainer's usually are


class Length(NamedTuple):
    """How long a training is. Its last epoch may be cut short by `steps`."""

    epochs: int
    steps: int
    batch_size: int

    @staticmethod
    def of(settings: EvaluateOptions, usual_epochs: int, batch_size: int, steps_an_epoch: int) -> "Length":
        steps = settings.steps or (settings.epochs or usual_epochs) * steps_an_epoch
        epochs = -(-steps // steps_an_epoch)
        if settings.pairing and not any(settings.schedule.is_paired(epoch, epochs) for epoch in range(epochs)):
            raise UsageError(f"--pairing needs more than {epochs} epochs: the first and the last are plain.")
        return Length(epochs, steps, batch_size)


def copies_by_epoch(settings: EvaluateOptions, epochs: int, pairing: bool) -> Iterator[Copy]:
    """What `stream` would read in each epoch: a stored copy is a draw that comes round again."""
    schedule = settings.schedule
    for epoch in range(epochs):
        paired = pairing and schedule.is_paired(epoch, epochs)
        number = schedule.turn(epoch, epochs) if pairing else epoch
        if settings.copies:
            with_pairs = paired_copies(settings.copies, settings.pairing) if pairing else 0
            number %= with_pairs if paired else settings.copies - with_pairs
        yield Copy(number, paired)


class Trainer(ABC):
    """Trains one kind of model on one set of images, arm by arm, and tests it on another."""

    settings: EvaluateOptions
    length: Length
    size: tuple[int, int]
    classes: list[str]
    count: int  # of training images
    model: str
    loader_crop: Crop  # what its loader does to stored images

    @abstractmethod
    def arm(self, policy: Policy, pairing: bool) -> Arm:
        """Trains on what a job with that policy would store."""

    @abstractmethod
    def _train_and_test(self, arm: Arm, seed: int, advance: Advance) -> np.ndarray: ...

    @property
    def description(self) -> str:
        epochs, steps, _ = self.length
        return f"{self.model} at {self.size[0]}x{self.size[1]}, {epochs} epochs, {steps:,} steps"

    def mistakes(self, arm: Arm, seed: int) -> np.ndarray:
        """After one training, whether each test image is got wrong."""
        torch.manual_seed(seed)
        with progress(f"{arm.name}, seed {seed}", self.length.steps, "steps") as advance:
            return self._train_and_test(arm, seed, advance)

    def stored_arm(self, out: Location) -> Arm:
        """Trains on shards that were made of the training images."""
        epochs, _, batch_size = self.length
        loader = partial(
            Loader,
            out,
            epochs=epochs,
            batch_size=min(batch_size, self.count),
            size=self.size,
            crop=self.loader_crop,
            flip=self.settings.flip,
            drop_last=True,
            device=self.settings.device,
        )
        stored = loader()
        if stored.classes != self.classes or not self.count <= stored.samples < self.count + batch_size:
            raise AugpipeError(
                f"{out} has {stored.samples:,} samples in {len(stored.classes)} classes, and TRAIN {self.count:,} in "
                f"{len(self.classes)}. It must be made from TRAIN, with --max-images high enough to use all of it."
            )

        def batches(seed: int) -> Iterator[Batch]:
            seeded = loader(seed=seed)
            return (batch for epoch in range(epochs) for batch in seeded.epoch(epoch))

        return Arm(os.path.basename(os.path.normpath(out)), "as stored" + ", flips" * self.settings.flip, batches)
