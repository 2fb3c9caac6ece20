"""Matching the rows of one table to images."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.sources.classes import as_integer
from augpipe.sources.deciding.matching import NO_MATCH, Finder, Match
from augpipe.sources.deciding.text_tables import FILE_TITLE, Sheet, has_image_extension, spread
from augpipe.sources.stops import exactly, flag, stop
from augpipe.sources.tables import Column, Table, key_of, like_a_label


class Rows:
    """A sheet, with the images that each of its rows may mean."""

    def __init__(self, sheet: Sheet, name: str, position: int, finder: Finder) -> None:
        self._sheet, self._name, self._position = sheet, name, position
        self._cells = [_cell(row[position]) for row in sheet.rows]
        self._matches = _matches(self._cells, finder)

    @classmethod
    def of(cls, sheet: Sheet, name: str, finder: Finder) -> "Rows | None":
        if not (found := _image_column(sheet, finder, name)):
            return None
        return cls(sheet._replace(problem=sheet.problem or found[1]), name, found[0], finder)

    @property
    def unclear(self) -> list[int]:
        return [row for row, match in enumerate(self._matches) if len(match.images) > 1]

    @property
    def clearly_named(self) -> int:
        return len({match.images[0] for match in self._matches if len(match.images) == 1})

    @property
    def titled_as_files(self) -> bool:
        header = self._sheet.header
        return len(header) < 2 or bool(FILE_TITLE.search(key_of(header[self._position])))

    @property
    def titled_as_classes(self) -> bool:
        return bool(self._sheet.header) and like_a_label(self._sheet.header[self._position])

    def narrow_by_folders(self, finder: Finder, folders: Collection[str]) -> bool:
        """Where names repeat, a row's other cells, such as its split and class, may name the image's folders."""
        rows, unclear = self._sheet.rows, self.unclear

        def find(row: int, columns: Sequence[int]) -> Match:
            match = finder.find("/".join([*(_cell(rows[row][n]) for n in columns), self._cells[row]]))
            return NO_MATCH if match.differs else match

        naming = [n for n, cell in enumerate(rows[unclear[0]]) if _cell(cell) in folders][:4]
        for columns in (order for count in (1, 2) for order in permutations(naming, count)):
            if all(len(find(row, columns).images) == 1 for row in spread(unclear)):
                for row in unclear:
                    self._matches[row] = find(row, columns)
                return True
        return False

    def narrow_to(self, finder: Finder) -> None:
        matches = _matches(self._cells, finder)
        if any(match.images for match in matches):
            self._matches = matches

    def table(self, paths: Sequence[str], whole_folders: bool) -> Table | None:
        """With `whole_folders`, a row stands for all the images that it matches."""
        sheet, name, cells, most = self._sheet, self._name, self._cells, None if whole_folders else 1
        rows = [row for row, match in enumerate(self._matches) for _ in match.images[:most]]
        if not rows:
            return None
        images = np.array([image for match in self._matches for image in match.images[:most]], np.int64)
        lines = [sheet.lines[row] for row in rows] if sheet.lines else []
        table = Table(name, images, _columns(sheet, self._position, rows), lines=lines, problem=sheet.problem)
        table.numbered = all(as_integer(cells[row]) is not None for row in spread(rows))
        if not whole_folders and not table.problem and (unclear := self.unclear):
            twins = [paths[image] for image in self._matches[unclear[0]].images]
            table.problem = stop(
                f"{table.row(rows.index(unclear[0]))}: {len(twins)} images are called {cells[unclear[0]]}, "
                f"such as {twins[0]} and {twins[1]}. Give its path, or leave out the copies with --exclude.",
                ("To go on without the table", flag("exclude", exactly(name))),
            )
        if missing := [cell for cell, match in zip(cells, self._matches) if cell and not match.images]:
            table.unmatched = f"{name}: {len(missing):,} rows name no image, such as {missing[0]!r}."
        return table


def _cell(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""


def _matches(cells: list[str], finder: Finder) -> list[Match]:
    """Where a table's paths are the source's, a row with another path names an image that is not here."""
    matches = [finder.find(cell) if cell else NO_MATCH for cell in cells]
    if not any(match.folders for match in matches):
        return matches
    best: dict[int, int] = defaultdict(int)
    for match in matches:
        if len(match.images) == 1:
            best[match.images[0]] = max(best[match.images[0]], match.folders)
    exact = any(match.folders and not match.differs for match in matches)
    return [
        NO_MATCH
        if (exact and match.differs) or ("/" in cell and match.images and match.folders < best[match.images[0]])
        else match
        for cell, match in zip(cells, matches)
    ]


def _is_index(title: str, has_header: bool) -> bool:
    """pandas writes its row numbers under an empty title."""
    return has_header and (not key_of(title) or key_of(title).startswith("unnamed_"))


def _image_column(sheet: Sheet, finder: Finder, name: str) -> tuple[int, AugpipeError | None] | None:
    """Numbered images are also "named" by a column of row numbers, or of class numbers."""
    titles = sheet.header or [""] * len(sheet.rows[0])
    for rows in spread(sheet.rows), sheet.rows:
        found = [
            {match.images[0] for row in rows if (match := finder.find(_cell(row[n]))).images}
            for n in range(min(len(titles), 64))
        ]
        reach = {n: len(images) for n, images in enumerate(found) if images}
        reach = {
            n: count
            for n, count in reach.items()
            if not _is_index(titles[n], bool(sheet.header)) or not _cell(rows[0][n]).isdigit()
        }
        if reach:
            break
    else:
        return None
    with_extension = [n for n in range(len(found)) if any(has_image_extension(_cell(row[n])) for row in rows)]
    are_numbers = all(as_integer(_cell(row[n])) is not None for n in reach for row in rows)
    if with_extension and are_numbers and not any(FILE_TITLE.search(key_of(titles[n])) for n in reach):
        return None  # it lists images that are not here, and its class numbers happen to name others
    best = [n for n in reach if reach[n] >= 0.9 * max(reach.values())]
    titled = [n for n in best if FILE_TITLE.search(key_of(titles[n])) and not like_a_label(titles[n])]
    for choice in best, [n for n in best if n in with_extension][:1], titled, [] if sheet.header else best[:1]:
        if len(choice) == 1:
            return choice[0], None
    return best[0], AugpipeError(f"{name}: cannot tell which column names the images. Title that column 'file'.")


def _columns(sheet: Sheet, image: int, rows: list[int]) -> list[Column]:
    titles = sheet.header or [""] * len(sheet.rows[0])
    return [
        Column(title, [sheet.rows[row][n] for row in rows], n + 1)
        for n, title in enumerate(titles)
        if n != image
        and not _is_index(title, bool(sheet.header))
        and (like_a_label(title) or any(cells[n] not in ("", None) for cells in sheet.rows))
    ]
