"""Each image's split, from its folders and from the tables and lists that name it."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.deciding.columns import split_column, text_of
from augpipe.sources.deciding.layout import Layout, SplitNames
from augpipe.sources.listing.inventory import Inventory
from augpipe.sources.listing.members import stem_of
from augpipe.sources.names import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    is_plainly_a_split,
    is_submission,
    split_named,
    splits_in,
)
from augpipe.sources.stops import Choice, exactly, flag, some, stop
from augpipe.sources.tables import Column, Table, all_titles

NONE = -1
_NUMBER: dict[str | None, int] = {None: NONE, **{split: number for number, split in enumerate(SPLITS)}}
_TRAIN = _NUMBER[TRAIN]
_IGNORE: Choice = "To take no splits from tables", flag("split-field", "none")


class Splits(NamedTuple):
    """For each image, its split's position in SPLITS."""

    numbers: np.ndarray  # NONE for pictures that are no part of the data
    unlisted: np.ndarray  # true where the lists give a training split, and no list has the image
    origins: dict[str, str]
    notes: list[str]
    tables: set[str]  # those that were used


class _Listing(NamedTuple):
    """What one table says."""

    table: Table
    numbers: np.ndarray  # for each row
    column: Column | None

    @property
    def origin(self) -> str:
        return f"column {self.column.option!r} of {self.table.name}" if self.column else self.table.name

    @property
    def rank(self) -> int:
        """A train-and-validation list, or a sample submission, only places the images that no other list does."""
        stem = stem_of(self.table.name)
        is_union = "trainval" in stem.lower() or splits_in(stem)[-2:] == [TRAIN, VALIDATION]
        return 0 if self.column else 2 if is_union or is_submission(stem) else 1


def find_splits(inventory: Inventory, layout: Layout, tables: list[Table], names: SplitNames) -> Splits:
    codes = inventory.place_codes
    notes: list[str] = []
    by_folder = np.array([_NUMBER[split] for split in layout.splits], np.int8)[codes]
    named = [bool(layout.split_by) or any(names.is_plain(step.stem) for step in place) for place in inventory.places]
    in_named_folder = np.array(named, bool)[codes]
    listings = [] if names.field.ignored else [found for table in tables if (found := _listing(table, names, notes))]
    if names.field.column and not any(listing.column for listing in listings) and not inventory.options.held_out:
        titles = all_titles(tables)
        raise UsageError(f"No table has the column {names.field.column!r}. Columns: {some(titles, 20) or 'none'}.")
    listings = [
        listing
        for listing in listings
        if listing.column or _name_counts(inventory, listing, by_folder, in_named_folder)
    ]
    listings.sort(key=lambda listing: listing.rank)
    listed, owners = _merged(inventory, listings)

    if len(wrong := np.flatnonzero((by_folder > _TRAIN) & (listed == _TRAIN))) and not names.field.column:
        listing = listings[owners[wrong[0]]]
        raise stop(
            f"{inventory.name(wrong[0])} lies in the {SPLITS[by_folder[wrong[0]]]} split, "
            f"but {listing.origin} has it in train.",
            _IGNORE,
            *([("To follow the table", flag("split-field", listing.column.option))] if listing.column else []),
        )
    numbers = np.where((listed != NONE) & (by_folder != NONE), listed, by_folder)
    unlisted = np.zeros(len(inventory), bool)
    for listing in listings:
        if (listing.numbers == _TRAIN).any():
            unlisted[listing.table.images if listing.table.scope is None else listing.table.scope] = True
    unlisted &= (listed == NONE) & ~in_named_folder & (by_folder != NONE)

    present = [SPLITS[number] for number in np.unique(numbers) if number != NONE]
    origins = {}
    for split in present:
        used = [listings[owner].origin for owner in np.unique(owners[numbers == _NUMBER[split]]) if owner != NONE]
        folders = [name for name in layout.split_by if names.of(name) == split]
        from_names = (
            folders
            and (by_folder[numbers == _NUMBER[split]] == _NUMBER[split]).all()
            and len(present) <= len(set(layout.splits) - {None})
        )
        origins[split] = (
            f"the name {some(folders, 3)}"
            if from_names
            else some(used, 3) or ("the images in no list" if len(present) > 1 else "the whole source")
        )
    if len(present) == 1:
        numbers, origins = np.where(numbers == NONE, NONE, _TRAIN), {TRAIN: origins[present[0]]}
    elif TRAIN not in present:
        raise stop(f"The tables give the splits {some(present)}, and none for training.", _IGNORE)
    elif (numbers != by_folder).any():
        notes.append(f"Splits come from {some(dict.fromkeys(origins.values()))}.")
    return Splits(numbers, unlisted, origins, notes, {listing.table.name for listing in listings})


def _listing(table: Table, names: SplitNames, notes: list[str]) -> _Listing | None:
    column = None if table.by_chance else split_column(table, names.field)
    numbers = _from_column(table, column, names, notes) if column else None
    if numbers is None and (not table.split or table.by_chance):
        return None
    if table.problem:
        raise table.problem
    if numbers is None:
        return _Listing(table, np.full(len(table.images), _NUMBER[table.split], np.int8), None)
    return _Listing(table, numbers, column)


