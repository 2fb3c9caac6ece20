"""One split's samples, as columns, and reading their bytes."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.buffers import recycled
from augpipe.storage import WHOLE, Store

UNLABELLED = -1
SPOOL = -1  # the file number of whatever had to be unpacked
SPAN = np.dtype([("file", "<i4"), ("offset", "<i8"), ("size", "<i4")])
SLACK = 16  # spare bytes after what is read, so that compiled loops may load whole words
COLUMNS = ("origins", "labels", "images", "captions", "metadata", "groups", "targets")  # a row a sample, or none


class Reject(NamedTuple):
    """A sample that cannot be used."""

    source: str
    reason: str


@dataclass
class Index:
    """The samples of one split: where their bytes lie, and their labels."""

    store: Store
    files: Blobs  # names in the store
    spool: tuple[Store, str]
    origins: np.ndarray  # for each sample, the file that it came in
    members: Blobs  # and its path inside that file, if any
    labels: np.ndarray
    images: np.ndarray  # of SPAN
    captions: np.ndarray  # of SPAN; empty if no sample has one, as are the next two
    metadata: np.ndarray
    groups: np.ndarray
    classes: list[str]
    rejects: list[Reject]  # those found without decoding
    target: str = "class"  # or "labels" or "number", with which every one of `labels` is UNLABELLED
    # A row a sample: its class numbers in order, padded with UNLABELLED (int32), or its numbers (float64).
    # It has no rows where the target is "class" or the split is unlabelled.
    targets: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    target_names: list[str] = field(default_factory=list)  # of the numbers
    stamps: np.ndarray | None = None  # of the files, when they were listed
    content: str = ""  # a hash of the images, where they have no names to go by

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, sample: int) -> str:
        """The sample's path, relative to the source."""
        return join(self.files.text(self.origins[sample]), self.members.text(sample))

    @property
    def labelled(self) -> bool:
        return bool(len(self.targets) or (self.labels != UNLABELLED).any())

    def take(self, samples: np.ndarray) -> "Index":
        """These samples in this order, repeats allowed. The rejects stay with it."""
        samples = np.asarray(samples, np.int64)
        columns = {name: column[samples] for name in COLUMNS if len(column := getattr(self, name))}
        return replace(self, members=self.members.take(samples), **columns)

    def read(self, spans: np.ndarray) -> tuple[Blobs, dict[int, str]]:
        """The bytes of each span, and by position why some could not be read.

        Raises ChangedError if a file is no longer the one that was listed.
        """
        starts = offsets(spans["size"])
        blobs = Blobs(recycled(starts[-1] + SLACK), starts)
        if (spooled := spans["file"] == SPOOL).any():
            cache, name = self.spool
            cache.read_spans(Blobs.of([name.encode()]), np.where(spooled, 0, -1), spans["offset"], blobs)
        if not spans["size"][~spooled].any():
            return blobs, {}
        return blobs, self.store.read_spans(self.files, spans["file"], spans["offset"], blobs, self.stamps)

    def fingerprint(self) -> str:
        """Of names, sizes and labels: the same wherever the source is copied to."""
        digest = hashlib.sha256(json.dumps([self.classes, self.rejects]).encode() + self.content.encode())
        used = np.zeros(self.files.total, bool)
        used[self.origins] = True
        digest.update(self.files.select(used).data.data)
        sizes = (spans["size"] for spans in (self.images, self.captions, self.metadata))
        for column in (*self.members, self.labels, *sizes, self.targets.ravel()):
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()[:16]

    def bytes_fetched(self) -> int:
        """How much lies inside large remote files, and so has to pass through the block cache."""
        spooled = self.images["file"] == SPOOL
        inside = (self.images["offset"] != WHOLE) & ~spooled
        return int(self.images["size"].sum(where=spooled & self.spool[0].remote | inside & self.store.remote))


def join(file: str, member: str) -> str:
    return f"{file}/{member}" if file and member else file or member
