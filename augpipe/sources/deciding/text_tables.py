"""Tables and lists as people and spreadsheets save them. Their shape is found from which cells name images."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from augpipe.errors import AugpipeError
from augpipe.sources.classes import normal
from augpipe.sources.deciding.matching import Finder
from augpipe.sources.listing.members import without_image_extension
from augpipe.sources.tables import LABEL_TITLES, key_of

FILE_TITLE = re.compile(r"file|image|img|path|name|(^|_)id(_|$)")

_LAST_SPACE, _WHOLE_LINE = "last space", "whole line"
_DIALECTS = (",", ";", "\t", "|", " ", _LAST_SPACE, _WHOLE_LINE)
_PROBED_ROWS = 500

Row = tuple[int, list[str]]  # a line's number, and its cells
Item = TypeVar("Item")


class Sheet(NamedTuple):
    """A table as it is in its file."""

    header: list[str]  # empty if it has none
    rows: list[list[Any]]  # all of one length
    lines: Sequence[int] = ()
    problem: AugpipeError | None = None  # to raise if the table turns out to matter


def spread(items: Sequence[Item]) -> Sequence[Item]:
    """The first few, and a few from all over the rest."""
    return [*items[:_PROBED_ROWS], *items[_PROBED_ROWS :: max(1, len(items) // _PROBED_ROWS)]]


def has_image_extension(cell: str) -> bool:
    return without_image_extension(cell) != cell


def parse_text(text: str, name: str, images: Finder, is_table: bool) -> Sheet | None:
    """None if no cell names an image, or if the text is prose that happens to. `is_table` rules out prose."""
    lines = io.StringIO(text, newline=None).readlines()
    probed = spread(lines)
    scores = [_score(probed, dialect, images) for dialect in _DIALECTS]
    if max(scores)[0]:
        dialect = _DIALECTS[scores.index(max(scores))]
    elif is_table and len(probed) < len(lines):
        dialect = max(_DIALECTS[:4], key=text.count) if any(mark in text for mark in _DIALECTS[:4]) else " "
    else:
        return None
    if not is_table and 2 * max(scores)[0] < sum(bool(line.strip()) and line[0] != "#" for line in probed):
        return None
    rows: list[Row] = []
    problem = None
    try:
        rows.extend(_rows(lines, dialect))
    except csv.Error as error:
        problem = AugpipeError(f"{name}, after line {rows[-1][0] if rows else 0}: {error}. Is a quote left open?")
    first = next((n for n, (_, cells) in enumerate(rows) if _names_an_image(cells, dialect, images)), None)
    if first is None:
        return None
    header, body = _header(rows, first, dialect == _WHOLE_LINE)
    if (
        dialect == " "
        and not header
        and len({len(cells) for _, cells in body}) > 1
        and images.find(rows[first][1][0]).images
    ):
        body = [(line, [cells[0], " ".join(cells[1:])]) for line, cells in body]  # labels with spaces in them
    if header and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body) and len(body) > 1:
        header = ["file", *header]  # as R writes it, with no title over the names of the rows
    body = [row for row in body if not header or row[1][: len(header)] != header]
    if line := next((line for line, cells in body if header and any(cells[len(header) :])), None):
        problem = AugpipeError(
            f"{name}, line {line}: more cells than the header has. Put quotes around text with {dialect!r}."
        )
    width = len(header) or max(len(cells) for _, cells in body)
    if width * len(body) > 16 * len(text):
        return None  # one very long row among short ones
    even = [cells if len(cells) == width else (cells + [""] * width)[:width] for _, cells in body]
    return Sheet(header, even, [line for line, _ in body], problem)


def _names_an_image(cells: list[str], dialect: str, images: Finder) -> bool:
    return (len(cells) > 1 or dialect == _WHOLE_LINE) and any(images.find(cell).images for cell in cells[:64])


def _score(lines: Sequence[str], dialect: str, images: Finder) -> tuple[int, int]:
    """How many rows name an image, and with how many of its folders: a name may have a space in it."""
    rows = folders = 0
    try:
        for _, cells in _rows(lines, dialect):
            if len(cells) > 1 or dialect == _WHOLE_LINE:
                matches = [match for match in map(images.find, islice(cells, 64)) if match.images]
                rows += bool(matches)
                folders += max((match.folders - (len(match.images) > 1) for match in matches), default=0)
    except csv.Error:
        pass
    return rows, folders


def _rows(lines: Iterable[str], dialect: str) -> Iterator[Row]:
    if dialect in (_LAST_SPACE, _WHOLE_LINE):
        splits = int(dialect == _LAST_SPACE)
        numbered = ((n, line.strip().rsplit(None, splits)) for n, line in enumerate(lines, 1))
        numbered = ((n, [cell.strip('"') for cell in cells]) for n, cells in numbered)
    else:
        reader = csv.reader(lines, delimiter=dialect, skipinitialspace=True)
        numbered = ((reader.line_num, cells) for cells in reader)
    for line, cells in numbered:
        cells = list(map(normal, cells))
        if any(cells) and not (
            dialect not in ",;\t|" and cells[0].startswith("#") and not has_image_extension(cells[0])
        ):
            yield line, cells[:-1] if dialect == " " and not cells[-1] else cells


def _header(rows: list[Row], first: int, is_list: bool) -> tuple[list[str], list[Row]]:
    """Above the first row that names an image there may be a title, a header, and rows of missing images."""
    if is_list:
        titled = first > 0 and FILE_TITLE.search(key_of(rows[0][1][0])) and not re.search(r"\d", rows[0][1][0])
        return ([], rows) if not titled else (rows[0][1], rows[1:])
    filled = sum(map(bool, rows[first][1]))
    wide = [n for n in range(first) if sum(map(bool, rows[n][1])) >= max(2, filled - 1)]
    known = [n for n in wide if any(key_of(cell) in LABEL_TITLES for cell in rows[n][1])]
    worded = [n for n in wide if _may_be_titles(rows[n][1])]
    if top := known[-1:] or worded[:1]:
        return rows[top[0]][1], rows[top[0] + 1 :]
    return [], rows[min(wide, default=first) :]


def _may_be_titles(cells: list[str]) -> bool:
    """One-hot columns may be titled by their class numbers."""
    numbered = len(cells) > 2 and FILE_TITLE.search(key_of(cells[0])) and not re.search(r"\d", cells[0])
    return bool(numbered) or not any(has_image_extension(cell) or cell.isdigit() for cell in cells)