def _name_counts(inventory: Inventory, listing: _Listing, by_folder: np.ndarray, in_named_folder: np.ndarray) -> bool:
    """Whether a list's name says more than its images' folders do."""
    table = listing.table
    if (by_folder[table.images] > _TRAIN).all():
        return False
    if table.split == TEST and (table.numbered or is_submission(table.name)) and in_named_folder[table.images].all():
        return False  # the ids of test images that are not here, which the training images share
    stem, places = stem_of(table.name), list(inventory.places)
    return not all(
        any(step.stem == stem for step in places[code]) for code in np.unique(inventory.place_codes[table.images])
    )


def _merged(inventory: Inventory, listings: list[_Listing]) -> tuple[np.ndarray, np.ndarray]:
    """Each image's split, and which listing gave it."""
    listed, owners = np.full(len(inventory), NONE, np.int8), np.full(len(inventory), NONE, np.int32)
    for owner, listing in enumerate(listings):
        images, numbers = listing.table.images[listing.numbers != NONE], listing.numbers[listing.numbers != NONE]
        new = listed[images] == NONE
        listed[images[new]], owners[images[new]] = numbers[new], owner
        differing = images[listed[images] != numbers]
        if not len(differing) or listing.rank == 2:
            continue
        other = listings[owners[differing[0]]]
        if listing.table.split == TRAIN and not listing.column and other.column:
            continue  # the table of all labelled images, which another divides
        raise _overlap(inventory.name(differing[0]), other, listing, listings)
    return listed, owners


def _overlap(image: str, first: _Listing, second: _Listing, listings: list[_Listing]) -> AugpipeError:
    if first is second:
        return stop(f"{first.table.name} has {image} in two splits.", _IGNORE)
    names = [listing.table.name for listing in listings]
    series = {
        name: re.sub(
            "|".join(("training", "testing", "validation", "valid", "train", "test", "val")), "*", name, flags=re.I
        )
        for name in names
    }
    kinds = Counter(series.values())
    if len(kinds) > 1 and min(kinds.values()) > 1:  # train1.txt and test1.txt, train2.txt and test2.txt
        choices = [
            (f"To use {kind}", flag("exclude", *(f"/{other}" for other in kinds if other != kind)))
            for kind in list(kinds)[:3]
        ]
    else:
        choices = [
            (f"To go on without {name}", flag("exclude", exactly(name)))
            for name in (first.table.name, second.table.name)
        ]
    return stop(f"{first.table.name} and {second.table.name} have {image} in different splits.", *choices, _IGNORE)


def _from_column(table: Table, column: Column, names: SplitNames, notes: list[str]) -> np.ndarray | None:
    """None if the column turns out to say nothing."""
    texts = [text_of(value) for value in column.values]
    counts = Counter(text for text in texts if text)
    coded = _coded(table, column, counts) if not names.field.renames else {}
    if coded:
        notes.append(
            f"In {table.name}, " + " and ".join(f"{value} is read as {split}" for value, split in coded.items()) + "."
        )
    splits = {value: coded.get(value) or names.renamed(value, in_column=True) or _split_of(value) for value in counts}
    if unknown := [value for value, split in splits.items() if split is None]:
        if len(counts) == 1 and not names.field.column:
            return None
        key = re.sub(r"[,:=[\]]", "?", min(unknown, key=counts.__getitem__))
        rest = ",*=train" if TRAIN not in splits.values() else ""
        rules = [f"{key}={{}}"] if rest else [re.sub(r"[,:=[\]]", "?", value) + "={}" for value in unknown]
        raise stop(
            f"{table.name}: {column.option!r} holds {some(map(repr, sorted(unknown)))}. Which splits are those?",
            *(
                (
                    f"To read {key if rest else some(unknown)} as {split}" + " and the rest as train" * bool(rest),
                    flag(
                        "split-field",
                        f"{column.option}:" + ",".join(rule.replace("{}", split) for rule in rules) + rest,
                    ),
                )
                for split in SPLITS[bool(rest) :]
            ),
            _IGNORE,
        )
    return np.array([_NUMBER[splits.get(text)] for text in texts], np.int8)


def _split_of(value: str) -> str | None:
    """PublicTest is held out whatever else it says; train_extra or not_train is not surely for training."""
    split = split_named(value)
    return split if split != TRAIN or is_plainly_a_split(value) else None


def _coded(table: Table, column: Column, counts: Counter[str]) -> dict[str, str]:
    """The splits that flags or numbers stand for, where a title says so and their sizes bear it out."""
    flags = {value: value.lower() in ("1", "true", "yes") for value in counts}
    about = splits_in(column.title) or splits_in(stem_of(table.name))
    if about and all(value.lower() in ("0", "1", "true", "false", "yes", "no") for value in counts):
        yes, no = about[0], TRAIN if about[0] != TRAIN else [*about[1:], TEST][0]
        coded = {value: yes if is_set else no for value, is_set in flags.items()}
        training = sum(count for value, count in counts.items() if coded[value] == TRAIN)
        return coded if splits_in(column.title) or (len(about) > 1 and 2 * training >= counts.total()) else {}
    is_ordered = counts.keys() == {"0", "1", "2"} and counts["0"] > counts["1"] + counts["2"]
    return dict(zip("012", SPLITS)) if is_ordered and "fold" not in column.key else {}
