"""One shard, from its first samples to its publication."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.checksums import checksums
from augpipe.kernels.text import Field, compose
from augpipe.shards.manifest import FileRecord, Shard
from augpipe.shards.tables import table_bytes
from augpipe.shards.tar import END_OF_ARCHIVE, Framed, frame
from augpipe.storage import Store


class Samples(NamedTuple):
    """Ready to be appended to a shard."""

    keys: Blobs
    extensions: tuple[str, ...]  # the image's first
    framed: Framed
    labels: np.ndarray
    crcs: np.ndarray

    @classmethod
    def of(cls, keys: Blobs, members: Mapping[str, Blobs], labels: np.ndarray) -> "Samples":
        return cls(
            keys,
            tuple(members),
            frame(keys, {k: [v] for k, v in members.items()}),
            labels,
            checksums(next(iter(members.values()))),
        )

    def section(self, start: int, stop: int) -> "Samples":
        records, places, sizes = self.framed
        framed = Framed(records.section(start, stop), places[start:stop], sizes[start:stop])
        return Samples(
            self.keys.section(start, stop), self.extensions, framed, self.labels[start:stop], self.crcs[start:stop]
        )


class ShardDraft:
    def __init__(self, store: Store, stem: str, split: str, copy: int) -> None:
        self._store, self._stem, self._split, self._copy = store, stem, split, copy
        self._draft, self._digest, self._size = store.draft(f"{stem}.tar"), hashlib.sha256(), 0
        self._parts: list[Samples] = []

    def append(self, samples: Samples) -> None:
        (data, starts), places, sizes = samples.framed
        # Kept without its bytes, with offsets from the start of the shard.
        places = places + (starts[:-1] - starts[0] + self._size)[:, None]
        self._parts.append(
            samples._replace(keys=Blobs.join([samples.keys]), framed=Framed(Blobs.of([]), places, sizes))
        )
        self._write(data[starts[0] : starts[-1]].data)

    def publish(self, healthy: set[FileRecord]) -> Shard | None:
        """None if it has no samples. Files that are there and `healthy` are left as they are."""
        if not self._parts:
            return None
        self._write(END_OF_ARCHIVE)
        places, sizes = (np.concatenate([part.framed[field] for part in self._parts]) for field in (1, 2))
        labels, crcs = (np.concatenate([part[field] for part in self._parts]) for field in (3, 4))
        table = table_bytes(places[:, 0], sizes[:, 0], labels, crcs, labels)
        extras = {f"{self._stem}.idx": self._dali_index(places, sizes), f"tables/{self._stem}.npy": table}
        idx, stored_table = (stored(name, data) for name, data in extras.items())
        digest = self._digest.hexdigest()
        shard = Shard(f"{self._stem}.tar", self._split, self._copy, len(labels), self._size, digest, idx, stored_table)
        for file in (file for file in shard.files if file not in healthy):
            if file.name in extras:
                self._store.write(file.name, extras[file.name])
            else:
                self._draft.publish()
        return shard

    def discard(self) -> None:
        self._draft.discard()

    def _write(self, data: bytes | memoryview) -> None:
        self._digest.update(data)
        self._size += self._draft.file.write(data)

    def _dali_index(self, places: np.ndarray, sizes: np.ndarray) -> bytes:
        keys = Blobs.join(part.keys for part in self._parts), np.arange(len(places))
        fields: list[Field] = []
        for column, extension in enumerate(name.encode() for name in self._parts[0].extensions):
            fields += [extension + b" ", places[:, column], b" ", sizes[:, column], b" ", keys, b"." + extension, b" "]
        return b"v1.2 %d\n" % len(places) + compose((len(places),), [*fields[:-1], b"\n"]).data.tobytes()


def stored(name: str, data: bytes) -> FileRecord:
    return FileRecord(name, len(data), hashlib.sha256(data).hexdigest())
