"""Checksums of a source's samples: to tell whether it has changed, and which of its images are identical."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from augpipe.blobs import Blobs
from augpipe.concurrency import ordered_map
from augpipe.cores import cores
from augpipe.job.plan import cut_batches
from augpipe.kernels.checksums import checksums
from augpipe.policy.randomness import key
from augpipe.progress import progress
from augpipe.sources import Index
from augpipe.spacing import evenly_spaced

_READ_FILES, _READ_BYTES, _READ_THREADS = 1024, 16 << 20, 16
_QUICK_BYTES = {"local": 1 << 30, "remote": 64 << 20}  # what a job may read before it starts, without a reason
_PROBES = {"local": 2048, "remote": 64}
_FIXED_SIZE_SHARE = 0.05  # a size that this many samples share is an uncompressed format's


def content_digest(samples: np.ndarray, crcs: np.ndarray) -> int:
    """A sum, so that it is the same however the samples are batched."""
    return sum((key(samples, crcs) >> np.uint64(16)).tolist())


class Checksums:
    """The CRC-32 of each image of an index. An image is read when it is first asked for, unless it was learnt."""

    def __init__(self, index: Index) -> None:
        self.index, self.sizes = index, index.images["size"]
        self._crcs, self._known = np.zeros(len(index), np.uint32), np.zeros(len(index), bool)
        self._place = "remote" if index.store.remote or index.bytes_fetched() else "local"

    def learn(self, samples: np.ndarray, crcs: np.ndarray) -> None:
        self._crcs[samples], self._known[samples] = crcs, True

    def of(self, samples: np.ndarray) -> np.ndarray:
        if len(unknown := np.sort(samples[~self._known[samples]])):
            self.learn(unknown, _read(self.index, self.index.images[unknown], checksums))
        return self._crcs[samples]

    def is_quick(self, samples: np.ndarray) -> bool:
        """Whether asking for these would take only a moment."""
        return self.sizes[samples[~self._known[samples]]].sum(dtype=np.int64) <= _QUICK_BYTES[self._place]

    def digest(self, samples: np.ndarray) -> int:
        """The `content_digest` of their images, captions and metadata."""
        texts = (spans[samples] for spans in (self.index.captions, self.index.metadata) if len(spans))
        columns = self.of(samples), *(_read(self.index, spans, checksums) for spans in texts)
        return sum(content_digest(samples, crcs) for crcs in columns)

    def source_digest(self, count: int) -> str:
        """Of the first `count` samples, where they are quick to read.

        Else of some spread over them, and of all that are uncompressed: an edit to any other shows in its size,
        which the index's fingerprint covers.
        """
        samples, sizes = np.arange(count), self.sizes[:count]
        if sizes.sum(dtype=np.int64) > _QUICK_BYTES[self._place]:
            chosen = _times_seen(sizes) > _FIXED_SIZE_SHARE * count
            chosen[evenly_spaced(count, _PROBES[self._place])] = True
            samples = samples[chosen]
        return f"{self.digest(samples):x}"


def identical(parts: Sequence[tuple[Checksums, np.ndarray]]) -> np.ndarray:
    """For some samples of each of several indexes, end to end: a number that those with equal bytes share."""
    quick = np.concatenate([source.sizes[some].astype(np.int64) << 32 | source.of(some) for source, some in parts])
    suspects = np.split(_times_seen(quick) > 1, np.cumsum([len(some) for _, some in parts])[:-1])
    # Among a million images of one size, about a hundred pairs share their CRC-32 by chance.
    spans = [(source.index, source.index.images[some[chosen]]) for (source, some), chosen in zip(parts, suspects)]
    exact = np.concatenate([_read(index, wanted, _sha256) for index, wanted in spans if len(wanted)] or [quick[:0]])
    numbers = len(exact) + np.arange(len(quick))
    numbers[np.concatenate(suspects)] = np.unique(exact, return_inverse=True)[1]
    return numbers


def duplicates(source: Checksums) -> np.ndarray:
    """A number for each sample, that those with equal bytes share. An image whose size is unique is not read."""
    numbers = len(source.sizes) * 2 + np.arange(len(source.sizes))
    candidates = np.flatnonzero(_times_seen(source.sizes) > 1)
    numbers[candidates] = identical([(source, candidates)])
    return numbers


def _times_seen(values: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[which]


def _sha256(blobs: Blobs) -> np.ndarray:
    return np.array([hashlib.sha256(data.data).digest() for data in blobs.each()])


def _read(index: Index, spans: np.ndarray, summarise: Callable[[Blobs], np.ndarray]) -> np.ndarray:
    """What `summarise` makes of each span's bytes, of which only a few are held at a time."""
    parts, summaries = cut_batches(np.arange(len(spans)), spans["size"], _READ_FILES, _READ_BYTES), []
    with progress("Taking checksums", len(spans), "files") as advance:
        threads = min(cores(), _READ_THREADS)
        for summary in ordered_map(lambda part: summarise(index.read(spans[part])[0]), parts, threads):
            summaries.append(summary)
            advance(len(summary))
    return np.concatenate(summaries)
