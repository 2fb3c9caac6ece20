"""A job's splits: those that its sources have, and those that it holds out itself."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from augpipe.errors import AugpipeError, UsageError
from augpipe.job import holdout
from augpipe.job.checksums import Checksums, duplicates
from augpipe.job.spec import SplitJob, held_out_job, train_job
from augpipe.options import JobOptions
from augpipe.policy.pairing import Partners
from augpipe.policy.randomness import key
from augpipe.shards.manifest import SPLITS, TRAIN
from augpipe.sources import Dataset, Index, ReadOptions, find_source, open_dataset
from augpipe.sources.dataset import require_samples
from augpipe.storage import Store


@dataclass(frozen=True)
class Split:
    """Some samples, and in words why they are this split and where their labels are from."""

    index: Index
    dataset: Dataset
    split_from: str
    labels_from: str

    @classmethod
    def of(cls, dataset: Dataset, name: str) -> "Split":
        return cls(dataset.splits[name], dataset, dataset.splits_from.get(name, ""), dataset.labels_from.get(name, ""))


def find_sources(source: Any, settings: JobOptions) -> dict[str, Any]:
    """By split, what `open_splits` takes. A mistyped source fails here, before anything is made."""
    further = {split: getattr(settings, split) for split in SPLITS[1:] if split not in settings.shares}
    return {TRAIN: find_source(source)} | {split: find_source(at) for split, at in further.items() if at is not None}


def open_splits(sources: dict[str, Any], settings: JobOptions, cache: Store) -> dict[str, Split]:
    """Training first. `cache` keeps whatever has to be unpacked."""
    reading = ReadOptions.of(settings)
    dataset = open_dataset(sources[TRAIN], cache, reading)
    dataset.announce()
    require_samples(dataset.train, dataset.name)
    splits = {name: Split.of(dataset, name) for name in dataset.splits}
    for name in (name for name in sources if name != TRAIN):
        other = open_dataset(sources[name], cache, reading.for_held_out(dataset.train.classes))
        other.announce()
        if len(other.splits) > 1 and name not in other.splits:
            raise UsageError(f"--{name} must be one split; {other.name} holds {', '.join(other.splits)}.")
        splits[name] = replace(Split.of(other, name if name in other.splits else TRAIN), split_from=f"--{name}")
        require_samples(splits[name].index, f"The {name} split")
        if splits[name].index.labelled and splits[name].index.target_names != dataset.train.target_names:
            theirs, ours = (", ".join(index.target_names) for index in (splits[name].index, dataset.train))
            raise AugpipeError(f"{other.name} has the numbers {theirs}, and {dataset.name} has {ours}.")
        if name == "validation" and dataset.train.labelled and not splits[name].index.labelled:
            raise AugpipeError(
                f"No labels were found for {other.name}, so it cannot validate. Give them with --labels, "
                "or store it unlabelled with --test."
            )
    for name in settings.shares.keys() & splits.keys():
        raise UsageError(f"{dataset.name} has its own {name} split. Drop --{name}, or leave that out with --exclude.")
    splits |= _held_out(splits[TRAIN], settings) if settings.shares else {}
    for name, split in splits.items():
        require_samples(split.index, f"The {name} split")
    return {name: splits[name] for name in SPLITS if name in splits}


def _held_out(whole: Split, settings: JobOptions) -> dict[str, Split]:
    """The shares, each of the whole, and what is left of training."""
    index, splits = whole.index, {}
    units, strata = duplicates(Checksums(index)), holdout.strata(index)
    units = holdout.connect(units, index.groups) if len(index.groups) else units
    left, share_left = np.arange(len(index)), 1.0
    for name, share in reversed(settings.shares.items()):  # the test split first: --validation does not move it
        held = holdout.hold_out(strata[left], units[left], share / share_left, key(settings.seed, SPLITS.index(name)))
        if not held.any():
            raise AugpipeError(
                f"Nothing of {whole.dataset.name} can be held out for --{name}: every class has to stay in "
                "training, and groups and identical images stay together."
            )
        part = replace(index.take(left[held]), rejects=[])
        splits[name] = replace(whole, index=part, split_from=f"--{name} {share:g}")
        left, share_left = left[~held], share_left - share
    return splits | {
        TRAIN: replace(whole, index=index.take(left), split_from=f"{whole.split_from}, less what is held out")
    }


def split_jobs(
    splits: dict[str, Split], settings: JobOptions, device: str, earlier: dict[str, Any] | None
) -> dict[str, SplitJob]:
    """`earlier` is as `train_job` takes it."""
    source = splits[TRAIN].dataset
    train = train_job(splits[TRAIN].index, settings, device, source.name, source.stamp, earlier)
    if train.pairing:
        Partners(train.recipe.partner, train.index.labels[: train.images])  # refuses a rule that cannot be met
    return {
        name: held_out_job(name, split.index, train, split.dataset.name, split.dataset.stamp)
        if name != TRAIN
        else train
        for name, split in splits.items()
    }
