"""What `materialize` returns: how it read the source, and what it wrote."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from augpipe.job.spec import SplitJob
from augpipe.job.splits import Split
from augpipe.options import JobOptions
from augpipe.shards.manifest import TRAIN


@dataclass(frozen=True)
class Result:
    """What `materialize` understood and did. A dry run gives the first part, and zero for the rest."""

    out: str
    dry_run: bool
    device: str
    classes: list[str] = field(repr=False)
    # For each split: its `images`, `samples_a_copy`, images `by_class`, and in words `split_from` and `labels_from`.
    splits: dict[str, dict[str, Any]] = field(repr=False)
    ignored: dict[str, int]  # kinds of file that were not used, and how many
    notes: list[str]
    size: tuple[int, int]
    crop: str
    format: str
    policy: str
    copies: int
    estimated_bytes: int  # of the whole dataset
    leaks: list[dict[str, Any]] = field(repr=False)  # as in leaks.jsonl

    complete: bool = False  # not while other ranks have work left
    images: int = 0  # written by this run
    samples: int = 0  # in the whole dataset, once it is complete; likewise the next three
    shards: int = 0
    bytes: int = 0
    rejects: int = 0
    seconds: float = 0.0
    images_per_second: float = 0.0  # from the first batch's start to the last shard's publication
    stages: dict[str, float] = field(default_factory=dict)  # seconds that threads were busy in each
    bottleneck: str | None = None


def understood(out: str, splits: Mapping[str, Split], jobs: Mapping[str, SplitJob], remarks: list[str]) -> Result:
    """The result of a dry run, before the search for leaks."""
    train, datasets = jobs[TRAIN], {id(split.dataset): split.dataset for split in splits.values()}.values()
    return Result(
        out=out,
        dry_run=True,
        device=train.device,
        classes=train.index.classes,
        splits={name: _split_summary(split, jobs[name]) for name, split in splits.items()},
        ignored=dict(sum((Counter(dataset.skipped) for dataset in datasets), Counter())),
        notes=[*dict.fromkeys(note for dataset in datasets for note in dataset.notes), *remarks],
        size=train.recipe.size,
        crop=train.recipe.crop,
        format=train.encoding.format,
        policy=train.recipe.policy.name,
        copies=len(train.copies),
        estimated_bytes=sum(len(job.index) * len(job.copies) * job.sample_bytes for job in jobs.values()),
        leaks=[],
    )


def _split_summary(split: Split, job: SplitJob) -> dict[str, Any]:
    index = split.index
    labels = index.targets.ravel().astype(np.int64) if index.target == "labels" else index.labels
    counts = np.bincount(labels[labels >= 0], minlength=len(index.classes))
    return {
        "images": len(index),
        "samples_a_copy": len(job.index),
        "by_class": dict(zip(index.classes, counts.tolist())),
        "split_from": split.split_from,
        "labels_from": split.labels_from,
    }


def choices(train: SplitJob) -> list[str]:
    """In words, what the job chose where the options left it open."""
    recipe, shared = train.recipe, train.survey.size
    seen = f"The images are all {shared[0]}x{shared[1]}" if shared else "The images differ in size"
    said = [f"{seen}. Storing {recipe.size[0]}x{recipe.size[1]} {train.encoding.format}, with crop {recipe.crop}."]
    if recipe.levels:
        said.append("Levels {:g} to {:g} become 0 to 255; --levels LOW:HIGH sets that.".format(*recipe.levels))
    if train.repeats is not None:
        said.append(
            f"Balancing adds {len(train.repeats):,} views of the rarer classes to each copy's {train.images:,}."
        )
    return said


def warnings(train: SplitJob, settings: JobOptions, splits: Mapping[str, Split]) -> list[str]:
    """In words, what is allowed but may not be meant."""
    said = []
    if all(copy.paired for copy in train.copies):
        said.append("Every copy is paired. Training has to end on plain copies; lower --pairing to get some.")
    for name, share in settings.shares.items():
        got = len(splits[name].index) / sum(len(splits[split].index) for split in (TRAIN, *settings.shares))
        if abs(got - share) > share / 4:
            said.append(
                f"The {name} split got {got:.0%} of the images, not {share:.0%}: groups and identical images stay "
                "together, and every class stays in training."
            )
    return said
