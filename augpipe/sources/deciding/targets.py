"""From cells to what an image is labelled with: one class, several labels, or numbers."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.sources.classes import Label, as_integer, likeness
from augpipe.sources.deciding.columns import FLAGS, FRACTION, UNSURE_FLAGS, text_of
from augpipe.sources.stops import Choice, flag, some, stop
from augpipe.sources.tables import Column, Table

NO_LABEL = -1
Target = Label | tuple[Label, ...] | tuple[float, ...]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NEGATIVE = re.compile(r"-\d+(\.0*)?")
_AS_LABELS: Choice = "If an image may have several labels", flag("target", "labels")
_AS_NUMBERS: Choice = "If they are numeric targets", flag("target", "number")
_AS_CLASSES: Choice = "If each is a class", flag("target", "class")


class Targets:
    """Gives each distinct target a code, so that labels can be compared and merged as arrays."""

    def __init__(self, kind: str | None, has_classes: bool) -> None:
        """With --target class or --classes, the user has said that labels are classes, whatever they look like."""
        self.kind, self.is_explicit = kind or "class", kind is not None
        self._trusting = has_classes or kind == "class"
        self.values: list[Any] = []
        self._codes: dict[Target, int] = {}

    def code(self, target: Target | None) -> int:
        if target is None:
            return NO_LABEL
        if target not in self._codes:
            self._codes[target] = len(self.values)
            self.values.append(target)
        return self._codes[target]

    def labels(self, code: int) -> tuple[Label, ...]:
        if code == NO_LABEL or self.kind == "number":
            return ()
        return (self.values[code],) if self.kind == "class" else self.values[code]

    def names(self, code: int) -> list[str]:
        """Equal for equal targets, however their sources spell them."""
        return (
            list(map(str, self.values[code]))
            if self.kind == "number"
            else sorted(label.name for label in self.labels(code))
        )

    def of_name(self, name: str, where: str) -> int:
        """For the name of a folder, or a part of a file's."""
        if self.kind == "number":
            return self.code(_numbers([name], where))
        return self.code(Label(name) if self.kind == "class" else (Label(name),))

    def of_columns(self, table: Table, columns: list[Column]) -> np.ndarray:
        """A code for each row."""
        values = columns[0].values if len(columns) == 1 else zip(*(column.values for column in columns))
        cells = [_hashable(value) for value in values]
        rows: dict[Any, int] = {}
        for row, cell in enumerate(cells):
            rows.setdefault(cell, row)
        title = f"{table.name}: {some(repr(column.option) for column in columns)}"
        targets: dict[Hashable, Any]
        if self.kind == "number":
            targets = {cell: _numbers(_parts(cell), table.row(row)) for cell, row in rows.items()}
        elif len(columns) > 1 or _are_vectors(rows):
            targets = self._from_flags(Counter(cells), table, columns, title)
        elif self.kind == "labels":
            in_long_form = len(np.unique(table.images)) < len(cells)
            targets = _several(rows, table.stored, columns[0].class_names, in_long_form)
        else:
            targets = self._classes(rows, table, columns[0], title)
        codes = {cell: self.code(target) for cell, target in targets.items()}
        return np.array([codes[cell] for cell in cells], np.int32)

    def _classes(self, rows: dict[Any, int], table: Table, column: Column, title: str) -> dict[Any, Label | None]:
        if lists := [cell for cell in rows if isinstance(cell, tuple) and len(cell) > 1]:
            is_numeric = any(isinstance(value, float) for value in lists[0])
            raise stop(f"{title} holds several values for an image.", _AS_NUMBERS if is_numeric else _AS_LABELS)
        texts = {cell: text_of([*cell, None][0] if isinstance(cell, tuple) else cell) for cell in rows}
        are_signs = set(texts.values()) == {"-1", "1"} and not column.class_names and not table.stored
        labels = {
            cell: Label(text) if are_signs else _label(text, table.stored, column.class_names)
            for cell, text in texts.items()
        }
        lines = {label.text: rows[cell] for cell, label in labels.items() if label}
        if not table.stored:
            _require_tidy(lines, table)
        if not self._trusting:
            _require_classes(lines.keys(), column, title)
        return labels

    def _from_flags(self, counts: Counter[Any], table: Table, columns: list[Column], title: str) -> dict[Any, Any]:
        """One-hot or multi-hot."""
        names = tuple(column.option for column in columns) if len(columns) > 1 else columns[0].class_names
        meaning, found = FLAGS | UNSURE_FLAGS, {}
        for cell in (cell for cell in counts if cell is not None):
            texts = [text_of(value).lower() for value in cell]
            if odd := next((text for text in texts if text not in meaning), None):
                raise stop(f"{title} hold {odd!r}, where 0 or 1 was expected.", _AS_NUMBERS)
            titles = names or tuple(map(str, range(len(cell))))
            if any(texts):
                found[cell] = tuple(Label(str(n), True, titles) for n, text in enumerate(texts) if meaning[text])
        if self.kind == "labels":
            return {cell: found.get(cell) for cell in counts}
        none = sum(counts[cell] for cell, labels in found.items() if not labels)
        if any(len(labels) > 1 for labels in found.values()) or (10 * none > counts.total() and not self._trusting):
            one = [
                (f"For the two classes of {column.option}", flag("label-field", column.option))
                for column in columns[:3]
            ]
            raise stop(f"{title} do not mark exactly one class for each image.", _AS_LABELS, *one * (len(columns) > 1))
        return {cell: found[cell][0] if found.get(cell) else None for cell in counts}


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        raise AugpipeError(f"A label has the fields {some(map(str, value))}. Name one with --label-field.")
    return None if value != value else value


