"""Which of a table's columns hold the split and the labels."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from augpipe.errors import AugpipeError
from augpipe.sources.classes import as_integer, normal
from augpipe.sources.deciding.text_tables import spread
from augpipe.sources.listing.members import stem_of
from augpipe.sources.names import (
    TEST,
    TRAIN,
    SplitField,
    is_about_splits,
    is_plainly_a_split,
    parse_split_field,
    split_named,
    splits_in,
)
from augpipe.sources.request import ReadOptions
from augpipe.sources.stops import exactly, flag, some, stop
from augpipe.sources.tables import CAPTION_TITLES, SPLIT_TITLES, Column, Table, label_titles, like_a_label, named_titles

FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
UNSURE_FLAGS = {"": False, "-1": False, "-1.0": False}
FRACTION = re.compile(r"[-+]?(\d*[.,]\d+|\d+\.?\d*e[-+]?\d+)", re.I)

_SURELY_SPLITS = ("split", "splits", "partition", "data_split", "dataset_split")
_ABOUT_THE_FILE = re.compile(
    r"(.*_)?(width|height|w|h|size|bytes|kb|channels|format|mode|ext|extension|aspect|ratio|mean|std|hash|md5|sha\d*|url"
    r"|licen[cs]e|author|photographer|source|date|time|timestamp|path|file_?name|group|fold|kfold|count|total)(_.*)?|id|index"
)


class Chosen(NamedTuple):
    """The columns that hold a table's labels."""

    columns: list[Column]
    sure: bool = False  # by their titles or values, and not for want of others
    doubt: AugpipeError | None = None  # they are only the candidates

    @property
    def clarity(self) -> int:
        """2 for a titled column, 1 for a column for each class, 0 for a guess."""
        return 0 if self.doubt else 2 if self.sure else int(len(self.columns) > 1)


def text_of(value: Any) -> str:
    """Empty for a missing value."""
    if value is None or value != value:
        return ""
    return normal(str(int(value) if isinstance(value, bool) else value))


def named_columns(wanted: str, table: Table) -> list[Column]:
    """By title or by position, from 1."""
    by_title = {column.title: column for column in reversed(table.columns) if column.title}
    if titles := named_titles(wanted, [column.title for column in table.columns if column.title]):
        return [by_title[title] for title in titles]
    by_position = {str(column.position): column for column in table.columns if column.position}
    parts = [part.strip() for part in wanted.split(",")]
    return [by_position[part] for part in parts] if all(part in by_position for part in parts) else []


def split_column(table: Table, field: SplitField) -> Column | None:
    if field.column:
        named = named_columns(field.column, table)[:1]
        if named and (
            named[0].title
            or not field.column.isdigit()
            or _is_a_split_list(table)
            or len(table.columns) > 1
            or _holds_splits(named[0])
        ):
            return named[0]
        return None
    columns = [column for column in table.columns if not like_a_label(column.title)]
    found = [column for column in columns if column.key in _SURELY_SPLITS or _holds_splits(column)]
    if len(found) > 1 and not field.ignored and any(column.values != found[0].values for column in found):
        raise stop(
            f"{table.name} has several columns of splits.",
            *((f"To use {column.option}", flag("split-field", column.option)) for column in found[:6]),
        )
    is_bare = len(columns) == 1 and not columns[0].title and _is_a_split_list(table)
    return found[0] if found else columns[0] if is_bare else None


def _is_a_split_list(table: Table) -> bool:
    stem = stem_of(table.name)
    return not table.split and bool(is_about_splits(stem) or {TRAIN, TEST} <= set(splits_in(stem)))


def _holds_splits(column: Column) -> bool:
    values = {text_of(value) for value in spread(column.values)} - {""}
    if is_plainly_a_split(column.title):  # is_valid, is_training_image; `valid` alone may be about the file
        return column.key != "valid" and bool(values) and {value.lower() for value in values} <= {*FLAGS, "yes", "no"}
    plain = {split_named(value) for value in values if len(value) < 32 and is_plainly_a_split(value)}
    if column.key in SPLIT_TITLES:
        return bool(plain)
    return len(values) <= 6 and TRAIN in plain and len({split_named(value) for value in values} - {None}) > 1


def label_columns(table: Table, options: ReadOptions, wanted: Sequence[str], known: Collection[str]) -> Chosen:
    """`wanted` are the ways in which options, or the training split, name them. `known` are the classes so far."""
    for name in filter(None, wanted):
        if columns := named_columns(name, table):
            return Chosen(columns, sure=True)
    split, target = split_column(table, parse_split_field(options.split_field)), options.target
    columns = [column for column in table.columns if column is not split and column.key not in CAPTION_TITLES]
    titles = label_titles([column.title for column in columns])
    usual = [column for column in columns if column.title in titles]
    if usual := usual if len(usual) == 1 else [column for column in columns if column.class_names] or usual:
        is_one = len(usual) == 1 or all(map(_holds_flags, usual))
        return Chosen(usual, sure=True, doubt=None if is_one else _which(table, usual, target))
    columns = [column for column in columns if not _ABOUT_THE_FILE.fullmatch(column.key)]
    if len(naming := [column for column in columns if _names_classes(column, known)]) == 1:
        return Chosen(naming, sure=True)
    flags = [column for column in columns if _holds_flags(column)]
    if len(flags) > 1 and all(column.title for column in flags) and target != "number":
        return Chosen(flags, sure=any(column.title in known for column in flags))
    if table.stored or any(column.key in CAPTION_TITLES for column in table.columns):
        return Chosen([])
    varying = [column for column in columns if len(set(map(text_of, column.values))) > 1] or columns
    if all(column.values == varying[0].values for column in varying):
        return Chosen(varying[:1])
    return Chosen(varying, doubt=_which(table, varying, target))


def _holds_flags(column: Column) -> bool:
    values = {text_of(value).lower() for value in column.values}
    return values <= FLAGS.keys() | UNSURE_FLAGS.keys() and values != {""}


def _names_classes(column: Column, known: Collection[str]) -> bool:
    values = [text_of(value) for value in spread(column.values)]
    return 2 * sum(value in known and as_integer(value) is None for value in values) > len(values)


def may_hold_classes(column: Column) -> bool:
    """Measurements, and values that hardly repeat, do not."""
    values = set(map(text_of, column.values))
    if any(FRACTION.fullmatch(value) and as_integer(value) is None for value in values):
        return False
    return len(values) < max(0.9 * len(column.values), 2) or (not column.title and all(map(str.isdigit, values)))


def _which(table: Table, columns: list[Column], target: str | None) -> AugpipeError:
    likely = sorted(columns, key=lambda column: not may_hold_classes(column))[:12]
    choices = [
        (
            f"For {some(dict.fromkeys(text_of(value)[:24] for value in column.values[:200]), 3)}",
            flag("label-field", column.option),
        )
        for column in likely
    ]
    if not table.stored:
        choices.append(("If none does", flag("exclude", exactly(table.name))))
    several = " Several go with commas between them." if target in ("labels", "number") else ""
    return stop(f"{table.name}: which column holds the label?{several}", *choices)
