"""The one join of tables and lists to images: which images each document is about, and how it names them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from augpipe import limits
from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.deciding.json_tables import parse_json, parse_json_lines
from augpipe.sources.deciding.layout import Layout, SplitNames
from augpipe.sources.deciding.matching import Aliases, Finder
from augpipe.sources.deciding.rows import Rows
from augpipe.sources.deciding.scopes import Scope, Scopes
from augpipe.sources.deciding.text_tables import Sheet, has_image_extension, parse_text
from augpipe.sources.listing.inventory import Annotation, Document, Inventory
from augpipe.sources.listing.members import Kind, split_extension, stem_of
from augpipe.sources.names import (
    TEST,
    TRAIN,
    is_about_labels,
    is_about_splits,
    is_plainly_a_split,
    is_submission,
    split_named,
    splits_in,
)
from augpipe.sources.stops import exactly, flag, stop
from augpipe.sources.tables import Table, annotation_fields, annotation_titles, key_of, like_a_label
from augpipe.storage import WHOLE
from augpipe.text import decode_text

_PROSE = re.compile(r"readme|licen[cs]e|copying|attribution|citation|changelog|requirements", re.I)
_CLASS_LIST = re.compile(r"class(es|_?names?)|categories|wnids|words|synsets?", re.I)
_NOT_A_SPLIT = re.compile(r"result|pred|stat|score|metric|history|(^|[^a-z])log", re.I)
_MOST_LISTS = 200  # in one folder; more are a file for each image
_EVERYTHING: Scope = "", None


class Joined(NamedTuple):
    """What the documents of a source came to."""

    tables: list[Table]
    given: Table | None  # the one of them that --labels names
    unjoined: list[Document]  # those that name no image, or are not read
    annotations: list[Annotation]


def join_tables(inventory: Inventory, layout: Layout, names: SplitNames, given: Document | None) -> Joined:
    joiner = _Joiner(inventory, layout, names, given)
    tables = {document: joiner.by_name(document) for document in _candidates(inventory, layout, given)}
    ids = Aliases(pair for table in tables.values() if table for pair in _take_ids(table))
    for document, table in tables.items():
        if table is None or table.numbered:
            tables[document] = (
                joiner.by_id(document, ids) or table or joiner.by_number(document) or joiner.by_folder(document)
            )
    joined = [table for table in tables.values() if table]
    annotations = [found for table in joined if (found := _take_annotations(table, inventory))]
    unjoined = [document for document, table in tables.items() if not table]
    unjoined += [document for document in inventory.documents if document.kind == Kind.UNREAD]
    return Joined(joined, tables[given] if given else None, unjoined, annotations)


def _candidates(inventory: Inventory, layout: Layout, given: Document | None) -> Iterator[Document]:
    def group(document: Document) -> tuple[str, str]:
        return document.name.rpartition("/")[0], split_extension(document.name)[1]

    if given:
        yield given
    crowd = Counter(map(group, inventory.documents))
    for document in inventory.documents:
        name, kind, span = document
        if document == given or kind not in (Kind.TEXT, Kind.TABLE) or not span.size or _PROSE.match(stem_of(name)):
            continue
        is_one_of_many = (
            crowd[group(document)] > _MOST_LISTS and kind == Kind.TEXT and re.search(r"\d{3}", stem_of(name))
        )
        if not is_one_of_many and not (is_submission(name) and layout.split_by):
            yield document


def _take_ids(table: Table) -> Iterator[tuple[str, int]]:
    """A table that gives each image an id lets other tables name images by it."""
    for column in [] if table.numbered else table.columns:
        ids = list(map(str, column.values))
        is_bare = not column.title and column.position == len(table.columns) == 1 and not table.split
        is_id = column.key in ("id", "image_id", "img_id") or (is_bare and all(map(str.isdigit, ids)))
        if is_id and len(set(ids)) == len(ids) > 1:
            table.columns = [] if is_bare else table.columns
            yield from zip(ids, table.images.tolist())
            return


def _take_annotations(table: Table, inventory: Inventory) -> Annotation | None:
    """Removes the columns of boxes and masks, and those that --exclude names."""
    kept = [column for column in table.columns if not column.title or inventory.selection.keeps_column(column.title)]
    named = annotation_titles(tuple(column.title for column in table.columns))
    boxes = [
        column.title
        for column in kept
        if column.title in named
        or annotation_fields({"": next((value for value in column.values if value), None)})
        or (column.key in ("mask", "masks") and any(has_image_extension(str(value)) for value in column.values))
    ]
    table.columns = [column for column in kept if column.title not in boxes]
    table.has_boxes = bool(named or boxes)
    return Annotation(table.name, boxes) if boxes else None


class _Joiner:
    """Makes a document a table, by each of the ways in which it may name images."""

    def __init__(self, inventory: Inventory, layout: Layout, names: SplitNames, given: Document | None) -> None:
        self._inventory, self._layout, self._names, self._given = inventory, layout, names, given
        self._scopes = Scopes(inventory, layout)
        self._counted: set[Document] = set()
        paths = (document.name.rpartition("/") for document in inventory.documents if inventory.selection)
        self._beside_images = {name for folder, _, name in paths if folder and self._scopes.has_images(folder)}

    def by_name(self, document: Document) -> Table | None:
        own, _, name = ("", "", "") if document.kind == Kind.OUTSIDE else document.name.rpartition("/")
        if name in self._beside_images and not self._scopes.has_images(own) and document != self._given:
            return None  # small/labels.csv, where only full/ was included
        for folder in self._scopes.outwards(own):
            split = self._split(document, folder)
            within = split if self._layout.split_by and split in self._layout.splits else None
            for scope in dict.fromkeys([(folder, within), (folder, within and (TEST if split == TEST else TRAIN))]):
                if table := self._join(document, self._scopes.by_name(scope), scope):
                    return table
        return None

    def by_id(self, document: Document, ids: Aliases) -> Table | None:
        if _CLASS_LIST.fullmatch(stem_of(document.name)) or not len(ids) or not self._is_surely_a_table(document):
            return None
        table = self._join(document, ids, _EVERYTHING)
        return table if table and not table.by_chance else None

    def by_number(self, document: Document) -> Table | None:
        if not self._says_what_it_is(document) or not len(self._scopes.by_number):
            return None
        if not (table := self._join(document, self._scopes.by_number, _EVERYTHING)) or table.by_chance:
            return None
        if table.unmatched:
            table.problem = stop(
                f"{table.unmatched} Its numbers may count the images from another start than their names do.",
                ("To go on without it", flag("exclude", exactly(document.name))),
            )
        return table

    def by_folder(self, document: Document) -> Table | None:
        if not self._is_surely_a_table(document) or not len(self._scopes.by_folder):
            return None
        table = self._join(document, self._scopes.by_folder, _EVERYTHING, whole_folders=True)
        if not table or table.by_chance:
            return None
        titles = [column.title for column in table.columns]
        is_named = self._says_what_it_is(document) or self._inventory.options.label_field in titles
        return table if is_named or any(like_a_label(title) or key_of(title) == "split" for title in titles) else None

    def _says_what_it_is(self, document: Document) -> bool:
        stem = stem_of(document.name)
        is_named = splits_in(stem) or is_about_labels(stem) or is_about_splits(stem)
        return document == self._given or bool(is_named and not _NOT_A_SPLIT.search(stem))

    def _is_surely_a_table(self, document: Document) -> bool:
        return document.kind == Kind.TABLE or self._says_what_it_is(document)

    def _split(self, document: Document, folder: str) -> str | None:
        """By its name, or by a folder of its own such as lists/train/."""
        stem = stem_of(document.name)
        if is_submission(document.name):
            return TEST
        if _NOT_A_SPLIT.search(stem) or {TRAIN, TEST} <= set(splits_in(stem)):
            return None
        steps = [step for step in document.name.removeprefix(folder).split("/")[:-1] if is_plainly_a_split(step)]
        return self._names.of(stem) or (split_named(steps[-1]) if steps else None)

    def _join(self, document: Document, finder: Finder, scope: Scope, whole_folders: bool = False) -> Table | None:
        sheet = self._sheet(document, finder)
        if not sheet or not (rows := Rows.of(sheet, document.name, finder)):
            return None
        if whole_folders and rows.titled_as_classes:
            return None  # it is about the class folders, and not their images
        is_unclear = (
            not whole_folders and rows.unclear and not rows.narrow_by_folders(finder, self._scopes.folder_names)
        )
        if is_unclear and self._layout.split_by and not scope[1]:
            rows.narrow_to(self._scopes.by_name((scope[0], TRAIN)))  # train/1.png and test/1.png: 1 is the former
        if not (table := rows.table(self._inventory.names, whole_folders)):
            return None
        table.split, table.scope = self._split(document, scope[0]), self._scopes.images(scope)
        is_wanted = document == self._given or (table.split and rows.titled_as_files)
        named = len(np.unique(table.images)) if whole_folders else rows.clearly_named
        table.by_chance = (table.numbered or whole_folders) and not is_wanted and 2 * named <= len(table.scope)
        if is_submission(document.name) and document != self._given:
            table.columns = []
        return table

    def _sheet(self, document: Document, finder: Finder) -> Sheet | None:
        data, name, problem = self._read(document), document.name, None
        try:
            text = decode_text(data, name)
        except UsageError as error:  # which matters only if the table does
            text, problem = data.decode(json.detect_encoding(data), "replace"), AugpipeError(str(error))
        if (extension := split_extension(name)[1]) in ("json", "jsonl", "ndjson", "parquet"):
            is_one_document = extension == "json" or re.match(r"\s*\[\s*\{", text)
            sheet = (parse_json if is_one_document else parse_json_lines)(text, name)
        else:
            sheet = parse_text(text, name, finder, self._is_surely_a_table(document))
        return sheet and sheet._replace(problem=problem or sheet.problem)

    def _read(self, document: Document) -> bytes:
        (name, _, span), unpacker = document, self._inventory.unpacker
        without = "To go on without it", flag("exclude", exactly(name))
        if span.size > limits.MEMBER_BYTES:
            raise stop(f"{name} is larger than the limit of {limits.MEMBER_BYTES >> 20} MiB for a table.", without)
        try:
            data = unpacker.read(span)
        except PermissionError:
            raise stop(f"{name} may hold labels or splits, and may not be read.", without) from None
        if document not in self._counted and span.offset != WHOLE:  # a file of its own did not grow
            self._counted.add(document)
            cells = sum(map(data.count, (b",", b";", b"\t", b"|", b" ")))
            unpacker.allowance.spend(name, entries=max(data.count(b"\n"), data.count(b"\r")) + cells // 8)
        return data
