"""The third step: from an inventory and the decision on it, one index for each split."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from augpipe import limits
from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.classes import class_numbers, infer_classes, parse_class_list
from augpipe.sources.deciding.columns import text_of
from augpipe.sources.deciding.decide import Decision
from augpipe.sources.deciding.targets import NO_LABEL
from augpipe.sources.index import UNLABELLED, Index, Reject
from augpipe.sources.listing.inventory import Inventory
from augpipe.sources.listing.members import NOTHING
from augpipe.sources.names import CLASS_LISTS, TRAIN
from augpipe.sources.stops import some
from augpipe.sources.tables import CAPTION_TITLES
from augpipe.storage import Store
from augpipe.text import decode_text


def build_indexes(
    inventory: Inventory, decision: Decision, spool: tuple[Store, str], classes: Sequence[str] | None
) -> tuple[dict[str, Index], list[str]]:
    """The indexes, and a note on how the classes were numbered."""
    _carry(inventory, decision)
    kind, codes = decision.targets.kind, decision.codes
    notes: list[str] = []
    if kind == "number":
        classes, (by_code, unknown) = [], _numbers(decision)
    else:
        if classes is None:
            classes, notes = _infer(inventory, decision)
        if len(classes) > limits.CLASSES:
            raise UsageError(f"{len(classes):,} classes; the limit is {limits.CLASSES:,}.")
        by_code, unknown = _class_numbers(decision, classes)
        if inventory.options.classes is not None and not inventory.options.held_out:
            _require_listed(decision, unknown)

    members, origins = inventory.members.finish(), np.frombuffer(inventory.origins, np.int32)
    spans = [column.finish(len(inventory)) for column in (inventory.images, inventory.captions, inventory.metadata)]
    groups, indexes = _groups(decision), {}
    for split, samples in decision.splits.items():
        keep = np.zeros(len(inventory), bool)
        keep[samples] = True
        faults = {sample: reason for sample, reason in (inventory.faults | decision.faults).items() if keep[sample]}
        for sample in samples[np.isin(codes[samples], list(unknown))].tolist():
            faults.setdefault(
                sample, f"its class {unknown[codes[sample]]!r} is not a known one; list all with --classes"
            )
        if is_labelled := bool((codes[samples] != NO_LABEL).any()):
            for sample in samples[codes[samples] == NO_LABEL].tolist():
                faults.setdefault(sample, "it has no label, as the others have")
        keep[list(faults)] = False
        targets = by_code[codes[keep]]
        images, captions, metadata = (_kept(column, keep) for column in spans)
        indexes[split] = Index(
            inventory.unpacker.store,
            inventory.unpacker.files,
            spool,
            origins=_kept(origins, keep),
            members=members.select(keep),
            labels=targets[:, 0].copy() if kind == "class" else np.full(len(targets), UNLABELLED, np.int32),
            images=images,
            captions=captions,
            metadata=metadata,
            groups=_numbered(groups, keep),
            classes=list(classes),
            rejects=[Reject(inventory.name(sample), faults[sample]) for sample in sorted(faults)],
            target=kind,
            targets=targets if kind != "class" and is_labelled else np.zeros((0, 0)),
            target_names=_target_names(decision, by_code.shape[1]) if kind == "number" else [],
            stamps=inventory.unpacker.stamps,
        )
    return indexes, notes


def _carry(inventory: Inventory, decision: Decision) -> None:
    """A table's caption and other columns become the sample's caption and metadata."""
    spool = inventory.unpacker.spool
    for table, columns in decision.carried:
        caption = next((column for column in columns if column.key in CAPTION_TITLES), None)
        rest = [column for column in columns if column is not caption]
        first_rows = np.sort(np.unique(table.images, return_index=True)[1]).tolist() if columns else []
        for row in first_rows:
            inventory.describe(
                int(table.images[row]),
                spool(text_of(caption.values[row]).encode()) if caption else NOTHING,
                spool(json.dumps({column.title: column.values[row] for column in rest}).encode()) if rest else NOTHING,
            )


def _used_codes(decision: Decision, splits: Sequence[str] = ()) -> list[int]:
    samples = np.concatenate([decision.splits[split] for split in splits or decision.splits])
    return [code for code in np.unique(decision.codes[samples]).tolist() if code != NO_LABEL]


def _infer(inventory: Inventory, decision: Decision) -> tuple[list[str], list[str]]:
    labels = dict.fromkeys(label for code in _used_codes(decision, [TRAIN]) for label in decision.targets.labels(code))
    listed: list[str] = []
    for name, _, span in inventory.documents:
        if name.rpartition("/")[2] in CLASS_LISTS and span.size <= limits.SETTINGS_BYTES and not listed:
            listed = parse_class_list(decode_text(inventory.unpacker.read(span), name), name)
    classes, order = infer_classes(list(labels), listed)
    shown = ", ".join(f"{number}={name}" for number, name in enumerate(classes[:5])) + ", ..." * (len(classes) > 5)
    return classes, [f"{len(classes):,} classes, numbered {order}: {shown}"] if classes else []


def _class_numbers(decision: Decision, classes: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
    """A row of class numbers for each code, and last for no label; and the codes that have an unknown class."""
    used = {code: decision.targets.labels(code) for code in _used_codes(decision)}
    labels = list(dict.fromkeys(label for each in used.values() for label in each))
    numbers = dict(zip(labels, class_numbers(labels, classes)))
    rows = np.full((len(decision.targets.values) + 1, max([1, *map(len, used.values())])), UNLABELLED, np.int32)
    unknown: dict[int, str] = {}
    for code, each in used.items():
        known = sorted({number for label in each if (number := numbers[label]) is not None})
        rows[code, : len(known)] = known
        if lacking := [label for label in each if numbers[label] is None]:
            unknown[code] = lacking[0].name if lacking[0].names else lacking[0].text
    return rows, unknown


def _numbers(decision: Decision) -> tuple[np.ndarray, dict[int, str]]:
    used = {code: decision.targets.values[code] for code in _used_codes(decision)}
    if len(widths := {len(numbers) for numbers in used.values()}) > 1:
        raise AugpipeError(f"Some images have {min(widths)} numbers and others {max(widths)}. All must have as many.")
    rows = np.zeros((len(decision.targets.values) + 1, max(widths, default=1)))
    if used:
        rows[list(used)] = list(used.values())
    return rows, {}


def _target_names(decision: Decision, width: int) -> list[str]:
    names = decision.target_names or ["target"]
    return names if len(names) == width else [f"{names[0]}_{number}" for number in range(width)]


def _require_listed(decision: Decision, unknown: dict[int, str]) -> None:
    if unknown:
        raise AugpipeError(
            f"--classes lacks {some(sorted(map(repr, set(unknown.values()))))}. "
            "Add every class to the list, or leave their images out with --exclude."
        )


def _kept(column: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return column if not len(column) or keep.all() else column[keep]


def _groups(decision: Decision) -> dict[int, str]:
    columns = ((table, column) for table in decision.tables for column in table.columns if column.key == "group")
    pairs = (pair for table, column in columns for pair in zip(table.images.tolist(), map(text_of, column.values)))
    return {image: group for image, group in pairs if group}


def _numbered(groups: dict[int, str], keep: np.ndarray) -> np.ndarray:
    """A sample without a group is one of its own."""
    numbers: dict[Any, int] = {}
    samples = np.flatnonzero(keep).tolist() if groups else []
    return np.array([numbers.setdefault(groups.get(sample, sample), len(numbers)) for sample in samples], np.int64)
