"""What the user asked for when a source is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from augpipe.options import SourceOptions
from augpipe.storage import Location


@dataclass(frozen=True)
class ReadOptions:
    """The options that decide a source's samples, splits and labels."""

    labels: Location | None = None  # a table
    label_field: str | None = None
    classes: Location | Sequence[str] | None = None
    label_pattern: str | None = None
    split_field: str | None = None
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    target: str | None = None  # None is "class", but stops at labels that do not look like classes
    held_out: bool = False  # the options were meant for the training source, and may not apply to this one

    @classmethod
    def of(cls, options: SourceOptions) -> "ReadOptions":
        given = options.model_fields_set & cls.__annotations__.keys()
        values = {name: getattr(options, name) for name in given}
        for name in given & {"include", "exclude"}:
            values[name] = [_as_utf8(glob) for glob in values[name]]
        for name in given & {"label_field", "label_pattern", "split_field"}:
            values[name] = values[name] and _as_utf8(values[name])
        return cls(**values)

    def for_held_out(self, training_classes: Sequence[str]) -> "ReadOptions":
        """For a separate source of validation or test images."""
        return replace(self, classes=training_classes, held_out=True)


def _as_utf8(argument: str) -> str:
    """Under the C locale, Python escapes an argument's bytes outside ASCII, while files' names are read as UTF-8."""
    return argument.encode(errors="surrogateescape").decode(errors="surrogateescape")
