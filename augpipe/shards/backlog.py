"""Encoded samples that wait on disk until it is known how to share them evenly among shards."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.shards.draft import Samples, ShardDraft
from augpipe.shards.manifest import Shard
from augpipe.shards.records import json_escaped, label_members, sample_keys
from augpipe.storage import Store

_FRAMED_BYTES = 8 << 20  # at a time


class Details(NamedTuple):
    """All of some samples but their images' bytes."""

    image_sizes: np.ndarray
    labels: np.ndarray
    names: Blobs
    captions: Blobs  # none at all, if the samples have none

    def after(self, count: int) -> "Details":
        texts = (column.section(min(count, column.total), column.total) for column in (self.names, self.captions))
        return Details(self.image_sizes[count:], self.labels[count:], *texts)


class Backlog:
    """The samples of one copy that are in no shard yet, and the shards that were made of the others."""

    def __init__(self, store: Store, split: str, copy: int, format: str, size: tuple[int, int]) -> None:
        self.split, self.copy, self.waiting, self.published = split, copy, 0, 0
        self.shards: list[Shard] = []
        self._store, self._format, self._size, self._digest = store, format, size, hashlib.sha256()
        self._images, self._details = store.draft("backlog"), list[Details]()

    def add(self, images: Sequence[Blobs], details: Details) -> None:
        for part in images:
            self._images.file.write(data := part.data[part.starts[0] : part.starts[-1]].data)
            self._digest.update(data)
        self._details.append(details)
        self.waiting += len(details.labels)

    def digest(self) -> str:
        """Of everything that was added, in whatever batches, if nothing has been published."""
        digest, (sizes, labels, names, captions) = self._digest.copy(), self._joined()
        for column in (sizes, labels, *names, *captions):
            digest.update(column.data)
        return digest.hexdigest()

    def publish(self, dataset_id: str, count: int, shards: int) -> None:
        """Cuts the first `count` samples into this many shards."""
        details, file = self._joined(), self._images.file
        step = max(1, int(_FRAMED_BYTES / details.image_sizes.mean()))
        file.seek(0)
        for part in np.array_split(np.arange(count), shards):
            with closing(ShardDraft(self._store, dataset_id, self.split, self.copy, len(self.shards))) as draft:
                for start in range(0, len(part), step):
                    draft.append(self._next_samples(details, part[start : start + step]))
                self.shards.append(draft.publish())
        rest = file.read(int(details.image_sizes[count:].sum()))
        file.seek(0)
        file.write(rest)
        self._details, self.waiting, self.published = (
            [details.after(count)],
            self.waiting - count,
            self.published + count,
        )

    def close(self) -> None:
        self._images.discard()

    def _joined(self) -> Details:
        sizes, labels, names, captions = zip(*self._details)
        return Details(np.concatenate(sizes), np.concatenate(labels), Blobs.join(names), Blobs.join(captions))

    def _next_samples(self, details: Details, rows: np.ndarray) -> Samples:
        starts, labels, copies = offsets(details.image_sizes[rows]), details.labels[rows], np.array([self.copy])
        images = Blobs(np.empty(starts[-1], np.uint8), starts)
        self._images.file.readinto(images.data)  # type: ignore[attr-defined]
        names = json_escaped(details.names.take(rows), bytes.decode), np.arange(len(rows))
        whole = f"[0,0,{self._size[1]},{self._size[0]}]".encode()
        members = {self._format: [images], **label_members(labels, copies, [b'"', names, b'"'], crop=[whole])}
        if details.captions.total:
            members["txt"] = [details.captions.take(rows)]
        return Samples.of(sample_keys(self.split, copies, self.published + rows), members, labels, labels)
