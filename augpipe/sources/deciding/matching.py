"""Finding the image that a table's cell names, in time that does not grow with the number of images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from augpipe.sources.classes import as_integer, normal
from augpipe.sources.listing.members import without_image_extension


class Match(NamedTuple):
    """The images that a cell may mean."""

    images: Sequence[int] = ()
    folders: int = 0  # how many of the cell's last folders are also the image's
    differs: bool = False  # the next ones are not


NO_MATCH = Match()


class Finder(Protocol):
    """One way in which cells name images."""

    def find(self, cell: str) -> Match: ...


class ImageNames:
    """By path or name, with or without extension, leading zeros or a URL's escapes."""

    def __init__(self, paths: Sequence[str], images: Iterable[int], folder: str, root: str) -> None:
        """`folder` is the one that the cells may be relative to; `root` is the name of the source's own."""
        self._paths, self._root = paths, root
        self._depth = 2 + folder.count("/") if folder else 1
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._narrowed: dict[tuple[object, ...], dict[str, list[int]]] = {}
        for image in images:
            self._by_stem[_loose(without_image_extension(paths[image].rpartition("/")[2]))].append(image)

    def find(self, cell: str) -> Match:
        match = self._find(cell)
        if not match.images and re.search(r"[%?]", cell):
            forms = cell, cell.partition("?")[0], cell.rpartition("=")[2]
            return next((match for form in forms if (match := self._find(unquote(form))).images), NO_MATCH)
        return match

    def _find(self, cell: str) -> Match:
        steps = _steps_upwards(cell.replace("\\", "/"))
        key: tuple[object, ...] = (_loose(steps[0]),)
        if not (found := self._by_stem.get(_loose(steps[0]))):
            return NO_MATCH
        # The exact name, then each folder, then being directly in the table's folder, then the extension.
        for depth, step in enumerate(steps):
            if len(found) > 1 and (narrowed := self._grouped(key, found, depth).get(step)):
                found, key = narrowed, (*key, depth, step)
            elif depth:
                break
        for tie, wanted in ("depth", str(len(steps) + self._depth)), ("name", cell.rpartition("/")[2]):
            if len(found) > 1 and (narrowed := self._grouped(key, found, tie).get(wanted)):
                found, key = narrowed, (*key, tie, wanted)
        if len(steps) == 1:
            return Match(found)
        own = self._steps(found[0])
        equal = [a == b for a, b in zip(steps[1:], own[1:])]
        folders = [*equal, False].index(False)
        return Match(found, folders, folders < min(len(steps) - 1, len(own) - 2))

    def _steps(self, image: int) -> list[str]:
        return _steps_upwards(f"{self._root}/{self._paths[image]}")

    def _grouped(self, key: tuple[object, ...], images: list[int], by: int | str) -> dict[str, list[int]]:
        """Each set of images is sorted into groups once, however many cells lead to it."""
        if (*key, by) not in self._narrowed:
            groups = self._narrowed[*key, by] = defaultdict(list)
            for image in images:
                steps = self._steps(image)
                if isinstance(by, int):
                    groups["".join(steps[by : by + 1])].append(image)
                else:
                    groups[str(len(steps)) if by == "depth" else self._paths[image].rpartition("/")[2]].append(image)
        return self._narrowed[*key, by]


class Aliases:
    """By something else than their names: an id from another table, the number in a name, or their folder."""

    def __init__(self, pairs: Iterable[tuple[str, int]]) -> None:
        self._images: dict[str, list[int]] = defaultdict(list)
        for alias, image in pairs:
            self._images[_loose(alias)].append(image)

    def __len__(self) -> int:
        return len(self._images)

    def find(self, cell: str) -> Match:
        return Match(self._images.get(_loose(cell), ()))


def _steps_upwards(path: str) -> list[str]:
    steps = without_image_extension(normal(path)).split("/")
    return [steps[-1], *(step for step in reversed(steps[:-1]) if step not in ("", ".", ".."))]


def _loose(stem: str) -> str:
    """Spreadsheets drop leading zeros."""
    stem = normal(stem).casefold()
    return stem if not stem[:1].isdigit() or (number := as_integer(stem)) is None else str(number)
