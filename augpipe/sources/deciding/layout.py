"""Which of the folders and archives above an image are splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.listing.inventory import Place, Step, path_of
from augpipe.sources.listing.selection import Selection
from augpipe.sources.names import (
    FEW_PICTURES,
    SPLITS,
    TRAIN,
    SplitField,
    is_for_documents,
    is_plainly_a_split,
    split_named,
    without_number,
    words_of,
)
from augpipe.sources.stops import Choice, exactly, flag, some, stop

_SYNSET = re.compile(r"n\d{8}")
_SURELY_HELD_OUT = {"test", "testing", "val", "validation"}  # valid, dev and eval are also names of classes


class SplitNames:
    """The split that a name stands for, given --split-field and the classes that --label-pattern found."""

    def __init__(self, field: SplitField, classes: Collection[str]) -> None:
        self.field, self.classes = field, classes
        self._used: set[str] = set()

    def renamed(self, name: str, in_column: bool = False) -> str | None:
        if (in_column or not self.field.column) and (rule := self.field.rename(name)):
            self._used.add(rule[0])
            return rule[1]
        return None

    def of(self, name: str) -> str | None:
        return self.renamed(name) or (None if name in self.classes else split_named(name))

    def is_plain(self, name: str) -> bool:
        return bool(self.renamed(name)) or (name not in self.classes and is_plainly_a_split(name))

    def require_used(self) -> None:
        for name, _ in self.field.renames:
            if name not in self._used and name != "*":
                raise UsageError(f"--split-field: no folder, shard, list or value is called {name!r}.")


class Layout(NamedTuple):
    """For each place: its split, or None if it is left out, and its steps below that split."""

    splits: list[str | None]
    below: list[Place]
    split_by: list[str]  # the names that gave the splits; empty if none did
    doubt: AugpipeError | None = None  # to raise unless the top folders turn out to be classes


class _Branch(NamedTuple):
    """A folder, or a series of shards, where the source first forks."""

    name: str
    glob: str
    places: dict[int, int]  # the depth of this branch in each

    @property
    def key(self) -> str:
        return re.sub(r"[,:=[\]]", "?", self.name) or "[0-9]*"


def names_a_class(archive: str) -> bool:
    return bool(_SYNSET.match(archive)) or not re.search(r"\d", archive)


def by_folder_pattern(place: Place, depth: int) -> str:
    """The option that makes the folders at this depth the classes."""
    ending = r"([^/.]+)[^/]*/" if place[depth].is_container else "([^/]+)/"
    return flag("label-pattern", "^" + "[^/]+/" * depth + ending)


def find_layout(places: Sequence[Place], counts: Sequence[int], names: SplitNames, selection: Selection) -> Layout:
    """`counts` holds the number of images in each place."""
    branches, loose, documents = _fork(places, counts, names)
    named = {branch.name: split for branch in branches if (split := names.of(branch.name or "0"))}
    splits: list[str | None] = [None] * len(places)
    below = list(places)
    if not _are_splits(branches, named, places, names, bool(loose)):
        if inner := _splits_inside(branches, places, names, selection):
            for code, depth in inner.items():
                splits[code], below[code] = names.of(_name(places[code][depth])), places[code][depth + 1 :]
            return Layout(splits, below, sorted({_name(places[code][depth]) for code, depth in inner.items()}))
        unsure = named and len({without_number(branch.name) for branch in branches}) > 1
        unsure = unsure and not selection.names_each(_paths(branches, places))
        doubt = _unknown_parts(branches, named, places, with_classes=False) if unsure else None
        return Layout([None if code in documents else TRAIN for code in range(len(places))], below, [], doubt)

    if sum(counts[code] for code in loose) > FEW_PICTURES * (len(branches) > 1):
        raise stop(
            f"There are images beside {some(named)}, in no split's folder.",
            ("To leave them out", flag("include", *(branch.glob for branch in branches))),
            *([("To read them alone", flag("exclude", branches[0].glob))] if len(branches) == 1 else []),
        )
    training = {without_number(name) for name, split in named.items() if split == TRAIN and not names.renamed(name)}
    if len(named) < len(branches) or TRAIN not in named.values() or len(training) > 1:
        raise _unknown_parts(branches, named, places, with_classes=True)
    for branch in branches:
        for code, depth in branch.places.items():
            # Unpacking often doubles a folder, as in seg_test/seg_test/. But train/train/ may be a class.
            repeats = places[code][depth + 1 : depth + 2] == (Step(branch.name),) and branch.name != TRAIN
            splits[code], below[code] = named[branch.name], places[code][depth + 1 + repeats :]
    return Layout(splits, below, list(named))


def _name(step: Step) -> str:
    return without_number(step.stem) if step.is_container and not _SYNSET.match(step.stem) else step.stem


def _fork(
    places: Sequence[Place], counts: Sequence[int], names: SplitNames
) -> tuple[list[_Branch], list[int], set[int]]:
    """The first branches that differ, the places above them, and the places of a README's pictures."""
    depths = {code: list(_telling_depths(place)) for code, place in enumerate(places)}
    loose: list[int] = []
    documents: set[int] = set()
    while True:
        groups: dict[str, dict[int, int]] = defaultdict(dict)
        here = [code for code, left in depths.items() if not left]
        for code, left in depths.items():
            if left:
                groups[_name(places[code][left[0]])][code] = left[0]
        for name in [name for name in groups if is_for_documents(name) and name not in names.classes]:
            others = [sum(counts[code] for code in group) for other, group in groups.items() if other != name]
            if others and sum(counts[code] for code in groups[name]) <= min(FEW_PICTURES, min(others) // 2):
                documents |= groups.pop(name).keys()
        loose += here
        if len(groups) != 1 or (here and _is_held_out(next(iter(groups)), names)):
            return (
                [_Branch(name, _glob(places, group), group) for name, group in sorted(groups.items())],
                loose,
                documents,
            )
        depths = {code: depths[code][1:] for group in groups.values() for code in group}


def _telling_depths(place: Place) -> list[int]:
    """A numbered archive that has splits inside is only a part of a download."""
    last_split = max((depth for depth, step in enumerate(place) if is_plainly_a_split(step.stem)), default=-1)
    return [
        depth
        for depth, step in enumerate(place)
        if depth >= last_split or not step.is_container or split_named(step.stem) or names_a_class(step.stem)
    ]


def _glob(places: Sequence[Place], group: dict[int, int]) -> str:
    paths = sorted({path_of(places[code][: depth + 1]) for code, depth in group.items()})
    if len(paths) == 1:
        return exactly(paths[0])
    code, depth = next(iter(group.items()))
    folder, step = path_of(places[code][:depth]), places[code][depth]
    if not step.is_container:
        return exactly(step.name)[1:]
    return exactly(f"{folder}/{re.split(r'[0-9](?=[-_. 0-9]*(-of-.*)?$)', step.stem)[0]}".lstrip("/")) + "[0-9]*"


def _paths(branches: Sequence[_Branch], places: Sequence[Place]) -> list[str]:
    firsts = (next(iter(branch.places.items())) for branch in branches)
    return [path_of(places[code][: depth + 1]) for code, depth in firsts]


def _listed(branches: Sequence[_Branch]) -> str:
    return some(branch.name or "numbered shards" for branch in branches)


def _is_held_out(name: str, names: SplitNames) -> bool:
    return names.is_plain(name) and not _SURELY_HELD_OUT.isdisjoint(words_of(name))


def _are_splits(
    branches: Sequence[_Branch], named: dict[str, str], places: Sequence[Place], names: SplitNames, loose: bool
) -> bool:
    """Names do not tell alone: "train" is a class in CIFAR-100, as "bullet train" and "test tube" are in ImageNet."""
    others = len(branches) - len(named)
    plain = {split for name, split in named.items() if names.is_plain(name)}
    if len(plain) > 1 or (len(set(named.values())) > 1 and len(named) >= others):
        return True
    if len(branches) > 1 and any(map(names.renamed, named)):
        return True
    if (others or (loose and len(branches) == 1)) and any(_is_held_out(name, names) for name in named):
        return True
    subfolders = {
        places[code][depth + 1]
        for branch in branches
        for code, depth in branch.places.items()
        if branch.name in named and len(places[code]) > depth + 1
    }
    return len(subfolders) > 1 and 0 < others <= max(len(named), 3 * len(plain))


def _unknown_parts(
    branches: Sequence[_Branch], named: dict[str, str], places: Sequence[Place], with_classes: bool
) -> AugpipeError:
    training = sorted((b for b in branches if named.get(b.name) == TRAIN), key=lambda branch: len(branch.name))
    unknown = [branch for branch in branches if branch.name not in named] + training[1:]
    choices: list[Choice] = []
    if unknown and (left_out := unknown if training else [branch for branch in branches if branch.name in named]):
        choices.append((f"To leave out {_listed(left_out)}", flag("exclude", *(branch.glob for branch in left_out))))
    renamed = unknown or branches[:1]
    code, depth = next(iter(renamed[0].places.items()))
    sound_like_classes = with_classes and not training and len(renamed) > 1 and not places[code][depth].is_container
    for split in [] if sound_like_classes or len(renamed) > 6 else SPLITS if training else [TRAIN]:
        renames = ",".join(f"{branch.key}={split}" for branch in renamed)
        choices.append((f"To read {_listed(renamed)} as {split}", flag("split-field", renames)))
    if with_classes:
        choices.append(("If they are all classes", by_folder_pattern(places[code], depth)))
    question = "are these splits or classes?" if with_classes else "which splits are these?"
    return stop(f"The source holds {_listed(branches)}: {question}", *choices)


def _splits_inside(
    branches: Sequence[_Branch], places: Sequence[Place], names: SplitNames, selection: Selection
) -> dict[int, int]:
    """Where the branches have splits of their own, the depth of each place's. Such branches may be configurations."""
    found: list[dict[int, int]] = []
    for branch in branches:
        depths = (
            (
                code,
                next((at for at in range(depth + 1, len(places[code])) if names.is_plain(_name(places[code][at]))), 0),
            )
            for code, depth in branch.places.items()
        )
        found.append({code: depth for code, depth in depths if depth})
    several = any(len({names.of(_name(places[code][at])) for code, at in inner.items()}) > 1 for inner in found)
    is_also_above = any(found) and any(names.is_plain(branch.name) for branch in branches)
    if len(branches) < 2 or not (several or is_also_above or all(found)):
        return {}
    if all(found) and (
        all(branch.name in names.classes for branch in branches) or selection.names_each(_paths(branches, places))
    ):
        return {code: depth for inner in found for code, depth in inner.items()}
    with_splits = [branch for branch, inner in zip(branches, found) if inner]
    choices = [(f"To read {branch.name} alone", flag("include", branch.glob)) for branch in with_splits[:6]]
    if all(found):
        code, depth = next(iter(branches[0].places.items()))
        if len(branches) <= 20:
            choices.append(("To join them", flag("include", *(branch.glob for branch in branches))))
        choices.append(("If they are classes", by_folder_pattern(places[code], depth)))
    raise stop(
        f"The source holds {some(branch.name for branch in branches)}, with splits inside "
        f"{'each' if all(found) else some(branch.name for branch in with_splits)}. Which is meant?",
        *choices,
    )
