"""Colours as users give them."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from augpipe.errors import UsageError
from augpipe.policy.crops import Fill

Colour = tuple[int, int, int]
ColourLike = str | int | Sequence[int]


def parse_colour(value: Any) -> Colour:
    """From a name, #rrggbb, "R,G,B", three levels, or one level of grey."""
    levels = value
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\s*,\s*\d{1,9})*", value.strip(" ()")):
        levels = [int(level) for level in value.strip(" ()").split(",")]
    elif isinstance(value, str):
        from PIL import ImageColor

        try:
            levels = ImageColor.getrgb(value.strip())[:3]
        except ValueError:
            levels = []
    levels = list(levels) if isinstance(levels, Sequence) else [levels]
    if len(levels) not in (1, 3) or not all(isinstance(level, Integral) and 0 <= int(level) <= 255 for level in levels):
        raise UsageError(f"{value!r} is not a colour: give a name, #rrggbb, or R,G,B from 0 to 255")
    red, green, blue = map(int, levels * (3 // len(levels)))
    return red, green, blue


def parse_fill(value: Any) -> Fill:
    """A colour, or "reflect"."""
    return "reflect" if isinstance(value, str) and value.strip().lower() == "reflect" else parse_colour(value)
