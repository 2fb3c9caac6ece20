"""Globs over a bucket's names, with the meaning that they have in a folder."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

WILDCARD = re.compile(r"[*?[]")


def selects(pattern: Sequence[str], name: Sequence[str]) -> bool:
    """Whether the pattern matches the file, or a folder that it is in. Both are split at their slashes.

    Only `**` crosses a slash, and no wildcard matches a leading dot.
    """
    reached = {0}  # the counts of the name's steps that the pattern so far can match
    for part in pattern:
        if part == "**":
            for at, step in enumerate(name):
                if at in reached and not step.startswith("."):
                    reached.add(at + 1)
        else:
            reached = {at + 1 for at in reached if at < len(name) and _matches(part, name[at])}
    return max(reached, default=0) > 0


def _matches(part: str, step: str) -> bool:
    """A name with brackets in it is also taken literally."""
    return part == step or (fnmatchcase(step, part) and (part.startswith(".") or not step.startswith(".")))
