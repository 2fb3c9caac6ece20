"""Images of a held-out split that are in training too, byte for byte."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.job.checksums import Checksums, identical
from augpipe.job.spec import SplitJob
from augpipe.shards.manifest import TRAIN
from augpipe.shards.records import label_value
from augpipe.sources import Index
from augpipe.spacing import evenly_spaced
from augpipe.text import readable

_MOST_SHARE = 0.1
# Where a tenth has leaked, fewer than 3 of 128 images show it once in 7,000 times.
_PROBES, _SUSPICIOUS = 128, 3
_LISTED = 10


class Leak(NamedTuple):
    """A held-out image, and the first training image with the same bytes."""

    split: str
    source: str
    label: Any  # a class's name, a list of them, or numbers; None for no label
    train_source: str
    train_label: Any

    def __str__(self) -> str:
        return f"{self.source} ({self.label}) is {self.train_source} ({self.train_label})"


class Leaks(NamedTuple):
    """What a search for leaks found."""

    found: list[Leak]
    complete: bool  # False if only some images of a large split were looked for

    def summary(self, jobs: Mapping[str, SplitJob]) -> list[str]:
        """A sentence for each split that has any."""
        return [
            f"{len(found):,}{'' if self.complete else ' or more'} of {len(jobs[split].index):,} {split} images are "
            f"in training too, byte for byte, {sum(leak.label != leak.train_label for leak in found):,} of them "
            "under another label."
            for split, found in self._by_split().items()
        ]

    def require_few(self, jobs: Mapping[str, SplitJob]) -> None:
        for (split, found), sentence in zip(self._by_split().items(), self.summary(jobs)):
            if len(found) > _MOST_SHARE * len(jobs[split].index):
                listed = "".join(f"\n  {leak}" for leak in found[:_LISTED])
                raise AugpipeError(
                    f"{sentence} That is over a tenth, so scores on it would mislead:{listed}\n"
                    "Remove them from one side, or go on with --allow-leaks. Adding --dry-run --json lists them all."
                )

    def to_bytes(self) -> bytes:
        return "".join(f"{json.dumps(leak._asdict())}\n" for leak in self.found).encode()

    def _by_split(self) -> dict[str, list[Leak]]:
        by_split: dict[str, list[Leak]] = {}
        for leak in self.found:
            by_split.setdefault(leak.split, []).append(leak)
        return by_split


def find_leaks(jobs: Mapping[str, SplitJob], checksums: Mapping[str, Checksums], thorough: bool) -> Leaks:
    """Unless `thorough`, a split that would be slow to compare is compared whole only if a probe finds several."""
    train, found, complete = checksums[TRAIN], list[Leak](), True
    train_sizes = train.sizes[: jobs[TRAIN].images]

    def of_equal_size(split: str, samples: np.ndarray) -> list[tuple[Checksums, np.ndarray]]:
        sizes = checksums[split].sizes[samples]
        in_train = np.flatnonzero(np.isin(train_sizes, sizes[sizes > 0]))
        return [(train, in_train), (checksums[split], samples[np.isin(sizes, train_sizes[in_train])])]

    for split, job in jobs.items():
        if split == TRAIN or job.held_out_of_train:  # which kept identical images on one side
            continue
        candidates = of_equal_size(split, np.arange(len(job.index)))
        if not thorough and not all(source.is_quick(samples) for source, samples in candidates):
            probed = _compare(split, of_equal_size(split, evenly_spaced(len(job.index), _PROBES)))
            if len(job.index) <= _PROBES or len(probed) < _SUSPICIOUS:
                found, complete = found + probed, complete and len(job.index) <= _PROBES
                continue
        found += _compare(split, candidates)
    return Leaks(found, complete)


def _compare(split: str, candidates: list[tuple[Checksums, np.ndarray]]) -> list[Leak]:
    (train, in_train), (held_out, in_split) = candidates
    train_contents, contents = np.split(identical(candidates), [len(in_train)])
    distinct, firsts = np.unique(train_contents, return_index=True)
    leaked = np.isin(contents, distinct)
    twins = in_train[firsts[np.searchsorted(distinct, contents[leaked])]]
    return [
        Leak(split, *_described(held_out.index, sample), *_described(train.index, twin))
        for sample, twin in zip(in_split[leaked].tolist(), twins.tolist())
    ]


def _described(index: Index, sample: int) -> tuple[str, Any]:
    label: Any = None
    if len(index.targets):
        label = label_value(index.targets[sample])
        label = [index.classes[number] for number in label if number >= 0] if index.target == "labels" else label
    elif index.labels[sample] >= 0:
        label = index.classes[index.labels[sample]]
    return readable(index.name(sample)), label
