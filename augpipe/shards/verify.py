"""Checking a dataset against its manifest."""

import io
import json
import zlib
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from PIL import Image

from augpipe.concurrency import ordered_map
from augpipe.cores import cores
from augpipe.errors import AugpipeError
from augpipe.progress import progress
from augpipe.shards.manifest import NAME, PENDING, FileRecord, Manifest, Shard
from augpipe.shards.records import label_value
from augpipe.shards.tables import read_table
from augpipe.sources.tar import tar_members
from augpipe.storage import Location, Store, open_store


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if the dataset is sound."""

    shards: int
    samples: int
    problems: dict[str, str]  # by file

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(out: Location, decode: bool = False) -> Verification:
    """Check a dataset's sizes, checksums, counts and tar structure; with `decode`, every image and JSON too.

    Damage is listed in the result. Raises AugpipeError only if `out` holds no finished dataset.
    """
    store = open_store(out)
    manifest = Manifest.read(store)
    problems = _listing_faults(store, manifest)
    with progress("Verifying", len(manifest.shards), "shards") as advance:
        for found in ordered_map(partial(_shard_faults, store, manifest, decode), manifest.shards, cores()):
            problems |= found
            advance(1)
    return Verification(len(manifest.shards), sum(shard.count for shard in manifest.shards), problems)


def _listing_faults(store: Store, manifest: Manifest) -> dict[str, str]:
    """Of the files other than shards. While a dataset grows, each may already be the next manifest's."""
    pending = Manifest.find(store, PENDING)
    replaced = {file.name for file in pending.files if not file_fault(store, file)} if pending else set()
    faults = {file.name: fault for file in manifest.files if (fault := file_fault(store, file))}
    counts = {shard.name: shard.count for shard in manifest.shards}
    if "sizes.json" not in faults and json.loads(store.read("sizes.json")) != counts:
        faults[NAME] = "its shards are not those of sizes.json"
    return {name: fault for name, fault in faults.items() if name not in replaced}


def file_fault(store: Store, file: FileRecord, checksum: bool = True) -> str | None:
    if not (entry := store.entry(file.name)):
        return "missing"
    if entry.size != file.size:
        return f"{entry.size:,} bytes instead of {file.size:,}"
    return "checksum differs" if checksum and store.sha256(file.name) != file.sha256 else None


def _shard_faults(store: Store, manifest: Manifest, decode: bool, shard: Shard) -> dict[str, str]:
    if faults := {file.name: fault for file in shard.files if (fault := file_fault(store, file))}:
        return faults
    try:
        _check_structure(store, manifest, shard, decode)
    except (AugpipeError, OSError, ValueError) as error:
        return {shard.name: str(error)}
    return {}


def _check_structure(store: Store, manifest: Manifest, shard: Shard, decode: bool) -> None:
    table, size, expected = read_table(store, shard), tuple(manifest.options["size"]), manifest.members
    with store.open(shard.name) as file:
        members = tar_members(file, shard.size, shard.name)
        samples = [list(group) for _, group in groupby(members, lambda member: member.name.partition(".")[0])]
        if not len(samples) == len(table) == shard.count:
            raise ValueError(f"{len(samples):,} samples instead of {shard.count:,}")
        for sample, (offset, length, label, crc) in zip(samples, table.tolist()):
            image, by_extension = sample[0], {m.name.partition(".")[2]: m for m in sample[: len(expected)]}
            if list(by_extension) != expected or (image.offset, image.size) != (offset, length):
                raise ValueError(f"{image.name} is not where its table says, or lacks a member")
            if not decode:
                continue
            picture, *labelled = (file.read(m.size) for m in by_extension.values() if file.seek(m.offset))
            if np.asarray(Image.open(io.BytesIO(picture))).shape[:2] != size or zlib.crc32(picture) != crc:
                raise ValueError(f"{image.name} has another size or checksum than recorded")
            labels = [*map(int, labelled[:-1]), json.loads(labelled[-1])["label"]]
            if any(found != label_value(np.asarray(label)) for found in labels):
                raise ValueError(f"{image.name} has another label than recorded")
