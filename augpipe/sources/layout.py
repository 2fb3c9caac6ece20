"""What the folders and archives above a sample mean: a wrapper, a split or a class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from augpipe.errors import UsageError
from augpipe.sources.catalog import Place
from augpipe.sources.labels import normal

TRAIN, VALIDATION, TEST = "train", "validation", "test"

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_NOT_A_CLASS = re.compile(r"(all|data|dataset|images?|imgs?|jpe?g|png|photos|raw|unknown|unlabell?ed)$", re.I)
_NUMBERED_PART = re.compile(r"(part|images?|batch|chunk|shard)[ _-]?\d+$", re.I)
_SYNSET = re.compile(r"n\d{8}")


def split_named(name: str) -> str | None:
    """The last one named, since a dataset may be called train_test_data."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def find_splits(places: Collection[Place], source: str) -> dict[Place, tuple[str, Place] | None]:
    """Each place's split and its path below that; None for strays beside the splits."""
    paths = _unwrapped({place: _without_shards(place) for place in places})[0]
    tops = {path[0] for path in paths.values() if path}
    named = {top: split for top in tops if (split := split_named(top.name))}
    others = sorted(top.name for top in tops - named.keys())
    splits = set(named.values())
    below_train = {path[1] for path in paths.values() if len(path) > 1 and named.get(path[0]) == TRAIN}
    # "train" is also a class in CIFAR-100, as "bullet train" and "test tube" are in ImageNet.
    if len(named) < len(others) or not (len(splits) > 1 or (others and len(below_train) > 1)):
        return {place: (TRAIN, place) for place in places}
    if others or TRAIN not in splits:
        raise UsageError(
            f"{source} holds {', '.join(sorted(top.name for top in tops)[:8])}: are these splits or classes? "
            "Give the training part as SOURCE, and the others with --validation and --test."
        )
    return {
        place: (named[path[0]], place[place.index(path[0]) + 1 :]) if path else None for place, path in paths.items()
    }


def _without_shards(place: Place) -> Place:
    return tuple(part for part in place if not part.is_container or split_named(part.name) or _names_a_class(part.name))


def _names_a_class(archive: str) -> bool:
    return bool(_SYNSET.match(archive)) or not re.search(r"\d", archive)


def find_classes(places: Collection[Place], captioned: bool) -> dict[Place, str | None]:
    """Each place's class, where folders or one-class archives give any."""
    inside: dict[Place, set[Place]] = defaultdict(set)
    for place in places:
        for depth, part in enumerate(place):
            if part.is_container:
                inside[place[: depth + 1]].add(place)

    def meaningful(place: Place) -> Iterable[int]:
        for depth, part in enumerate(place):
            if not part.is_container or (len(inside[place[: depth + 1]]) == 1 and _names_a_class(part.name)):
                yield depth

    paths, wrappers = _unwrapped({place: tuple(place[depth] for depth in meaningful(place)) for place in places})
    names = {path[0].name for path in paths.values() if path}
    if not names and wrappers and not wrappers[-1].is_container:
        only = wrappers[-1].name
        if not (captioned or _NOT_A_CLASS.match(only) or only.lower() in _SPLIT_WORDS or _NUMBERED_PART.search(only)):
            return {place: normal(only) if wrappers[-1] in place else None for place in places}
    if all(_NUMBERED_PART.search(name) or (captioned and re.fullmatch(r"\d{5}", name)) for name in names):
        return dict.fromkeys(places)  # download parts, or img2dataset's folders
    return {place: normal(path[0].name) if path else None for place, path in paths.items()}


def _unwrapped(paths: dict[Place, Place]) -> tuple[dict[Place, Place], Place]:
    """Without the leading steps that all share, and those steps."""
    wrappers: Place = ()
    while len(tops := {path[0] for path in paths.values() if path}) == 1:
        wrappers += tuple(tops)
        paths = {place: path[1:] for place, path in paths.items()}
    return paths, wrappers
