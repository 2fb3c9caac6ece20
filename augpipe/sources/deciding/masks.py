"""Recognising images that are masks of others. They are not supported yet, and must not become samples or classes."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from augpipe.sources.listing.inventory import Inventory, Place
from augpipe.sources.listing.members import split_extension, stem_of
from augpipe.sources.names import is_generic, split_named, words_of
from augpipe.sources.stops import flag, stop

_AFFIXES = (
    "mask",
    "seg",
    "segm",
    "segmentation",
    "trimap",
    "gt",
    "label",
    "labelid",
    "matte",
    "annotation",
    "instance",
)
_AFFIX = re.compile(r"^(?:{0})s?[-_. ]|[-_. ](?:{0})s?(?:[-_. ]?\d+)?$".format("|".join(_AFFIXES)), re.I)
_SURE_FOLDER = re.compile(r"masks|trimaps?|segmentations?|segs|gt|(ground)?truth|annotations?|labels|mattes")
_ALSO_CLASSES = {"label", "seg", "matte"}
_OF_PHOTOS = {"image", "images", "img", "photo", "frame", "frames", "rgb", "input", "original", "scan", "scans"}
_OF_WEARING = {"with", "without", "no", "not", "non", "wearing", "worn", "weared", "incorrect"}


class _Masks(NamedTuple):
    """Masks that one glob matches, and an example."""

    glob: str
    mask: int
    photo: int


def refuse_masks(inventory: Inventory, classes: Collection[str]) -> None:
    """`classes` are folders that the user says are classes."""
    # One look at all the names together spares most sources a string for each image.
    names = b"".join(blobs.data.tobytes() for blobs in (inventory.unpacker.files, inventory.members.finish())).lower()
    found = list(_in_folders(inventory, classes))
    if not found and any(word.encode() in names for word in _AFFIXES):
        found = list(_beside_photos(inventory))
    if found:
        mask, photo = inventory.name(found[0].mask), inventory.name(found[0].photo)
        raise stop(
            f"{mask} seems to be the mask of {photo}, and masks are not supported yet.",
            ("To go on without them", flag("exclude", *(masks.glob for masks in found))),
        )
    if 3 * sorted(map(names.count, (b".jp", b".png", b".tif", b".bmp", b".webp", b".gif")))[-2] >= len(inventory):
        _refuse_pairs(inventory.names)


def _is_surely_of_masks(folder: str) -> bool:
    return any(map(_SURE_FOLDER.fullmatch, words_of(folder)))


def _may_be_of_masks(folder: str) -> bool:
    words = set(words_of(folder))
    return not words & _OF_WEARING and (
        _is_surely_of_masks(folder) or "mask" in words or folder.lower() in _ALSO_CLASSES
    )


def _in_folders(inventory: Inventory, classes: Collection[str]) -> Iterator[_Masks]:
    places = list(inventory.places)
    shared = next((depth for depth, steps in enumerate(zip(*places)) if len(set(steps)) > 1), min(map(len, places)))
    holders = [
        next(
            (
                step.name
                for step in reversed(place[shared:])
                if step.stem not in classes and _may_be_of_masks(step.stem)
            ),
            "",
        )
        for place in places
    ]
    if all(holders) or not any(holders):
        return
    codes, names = inventory.place_codes.tolist(), inventory.names
    folders = defaultdict(list)
    for image, code in enumerate(codes):
        folders[holders[code]].append(image)
    photos = {key: image for image in folders.pop("") for key in _keys(names[image])}
    for folder, images in folders.items():
        surely = _is_surely_of_masks(folder)
        pairs = {image: photos[key] for image in images for key in _keys(names[image])[not surely :] if key in photos}
        if 2 * len(pairs) >= len(images):
            mask, photo = next(iter(pairs.items()))
            if surely or not _may_be_classes(places[codes[mask]], places[codes[photo]]):
                for ending in sorted({_ending(names[image]) for image in images}):
                    yield _Masks(f"{glob.escape(folder)}/*{ending}", mask, photo)


def _keys(name: str) -> list[str]:
    """What a mask has in common with its photo: at least the numbers in its name, and at best all but "mask"."""
    stem = stem_of(name)
    numbers = re.findall(r"\d{2,}", stem) or re.findall(r"\d", stem) or [stem]
    return ["/".join(["", *numbers]), _AFFIX.sub("", stem)]


def _ending(name: str) -> str:
    return name[len(split_extension(name)[0]) :]


def _may_be_classes(masks: Place, photos: Place) -> bool:
    """mask/0.jpg beside helmet/0.jpg, as against mask/0.png beside image/0.jpg."""
    if len(masks) != len(photos):
        return False
    if not _may_be_of_masks(masks[-1].stem):
        return masks[-1] != photos[-1]
    beside = photos[-1].stem
    return not (is_generic(beside) or split_named(beside) or _OF_PHOTOS & set(words_of(beside)))


def _beside_photos(inventory: Inventory) -> Iterator[_Masks]:
    """x_mask.png beside x.png or x_sat.jpg, and mask_1.png beside img_1.png."""
    names = inventory.names
    affixes = {image: affix for image, name in enumerate(names) if (affix := _AFFIX.search(stem_of(name)))}
    photos = {}
    for image, name in enumerate(names if affixes else ()):
        folder, stem = name.rpartition("/")[0], stem_of(name)
        if image not in affixes:
            photos[folder, stem] = photos[folder, re.sub(r"^(image|img)[-_. ]|[-_. ][A-Za-z]+$", "", stem)] = image
    by_glob = defaultdict(list)
    for image, affix in affixes.items():
        word = affix[0].rstrip("-_. 0123456789")
        pattern = (f"*{word}{'*' * (word != affix[0])}" if affix.start() else f"{affix[0]}*") + _ending(names[image])
        by_glob[pattern].append((image, photos.get((names[image].rpartition("/")[0], _AFFIX.sub("", affix.string)))))
    for pattern, pairs in by_glob.items():
        if 2 * len(found := [_Masks(pattern, mask, photo) for mask, photo in pairs if photo is not None]) > len(pairs):
            yield found[0]


def _refuse_pairs(names: list[str]) -> None:
    """x.png beside x.jpg throughout is a mask or a second copy. Here and there, it is chance."""
    stems = Counter(split_extension(name)[0] for name in names)
    twins = [name for name in names if stems[split_extension(name)[0]] > 1]
    if len(twins) >= max(4, 0.8 * len(names)):
        endings = sorted(set(map(_ending, twins)))
        raise stop(
            f"The images come in pairs, such as {twins[0]} and {twins[1]}. Masks are not supported yet.",
            *((f"To read the {ending} files alone", flag("include", f"*{ending}")) for ending in endings),
        )
