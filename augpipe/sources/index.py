"""One split's samples, as columns, and reading their bytes."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.errors import AugpipeError
from augpipe.storage import Store

UNLABELLED = -1
SPOOL = -1  # the file number of whatever had to be unpacked
WHOLE = -1  # the offset of a sample that is a file of its own
SPAN = np.dtype([("file", "<i4"), ("offset", "<i8"), ("size", "<i4")])
SLACK = 16  # spare bytes after what is read, so that compiled loops may load whole words
COLUMNS = ("origins", "labels", "images", "captions", "metadata", "groups", "targets")  # a row a sample, or none


class Reject(NamedTuple):
    source: str
    reason: str


@dataclass
class Index:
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
        """The bytes of each span, and by position why some could not be read."""
        starts = offsets(spans["size"])
        blobs = Blobs(np.empty(starts[-1] + SLACK, np.uint8), starts)
        files, ranges, spooled, positions = [], [], [], []
        for position, ((file, offset, size), buffer) in enumerate(zip(spans.tolist(), blobs.each())):
            if not size:
                continue
            if file == SPOOL:
                spooled.append((self.spool[1], offset, buffer))
            elif offset == WHOLE:
                files.append((self.files.text(file), buffer))
                positions.append(position)
            else:
                ranges.append((self.files.text(file), offset, buffer))
        try:
            for store, requests in (self.store, ranges), (self.spool[0], spooled):
                if requests:
                    store.read_ranges(requests)
            failures = self.store.read_files(files)
            for error in failures.values():
                if not isinstance(error, PermissionError):  # a lost mount must not pass for bad images
                    raise error
        except (EOFError, FileNotFoundError) as error:
            name = getattr(error, "filename", None) or error
            raise AugpipeError(f"{name} changed or went missing after the source was indexed.") from None
        for failed in failures:
            files[failed][1][:] = 0
        return blobs, {positions[failed]: "permission denied" for failed in failures}

    def fingerprint(self) -> str:
        """Of names, sizes and labels: the same wherever the source is copied to."""
        digest = hashlib.sha256(json.dumps([self.classes, self.rejects]).encode())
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
