"""Gathering the evidence, deciding once, and stopping at whatever is left that could change the result."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augpipe.errors import UsageError
from augpipe.sources.deciding import boxes, leftovers, masks, patterns
from augpipe.sources.deciding.claims import FOLDERS, PATTERN
from augpipe.sources.deciding.join import join_tables
from augpipe.sources.deciding.labelling import Labeller
from augpipe.sources.deciding.layout import SplitNames, find_layout
from augpipe.sources.deciding.splits import NONE, find_splits
from augpipe.sources.deciding.targets import NO_LABEL, Targets
from augpipe.sources.listing.inventory import Document, Inventory
from augpipe.sources.names import SPLITS, TRAIN, parse_split_field
from augpipe.sources.tables import CAPTION_TITLES, Column, Table


class Decision(NamedTuple):
    """How a source is read."""

    splits: dict[str, np.ndarray]  # the images of each
    codes: np.ndarray  # for each image, its target's among `targets`
    targets: Targets
    target_names: list[str]
    faults: dict[int, str]
    carried: list[tuple[Table, list[Column]]]  # tables, and those of their columns that go into the output
    tables: list[Table]
    labels_from: dict[str, str]
    splits_from: dict[str, str]
    notes: list[str]
    skipped: Counter[str]


def decide(inventory: Inventory, given: Document | None, classes: Sequence[str] | None) -> Decision:
    """`given` is the table of --labels. Raises AugpipeError, with the options that settle it, where it cannot tell."""
    options = inventory.options
    matched = patterns.match_names(inventory, options.label_pattern) if options.label_pattern else []
    names = SplitNames(parse_split_field(options.split_field), set(matched))
    masks.refuse_masks(inventory, names.classes)
    boxes.refuse_yolo(inventory)
    counts = np.bincount(inventory.place_codes).tolist()
    layout = find_layout(list(inventory.places), counts, names, inventory.selection)
    joined = join_tables(inventory, layout, names, given)
    tables = [*inventory.stored, *joined.tables]
    if given and not joined.given and not options.held_out:
        raise UsageError(f"No cell of {given.name} names an image of the source.")

    found = find_splits(inventory, layout, tables, names)
    labeller, splits = Labeller(inventory, layout, joined.given, matched, classes), {}
    for number, split in enumerate(SPLITS):
        if len(samples := np.flatnonzero((found.numbers == number) & ~found.unlisted)):
            labeller.label(split, samples, tables)
            splits[split] = samples
    if layout.doubt and labeller.origins[TRAIN] not in (FOLDERS, PATTERN) and len(splits) == 1:
        raise layout.doubt

    carried = _carried(joined.tables, labeller, splits)
    used = labeller.used | found.tables | {table.name for table, _ in carried}
    notes = found.notes + leftovers.explain_boxes(inventory, joined, labeller)
    if not options.held_out:
        leftovers.require_options_used(inventory, labeller, tables, joined.given, used, names)
        leftovers.require_explained(inventory, joined.unjoined, found, labeller)
    notes += leftovers.explain_labels(inventory, splits, labeller, tables)
    notes += [table.unmatched for table in joined.tables if table.name in used and table.unmatched]

    skipped = Counter({"images beside the data": int((found.numbers == NONE).sum())})
    skipped["other files"] = sum(document.name not in used for document in inventory.documents)
    if len(unlisted := np.flatnonzero(found.unlisted)):
        if len(splits) == 1 and labeller.claims and not any(found.unlisted[table.images].any() for table in tables):
            splits[TRAIN] = np.union1d(splits[TRAIN], unlisted)  # to be rejected by name, as unlabelled
        else:
            skipped["images in no split's list"] = len(unlisted)
            notes.append(f"Images that no split's list has, such as {inventory.name(unlisted[0])}, are left out.")
    return Decision(
        splits=splits,
        codes=labeller.codes,
        targets=labeller.targets,
        target_names=[column.option for claim in labeller.claims[:1] for column in claim.columns],
        faults=labeller.faults,
        carried=carried,
        tables=[table for table in tables if not table.by_chance and not table.problem],
        labels_from=labeller.origins,
        splits_from=found.origins,
        notes=notes,
        skipped=skipped,
    )


def _carried(
    tables: list[Table], labeller: Labeller, splits: dict[str, np.ndarray]
) -> list[tuple[Table, list[Column]]]:
    """The tables that gave labels, and for unlabelled images those with captions."""
    taken = {id(claim.table): claim.columns for claim in labeller.claims}
    carried = []
    for table in tables:
        has_captions = any(column.key in CAPTION_TITLES for column in table.columns)
        codes = labeller.codes[table.images]
        is_plain = len(np.unique(labeller.codes[splits[TRAIN]])) == 1 or (codes == NO_LABEL).all()
        if id(table) in taken or (has_captions and not table.by_chance and is_plain):
            if table.problem:
                raise table.problem
            labels = taken.get(id(table), [])
            carried.append(
                (
                    table,
                    [
                        column
                        for column in table.columns
                        if column.title and not any(column is label for label in labels)
                    ],
                )
            )
    return carried
