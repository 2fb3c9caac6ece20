"""A job: for each split, everything that decides its bytes."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from augpipe.codecs.encoding import Encoding
from augpipe.errors import UsageError
from augpipe.job.plan import Plan, default_shards
from augpipe.options import JobOptions
from augpipe.policy.files import SMALL_SIDE
from augpipe.render import Copy, Recipe
from augpipe.render.recipe import native_size
from augpipe.shards.manifest import TRAIN, TRAIN_PAIRED
from augpipe.sources import Index
from augpipe.storage.blocks import BLOCK, cache_bytes

_TAR_BYTES_A_SAMPLE = 2900  # three headers, the label, the JSON and padding
_RUN_BYTES = 4 * BLOCK


class Task(NamedTuple):
    split: str
    number: int

    def __str__(self) -> str:
        return f"{self.split}-{self.number:05d}"


@dataclass(frozen=True)
class SplitJob:
    name: str
    index: Index
    recipe: Recipe
    encoding: Encoding
    copies: list[Copy]
    plan: Plan
    device: str
    native: tuple[int, int] | None
    source: str
    stamp: str

    @property
    def pairing(self) -> bool:
        return any(copy.paired for copy in self.copies)

    @property
    def tasks(self) -> list[Task]:
        return [Task(self.name, number) for number in range(self.plan.tasks)]

    @cached_property
    def options(self) -> dict[str, Any]:
        recipe, jpeg = self.recipe, self.encoding.format == "jpg"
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
            "format": self.encoding.format,
            "quality": self.encoding.quality if jpeg else None,
            "subsampling": self.encoding.subsampling if jpeg else None,
            "encoder": self.encoding.encoder if jpeg else None,
            "shards": self.plan.tasks,
            "seed": recipe.seed,
            "shuffle_run": self.plan.run,
            "device": self.device,  # the two decoders differ by a level here and there
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What must be equal for two runs to be one job."""
        index, policy = self.index, self.recipe.policy
        inputs = f"{len(index):,} samples of {int(index.images['size'].sum(dtype='i8')):,} bytes"
        return {
            "source": f"{inputs} in {len(index.classes)} classes ({index.fingerprint()})",
            "policy": f"{len(policy)} sub-policies ({_digest(policy.sub_policies)})",
            **self.options,
        }

    @cached_property
    def id(self) -> str:
        return _digest(self.identity)

    def split_of(self, copy: Copy) -> str:
        return TRAIN_PAIRED if copy.paired else self.name

    def stem(self, copy: Copy, task: int) -> str:
        # With the job's id, since wids caches shards by name alone.
        return f"{self.split_of(copy)}-{self.id}{f'-c{copy.number:02d}' if self.name == TRAIN else ''}-{task:05d}"

    def estimated_bytes(self, samples: int) -> int:
        return samples * len(self.copies) * sample_bytes(self.recipe, self.encoding)


def sample_bytes(recipe: Recipe, encoding: Encoding) -> int:
    """Typical of photographs."""
    pixels = recipe.image_bytes // 3
    if encoding.format == "png":
        return _TAR_BYTES_A_SAMPLE + int(pixels * (0.65 if recipe.grey else 1.9))
    bytes_a_pixel = 1.15 / (101.5 - encoding.quality) ** 0.5 * (1.25 if encoding.subsampling == "444" else 1)
    return _TAR_BYTES_A_SAMPLE + 600 + int(pixels * bytes_a_pixel)


def train_job(
    index: Index, options: JobOptions, device: str, source: str, stamp: str, earlier: dict[str, Any] | None = None
) -> SplitJob:
    """`earlier` is the saved record of this job, which spares looking at the images again."""
    native = (earlier["native"] and tuple(earlier["native"])) if earlier else native_size(index)
    recipe = Recipe.resolve(options, native)
    format = options.format or ("png" if max(recipe.size) <= SMALL_SIDE else "jpg")
    encoding = Encoding(format, options.quality, options.subsampling, options.encoder)
    copies = [Copy(number, number >= options.copies - options.paired_copies) for number in range(options.copies)]
    if options.shards and options.shards > len(index):
        raise UsageError(f"--shards {options.shards} is more than the source's {len(index):,} samples.")
    shards = options.shards or default_shards(len(index), sample_bytes(recipe, encoding))
    run = earlier["identity"]["shuffle_run"] if earlier else _shuffle_run(index)
    plan = Plan(len(index), shards, options.seed, run)
    return SplitJob(TRAIN, index, recipe, encoding, copies, plan, device, native, source, stamp)


def held_out_job(name: str, index: Index, train: SplitJob, source: str, stamp: str) -> SplitJob:
    plan = Plan(len(index), default_shards(len(index), sample_bytes(train.recipe, train.encoding)), None)
    recipe = train.recipe.for_evaluation()
    return SplitJob(name, index, recipe, train.encoding, [Copy(0)], plan, train.device, None, source, stamp)


def _shuffle_run(index: Index) -> int:
    """Remote archives that fit the block cache are shuffled sample by sample, as local ones are."""
    fetched = index.bytes_fetched()
    return 1 if fetched <= cache_bytes() // 2 else max(1, _RUN_BYTES * len(index) // fetched)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]
