"""From labels as sources spell them to class numbers."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from augpipe import limits
from augpipe.errors import UsageError
from augpipe.text import readable

_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\0\u200b\ufeff")
_INTEGER = re.compile(r"(\d{1,18})(\.0*)?", re.ASCII)


class Label(NamedTuple):
    """A class as a source spells it."""

    text: str
    is_number: bool = False  # the source stores class numbers, so they are never renumbered
    names: tuple[str, ...] = ()  # what the source calls those numbers

    @property
    def name(self) -> str:
        """Equal for two labels of one class: 007, 7 and 7.0, or a number and what the source calls it."""
        if (number := as_integer(self.text)) is None:
            return self.text
        return self.names[number] if number < len(self.names) else str(number)


def normal(text: str) -> str:
    """Without differences that nobody can see: macOS stores accents apart, and pasted text has odd spaces."""
    if text.isascii() and "\0" not in text:
        return text.strip()
    return unicodedata.normalize("NFC", readable(text)).translate(_INVISIBLE).strip()


def likeness(label: str) -> str:
    """Equal for labels that are probably one class, typed twice."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".,;")


def as_integer(text: str) -> int | None:
    return int(match[1]) if (match := _INTEGER.fullmatch(text)) else None


def infer_classes(labels: Sequence[Label], listed: Sequence[str] = ()) -> tuple[list[str], str]:
    """The training split's classes in order, and that order in words. `listed` names numbered classes."""
    if tables := list(dict.fromkeys(label.names for label in labels if label.names)):
        known = set(tables[0])
        later = dict.fromkeys(name for names in tables[1:] for name in names if name not in known)
        return [*tables[0], *later], "as the source numbers them"
    texts = {label.text for label in labels}
    numbers = {number for text in texts if (number := as_integer(text)) is not None}
    if not texts or any(as_integer(text) is None for text in texts):
        return sorted(texts), "in string order"
    stored = all(label.is_number for label in labels)
    if max(numbers) < len(listed):
        return list(listed), "as the source numbers them"
    if max(numbers) < (limits.CLASSES if stored else max(1001, 4 * len(numbers))):
        return [str(number) for number in range(max(numbers) + 1)], "by the numbers that name them"
    return [str(number) for number in sorted(numbers)], "in numeric order"


def class_numbers(labels: Iterable[Label], classes: Sequence[str]) -> list[int | None]:
    """None for a label that is not among the classes."""
    by_name: dict[str | int, int] = {name: number for number, name in enumerate(classes)}
    by_value = {value: number for number, name in enumerate(classes) if (value := as_integer(name)) is not None}
    # Where classes are named 1990, 2000..., a label of 1 is not the second class.
    by_position = all(value == number for value, number in by_value.items())

    def number_of(label: Label) -> int | None:
        value = as_integer(label.text)
        if value is None:
            return by_name.get(label.text)
        if label.names:
            if value >= len(label.names):
                return None
            name = label.names[value]  # names can repeat: ImageNet has two cranes
            return value if value < len(classes) and classes[value] == name else by_name.get(name)
        return value if by_position and value < len(classes) else by_value.get(value)

    return [number_of(label) for label in labels]


def parse_class_list(text: str, name: str) -> list[str]:
    """One name a line, a JSON list, or another dataset's manifest.json."""
    if not name.lower().endswith(".json"):
        return [normal(line) for line in text.splitlines() if line.strip()]
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not JSON: {error}") from None
    names = document.get("classes") if isinstance(document, dict) else document
    if not isinstance(names, list):
        raise UsageError(f'{name} must hold a list of class names, or {{"classes": [...]}}.')
    return [normal(str(item)) for item in names]
