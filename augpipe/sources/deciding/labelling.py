"""Each image's label. All that give one must agree, unless an option says which to follow."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.classes import Label, as_integer
from augpipe.sources.deciding import claims as said
from augpipe.sources.deciding.claims import FOLDERS, NOWHERE, PATTERN, Claim
from augpipe.sources.deciding.columns import Chosen, label_columns, may_hold_classes, named_columns
from augpipe.sources.deciding.folders import FolderClasses, configurations, find_classes, may_be_storage
from augpipe.sources.deciding.layout import Layout
from augpipe.sources.deciding.targets import NO_LABEL, Targets
from augpipe.sources.listing.inventory import Inventory, path_of
from augpipe.sources.names import TRAIN
from augpipe.sources.stops import exactly, flag, stop
from augpipe.sources.tables import Table


class _Split(NamedTuple):
    """The split being labelled."""

    samples: np.ndarray
    inside: np.ndarray  # true for its images
    is_training: bool


class Labeller:
    """Labels one split after another, the training split first."""

    def __init__(
        self,
        inventory: Inventory,
        layout: Layout,
        given: Table | None,
        matched: list[str],
        classes: Sequence[str] | None,
    ) -> None:
        """`given` is the table of --labels, and `matched` what --label-pattern found in each name."""
        self._inventory, self._options, self._layout = inventory, inventory.options, layout
        self._given, self._matched, self._has_classes = given, matched, classes is not None
        self.targets = Targets(self._options.target, self._has_classes)
        self.codes = np.full(len(inventory), NO_LABEL, np.int32)
        self.origins: dict[str, str] = {}
        self.claims: list[Claim] = []  # those that gave labels
        self.used: set[str] = set()  # their tables, and those that agree with them
        self.faults: dict[int, str] = {}
        self.has_class_folders = False  # that agree with the training labels, wherever those came from
        self._known = {Label(name).name for name in classes or ()}
        self._training_field = ""
        self._translation: dict[int, int] = {}  # from a table's class numbers to the folders that they stand for

    def label(self, name: str, samples: np.ndarray, tables: list[Table]) -> None:
        split = _Split(samples, np.zeros(len(self.codes), bool), name == TRAIN and not self._options.held_out)
        split.inside[samples] = True
        tables = [table for table in tables if split.inside[table.images].any()]
        self.origins[name] = self._from_pattern(split) or self._from_evidence(split, tables)
        if name == TRAIN:
            self._known |= self._names(self.codes[samples])

    @property
    def found_little(self) -> bool:
        """No labels, or only the name of the one folder that all the training images are in."""
        return self.origins[TRAIN] == NOWHERE or (self.origins[TRAIN] == FOLDERS and not self.has_class_folders)

    def _names(self, codes: np.ndarray) -> set[str]:
        return {label.name for code in np.unique(codes).tolist() for label in self.targets.labels(code)}

    def _from_pattern(self, split: _Split) -> str | None:
        found = [self._matched[sample] for sample in split.samples.tolist()] if self._matched else []
        if found and split.is_training and not any(found):
            raise UsageError(f"{PATTERN} matches no training image, such as {self._inventory.name(split.samples[0])}.")
        by_text = {text: self.targets.of_name(text, PATTERN) for text in dict.fromkeys(found) if text}
        codes = np.array([by_text.get(text, NO_LABEL) for text in found], np.int32)
        if not by_text or (not split.is_training and self._known and self._known.isdisjoint(self._names(codes))):
            return None  # test/1.jpg fits many a pattern
        self.codes[split.samples] = codes
        return PATTERN

    def _from_evidence(self, split: _Split, tables: list[Table]) -> str:
        """--labels; labels stored with the images; the table with --label-field; class folders; any table."""
        field, samples, is_class = self._options.label_field, split.samples, self.targets.kind == "class"
        folders = self._folders(split)
        by_folder = self._folder_codes(folders, split) if is_class else None
        are_classes = by_folder is not None and (len(np.unique(by_folder[by_folder >= 0])) > 1 or not split.is_training)
        listed = [table for table in tables if not table.stored and table is not self._given]
        named = [table for table in listed if field and named_columns(field, table)]

        origin = self._from_tables([table for table in tables if table is self._given], split)
        if not origin and (
            origin := self._from_tables([table for table in tables if table.stored], split, are_classes)
        ):
            self._require_one_configuration(folders, split)
            if split.is_training and len(np.unique(self.codes[samples])) == 1:  # a placeholder, perhaps
                origin = self._from_tables(named or listed, split) or origin
            elif not field:
                self._require_agreement(listed, split, origin, is_unsure=False)
        if not origin and by_folder is not None and are_classes and not named:
            self.codes[samples] = by_folder
            self._require_agreement(listed, split, origin := FOLDERS, may_be_storage(set(folders.names.values())))
        if not origin and (origin := self._from_tables(named or listed, split)):
            folders_with_tables = {claim.table.name.rpartition("/")[0] for claim in self.claims}
            if split.is_training and len(folders_with_tables) > 1:
                self._require_one_configuration(folders, split)
        if origin:
            if split.is_training and are_classes and by_folder is not None:
                self.has_class_folders = said.disagreement(by_folder, self.codes[samples], self.targets) is None
            return origin
        if folders.doubt:
            raise folders.doubt
        if (by_folder := by_folder if is_class else self._folder_codes(folders, split)) is None:
            return NOWHERE
        self.codes[samples] = by_folder
        self.has_class_folders |= split.is_training and len(np.unique(by_folder)) > 1 and not is_class
        return FOLDERS

    def _folders(self, split: _Split) -> FolderClasses:
        """Of all the places in the folders that the split comes from, since a list may pick one class alone."""
        layout, inventory, found = self._layout, self._inventory, FolderClasses({}, {})
        for part in sorted({str(layout.splits[code]) for code in np.unique(inventory.place_codes[split.samples])}):
            below = {
                place: layout.below[code] for place, code in inventory.places.items() if layout.splits[code] == part
            }
            names, depths, doubt = find_classes(below, inventory.captioned)
            found = FolderClasses(found.names | names, found.depths | depths, found.doubt or doubt)
        return found

    def _folder_codes(self, folders: FolderClasses, split: _Split) -> np.ndarray | None:
        """A held-out folder that no training class is named for may be a mere wrapper."""
        names = sorted(set(folders.names.values()))
        if not split.is_training and (len(names) == 1 or self.origins.get(TRAIN, FOLDERS) != FOLDERS):
            are_numbers = self.targets.kind == "number" and self.origins.get(TRAIN) == FOLDERS
            names = names if are_numbers or self._known & {Label(name).name for name in names} else []
        if not names:
            return None
        codes = {name: self.targets.of_name(name, f"The folder {name}") for name in names}
        by_place = [codes.get(folders.names.get(place, ""), NO_LABEL) for place in self._inventory.places]
        return np.array(by_place, np.int32)[self._inventory.place_codes[split.samples]]

    def _choose(self, table: Table, split: _Split) -> Chosen:
        field = self._options.label_field
        if split.is_training:
            is_absent = field and not named_columns(field, table)
            return Chosen([]) if is_absent else label_columns(table, self._options, [field or ""], self._known)
        is_alike = any(column.title for column in table.columns) != self._training_field.isdigit()
        chosen = label_columns(table, self._options, [field or "", self._training_field * is_alike], self._known)
        if chosen.sure or self._options.held_out or not any(column.title for column in chosen.columns):
            return chosen
        values = {Label(str(value)).name for column in chosen.columns for value in column.values}
        is_the_trainings = not self._training_field and len(chosen.columns) == 1 and values <= self._known
        return chosen if is_the_trainings else Chosen([])  # a test table may have every column but the label

    def _from_tables(self, tables: list[Table], split: _Split, only_sure: bool = False) -> str | None:
        """A split is labelled by its tables or not at all, never in part."""
        choices = [(table, self._choose(table, split)) for table in tables]
        choices = [choice for choice in choices if choice[1].sure or not only_sure]
        claims = said.clear_claims(choices, split.inside, self.targets)
        if not split.is_training and self.targets.kind == "labels":  # a column left blank
            claims = [claim for claim in claims if self._names(claim.codes)]
        if not claims:
            if split.is_training and (
                blank := [table for table, chosen in choices if chosen.sure and not table.stored]
            ):
                raise AugpipeError(f"{blank[0].name} lists the images, but has no column with labels in it.")
            return None
        merged = said.merge(claims, self._inventory, self.targets)
        self.codes[split.samples] = said.translated(merged.codes[split.samples], self._translation)
        self.claims += merged.claims
        self.faults |= merged.faults
        self.used |= {claim.table.name for claim in claims}
        self._training_field = self._training_field or claims[0].field
        if self.origins.get(TRAIN) == FOLDERS and not claims[0].table.stored:
            self._require_names(claims[0].table, split)
        return merged.origin

    def _require_names(self, table: Table, split: _Split) -> None:
        """Published class numbers seldom follow the order of the folders' names."""
        numbers = [name for name in self._names(self.codes[split.samples]) if as_integer(name) is not None]
        if numbers and not self._has_classes and all(as_integer(name) is None for name in self._known):
            raise stop(
                f"{table.name} has class numbers, such as {min(numbers)}, where the training folders have names. "
                "List the names in the order of their numbers, from 0, and give that file as --classes.",
                ("To go on without it", flag("exclude", exactly(table.name))),
            )

    def _require_agreement(self, tables: list[Table], split: _Split, origin: str, is_unsure: bool) -> None:
        """With the labels that folders, or the samples themselves, have just given, which may not be labels at all."""
        known = self._names(self.codes[split.samples])
        for table in (table for table in tables if not table.by_chance):
            columns, sure, doubt = label_columns(table, self._options, [], known)
            are_flags = len(columns) > 1 and not doubt
            columns = [column for column in columns if sure or are_flags or may_hold_classes(column)]
            is_list = len(columns) == 1 and not columns[0].title and not table.problem
            matters = sure or is_unsure or (is_list and table.split)
            if not columns or not (matters or is_list):
                continue
            if doubt and not sure and len(columns) > 1:
                raise doubt
            readings = [[column] for column in columns] if doubt else [columns]
            claims = [Claim.of(table, reading, split.inside, self.targets) for reading in readings]
            wrong = [said.disagreement(self.codes[claim.images], claim.codes, self.targets) for claim in claims]
            if None in wrong:
                claim = claims[wrong.index(None)]
                if split.is_training and origin == FOLDERS:
                    self._translation |= said.pairing(claim.codes, self.codes[claim.images])
                self._training_field = self._training_field or claim.field
                self.used.add(table.name)
            elif matters and (at := wrong[0]) is not None:
                ours = self.codes[claims[0].images[at]]
                raise said.contradiction(claims[0], at, ours, origin, self._inventory, self.targets)

    def _require_one_configuration(self, folders: FolderClasses, split: _Split) -> None:
        """Folders of samples that have their own labels are classes or storage, or else versions of the data."""
        tops = {place: place[: depth + 1] for place, depth in folders.depths.items() if not place[depth].is_container}
        paths = sorted(set(map(path_of, tops.values())))
        if len(paths) < 2 or may_be_storage({top[-1].name for top in tops.values()}):
            return
        numbers = {path: number for number, path in enumerate(paths)}
        by_place = [numbers[path_of(tops[place])] if place in tops else NO_LABEL for place in self._inventory.places]
        pairs = said.code_pairs(
            np.array(by_place)[self._inventory.place_codes[split.samples]], self.codes[split.samples]
        )
        sizes = Counter(top for top, _, _ in pairs)
        classes = [code for top, code, _ in pairs if sizes[top] > 1]
        are_mixed = len(set(classes)) < len(classes)  # two folders of several classes have one in common
        if are_mixed and self.targets.kind == "class" and not self._inventory.selection.names_each(paths):
            raise configurations({place: len(top) - 1 for place, top in tops.items()})
