"""Rows that say something of images, whatever file they came in, and what the titles of their columns mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np

from augpipe.errors import AugpipeError

LABEL_TITLES = ("label", "labels", "cls", "class", "class_name", "class_id", "category", "target")
CAPTION_TITLES = ("caption", "text")
COMPANIONS = "the .cls or JSON beside each image"  # the name of the table that those make
SPLIT_TITLES = ("split", "splits", "partition", "subset", "set", "usage", "phase", "data_split", "dataset_split")

_LIKE_A_LABEL = re.compile(r"(.*_)?(labels?|class|classes|category)(_?(id|idx|index|name))?|targets|tags")
_ANNOTATION = re.compile(
    r"(.*_)?(b?box(es)?|bbox.*|bounding_?box.*|polygons?|keypoints|landmarks|segmentations?|rle|encoded_?pixels)(_.*)?"
    r"|(.*_)?([xy]_?(min|max|center|centre)|(min|max|center|centre)_?[xy])|roi_.*|shapes|objects"
    r"|(.*_)?(mask|trimap|seg)_?(path|file|filename|name|url)"
)
_CORNERS = (("x1", "y1", "x2", "y2"), ("x0", "y0", "x1", "y1"), ("left", "top", "right", "bottom"))
_RECTANGLES = (("x", "y", "w", "h"), ("x", "y", "width", "height"), ("x_1", "y_1", "width", "height"))


@dataclass
class Column:
    """One value for each row of a table."""

    title: str  # empty where the table has no header
    values: list[Any]
    position: int = 0  # from 1
    class_names: tuple[str, ...] = ()  # what the source calls the numbers in it

    @property
    def key(self) -> str:
        return key_of(self.title)

    @property
    def option(self) -> str:
        """How an option names it."""
        return self.title or str(self.position)


@dataclass
class Table:
    """Rows that are each matched to an image."""

    name: str
    images: np.ndarray  # for each row
    columns: list[Column]  # without the one that names the image
    stored: bool = False  # it lies with the images, as in parquet, and was not matched to them by name
    lines: Sequence[int] = ()  # where each row is in the file
    unread: list[str] = field(default_factory=list)  # titles of further columns
    split: str | None = None  # that its name gives
    scope: np.ndarray | None = None  # the images that it could have named
    has_boxes: bool = False  # so its labels may be those of the boxes
    numbered: bool = False  # it names them by bare numbers
    unmatched: str = ""  # a note on the rows that name no image
    by_chance: bool = False  # it names a few images by number, as any table with numbers in it might
    problem: AugpipeError | None = None  # to raise if the table turns out to matter

    def row(self, number: int) -> str:
        """Where a row is, for a message."""
        return f"{self.name}, line {self.lines[number]}" if len(self.lines) else f"{self.name}, row {number + 1}"


def key_of(title: str) -> str:
    """Equal for titles that differ in case or punctuation alone."""
    return re.sub(r"\W+", "_", title.casefold()).strip("_")


def label_titles(titles: Sequence[str]) -> list[str]:
    """The usual title of a label, or else all that resemble one."""
    usual = next(([title] for key in LABEL_TITLES for title in titles if key_of(title) == key), [])
    return usual or [title for title in titles if like_a_label(title)]


def like_a_label(title: str) -> bool:
    return key_of(title) in LABEL_TITLES or bool(_LIKE_A_LABEL.fullmatch(key_of(title)))


def named_titles(wanted: str, titles: Sequence[str]) -> list[str]:
    """The titles that an option names: one, or several by commas or a glob. Empty unless all are there."""
    if wanted in titles:
        return [wanted]
    if "*" not in wanted and (alike := [title for title in titles if title and key_of(title) == key_of(wanted)]):
        return alike[:1]
    if "," in wanted:
        parts = [named_titles(part.strip(), titles) for part in wanted.split(",")]
        return [title for part in parts for title in part] if all(parts) else []
    return [title for title in titles if fnmatchcase(title, wanted)]


@lru_cache(256)
def annotation_titles(titles: tuple[str, ...]) -> list[str]:
    """Those of boxes, points and masks, which a crop or a warp would leave wrong."""
    keys = {key_of(title) for title in titles}
    found = {key for key in keys if _ANNOTATION.fullmatch(key)}
    for together in (*_CORNERS, *_RECTANGLES):
        if keys.issuperset(together):
            found |= set(together) - {"width", "height"}
    points = [key[:-1] for key in keys if key.endswith("_x") and f"{key[:-1]}y" in keys]
    if len(points) > 2:  # pandas gives these endings to the columns that two merged tables share
        found |= {point + axis for point in points for axis in "xy"}
    return [title for title in titles if key_of(title) in found]


def annotation_fields(document: dict[str, Any]) -> list[str]:
    """The fields that are boxes or masks, or hold some at any depth."""

    def holds(value: Any) -> bool:
        if isinstance(value, dict):
            return bool(annotation_fields(value))
        return isinstance(value, list) and bool(value) and holds(value[0])

    named = annotation_titles(tuple(document))
    return [title for title, value in document.items() if title in named or holds(value)]


def all_titles(tables: Sequence[Table]) -> list[str]:
    return list(
        dict.fromkeys(title for table in tables for title in (*(c.option for c in table.columns), *table.unread))
    )
