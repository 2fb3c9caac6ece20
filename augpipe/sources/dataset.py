"""Opening a source: list it, and scan it unless an earlier run has."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from augpipe.blobs import Blobs
from augpipe.errors import AugpipeError, UsageError
from augpipe.options import SourceOptions
from augpipe.progress import log, progress
from augpipe.sources.catalog import Catalog
from augpipe.sources.index import Index, Reject
from augpipe.sources.labels import normal, parse_class_list
from augpipe.sources.layout import TRAIN
from augpipe.sources.scan import list_files, scan
from augpipe.sources.splits import build_indexes
from augpipe.storage import Location, Store, open_store
from augpipe.storage.locate import Listing, find
from augpipe.storage.store import OWN_FOLDER
from augpipe.text import decode_text, read_text

Source: TypeAlias = Location | Sequence[Location]

CACHE_FOLDER = f"{OWN_FOLDER}/cache"
_COLUMNS = ("origins", "labels", "images", "captions", "metadata", "groups")


@dataclass(frozen=True)
class ReadOptions:
    labels: Location | None = None  # a table
    label_field: str | None = None
    classes: Location | Sequence[str] | None = None
    optional: bool = False  # the table and the field may be the training split's alone
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    split_field: str | None = None
    label_pattern: str | None = None
    target: str = "class"

    @classmethod
    def of(cls, options: SourceOptions) -> "ReadOptions":
        return cls(**{name: getattr(options, name) for name in cls.__annotations__ if name != "optional"})

    def for_held_out(self, training_classes: Sequence[str]) -> "ReadOptions":
        return replace(self, classes=training_classes, optional=True)


@dataclass
class Dataset:
    name: str  # the last step of its path, which is all that outputs record
    splits: dict[str, Index]
    stamp: str  # changes when a file is touched
    notes: list[str]
    skipped: dict[str, int]  # what was ignored, in words, and how many
    labels_from: dict[str, str] = field(default_factory=dict)  # for each split, in words
    splits_from: dict[str, str] = field(default_factory=dict)

    @property
    def train(self) -> Index:
        return self.splits[TRAIN]

    def announce(self) -> None:
        for note in self.notes:
            log.info("%s", note)
        if self.skipped:
            log.info("Skipped %s.", ", ".join(f"{count:,} {what}" for what, count in self.skipped.items()))


def in_memory(source: object) -> bool:
    """Whether a source is images and labels themselves, not the place where they are."""
    items = source if isinstance(source, list | tuple) else [source]
    return not all(isinstance(item, str | os.PathLike) for item in items)


def find_source(source: Source) -> Listing:
    """Checks that a source is there, for `open_dataset`."""
    return find(source)


def open_dataset(listing: Listing, cache: Store, labelling: ReadOptions) -> Dataset:
    """`cache` keeps the index and whatever had to be unpacked. It is never read as input."""
    store, entries = listing
    table, classes = _table(labelling.labels), _classes(labelling.classes)
    with progress("Listing", None, "files") as advance:
        members, stamp, junk = list_files(store, entries, cache.location, advance)
    key = hashlib.sha256(
        json.dumps([stamp, table, labelling.label_field, classes, labelling.optional]).encode()
    ).hexdigest()[:24]
    saved, spool, files = f"{CACHE_FOLDER}/{key}.npz", (cache, f"{CACHE_FOLDER}/{key}.spool"), members.names

    if not (found := _load(cache, saved, store, files, spool)):
        with cache.draft(spool[1]) as draft, progress("Indexing", None, "samples") as advance:
            catalog = Catalog(store, files, draft.file, labelling.label_field, advance)
            scan(catalog, members)
            del members
            if not len(catalog):
                raise AugpipeError(f"No images found in {store.location}. See docs/sources.md for the layouts.")
            found = (*build_indexes(catalog, spool, table, classes, labelling.optional), dict(catalog.skipped))
            draft.publish()
        _save(cache, saved, *found)
    splits, notes, skipped = found
    name = files.text(0) if files.total == 1 else store.location
    return Dataset(name.rpartition("/")[2], splits, key, notes, dict(Counter(skipped) + Counter({"other files": junk})))


@contextmanager
def temporary_dataset(source: Source, labelling: ReadOptions) -> Iterator[Dataset]:
    """For commands that have no output folder to unpack into."""
    with tempfile.TemporaryDirectory(prefix="augpipe-") as folder:
        cache = open_store(folder)
        with cache.writing("reader"):
            dataset = open_dataset(find(source), cache, labelling)
        dataset.announce()
        require_samples(dataset.train, dataset.name)
        yield dataset


def require_samples(index: Index, name: str) -> None:
    if not len(index):
        raise AugpipeError(f"{name} has no usable sample. {index.rejects[0].source}: {index.rejects[0].reason}.")


def _table(location: Location | None) -> tuple[str, str] | None:
    if location is None:
        return None
    folder, name = os.path.split(location)
    try:
        return name, decode_text(open_store(folder or ".").read(name), name)
    except OSError as error:
        raise UsageError(f"Cannot read the labels {name}: {error.strerror}.") from None


def _classes(given: Location | Sequence[str] | None) -> list[str] | None:
    if isinstance(given, str | os.PathLike):
        return parse_class_list(read_text(given), str(given))
    return None if given is None else [normal(str(name)) for name in given]


def _save(cache: Store, name: str, splits: dict[str, Index], notes: list[str], skipped: dict[str, int]) -> None:
    described = {split: (index.classes, index.rejects) for split, index in splits.items()}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps([described, notes, skipped]).encode(), np.uint8)}
    for split, index in splits.items():
        arrays |= {f"{split}.{column}": getattr(index, column) for column in _COLUMNS}
        arrays |= {f"{split}.{field}": getattr(index.members, field) for field in Blobs._fields}
    with cache.draft(name) as draft:
        np.savez(draft.file, **arrays)
        draft.publish()


def _load(
    cache: Store, name: str, store: Store, files: Blobs, spool: tuple[Store, str]
) -> tuple[dict[str, Index], list[str], dict[str, int]] | None:
    if not (cache.entry(name) and cache.entry(spool[1])):
        return None
    try:
        with cache.open(name) as file, np.load(file) as arrays:
            described, notes, skipped = json.loads(arrays["header"].tobytes())
            splits = {
                split: Index(
                    store,
                    files,
                    spool,
                    members=Blobs(*(arrays[f"{split}.{field}"] for field in Blobs._fields)),
                    classes=classes,
                    rejects=[Reject(*reject) for reject in rejects],
                    **{column: arrays[f"{split}.{column}"] for column in _COLUMNS},
                )
                for split, (classes, rejects) in described.items()
            }
    except (FileNotFoundError, zipfile.BadZipFile):  # a finishing rank has just cleared it
        return None
    return splits, notes, skipped
