"""Which of the folders and archives above an image is its class."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from augpipe.errors import AugpipeError
from augpipe.sources.classes import normal
from augpipe.sources.deciding.layout import by_folder_pattern, names_a_class
from augpipe.sources.listing.inventory import Place, path_of
from augpipe.sources.names import is_generic, is_plainly_a_split
from augpipe.sources.stops import exactly, flag, some, stop

_NUMBERED_PART = re.compile(r"(part|images?|batch|chunk|shard)[ _-]?\d+$", re.I)
_OF_IMAGES = re.compile(r"(jpe?g|png)?_?(images|imgs)", re.I)
_OF_A_CLASS = re.compile(r"(n|c|class|label|category|grade)[ _-]?\d+", re.I)


class FolderClasses(NamedTuple):
    """The class of each place of one split, where its folders give one."""

    names: dict[Place, str]
    depths: dict[Place, int]  # of the step that names it
    doubt: AugpipeError | None = None  # to raise unless something else gives labels


def may_be_storage(names: Collection[str]) -> bool:
    """Folders such as 000, 3f or patient17 may only spread the files out, or group them."""
    if all(re.fullmatch(r"[0-9a-f]{1,2}|[a-z]|[0-9a-f-]{8,}|[\d.]+", name) for name in names):
        return True
    series = {re.sub(r"\d+", "", name) for name in names}
    return len(series) == 1 < len(names) and not any(map(_OF_A_CLASS.fullmatch, names))


def find_classes(below: dict[Place, Place], captioned: bool) -> FolderClasses:
    """`below` holds each place's steps below its split. The class is the first that differs between images."""
    depths, wrapper = _first_difference(below)
    names = {place: normal(place[left[0]].stem) for place, left in depths.items() if left}
    tops = {place: left[0] for place, left in depths.items() if left}
    if not names and wrapper:
        only = next(iter(wrapper.items()))
        step = only[0][only[1]]
        name = step.name
        if (
            step.is_container
            or captioned
            or is_generic(name)
            or is_plainly_a_split(name)
            or _NUMBERED_PART.search(name)
        ):
            return FolderClasses({}, {})
        return FolderClasses(dict.fromkeys(wrapper, normal(name)), wrapper)
    if doubt := _doubt(names, depths):
        return FolderClasses({}, tops, doubt)
    if all(_NUMBERED_PART.search(name) or (captioned and re.fullmatch(r"\d{5}", name)) for name in names.values()):
        return FolderClasses({}, {})  # the parts of a download, or img2dataset's folders
    return FolderClasses(names, tops)


def _first_difference(below: dict[Place, Place]) -> tuple[dict[Place, list[int]], dict[Place, int]]:
    """The depths of each place's steps from there on, and the depth of the last step that all share."""
    inside: dict[Place, int] = defaultdict(int)
    for steps in set(below.values()):
        for depth, step in enumerate(steps):
            inside[steps[: depth + 1]] += step.is_container
    depths = {
        place: [
            len(place) - len(steps) + depth
            for depth, step in enumerate(steps)
            if not step.is_container or (inside[steps[: depth + 1]] == 1 and names_a_class(step.stem))
        ]
        for place, steps in below.items()
    }
    wrapper: dict[Place, int] = {}
    while len({place[left[0]] for place, left in depths.items() if left}) == 1:
        wrapper = {place: left[0] for place, left in depths.items() if left}
        depths = {place: left[1:] for place, left in depths.items()}
    return depths, wrapper


def _doubt(names: dict[Place, str], depths: dict[Place, list[int]]) -> AugpipeError | None:
    """Why the top folders may not be classes."""
    subfolders: dict[str, set[str]] = {name: set() for name in sorted(set(names.values()))}
    for place, name in names.items():
        subfolders[name].update(place[depth].stem for depth in depths[place][1:2])
    if len(subfolders) < 2:
        return None
    place = max(names, key=lambda place: len(depths[place]))
    top = depths[place][0]
    as_classes = f"If {some(subfolders, 3)} are the classes", by_folder_pattern(place, top)
    if holder := next((place for place, name in names.items() if _OF_IMAGES.fullmatch(name)), None):
        return stop(
            f"The source holds {some(subfolders)}, and {names[holder]} does not sound like a class.",
            (f"To read {names[holder]} alone", flag("include", _wherever(holder, depths[holder][0]))),
            as_classes,
        )
    if copies := [name for name, inner in subfolders.items() if len(inner & subfolders.keys() - {name}) > 1]:
        globs = (_wherever(place, depths[place][0]) for place, name in names.items() if name in copies)
        return stop(
            f"{some(copies)} holds the classes beside it once more.",
            ("To leave it out", flag("exclude", *globs)),
            as_classes,
        )
    shared, every = set.intersection(*subfolders.values()), set.union(*subfolders.values())
    if len(shared) > 1 and 2 * len(shared) > len(every):
        return stop(
            f"{some(subfolders)} all hold the same folders, {some(sorted(shared), 3)}. Which are the classes?",
            *_each_alone(names, depths),
            (f"If {some(sorted(shared), 3)} are the classes", by_folder_pattern(place, depths[place][1])),
            as_classes,
        )
    if all(
        len(name) == 1 and inner and all(folder.startswith(name) for folder in inner)
        for name, inner in subfolders.items()
    ):
        return stop(
            f"The folders {some(subfolders)} seem only to sort the classes by their first letter.",
            ("If the folders below them are the classes", flag("label-pattern", "^" + "[^/]+/" * (top + 1) + "(.+)/")),
            as_classes,
        )
    return None


def _wherever(place: Place, depth: int) -> str:
    """The glob for this folder, in every split."""
    path = path_of(place[: depth + 1])
    in_a_split = any(is_plainly_a_split(step.stem) for step in place[:depth])
    return exactly(place[depth].name)[1:] if in_a_split else exactly(path)


def _each_alone(names: dict[Place, str], depths: dict[Place, list[int]]) -> list[tuple[str, str]]:
    globs = {name: _wherever(place, depths[place][0]) for place, name in names.items()}
    return [(f"To read {name} alone", flag("include", glob)) for name, glob in sorted(globs.items())[:3]]


def configurations(depths: dict[Place, int]) -> AugpipeError:
    """For top folders whose images have labels of their own."""
    globs = {place[depth].name: _wherever(place, depth) for place, depth in depths.items()}
    return stop(
        f"{some(sorted(globs))} each hold images of several classes. Are they configurations of one dataset?",
        *((f"To read {name} alone", flag("include", glob)) for name, glob in sorted(globs.items())[:6]),
        ("To join them", flag("include", *globs.values())),
        ("If they are the classes", by_folder_pattern(*next(iter(depths.items())))),
    )
