"""Does a policy pay? Train with it and without, and see."""

import os
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from augpipe.errors import UsageError
from augpipe.options import EvaluateOptions
from augpipe.options.keywords import EvaluateKeywords
from augpipe.options.signatures import takes
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.files import SMALL_SIDE
from augpipe.progress import log
from augpipe.render.recipe import USUAL_SIZE
from augpipe.render.survey import survey
from augpipe.search.outcomes import Outcome, compare
from augpipe.search.trainers import FineTuner, ScratchTrainer, Trainer
from augpipe.search.workbench import torch_backend
from augpipe.sources import ReadOptions, Source, temporary_dataset
from augpipe.storage import Location

__all__ = ["Outcome", "evaluate"]


@takes(EvaluateOptions)
def evaluate(
    train: Source,
    test: Source,
    policies: Sequence[PolicyLike] = (),
    *,
    datasets: Sequence[Location] = (),
    **options: Unpack[EvaluateKeywords],
) -> list[Outcome]:
    """Train a model on `train` in several ways, and return each one's error on `test`.

    The ways are: with no policy, with each of `policies`, and from each of `datasets`, which were materialized from
    `train`. Photos fine-tune a pretrained model; images up to 64 px train a small network from scratch.
    """
    settings = EvaluateOptions.parse(options)
    policies = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    lengths = {Policy.load(policy).training.epochs for policy in policies} - {None}  # a mistyped one fails early
    if len(lengths) > 1 and not (settings.epochs or settings.steps):
        raise UsageError("These policies were made for different lengths. Give --epochs or --steps.")
    if isinstance(train, str | os.PathLike) and os.path.exists(os.path.join(train, "manifest.json")):
        raise UsageError(f"{train} is materialized. Give it with --dataset, and its source as TRAIN, to compare them.")
    backend, reading = torch_backend(settings.device), ReadOptions.of(settings)
    with (
        backend.activate(),
        temporary_dataset(train, reading) as training,
        temporary_dataset(test, reading.for_held_out(training.train.classes)) as testing,
    ):
        held_out = testing.splits.get("test") or testing.splits.get("validation") or testing.train
        if held_out.rejects:
            log.warning("%d test samples are left out, such as %s: %s", len(held_out.rejects), *held_out.rejects[0])
        seen = survey(training.train, settings.levels)
        settings = settings.with_model(small=max(settings.size or seen.size or USUAL_SIZE) <= SMALL_SIDE)
        kind = ScratchTrainer if settings.model == "scratch" else FineTuner
        trainer = kind(training.train, held_out, seen, settings, backend, lengths.pop() if lengths else None)
        return _compare_arms(trainer, policies, datasets)


def _compare_arms(trainer: Trainer, policies: Sequence[PolicyLike], datasets: Sequence[Location]) -> list[Outcome]:
    settings, loaded = trainer.settings, [Policy.load(policy, max(trainer.size)) for policy in policies]
    arms = [
        trainer.arm(policy, pairing)
        for policy in (Policy.load(None), *(policy for policy in loaded if policy.name != "none"))
        for pairing in ((False, True) if settings.pairing else (False,))
    ]
    arms += [trainer.stored_arm(out) for out in datasets]
    log.info("Each training: %s.", trainer.description)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    wrong = [np.array([trainer.mistakes(arm, seed) for seed in seeds]) for arm in arms]
    return [compare(arm.name, mistakes, wrong[0], arm.crop) for arm, mistakes in zip(arms, wrong)]
