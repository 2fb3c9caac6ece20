"""Does a policy pay? Train a small network with it, and see."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean, stdev
from typing import NamedTuple, Unpack

import numpy as np
import torch

from augpipe.augmenter import Augmenter
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.backend import Backend
from augpipe.loading.loader import Loader
from augpipe.options import EvaluateOptions
from augpipe.options.keywords import EvaluateKeywords
from augpipe.options.signatures import takes
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.files import SMALL_SIDE
from augpipe.policy.randomness import Purpose, below, key, uniform
from augpipe.policy.schedule import paired_copies
from augpipe.progress import log, progress
from augpipe.render.survey import survey
from augpipe.search.data import LabelledImages, load_images
from augpipe.search.training import Batch, error_rate, shuffled_batches, train_small_net
from augpipe.search.workbench import torch_backend
from augpipe.sources import ReadOptions, Source, temporary_dataset
from augpipe.storage import Location

Feed = Callable[[int], Iterator[Batch]]  # a seed's batches, for a whole training


class Outcome(NamedTuple):
    """The test errors of one way to train."""

    arm: str
    errors: list[float]  # test error in percent, for each seed

    @property
    def mean(self) -> float:
        """Over the seeds."""
        return fmean(self.errors)

    @property
    def spread(self) -> float | None:
        """The standard deviation over the seeds; None with one."""
        return stdev(self.errors) if len(self.errors) > 1 else None


@takes(EvaluateOptions)
def evaluate(
    train: Source,
    test: Source,
    policies: Sequence[PolicyLike] = (),
    *,
    datasets: Sequence[Location] = (),
    **options: Unpack[EvaluateKeywords],
) -> list[Outcome]:
    """Train a small network on `train` in several ways, and return each one's error on `test`.

    The ways are: with no policy, with each of `policies`, and from each of `datasets`, which were materialized from
    `train`.
    """
    settings = EvaluateOptions.parse(options)
    policies = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    for policy in policies:
        Policy.load(policy)  # a mistyped one fails before any training
    if isinstance(train, str | os.PathLike) and os.path.exists(os.path.join(train, "manifest.json")):
        raise UsageError(f"{train} is materialized. Give it with --dataset, and its source as TRAIN, to compare them.")
    backend = torch_backend(settings.device)
    with backend.activate():
        training, testing = load_sets(train, test, settings, backend)
        loaded = [Policy.load(policy, max(training.size)) for policy in policies]
        arms: list[tuple[str, Feed]] = [
            (policy.name + " + pairing" * pairing, partial(augmented_batches, training, policy, pairing, settings))
            for policy in (Policy.load(None), *(policy for policy in loaded if policy.name != "none"))
            for pairing in ((False, True) if settings.pairing else (False,))
        ]
        arms += [(os.path.basename(os.path.normpath(out)), _stored_feed(out, training, settings)) for out in datasets]
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return [
            Outcome(arm, [error_after(arm, feed, seed, training, testing, settings) for seed in seeds])
            for arm, feed in arms
        ]


def load_sets(
    train: Source, test: Source, settings: EvaluateOptions, backend: Backend
) -> tuple[LabelledImages, LabelledImages]:
    rng = np.random.default_rng(0)
    with temporary_dataset(train, ReadOptions.of(settings)) as dataset:
        seen = survey(dataset.train, settings.levels)
        native = seen.size
        size = settings.size or (native if native and max(native) <= SMALL_SIDE else (SMALL_SIDE, SMALL_SIDE))
        training = load_images(dataset.train, size, seen, settings.max_images, backend, rng)
    with temporary_dataset(test, ReadOptions.of(settings).for_held_out(training.classes)) as dataset:
        index = dataset.splits.get("test") or dataset.splits.get("validation") or dataset.train
        if index.rejects:
            log.warning("%d test samples are left out, such as %s: %s", len(index.rejects), *index.rejects[0])
        return training, load_images(index, size, seen, settings.max_images, backend, rng)


def error_after(
    arm: str, feed: Feed, seed: int, training: LabelledImages, testing: LabelledImages, settings: EvaluateOptions
) -> float:
    torch.manual_seed(seed)
    steps = settings.epochs * max(1, len(training) // settings.batch_size)
    with progress(f"{arm}, seed {seed}", steps, "steps") as advance:
        net = train_small_net(feed(seed), steps, len(training.classes), settings.width, training.device, advance)
    return round(100 * error_rate(net, testing), 2)


def augmented_batches(
    data: LabelledImages, policy: Policy, pairing: bool, settings: EvaluateOptions, seed: int
) -> Iterator[Batch]:
    """What `stream` would yield from such a dataset: a stored copy is a draw that comes round again."""
    stored, online = Augmenter(policy), Augmenter(size=data.size, crop="pad", flip=settings.flip)
    schedule = settings.schedule
    rng = np.random.default_rng(seed)
    for epoch in range(settings.epochs):
        paired = pairing and schedule.is_paired(epoch, settings.epochs)
        copy = schedule.turn(epoch, settings.epochs) if pairing else epoch
        if settings.copies:
            with_pairs = paired_copies(settings.copies, settings.pairing) if pairing else 0
            copy %= with_pairs if paired else settings.copies - with_pairs
        for chosen in shuffled_batches(len(data), settings.batch_size, rng):
            keys = key(seed, chosen, copy, paired)
            if paired:
                partners = (chosen + 1 + below(uniform(keys, Purpose.PARTNER, 1)[:, 0], len(data) - 1)) % len(data)
                both, own = np.concatenate([chosen, partners]), np.arange(len(chosen))
                images = data.augmented(both, stored, np.append(keys, key(keys)), own=own, partners=own + len(own))
            else:
                images = data.augmented(chosen, stored, keys)
            params = online.make_params(key(seed, chosen, epoch), images.shapes)
            yield online.apply(data.backend, images, params).stacked(), data.labels[chosen]


def _stored_feed(out: Location, training: LabelledImages, settings: EvaluateOptions) -> Feed:
    loader = partial(
        Loader,
        out,
        epochs=settings.epochs,
        batch_size=min(settings.batch_size, len(training)),
        size=training.size,
        crop="pad",
        flip=settings.flip,
        drop_last=True,
        device=settings.device,
    )
    stored = loader()
    if stored.classes != training.classes or not len(training) <= stored.samples < len(training) + settings.batch_size:
        raise AugpipeError(
            f"{out} has {stored.samples:,} samples in {len(stored.classes)} classes, and TRAIN {len(training):,} in "
            f"{len(training.classes)}. It must be made from TRAIN, with --max-images high enough to use all of it."
        )

    def feed(seed: int) -> Iterator[Batch]:
        batches = loader(seed=seed)
        return (batch for epoch in range(settings.epochs) for batch in batches.epoch(epoch))

    return feed
