"""Refusing a source that can be read in more than one way."""

import glob
import shlex
from collections.abc import Iterable

from augpipe.errors import AugpipeError

Choice = tuple[str, str]  # a reading in words, and the options that choose it


def stop(problem: str, *choices: Choice) -> AugpipeError:
    """The error to raise: the problem, then a line for each way on."""
    return AugpipeError("\n".join([problem, *(f"  {reading}: {options}" for reading, options in choices)]))


def flag(name: str, *values: str) -> str:
    """An option as it is typed in a shell, once for each value."""
    return " ".join(f"--{name} {shlex.quote(value)}" for value in dict.fromkeys(values))


def exactly(path: str) -> str:
    """The glob for this one file or folder of the source."""
    return "/" + glob.escape(path)


def some(names: Iterable[str], most: int = 6) -> str:
    """The first few names."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
