"""From a finished catalog to one index for each split."""

from collections.abc import Sequence

import numpy as np

from augpipe import limits
from augpipe.errors import UsageError
from augpipe.sources import layout
from augpipe.sources.catalog import NO_LABEL, Catalog
from augpipe.sources.index import UNLABELLED, Index, Reject, join
from augpipe.sources.labelling import label_from_folders, label_from_tables
from augpipe.sources.labels import class_numbers, infer_classes, parse_class_list
from augpipe.storage import Store
from augpipe.text import decode_text

_UNKNOWN = -2


def build_indexes(
    catalog: Catalog,
    spool: tuple[Store, str],
    table: tuple[str, str] | None,
    classes: Sequence[str] | None,
    optional: bool,
) -> tuple[dict[str, Index], list[str]]:
    """The indexes, and what the user should be told of how the source was read."""
    notes: list[str] = []
    splits = _label_splits(catalog, table, optional, notes)
    codes, labels = np.frombuffer(catalog.label_codes, np.int32), list(catalog.labels)
    if classes is None:
        in_train = [labels[code] for code in np.unique(codes[splits[layout.TRAIN]]) if code != NO_LABEL]
        classes, order = infer_classes(in_train, _listed_classes(catalog))
        shown = ", ".join(f"{number}={name}" for number, name in enumerate(classes[:5])) + ", ..." * (len(classes) > 5)
        notes.append(f"{len(classes):,} classes, numbered {order}: {shown}" if classes else "No labels were found.")
    if len(classes) > limits.CLASSES:
        raise UsageError(f"{len(classes):,} classes; the limit is {limits.CLASSES:,}.")
    by_code = [_UNKNOWN if number is None else number for number in class_numbers(labels, classes)]
    numbers = np.array([*by_code, UNLABELLED], np.int32)[codes]

    members, origins = catalog.members.finish(), np.frombuffer(catalog.origins, np.int32)
    spans = [column.finish(len(catalog)) for column in (catalog.images, catalog.captions, catalog.metadata)]
    indexes = {}
    for split, samples in splits.items():
        keep = np.zeros(len(catalog), bool)
        keep[samples] = True
        faults = {sample: reason for sample, reason in catalog.faults.items() if keep[sample]}
        for sample in samples[numbers[samples] == _UNKNOWN].tolist():
            reason = f"its class {labels[codes[sample]].text!r} is not a known one; list all with --classes"
            faults.setdefault(sample, reason)
        if (numbers[samples] != UNLABELLED).any():
            for sample in samples[numbers[samples] == UNLABELLED].tolist():
                faults.setdefault(sample, "it has no label, as the others have")
        keep[list(faults)] = False
        rejects = [
            Reject(join(catalog.files.text(origins[sample]), members.text(sample)), faults[sample])
            for sample in sorted(faults)
        ]
        images, captions, metadata = (_kept(column, keep) for column in spans)
        indexes[split] = Index(
            catalog.store,
            catalog.files,
            spool,
            _kept(origins, keep),
            members.select(keep),
            _kept(numbers, keep),
            images,
            captions,
            metadata,
            _groups(catalog, keep),
            list(classes),
            rejects,
        )
    return indexes, notes


def _label_splits(
    catalog: Catalog, table: tuple[str, str] | None, optional: bool, notes: list[str]
) -> dict[str, np.ndarray]:
    """Each split's samples. A table that was asked for comes first, then stored labels, folders, any table."""
    found = layout.find_splits(catalog.places, catalog.store.location)
    places, codes = np.frombuffer(catalog.place_codes, np.int32), np.frombuffer(catalog.label_codes, np.int32)
    splits, by_folder = {}, []
    for split in layout.TRAIN, layout.VALIDATION, layout.TEST:
        paths = {catalog.places[place]: where[1] for place, where in found.items() if where and where[0] == split}
        if paths:
            splits[split] = np.flatnonzero(np.isin(places, list(paths)))
            if (codes[splits[split]] == NO_LABEL).all():
                by_folder.append(split)
                label_from_folders(catalog, splits[split], paths)
    if strays := len(catalog) - sum(map(len, splits.values())):
        catalog.skipped["images beside the splits"] += strays
    train_codes = codes[splits[layout.TRAIN]]
    one_class = train_codes.min() == train_codes.max()
    wanting = {split: samples for split, samples in splits.items() if one_class or (codes[samples] == NO_LABEL).all()}
    used = label_from_tables(catalog, splits if table else wanting, table, notes) if table or wanting else 0
    catalog.skipped["other files"] += max(0, len(catalog.tables) - used)
    if table and not (used or optional):
        raise UsageError(f"No cell of {table[0]} names an image of the source.")
    if catalog.label_field and layout.TRAIN in by_folder and not (used or optional):
        raise UsageError(f"No sample of {catalog.store.location} has a label in the field {catalog.label_field!r}.")
    return splits


def _listed_classes(catalog: Catalog) -> list[str]:
    if not catalog.class_list or catalog.class_list[1].size > limits.SETTINGS_BYTES:
        return []
    name, span = catalog.class_list
    return parse_class_list(decode_text(catalog.read(span), name), name)


def _kept(column: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return column if not len(column) or keep.all() else column[keep]


def _groups(catalog: Catalog, keep: np.ndarray) -> np.ndarray:
    """A sample without a group is one of its own."""
    if not catalog.groups:
        return np.zeros(0, np.int64)
    numbers: dict[str | int, int] = {}
    samples = np.flatnonzero(keep).tolist()
    return np.array([numbers.setdefault(catalog.groups.get(sample, sample), len(numbers)) for sample in samples])
