"""Opening a source, in three steps that run one way: list its files, decide what each is, build the index."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from augpipe.blobs import Blobs
from augpipe.errors import AugpipeError, UsageError
from augpipe.progress import log, progress
from augpipe.sources import cache as saved
from augpipe.sources.build import build_indexes
from augpipe.sources.classes import normal, parse_class_list
from augpipe.sources.deciding.decide import decide
from augpipe.sources.index import Index
from augpipe.sources.listing.inventory import Container, Document, Inventory, Step
from augpipe.sources.listing.members import Kind, kind_of
from augpipe.sources.listing.memory import add_memory, in_memory
from augpipe.sources.listing.parquet import add_parquet
from augpipe.sources.listing.scan import list_files, scan
from augpipe.sources.listing.selection import Selection
from augpipe.sources.listing.unpacking import Unpacker
from augpipe.sources.names import TRAIN
from augpipe.sources.request import ReadOptions
from augpipe.storage import OWN_FOLDER, Entry, Listing, Location, Scratch, Store, find, locate_file
from augpipe.text import read_text

CACHE_FOLDER = f"{OWN_FOLDER}/cache"
_LAYOUT = 2  # of what is cached


class Indexable(Protocol):
    """A dataset in memory, as PyTorch's are."""

    def __getitem__(self, index: Any, /) -> Any: ...


Source: TypeAlias = Location | Sequence[Location] | Indexable


class InMemory(NamedTuple):
    """A source that is the images themselves."""

    data: Any


@dataclass
class Dataset:
    """A source's splits, and how it was read."""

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


class _NoImagesError(AugpipeError):
    """Nothing in the source, or nothing that the options leave of it, is an image."""


class _GivenTable(NamedTuple):
    """What --labels names."""

    name: str  # its path in the source, if it is there
    data: bytes | None  # None if it can only be inside one of the source's archives


def find_source(source: Source) -> Listing | InMemory:
    """Checks that a source is there, for `open_dataset`."""
    return InMemory(source) if in_memory(source) else find(source)  # type: ignore[arg-type]


def open_dataset(listing: Listing | InMemory, cache: Store, options: ReadOptions) -> Dataset:
    """`cache` keeps the index and whatever had to be unpacked. It is never read as input."""
    if isinstance(listing, InMemory):
        return _open_memory(listing.data, cache, options)
    store, entries = listing
    if not (options.held_out and (options.include or options.exclude)):
        return _open_files(store, entries, cache, options)
    entries = list(entries)
    for narrowed in options, replace(options, include=()):
        try:
            return _open_files(store, entries, cache, narrowed)
        except _NoImagesError:  # the globs were meant for the training source, perhaps to leave this very one out
            pass
    return _open_files(store, entries, cache, replace(options, include=(), exclude=()))


@contextmanager
def temporary_dataset(source: Source, options: ReadOptions) -> Iterator[Dataset]:
    """For commands that have no output folder to unpack into."""
    with Scratch() as cache:
        dataset = open_dataset(find_source(source), cache, options)
        dataset.announce()
        require_samples(dataset.train, dataset.name)
        yield dataset


def require_samples(index: Index, name: str) -> None:
    if not len(index):
        raise AugpipeError(f"{name} has no usable sample. {index.rejects[0].source}: {index.rejects[0].reason}.")


def _open_files(store: Store, entries: Iterable[Entry], cache: Store, options: ReadOptions) -> Dataset:
    table, classes = _given_table(options.labels, store.location), _classes(options.classes)
    selection = Selection(options.include, options.exclude, store.location)
    with progress("Listing", None, "files") as advance:
        members, stamps, digest = list_files(store, entries, cache.location, selection, advance)
    key, files = _key(digest, options, table, classes), members.names
    name, spool = f"{CACHE_FOLDER}/{key}.npz", (cache, f"{CACHE_FOLDER}/{key}.spool")
    if not (found := saved.load(name, store, files, stamps, spool)):
        with cache.draft(spool[1]) as draft, progress("Indexing", None, "samples") as advance:
            inventory = Inventory(Unpacker(store, files, stamps, draft.file), options, selection, advance)
            scan(inventory, members)
            del members
            found = _decide_and_build(inventory, table, classes, spool)
            draft.publish()
        saved.save(cache, name, *found)
    last_step = (files.text(0) if files.total == 1 else store.location).rpartition("/")[2]
    return Dataset(last_step, found[0], key, **found[1])


