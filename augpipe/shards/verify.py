"""Checking a dataset against its manifest."""

import io
import json
import zlib
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from PIL import Image

from augpipe.concurrency import cores, ordered_map
from augpipe.errors import AugpipeError
from augpipe.progress import progress
from augpipe.shards.manifest import FileRecord, Manifest, Shard
from augpipe.shards.tables import read_table
from augpipe.sources.tar import tar_members
from augpipe.storage import Location, Store, open_store


@dataclass(frozen=True)
class Verification:
    shards: int
    samples: int
    problems: dict[str, str]  # by file

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(out: Location, decode: bool = False) -> Verification:
    """Sizes, checksums, counts and structure; with `decode`, every image and JSON too."""
    store = open_store(out)
    manifest = Manifest.read(store)
    problems = {file.name: fault for file in manifest.files if (fault := file_fault(store, file))}
    with progress("Verifying", len(manifest.shards), "shards") as advance:
        for found in ordered_map(partial(_shard_faults, store, manifest, decode), manifest.shards, cores()):
            problems |= found
            advance(1)
    listed = json.loads(store.read("sizes.json")) if "sizes.json" not in problems else None
    if listed is not None and listed != {shard.name: shard.count for shard in manifest.shards}:
        problems["manifest.json"] = "its shards are not those of sizes.json"
    return Verification(len(manifest.shards), sum(shard.count for shard in manifest.shards), problems)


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
    table, size = read_table(store, shard), tuple(manifest.options["size"])
    with store.open(shard.name) as file:
        members = tar_members(file, shard.size, shard.name)
        samples = [list(group) for _, group in groupby(members, lambda member: member.name.partition(".")[0])]
        if not len(samples) == len(table) == shard.count:
            raise ValueError(f"{len(samples):,} samples instead of {shard.count:,}")
        for sample, (offset, length, label, crc) in zip(samples, table.tolist()):
            image = sample[0]
            extensions = [member.name.partition(".")[2] for member in sample[:3]]
            if extensions != [manifest.options["format"], "cls", "json"] or (image.offset, image.size) != (
                offset,
                length,
            ):
                raise ValueError(f"{image.name} is not where its table says, or lacks a member")
            if not decode:
                continue
            picture, cls, record = (file.read(member.size) for member in sample[:3] if file.seek(member.offset))
            decoded = np.asarray(Image.open(io.BytesIO(picture)))
            if (decoded.shape[:2], zlib.crc32(picture), int(cls), json.loads(record)["label"]) != (
                size,
                crc,
                label,
                label,
            ):
                raise ValueError(f"{image.name} has another size, checksum or label than recorded")