def _are_vectors(cells: Collection[Any]) -> bool:
    """[0, 1, 0] marks a class; [0, 1] alone may as well list two."""
    lists = [cell for cell in cells if cell is not None]
    if not lists or not all(
        isinstance(cell, tuple) and len(cell) == len(lists[0]) and set(cell) <= {0, 1} for cell in lists
    ):
        return False
    return len(lists[0]) > 1 and lists != [(0, 1)]


def _label(text: str, stored: bool, names: tuple[str, ...]) -> Label | None:
    """Negative numbers mean no label."""
    if not text or _NEGATIVE.fullmatch(text) or (not stored and text.casefold() in _MISSING):
        return None
    number = as_integer(text) if stored else None
    return Label(text) if number is None else Label(str(number), True, names)


def _require_tidy(rows: dict[str, int], table: Table) -> None:
    seen: dict[str, str] = {}
    for text, row in rows.items():
        if "\n" in text:
            raise AugpipeError(f"{table.row(row)}: a label spans lines. Is a quote left open?")
        if len(text) > 1 and (other := seen.setdefault(likeness(text), text)) != text:
            raise AugpipeError(
                f"Are {other!r} ({table.row(rows[other])}) and {text!r} ({table.row(row)}) one class? "
                "Spell them alike, or rename one."
            )


def _require_classes(texts: Collection[str], column: Column, title: str) -> None:
    others = [text for text in texts if as_integer(text) is None]
    if others and all(map(FRACTION.fullmatch, others)):
        with_commas = [_AS_LABELS] * all("," in text for text in others)
        raise stop(
            f"{title} holds numbers such as {others[0]}, which are not whole.", _AS_NUMBERS, *with_commas, _AS_CLASSES
        )
    if joined := _joined(texts, column):
        raise stop(f"{title} holds {joined!r}. Are these several labels?", _AS_LABELS, _AS_CLASSES)


def _joined(texts: Collection[str], column: Column) -> str | None:
    """A cell that joins labels. Names of classes have commas and spaces too, but seldom consist of other classes."""
    if found := next((text for text in texts if "|" in text or re.fullmatch(r"\[.*\]", text)), None):
        return found
    for mark in ";,+ ":
        parts = {text: {part.strip() for part in text.split(mark)} - {""} for text in texts}
        uses = Counter(part for each in parts.values() for part in each)
        several = [text for text, each in parts.items() if len(each) > 1]
        # Words recur in names of classes ("red apple", "red pepper"), so with spaces each must also stand alone.
        strict = mark == " " and column.key not in ("tags", "labels")
        composed = [
            text
            for text in several
            if all(part.isdigit() for part in parts[text])
            or (all(part in texts for part in parts[text]) if strict else _shares(parts[text], uses, texts, mark))
        ]
        if composed and 4 * len(composed) >= len(several):
            return composed[0]
    return None


def _shares(parts: set[str], uses: Counter[str], texts: Collection[str], mark: str) -> bool:
    return (
        any(part in texts for part in parts)
        or all(uses[part] > 1 for part in parts)
        or (mark == ";" and any(uses[part] > 1 for part in parts))
    )


def _parts(cell: Any, marks: str = "") -> list[str]:
    """The items of a list, of a list written as text, or of text that has one of the marks between them."""
    if isinstance(cell, tuple):
        return list(map(text_of, cell))
    text = text_of(cell)
    if re.fullmatch(r"\[.*\]|\(.*,.*\)", text):  # (3) is how accountants write -3
        items = re.findall(r"""'([^']*)'|"([^"]*)"|([^,]+)""", re.sub(r",\s+", ",", text[1:-1].strip()))
        return [
            part
            for item in items
            for part in ("".join(item).split() if item[2] and "," not in text else ["".join(item)])
        ]
    return [part.strip() for part in text.split(marks)] if marks else [text]


def _several(cells: Collection[Any], stored: bool, names: tuple[str, ...], in_long_form: bool) -> dict[Any, Any]:
    """An empty cell is an image with none of the labels; -1 and null are an image that was not labelled."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    mark = next((mark for mark in "|;,+" if any(mark in text for text in texts)), "" if in_long_form else " ")
    found: dict[Any, Any] = {}
    for cell in cells:
        parts = [part for part in _parts(cell, mark) if part]
        labels = {label for part in parts if (label := _label(part, stored, names))}
        found[cell] = None if cell is None or (parts and not labels) else tuple(sorted(labels))
    return found


def _numbers(parts: list[str], where: str) -> tuple[float, ...] | None:
    if not parts or any(part.casefold() in _MISSING for part in parts):
        return None
    numbers = []
    for part in parts:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", part):
            raise AugpipeError(
                f"{where}: the comma in {part} may mark decimals or thousands. Write it with a point, or none."
            )
        try:
            numbers.append(float(part.replace(",", ".").replace("\u2212", "-")))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise AugpipeError(f"{where}: {part!r} is not a number.")
    return tuple(numbers)