def _open_memory(source: Any, cache: Store, options: ReadOptions) -> Dataset:
    """The spool is named for its content, which is known only once it is written."""
    table, classes = _given_table(options.labels, ""), _classes(options.classes)
    with tempfile.TemporaryFile() as file, progress("Indexing", None, "samples") as advance:
        unpacker = Unpacker(cache, Blobs.of([b""]), np.zeros(1, np.int64), file)
        inventory = Inventory(unpacker, options, Selection(options.include, options.exclude, ""), advance)
        inventory.root = "the source"
        add_memory(inventory, source, Container(0))
        splits, facts = _decide_and_build(inventory, table, classes, (cache, ""))
        file.seek(0)
        content = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        spool = cache, f"{CACHE_FOLDER}/{content}.spool"
        if not cache.entry(spool[1]):
            with cache.draft(spool[1]) as draft:
                file.seek(0)
                shutil.copyfileobj(file, draft.file, 1 << 20)
                draft.publish()
    splits = {split: replace(index, spool=spool, content=content) for split, index in splits.items()}
    return Dataset("memory", splits, _key(content, options, table, classes), **facts)


def _decide_and_build(
    inventory: Inventory, table: _GivenTable | None, classes: list[str] | None, spool: tuple[Store, str]
) -> saved.Saved:
    if not len(inventory):
        if not inventory.options.held_out:
            inventory.selection.require_used()
        raise _NoImagesError(f"No images found in {inventory.root}. See docs/sources.md for the layouts.")
    decision = decide(inventory, table and _as_document(inventory, table), classes)
    splits, notes = build_indexes(inventory, decision, spool, classes)
    return splits, {
        "notes": decision.notes + notes,
        "skipped": dict(Counter(inventory.skipped) + decision.skipped),
        "labels_from": decision.labels_from,
        "splits_from": decision.splits_from,
    }


def _key(digest: str, options: ReadOptions, table: _GivenTable | None, classes: list[str] | None) -> str:
    labels = table and (table.name, hashlib.sha256(table.data or b"").hexdigest())
    settings = asdict(replace(options, labels=None, classes=None, target=None))
    return hashlib.sha256(
        json.dumps([_LAYOUT, digest, settings, options.target, labels, classes]).encode()
    ).hexdigest()[:24]


def _given_table(location: Location | None, root: str) -> _GivenTable | None:
    if location is None:
        return None
    store, name = locate_file(location)
    if kind_of(name) == Kind.UNREAD:
        raise UsageError(f"--labels: augpipe does not read the format of {name}. Save it as CSV.")
    path = f"{store.location}/{name}"
    inside = path.removeprefix(f"{root}/") if root and path.startswith(f"{root}/") else None
    try:
        return _GivenTable(inside or name, store.read(name))
    except OSError as error:
        if inside:
            return _GivenTable(inside, None)
        raise UsageError(f"Cannot read the labels {name}: {error.strerror}.") from None


def _as_document(inventory: Inventory, table: _GivenTable) -> Document:
    name, data = table
    for document in inventory.documents:
        if document.name == name and (
            data is None or name.endswith(".parquet") or inventory.unpacker.read(document.span) == data
        ):
            return document
    if data is None:
        raise UsageError(f"Cannot read the labels {name}: the source has no such table.")
    inventory.unpacker.allowance.earn(len(data))
    if kind_of(name) != Kind.PARQUET:
        return Document(name, Kind.OUTSIDE, inventory.unpacker.spool(data))
    before = len(inventory.documents)
    add_parquet(inventory, io.BytesIO(data), Container(0, "", (Step(name, True),)))
    if len(inventory.documents) == before:
        raise UsageError(f"--labels: {name} holds images. Give it as the source.")
    return inventory.documents.pop()._replace(kind=Kind.OUTSIDE)


def _classes(given: Location | Sequence[str] | None) -> list[str] | None:
    if isinstance(given, str | os.PathLike):
        return parse_class_list(read_text(given), str(given))
    return None if given is None else [normal(str(name)) for name in given]
