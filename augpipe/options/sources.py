"""Options of every command that reads a source."""

from typing import Annotated

from augpipe.options.base import (
    Options,
    Paths,
    PathText,
    Word,
    option,
)


class SourceOptions(Options):
    labels: PathText | None = option(None, "CSV", "A table of labels; one inside SOURCE is found by itself.")
    label_field: str | None = option(None, "NAME", "The column or JSON field that holds the label.")
    classes: Paths | None = option(None, "FILE", "Class names in order: one a line, or a manifest.json.")
    seed: int = option(0, "N", "Seed of everything random.", ge=0, lt=2**63)
    device: Annotated[str, Word] = option("auto", "auto|cpu|gpu", "auto takes the GPU when there is one.")
