"""Giving a catalog's samples their labels from tables and from folders."""

import json
from collections import defaultdict

import numpy as np

from augpipe import limits
from augpipe.errors import UsageError
from augpipe.sources.catalog import NO_LABEL, Catalog, Place
from augpipe.sources.index import join
from augpipe.sources.labels import Label, likeness
from augpipe.sources.layout import TRAIN, find_classes, split_named
from augpipe.sources.members import NOTHING
from augpipe.sources.table import ImageNames, Row, read_table
from augpipe.text import decode_text


def label_from_folders(catalog: Catalog, samples: np.ndarray, paths: dict[int, Place]) -> None:
    """`paths` holds, for each place code among the samples, the path below the split."""
    classes = find_classes(set(paths.values()), catalog.captioned)
    codes = np.full(len(catalog.places), NO_LABEL, np.int32)
    for code, path in paths.items():
        codes[code] = catalog.label_code(Label(name) if (name := classes[path]) else None)
    np.frombuffer(catalog.label_codes, np.int32)[samples] = codes[np.frombuffer(catalog.place_codes, np.int32)[samples]]


def label_from_tables(
    catalog: Catalog, splits: dict[str, np.ndarray], given: tuple[str, str] | None, notes: list[str]
) -> int:
    """From the table given as (name, text), or else from those in the source. Returns how many were used."""
    if given:
        tables = [given]
    else:
        found = (table for table in catalog.tables if "submission" not in table[0].lower())
        small = ((name, span) for name, span in found if 0 < span.size <= limits.MEMBER_BYTES)
        tables = [(name, decode_text(catalog.read(span), name)) for name, span in small]
    members = catalog.members.finish()
    names = {
        split: {
            sample: join(catalog.files.text(catalog.origins[sample]), members.text(sample))
            for sample in samples.tolist()
        }
        for split, samples in splits.items()
        if tables
    }
    labelled_by: dict[int, str] = {}
    for table, text in tables:
        named = split_named(table.rpartition("/")[2])
        own = [named] if named in splits else list(splits)
        if named and named != TRAIN and named not in splits and len(tables) > 1:
            continue
        images = ImageNames({sample: name for split in own for sample, name in names[split].items()})
        rows = read_table(text, table, images, catalog.label_field)
        matches = _match(rows, images, names.get(TRAIN, {}) if len(own) > 1 else {}, table)
        if other := next((labelled_by[sample] for sample in matches if sample in labelled_by), None):
            raise UsageError(f"Both {other} and {table} list the images. Choose one with --labels.")
        labelled_by |= dict.fromkeys(matches, table)
        for samples in splits.values():  # a split is labelled by the table or not at all, never in part
            if not matches.keys().isdisjoint(samples.tolist()):
                np.frombuffer(catalog.label_codes, np.int32)[samples[~np.isin(samples, list(labelled_by))]] = NO_LABEL
        _apply(catalog, matches, table)
        if matches:
            notes.append(f"Labels come from {table}.")
        if missing := [row for row in rows if not images.find(row.image)]:
            first = missing[0]
            notes.append(f"{table}: {len(missing):,} rows name no image, such as {first.image!r} on line {first.line}.")
    return len(set(labelled_by.values()))


def _match(rows: list[Row], images: ImageNames, train: dict[int, str], table: str) -> dict[int, list[Row]]:
    found = [images.find(row.image) for row in rows]
    if train and any(len(samples) > 1 for samples in found):
        # train/1.png and test/1.png: bare ids that the splits share are the training split's.
        found = [[sample for sample in samples if sample in train] for samples in found]
    matches = defaultdict(list)
    for row, samples in zip(rows, found):
        if len(samples) > 1:
            raise UsageError(f"{table}, line {row.line}: {len(samples)} images are called {row.image}. Give its path.")
        if samples:
            matches[samples[0]].append(row)
    return matches


def _apply(catalog: Catalog, matches: dict[int, list[Row]], table: str) -> None:
    spellings: dict[str, Row] = {}
    for sample, (row, *repeats) in matches.items():
        if "\n" in row.label:
            raise UsageError(f"{table}, line {row.line}: a label spans lines. Is a quote left open?")
        if len(row.label) > 1 and (seen := spellings.setdefault(likeness(row.label), row)).label != row.label:
            raise UsageError(
                f"{table}: are {seen.label!r} (line {seen.line}) and {row.label!r} (line {row.line}) one class? "
                "Spell them alike, or rename one."
            )
        if other := next((repeat for repeat in repeats if repeat.label != row.label), None):
            catalog.faults[sample] = f"{table} gives it two labels, on lines {row.line} and {other.line}"
        catalog.label_codes[sample] = catalog.label_code(Label(row.label) if row.label else None)
        catalog.describe(
            sample,
            catalog.spool(row.caption.encode()),
            catalog.spool(json.dumps(row.rest).encode()) if row.rest else NOTHING,
        )
        if group := row.rest.get("group"):
            catalog.groups[sample] = group
