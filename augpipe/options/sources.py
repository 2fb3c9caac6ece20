"""Options of every command that reads a source."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from augpipe.options.base import Options, Paths, PathText, Word, option


def _one_or_several(value: Any) -> Any:
    return (value,) if isinstance(value, str) else () if value is None else value


def _pattern(value: str) -> str:
    try:
        groups = re.compile(value).groups
    except re.error as error:
        raise ValueError(f"It is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError("Put one pair of brackets around the label, as in '^([a-z]+)_'")
    return value


def _ends(value: Any) -> Any:
    if isinstance(value, str) and value.count(":") != 1:
        raise ValueError("Give the lowest and highest level, as in 0:4095")
    return value.split(":") if isinstance(value, str) else value


def _rising(levels: tuple[float, float]) -> tuple[float, float]:
    if levels[0] >= levels[1]:
        raise ValueError("LOW must be below HIGH")
    return levels


Globs = Annotated[tuple[str, ...], BeforeValidator(_one_or_several)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Levels = Annotated[tuple[float, float], BeforeValidator(_ends), AfterValidator(_rising)]
Target = Annotated[Literal["class", "labels", "number"], Word]


class SourceOptions(Options):
    """Which files of a source are read, and where their labels and splits come from."""

    labels: PathText | None = option(None, "TABLE", "A table or list of labels; one inside SOURCE is found by itself.")
    label_field: str | None = option(None, "NAME", "The column (name or position) or JSON field that holds the label.")
    label_pattern: Pattern | None = option(None, "REGEX", "Take labels from file names: what the brackets match.")
    split_field: str | None = option(None, "NAME", "The column or JSON field that holds the split, or none.")
    target: Target = option("class", "class|labels|number", "What an image has: one class, several labels, or numbers.")
    classes: Paths | None = option(None, "FILE", "Class names in order: one a line, or a manifest.json.")
    include: Globs = option((), "GLOB", "Read only the images and archives that match.", repeats=True)
    exclude: Globs = option((), "GLOB", "Leave out the files, folders and columns that match.", repeats=True)
    levels: Levels | None = option(None, "LOW:HIGH", "The levels of deep images that become 0 and 255.")
    seed: int = option(0, "N", "Seed of everything random.", ge=0, lt=2**63)
    device: Annotated[str, Word] = option("auto", "auto|cpu|gpu", "auto takes the GPU when there is one.")
