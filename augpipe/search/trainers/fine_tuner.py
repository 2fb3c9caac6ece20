"""Fine-tuning a pretrained model on the very crops that a job would store."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from augpipe.augmenter import Augmenter
from augpipe.concurrency import ordered_map
from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.options import EvaluateOptions, ImageOptions
from augpipe.options.search import USUAL_EPOCHS
from augpipe.policy import Policy
from augpipe.policy.randomness import key
from augpipe.progress import Advance
from augpipe.render import Copy, Recipe, Renderer
from augpipe.render.recipe import cut_windows
from augpipe.render.survey import Survey
from augpipe.search.data import readable_sample, rendered, torch_device
from augpipe.search.models import Network, load_network, model_name
from augpipe.search.trainers.base import Arm, Length, Trainer, copies_by_epoch
from augpipe.search.training import Batch, mistakes, outputs, place, train
from augpipe.sources import Index

_BATCH = 32
_RATE_WITH_BATCH_NORM, _RATE, _WEIGHT_DECAY = 1e-3, 5e-5, 0.05


class FineTuner(Trainer):
    """Gives a model a new head and trains all of it with AdamW. `epochs` is the length that the policies name.

    Images are read from the source for every batch, so memory does not grow with their number.
    """

    loader_crop = "none"

    def __init__(
        self, train: Index, test: Index, seen: Survey, settings: EvaluateOptions, backend: Backend, epochs: int | None
    ) -> None:
        self.settings, self.classes, self.model = settings, train.classes, model_name(settings)
        self._train, self._test, self._seen, self._backend = train, test, seen, backend
        self._plain = plain = self._recipe(Policy.load(None)).for_evaluation()
        self.size, self._network = plain.size, _without_classifier(settings, plain.size)
        self._features = outputs(self._network, np.zeros((2, *plain.size, 3), np.uint8)).shape[1]
        rng = np.random.default_rng(0)
        self._train_samples, self._test_samples = (
            np.concatenate([samples for samples, _ in readable_sample(index, plain, settings.max_images, backend, rng)])
            for index in (train, test)
        )
        self.count = len(self._train_samples)
        # An epoch shows every image, in batches as near the wanted size as that allows.
        self._steps_an_epoch = max(1, min(round(self.count / (settings.batch_size or _BATCH)), self.count // 2))
        batch_size = self.count // self._steps_an_epoch
        self.length = Length.of(settings, epochs or USUAL_EPOCHS, batch_size, self._steps_an_epoch)

    def arm(self, policy: Policy, pairing: bool) -> Arm:
        recipe = self._recipe(policy)
        crop = "{:g}:{:g} of the area".format(*recipe.crop_scale) if recipe.crop == "random" else recipe.crop
        crop += ", flips" * (recipe.flip or self.settings.flip)
        batches = partial(self._batches, recipe, pairing)
        return Arm(policy.name + " + pairing" * pairing, crop, batches, recipe.for_evaluation())

    def _recipe(self, policy: Policy) -> Recipe:
        """--flip is the loader's, so with it the job stores none."""
        given = {name: getattr(self.settings, name) for name in ("size", "crop", "crop_scale", "fill")}
        given |= {"flip": False} if "flip" in self.settings.model_fields_set else {}
        return Recipe.resolve(ImageOptions.parse(given | {"policy": policy}), self._seen)

    def _batches(self, recipe: Recipe, pairing: bool, seed: int) -> Iterator[Batch]:
        rng, flips = np.random.default_rng(seed), Augmenter(size=self.size, flip=self.settings.flip)
        renderer = Renderer(self._train, replace(recipe, seed=seed), self._backend, 2 * self.length.batch_size, pairing)

        def render(step: tuple[int, Copy, np.ndarray]) -> tuple[int, np.ndarray, Images]:
            epoch, shown, samples = step
            windows = cut_windows(len(samples), recipe.window(shown.paired))
            done = renderer.render(samples, windows, [shown], Images.dense)
            return epoch, samples[done.kept], done.outputs[0]

        steps = (
            (epoch, shown, samples)
            for epoch, shown in enumerate(copies_by_epoch(self.settings, self.length.epochs, pairing))
            for samples in np.array_split(rng.permutation(self._train_samples), self._steps_an_epoch)
        )
        for epoch, samples, images in ordered_map(render, steps, 1):
            if self.settings.flip:
                images = flips.apply(self._backend, images, flips.make_params(key(seed, samples, epoch), images.shapes))
            yield images.stacked(), self._train.labels[samples].astype(np.int64)

    def _train_and_test(self, arm: Arm, seed: int, advance: Advance) -> np.ndarray:
        network = self._network.fresh()
        network.head = nn.Linear(self._features, len(self.classes))
        place(network, torch_device(self._backend))
        rate = self.settings.learning_rate or (_RATE_WITH_BATCH_NORM if network.has_batch_norm else _RATE)
        optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=_WEIGHT_DECAY, fused=True)
        train(network, optimizer, arm.batches(seed), self.length.steps, advance)
        batches = rendered(self._test, arm.testing or self._plain, self._test_samples, self._backend)
        return np.concatenate(
            [mistakes(network, done.outputs[0], self._test.labels[samples[done.kept]]) for samples, done in batches]
        )


def _without_classifier(settings: EvaluateOptions, size: tuple[int, int]) -> Network:
    network = load_network(settings, size)
    if not isinstance(network.model, nn.Module):
        raise UsageError("Only a torch.nn.Module can be fine-tuned, and this model is a plain function.")
    if not network.trainable:  # the caller's own stays as it is
        network = Network(copy.deepcopy(network.model).cpu(), network.preprocessing, trainable=True)
    network.drop_classifier()
    return network
