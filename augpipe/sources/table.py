"""A table of labels as spreadsheets save it. Its shape is found from which cells name images."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augpipe.errors import UsageError
from augpipe.sources.labels import CAPTION_FIELDS, LABEL_FIELDS, as_integer, normal
from augpipe.sources.members import Kind, kind_of, split_extension

_DELIMITERS = ",;\t| "
_PROBED_ROWS = 2000
_FILE_HEADER = re.compile(r"file|image|img|path|name|(^|_)id$")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


class Row(NamedTuple):
    line: int
    image: str  # as the table spells it
    label: str
    caption: str
    rest: dict[str, str]


class ImageNames:
    """Finds the samples that a cell may mean: a path or a name, with or without its extension."""

    def __init__(self, names: dict[int, str]) -> None:
        self._names = names
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for sample, name in names.items():
            self._by_stem[_stem(name)].append(sample)

    def find(self, cell: str) -> list[int]:
        cell = normal(cell).replace("\\", "/")
        found = self._by_stem.get(_stem(cell), [])
        if len(found) < 2:
            return found
        agreement = [_agreement(cell, self._names[sample]) for sample in found]
        best = max(agreement)
        return [sample for sample, score in zip(found, agreement) if score == best]


def _without_extension(name: str) -> str:
    return split_extension(name)[0] if kind_of(name.rpartition("/")[2]) == Kind.IMAGE else name


def _stem(name: str) -> str:
    """Spreadsheets drop leading zeros."""
    stem = normal(_without_extension(name).rpartition("/")[2]).casefold()
    return stem if (number := as_integer(stem)) is None else str(number)


def _agreement(cell: str, name: str) -> tuple[int, bool]:
    """How many last steps of the two paths are equal, then whether the extension is too."""
    steps = zip(reversed(_without_extension(cell).split("/")), reversed(_without_extension(normal(name)).split("/")))
    equal = [a == b for a, b in steps]
    return [*equal, False].index(False), cell.rpartition("/")[2] == name.rpartition("/")[2]


def read_table(text: str, name: str, images: ImageNames, label_field: str | None) -> list[Row]:
    """No rows if no cell names an image."""

    def naming_rows(delimiter: str) -> int:
        try:
            rows = [cells for (_, cells), _ in zip(_rows(text, delimiter, name), range(_PROBED_ROWS))]
        except UsageError:
            return -1
        return sum(len(cells) > 1 and any(map(images.find, cells)) for cells in rows)

    scores = [naming_rows(delimiter) for delimiter in _DELIMITERS]
    delimiter = _DELIMITERS[scores.index(max(scores))] if max(scores) > 0 else _likeliest_delimiter(text)
    rows = list(_rows(text, delimiter, name))
    first = next((n for n, (_, cells) in enumerate(rows) if len(cells) > 1 and any(map(images.find, cells))), None)
    if first is None:
        return []
    header, body = _header(rows, first)
    width = max(len(cells) for _, cells in body)
    for line, cells in body:
        if header and any(cells[len(header) :]):
            raise UsageError(
                f"{name}, line {line}: more cells than the header has. Put quotes around text with {delimiter!r}."
            )
        cells += [""] * (max(width, len(header)) - len(cells))
    titles = [re.sub(r"\W+", "_", title.casefold()) for title in header] or [""] * width
    # pandas writes its row numbers under an empty title.
    columns = [c for c in range(len(titles)) if any(cells[c] for _, cells in body) and (titles[c] or not header)]
    columns = [c for c in columns if not titles[c].startswith("unnamed_")]
    image = _image_column(columns, titles, body, images, name)
    caption = next((c for c in columns if titles[c] in CAPTION_FIELDS), None)
    candidates = [c for c in columns if c not in (image, caption)]
    label = _label_column(candidates, titles, header, label_field, name, caption is not None)
    return [
        Row(
            line,
            cells[image],
            "" if label is None or cells[label].casefold() in _MISSING else cells[label],
            "" if caption is None else cells[caption],
            {header[c]: cells[c] for c in candidates if c != label and header},
        )
        for line, cells in body
        if cells[image] and not (header and cells[: len(header)] == header)
    ]


def _likeliest_delimiter(text: str) -> str:
    return max(_DELIMITERS[:-1], key=text.count)


def _rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [normal(cell) for cell in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{name}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _header(rows: list[tuple[int, list[str]]], first: int) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Above the first row that names an image there may be a title, a header, and rows of missing images."""
    filled = sum(map(bool, rows[first][1]))
    wide = [n for n in range(first) if sum(map(bool, rows[n][1])) >= max(2, filled - 1)]
    known = [n for n in wide if any(re.sub(r"\W+", "_", cell.casefold()) in LABEL_FIELDS for cell in rows[n][1])]
    worded = [n for n in wide if not any(kind_of(cell) == Kind.IMAGE or cell.isdigit() for cell in rows[n][1])]
    if top := known[-1:] or worded[:1]:
        return rows[top[0]][1], rows[top[0] + 1 :]
    return [], rows[min(wide, default=first) :]


def _image_column(
    columns: list[int], titles: list[str], body: Sequence[tuple[int, list[str]]], images: ImageNames, name: str
) -> int:
    """Numbered images are also "named" by a column of row numbers, or of class numbers."""
    reach = {c: len({tuple(images.find(cells[c])) for _, cells in body} - {()}) for c in columns}
    best = [c for c in columns if reach[c] >= 0.9 * max(reach.values())]
    with_extension = [c for c in best if any(kind_of(cells[c].rpartition("/")[2]) == Kind.IMAGE for _, cells in body)]
    titled = [c for c in best if _FILE_HEADER.search(titles[c]) and titles[c] not in LABEL_FIELDS]
    for choice in best, with_extension[:1], titled:
        if len(choice) == 1:
            return choice[0]
    raise UsageError(f"{name}: cannot tell which column names the images. Title that column 'file'.")


def _label_column(
    columns: list[int], titles: list[str], header: list[str], wanted: str | None, name: str, captioned: bool
) -> int | None:
    allowed = (re.sub(r"\W+", "_", wanted.casefold()),) if wanted else LABEL_FIELDS
    for title in allowed:
        if len(found := [c for c in columns if titles[c] == title]) == 1:
            return found[0]
    if not wanted and len(columns) == 1 and not captioned:
        return columns[0]
    if not wanted and captioned:
        return None
    if not columns:
        raise UsageError(f"{name} lists the images, but has no column with labels in it.")
    listed = ", ".join(header[c] for c in columns) if header else f"{len(columns)} without a header"
    raise UsageError(f"{name}: which column holds the label? Name it with --label-field. Columns: {listed}.")
