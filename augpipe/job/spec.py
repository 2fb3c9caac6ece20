"""A job: for each split, everything that decides its bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from augpipe.codecs.encoding import Encoding
from augpipe.errors import AugpipeError, UsageError
from augpipe.job.balance import repeats, worth_repeating
from augpipe.job.plan import Plan
from augpipe.options import JobOptions
from augpipe.policy.crops import BLACK, USUAL_SCALE
from augpipe.render import Copy, Recipe
from augpipe.render.survey import Survey, survey
from augpipe.shards.encodings import choose_encoding, encoding_options
from augpipe.shards.manifest import TRAIN, TRAIN_PAIRED
from augpipe.shards.sizing import default_shards, sample_bytes
from augpipe.sources import Index
from augpipe.storage.blocks import BLOCK, cache_bytes

_RUN_BYTES = 4 * BLOCK
_ROUND_COPIES = 64  # each is an open file, in the task being written and in the one being published
_ROUND_BYTES = 512 << 20  # of the smallest batch's outputs


class Task(NamedTuple):
    """The unit of work and of resuming: it writes one shard of each copy of a round."""

    split: str
    number: int
    round: int = 0

    def __str__(self) -> str:
        return f"{self.split}-{self.number:05d}" + (f"-round{self.round}" if self.round else "")


@dataclass(frozen=True)
class SplitJob:
    """How one split is made."""

    name: str
    index: Index  # the source's images, and after them their `repeats`
    recipe: Recipe
    encoding: Encoding
    plan: Plan
    device: str
    source: str
    stamp: str  # the source's, which changes when a file is touched
    survey: Survey
    rounds: list[list[Copy]] = field(default_factory=lambda: [[Copy(0)]])  # the copies made in each pass over it
    repeats: np.ndarray | None = None  # the images that are shown again, if classes are balanced
    shares: Mapping[str, float] = field(default_factory=dict)  # the splits that were held out of training
    id: str = "0" * 10  # in its shards' names; `identity.settle` gives it one

    @cached_property
    def copies(self) -> list[Copy]:
        return [copy for copies in self.rounds for copy in copies]

    @property
    def pairing(self) -> bool:
        return any(copy.paired for copy in self.copies)

    @property
    def window(self) -> int:
        """How many neighbours are rendered together, to be each other's partners."""
        return self.recipe.window(self.pairing)

    @property
    def round_copies(self) -> int:
        return max(map(len, self.rounds))

    @property
    def images(self) -> int:
        """How many of the index's samples are not repeats."""
        return len(self.index) - (0 if self.repeats is None else len(self.repeats))

    @property
    def originals(self) -> np.ndarray | None:
        """For each sample the image that it shows, if some are repeats."""
        return None if self.repeats is None else np.append(np.arange(self.images), self.repeats)

    @property
    def held_out_of_train(self) -> bool:
        return self.name in self.shares

    @property
    def tasks(self) -> list[Task]:
        return tasks_of(self.name, self.plan.tasks, len(self.rounds))

    @property
    def sample_bytes(self) -> int:
        return sample_bytes(self.recipe.size, self.recipe.grey, self.encoding)

    @property
    def options(self) -> dict[str, Any]:
        """As the manifest states them."""
        recipe = self.recipe
        if_used = {
            "fill": recipe.fill != BLACK and (recipe.fill if isinstance(recipe.fill, str) else list(recipe.fill)),
            "crop_scale": recipe.crop_scale != USUAL_SCALE and list(recipe.crop_scale),
            "levels": recipe.levels and list(recipe.levels),
            "target": self.index.target != "class" and self.index.target,
            "target_names": self.index.target_names,
            "balance": self.repeats is not None,
            **{f"{split}_share": share for split, share in self.shares.items()},
        }
        return {
            "copies": len(self.copies),
            "paired_copies": sum(copy.paired for copy in self.copies),
            "partner": recipe.partner,
            "patch": recipe.patch,
            "size": list(recipe.size),
            "crop": recipe.crop,
            "flip": recipe.flip,
            "grey": recipe.grey,
            "background": list(recipe.background),
            **encoding_options(self.encoding),
            "shards": self.plan.tasks,
            "seed": recipe.seed,
            "shuffle_run": self.plan.run,
            "device": self.device,  # the two decoders differ by a level here and there
            **{name: value for name, value in if_used.items() if value},
        }

    def split_of(self, copy: Copy) -> str:
        return TRAIN_PAIRED if copy.paired else self.name

    def output_bytes(self, pixels_on_host: bool) -> int:
        """One output's memory until it is written: its file, the encoder's copy of that, and perhaps its pixels."""
        return 2 * self.sample_bytes + pixels_on_host * self.recipe.image_bytes

    def outputs(self, task: Task) -> int:
        """How many images the task writes, if none is rejected."""
        return self.plan.size(task.number) * len(self.rounds[task.round])

    def with_copies(self, total: int, paired: int, begun: list[list[Copy]]) -> "SplitJob":
        """The rounds that were `begun`, then new ones for the copies still lacking, of which the last are paired."""
        had = [copy for copies in begun for copy in copies]
        first_paired = total - paired + sum(copy.paired for copy in had)
        new = [Copy(number, number >= first_paired) for number in range(len(had), total)]
        smallest_batch = self.recipe.window(paired > 0) * self.output_bytes(pixels_on_host=True)
        count = -(-len(new) // max(1, min(_ROUND_COPIES, _ROUND_BYTES // smallest_batch)))
        rounds = [new[len(new) * n // count : len(new) * (n + 1) // count] for n in range(count)]
        return replace(self, rounds=begun + rounds)


def tasks_of(split: str, shards: int, rounds: int) -> list[Task]:
    return [Task(split, number, round) for round in range(rounds) for number in range(shards)]


def train_job(
    index: Index, options: JobOptions, device: str, source: str, stamp: str, earlier: dict[str, Any] | None = None
) -> SplitJob:
    """`earlier` is the record of an earlier run, whose choices stand where the options leave one open."""
    recorded = earlier["options"] if earlier else {}
    if earlier:
        saved = earlier["native"], options.levels or recorded.get("levels")
        found = Survey(*(value and tuple(value) for value in saved))
    else:
        found = survey(index, options.levels)
    recipe = Recipe.resolve(options, found)
    encoding = choose_encoding(options, recipe.size, device)
    encoding = replace(encoding, encoder=options.encoder or recorded.get("encoder") or encoding.encoder)
    again = None
    if options.balance:
        if not index.labelled:
            raise AugpipeError(f"--balance needs classes, and no labels were found for {source}.")
        again = repeats(index.labels, worth_repeating(index, recipe), options.seed)
        index = index.take(np.append(np.arange(len(index)), again))
    if options.shards and options.shards > len(index):
        raise UsageError(f"--shards {options.shards} is more than the source's {len(index):,} samples.")
    shards = options.shards or default_shards(len(index), sample_bytes(recipe.size, recipe.grey, encoding))
    plan = Plan(len(index), shards, options.seed, recorded.get("shuffle_run") or _shuffle_run(index))
    job = SplitJob(TRAIN, index, recipe, encoding, plan, device, source, stamp, found, [], again, options.shares)
    return job.with_copies(options.copies, options.paired_copies, [])


def held_out_job(name: str, index: Index, train: SplitJob, source: str, stamp: str) -> SplitJob:
    plan, recipe = Plan(len(index), default_shards(len(index), train.sample_bytes), None), train.recipe.for_evaluation()
    shares = {split: share for split, share in train.shares.items() if split == name}
    return SplitJob(name, index, recipe, train.encoding, plan, train.device, source, stamp, train.survey, shares=shares)


def _shuffle_run(index: Index) -> int:
    """Remote archives that fit the block cache are shuffled sample by sample, as local ones are."""
    fetched = index.bytes_fetched()
    return 1 if fetched <= cache_bytes() // 2 else max(1, _RUN_BYTES * len(index) // fetched)
