"""Training a small network from scratch, on small images held in memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from augpipe.augmenter import Augmenter
from augpipe.kernels.backend import Backend
from augpipe.options import EvaluateOptions
from augpipe.policy import Policy
from augpipe.policy.files import SMALL_SIDE
from augpipe.policy.randomness import Purpose, below, key, uniform
from augpipe.progress import Advance
from augpipe.render.survey import Survey
from augpipe.search.data import load_images
from augpipe.search.trainers.base import Arm, Length, Trainer, copies_by_epoch
from augpipe.search.training import Batch, mistakes, shuffled_batches, train_small_net
from augpipe.sources import Index

_EPOCHS, _BATCH = 60, 125


class ScratchTrainer(Trainer):
    """Trains `SmallNet`, with pad-and-crop after the policy. `epochs` is the length that the policies name."""

    model, loader_crop = "a small network from scratch", "pad"

    def __init__(
        self, train: Index, test: Index, seen: Survey, settings: EvaluateOptions, backend: Backend, epochs: int | None
    ) -> None:
        native, rng = seen.size, np.random.default_rng(0)
        self.size = settings.size or (native if native and max(native) <= SMALL_SIDE else (SMALL_SIDE, SMALL_SIDE))
        self._train = load_images(train, self.size, seen, settings.max_images, backend, rng)
        self._test = load_images(test, self.size, seen, settings.max_images, backend, rng)
        self.settings, self.classes, self.count = settings, train.classes, len(self._train)
        batch_size = settings.batch_size or _BATCH
        self.length = Length.of(settings, epochs or _EPOCHS, batch_size, max(1, self.count // batch_size))

    def arm(self, policy: Policy, pairing: bool) -> Arm:
        batches = partial(self._batches, policy, pairing)
        return Arm(policy.name + " + pairing" * pairing, "pad" + ", flips" * self.settings.flip, batches)

    def _batches(self, policy: Policy, pairing: bool, seed: int) -> Iterator[Batch]:
        data, settings, rng = self._train, self.settings, np.random.default_rng(seed)
        stored = Augmenter(policy, fill=settings.fill)
        online = Augmenter(size=data.size, crop="pad", flip=settings.flip, fill=settings.fill)
        for epoch, copy in enumerate(copies_by_epoch(settings, self.length.epochs, pairing)):
            for chosen in shuffled_batches(len(data), self.length.batch_size, rng):
                keys = key(seed, chosen, *copy)
                if copy.paired:
                    onwards = 1 + below(uniform(keys, Purpose.PARTNER, 1)[:, 0], len(data) - 1)
                    both, own = np.concatenate([chosen, (chosen + onwards) % len(data)]), np.arange(len(chosen))
                    images = data.augmented(both, stored, np.append(keys, key(keys)), own=own, partners=own + len(own))
                else:
                    images = data.augmented(chosen, stored, keys)
                params = online.make_params(key(seed, chosen, epoch), images.shapes)
                yield online.apply(data.backend, images, params).stacked(), data.labels[chosen]

    def _train_and_test(self, arm: Arm, seed: int, advance: Advance) -> np.ndarray:
        steps, device = self.length.steps, self._train.device
        net = train_small_net(arm.batches(seed), steps, len(self.classes), self.settings.width, device, advance)
        return mistakes(net, self._test.pixels, self._test.labels)
