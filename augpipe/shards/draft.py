"""One shard, from its first samples to its publication."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.checksums import checksums
from augpipe.kernels.text import Field, compose
from augpipe.shards.manifest import SPLITS, TRAIN, TRAIN_PAIRED, FileRecord, Shard
from augpipe.shards.tables import table_bytes
from augpipe.shards.tar import END_OF_ARCHIVE, content_offsets, frame
from augpipe.storage import Store

SHARD_FILE = re.compile(
    rf"(tables/)?({'|'.join(SPLITS)}|{TRAIN_PAIRED})-[0-9a-f]{{10}}(-c\d+)?-\d{{5,}}\.(tar|idx|npy)"
)


class Samples(NamedTuple):
    """Samples that are ready to be appended to a shard."""

    keys: Blobs
    members: Mapping[str, Sequence[Blobs]]  # as `frame` takes them, the image first
    sizes: np.ndarray
    labels: np.ndarray
    partner_labels: np.ndarray

    @classmethod
    def of(
        cls, keys: Blobs, members: Mapping[str, Sequence[Blobs]], labels: np.ndarray, partner_labels: np.ndarray
    ) -> "Samples":
        sizes = np.column_stack([np.concatenate([part.sizes for part in parts]) for parts in members.values()])
        return cls(keys, members, sizes, labels, partner_labels)

    def section(self, start: int, stop: int) -> "Samples":
        members = {extension: list(_section(parts, start, stop)) for extension, parts in self.members.items()}
        return Samples(self.keys.section(start, stop), members, *(column[start:stop] for column in self[2:]))


def _section(parts: Sequence[Blobs], start: int, stop: int) -> Iterator[Blobs]:
    for part in parts:
        if stop > 0 and start < part.total:
            yield part.section(max(start, 0), stop)
        start, stop = start - part.total, stop - part.total


class ShardDraft:
    """A shard that is being written. Readers see nothing of it until it is published."""

    def __init__(self, store: Store, dataset_id: str, split: str, copy: int, number: int) -> None:
        self._store, self._split, self._copy = store, split, copy
        # The id is in the name because wids caches shards by their names alone.
        self._stem = f"{split}-{dataset_id}{f'-c{copy:02d}' if split.startswith(TRAIN) else ''}-{number:05d}"
        self._draft, self._digest, self._size = store.draft(f"{self._stem}.tar"), hashlib.sha256(), 0
        self._parts: list[Samples] = []  # without their members' contents
        self._crcs: list[np.ndarray] = []

    @property
    def empty(self) -> bool:
        return not self._parts

    def append(self, samples: Samples) -> None:
        """Framing them only now keeps the images in the processor's cache from their CRC to the file."""
        self._crcs += map(checksums, next(iter(samples.members.values())))
        self._write(frame(samples.keys, samples.members, samples.sizes).data)
        self._parts.append(samples._replace(members=dict.fromkeys(samples.members, ())))

    def publish(self, sound: Collection[FileRecord] = ()) -> Shard:
        """It must have samples. Files that are already there and `sound` are left as they are."""
        self._write(END_OF_ARCHIVE)
        sizes, labels, partner_labels = map(np.concatenate, zip(*(part[2:] for part in self._parts)))
        offsets, crcs = content_offsets(sizes), np.concatenate(self._crcs)
        indexes = {
            f"{self._stem}.idx": self._dali_index(offsets, sizes),
            f"tables/{self._stem}.npy": table_bytes(offsets[:, 0], sizes[:, 0], labels, crcs, partner_labels),
        }
        idx, table = (FileRecord.of(name, data) for name, data in indexes.items())
        digest = self._digest.hexdigest()
        shard = Shard(f"{self._stem}.tar", self._split, self._copy, len(sizes), self._size, digest, idx, table)
        for file in (file for file in shard.files if file not in sound):
            if file.name in indexes:
                self._store.write(file.name, indexes[file.name])
            else:
                self._draft.publish()
        return shard

    def close(self) -> None:
        """Frees the draft, published or not."""
        self._draft.discard()

    def _write(self, data: bytes | memoryview) -> None:
        self._digest.update(data)
        self._size += len(data)
        self._draft.append(data)

    def _dali_index(self, offsets: np.ndarray, sizes: np.ndarray) -> bytes:
        keys = Blobs.join(part.keys for part in self._parts), np.arange(len(sizes))
        fields: list[Field] = []
        for column, extension in enumerate(name.encode() for name in self._parts[0].members):
            fields += [extension + b" ", offsets[:, column], b" ", sizes[:, column], b" ", keys, b"." + extension, b" "]
        return b"v1.2 %d\n" % len(sizes) + compose((len(sizes),), [*fields[:-1], b"\n"]).data.tobytes()
