"""What the decision did not use: each thing is explained in a note, or stops the job."""

import numpy as np

from augpipe.errors import UsageError
from augpipe.sources.deciding import boxes, patterns
from augpipe.sources.deciding.claims import FOLDERS, NOWHERE, PATTERN
from augpipe.sources.deciding.join import Joined
from augpipe.sources.deciding.labelling import Labeller
from augpipe.sources.deciding.layout import SplitNames
from augpipe.sources.deciding.splits import Splits
from augpipe.sources.listing.inventory import Document, Inventory, path_of
from augpipe.sources.listing.members import Kind, stem_of
from augpipe.sources.names import (
    TEST,
    TRAIN,
    VALIDATION,
    is_about_labels,
    is_about_splits,
    is_plainly_a_split,
    is_submission,
    parse_split_field,
    split_named,
)
from augpipe.sources.stops import exactly, flag, some, stop
from augpipe.sources.tables import CAPTION_TITLES, Table, all_titles


def require_options_used(
    inventory: Inventory,
    labeller: Labeller,
    tables: list[Table],
    given: Table | None,
    used: set[str],
    names: SplitNames,
) -> None:
    options = inventory.options
    inventory.selection.require_used()
    names.require_used()
    if options.label_field and not labeller.claims:
        titles = f" Columns: {some(all_titles(tables), 30)}." if all_titles(tables) else ""
        raise UsageError(f"No sample of {inventory.root} has a label in the field {options.label_field!r}.{titles}")
    if given and given.name not in used:
        why = f"{PATTERN} gives the labels" if options.label_pattern else "it has no column with labels in it"
        raise UsageError(f"{given.name} would not be used: {why}.")
    if options.target in ("labels", "number") and labeller.origins[TRAIN] == NOWHERE:
        raise UsageError(f"--target {options.target}: nothing gives any. Name them with --labels or --label-field.")


def explain_boxes(inventory: Inventory, joined: Joined, labeller: Labeller) -> list[str]:
    """Boxes are a side note where folders or another table label the whole image. Otherwise they are the task."""
    origin, labelling = labeller.origins[TRAIN], {claim.table.name for claim in labeller.claims}
    if not (origin == PATTERN or labeller.has_class_folders or inventory.options.held_out):
        are_titled = any(column.title for claim in labeller.claims for column in claim.columns)
        if not (are_titled or joined.given):
            boxes.refuse_xml(inventory)
        beside_labels = [each for each in joined.annotations if labeller.found_little or each.file in labelling]
        if inventory.annotations or beside_labels:
            raise boxes.box_fields([*inventory.annotations, *beside_labels, *joined.annotations])
    files = dict.fromkeys(each.file for each in (*inventory.annotations, *joined.annotations))
    return [f"The boxes or masks in {some(files, 3)} are left out."] if files else []


def require_explained(inventory: Inventory, unjoined: list[Document], splits: Splits, labeller: Labeller) -> None:
    """Stops at a file that seems to hold the splits or labels that were not found, and that could not be read."""
    has_training_folder = any(is_plainly_a_split(step.stem) for place in inventory.places for step in place)
    is_divided = len(labeller.origins) > 1 or splits.tables or has_training_folder
    lacks_splits = not is_divided and not parse_split_field(inventory.options.split_field).ignored
    for name, kind, _ in (document for document in unjoined if not is_submission(document.name)):
        stem = stem_of(name)
        is_split = is_plainly_a_split(stem)
        is_sheet = kind == Kind.UNREAD and name.lower().endswith((".xls", ".xlsx", ".ods", ".mat"))
        if lacks_splits and ((is_split and split_named(stem) != TRAIN) or is_about_splits(stem)):
            what = "splits"
        elif labeller.found_little and not inventory.captioned and (is_about_labels(stem) or is_split or is_sheet):
            what = "labels"
        else:
            continue
        why = "its format is not read. Save it as CSV, with a column of file names"
        raise stop(
            f"{name} may hold the {what}, but {why if kind == Kind.UNREAD else 'it names no image'}.",
            ("To go on without it", flag("exclude", exactly(name))),
        )


def explain_labels(
    inventory: Inventory, splits: dict[str, np.ndarray], labeller: Labeller, tables: list[Table]
) -> list[str]:
    origins = labeller.origins
    notes = [
        f"Labels come from {origin}." for origin in dict.fromkeys(origins.values()) if origin not in (FOLDERS, NOWHERE)
    ]
    if origins[TRAIN] == NOWHERE:
        titles = [title for title in all_titles(tables) if title not in CAPTION_TITLES]
        advice = f" If one of {some(titles, 12)} holds them, name it with --label-field." if titles else ""
        notes.append(f"No labels were found.{advice}")
    elif origins.get(VALIDATION) == NOWHERE:
        _refuse_unlabelled_validation(inventory, splits[VALIDATION])
    elif origins.get(TEST) == NOWHERE:
        notes.append("The test split has no labels.")
    return notes + (patterns.suggestions(inventory, splits[TRAIN].tolist()) if labeller.found_little else [])


def _refuse_unlabelled_validation(inventory: Inventory, samples: np.ndarray) -> None:
    places, folders = list(inventory.places), []
    for place in (places[code] for code in np.unique(inventory.place_codes[samples])):
        named = [depth for depth, step in enumerate(place) if split_named(step.stem) == VALIDATION]
        folders.append(path_of(place[: named[-1] + 1]) if named else "")
    raise stop(
        f"The validation images, such as {inventory.name(samples[0])}, have no labels. "
        "Sort them into class folders, or give a table of their labels with --labels.",
        *([("To go on without them", flag("exclude", *map(exactly, folders)))] if all(folders) else []),
    )
