"""Walking a source's files, and the archives among them, into a catalog of samples."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.progress import Advance
from augpipe.sources import archives
from augpipe.sources.arrays import add_arrays
from augpipe.sources.catalog import Catalog, Part, Place, Within
from augpipe.sources.index import WHOLE, join
from augpipe.sources.labels import LABEL_FIELDS, Label, stored_label
from augpipe.sources.members import (
    CONTAINERS,
    NOTHING,
    Kind,
    Members,
    Span,
    kind_of,
    split_extension,
    starts_like_an_image,
)
from augpipe.storage import Entry, Store
from augpipe.storage.store import OWN_FOLDER

_CLASS_LISTS = ("classnames.txt", "classes.txt")
_STRAY_IMAGES = 10  # this many beside archives are taken for previews


def list_files(store: Store, entries: Iterable[Entry], out: str, advance: Advance) -> tuple[Members, str, int]:
    """The files that may matter, a hash that changes when any of them does, and the count of the rest."""
    members, stamp, junk = Members(), hashlib.sha256(), 0
    root = store.location.rstrip("/") + "/"
    outputs: tuple[str, ...] = (out.removeprefix(root) + "/",) if out.startswith(root) else ()
    for number, entry in enumerate(entries):
        if number % 256 == 255:
            advance(256)
        if (mark := entry.name.find(f"/{OWN_FOLDER}/")) >= 0 and not entry.name.startswith(outputs):
            outputs += (entry.name[: mark + 1],)  # it sorts before everything else that augpipe writes
        if entry.name.startswith(outputs):
            continue
        kind = kind_of(entry.name)
        if kind == Kind.UNKNOWN and entry.size:
            with store.open(entry.name) as file:
                kind = Kind.IMAGE if starts_like_an_image(file.read(16)) else Kind.JUNK
        if kind in (Kind.JUNK, Kind.UNKNOWN):
            junk += 1
            continue
        members.append(entry.name, kind, Span(len(members), WHOLE, entry.size))
        stamp.update(repr(entry).encode())
    return members, stamp.hexdigest(), junk


def scan(catalog: Catalog, members: Members) -> None:
    """A folder often holds its data twice: as files and as the zip they came in, or as tar and parquet."""
    images = members.count(Kind.IMAGE)
    stray = images <= _STRAY_IMAGES and not any("/" in name for name, _ in members.of(Kind.IMAGE))
    preferred = [[Kind.TAR, Kind.ZIP], [Kind.PARQUET], [Kind.ARRAYS]]
    preferred.insert(len(preferred) if stray else 0, [Kind.IMAGE])
    kinds = next((kinds for kinds in preferred if members.count(*kinds)), [])
    for kind in {Kind.IMAGE, *CONTAINERS} - set(kinds):
        if members.count(kind):
            catalog.skipped[f"{kind.name.lower()} files beside the data"] += members.count(kind)
    _add_members(catalog, members, Within(), kinds)


def _add_members(catalog: Catalog, members: Members, within: Within, kinds: list[Kind]) -> None:
    catalog.tables += [(catalog.name_of(within, name), span) for name, span in members.of(Kind.TABLE)]
    sidecars: dict[str, dict[str, Span]] = {}
    for name, span in members.of(Kind.SIDECAR):
        if name.rpartition("/")[2] in _CLASS_LISTS:
            catalog.class_list = catalog.class_list or (name, span)
        elif Kind.IMAGE in kinds:
            key, extension = split_extension(name)
            sidecars.setdefault(key, {})[extension] = span
    if Kind.IMAGE in kinds:
        _add_images(catalog, members, within, sidecars)
    for name, span in members.of(*(kind for kind in kinds if kind in CONTAINERS)):
        *folders, last = name.split("/")
        place = (*within.place, *map(Part, folders), Part(split_extension(last)[0], is_container=True))
        _add_container(catalog, kind_of(name), span, Within(*_identify(within, name, span), place))


def _identify(within: Within, name: str, span: Span) -> tuple[int, str]:
    """The source file that a member came in, and its path there."""
    return (span.file, "") if within.origin < 0 else (within.origin, join(within.path, name))


def _add_container(catalog: Catalog, kind: Kind, span: Span, within: Within) -> None:
    name = catalog.name_of(within)
    if sum(part.is_container for part in within.place) > limits.ARCHIVE_DEPTH:
        raise AugpipeError(f"{name} is nested deeper than the limit of {limits.ARCHIVE_DEPTH} archives.")
    with catalog.open(span) as file:
        if kind == Kind.ARRAYS:
            return add_arrays(catalog, file, span, within)
        if kind == Kind.PARQUET:
            from augpipe.sources.parquet import add_parquet

            return add_parquet(catalog, file, span, within)
        members, seen = Members(), set()
        unpack = archives.from_zip if kind == Kind.ZIP else archives.from_tar
        for member, inner in unpack(catalog, file, span, name):
            inner_kind = kind_of(member)
            if inner_kind == Kind.UNKNOWN and starts_like_an_image(
                catalog.read(inner._replace(size=min(inner.size, 16)))
            ):
                inner_kind = Kind.IMAGE
            if inner_kind in (Kind.JUNK, Kind.UNKNOWN):
                catalog.skipped["other files"] += 1
                continue
            if hash(member) in seen:
                raise AugpipeError(
                    f"{name} holds {member} twice, so the key {split_extension(member)[0]} is ambiguous."
                )
            seen.add(hash(member))
            members.append(member, inner_kind, inner)
        del seen
        _add_members(catalog, members, within, [Kind.IMAGE, *CONTAINERS])


def _add_images(catalog: Catalog, members: Members, within: Within, sidecars: dict[str, dict[str, Span]]) -> None:
    @cache
    def place_code(folder: str) -> int:
        place: Place = (*within.place, *(Part(name) for name in folder.split("/") if name))
        return catalog.place_code(place)

    used: set[str] = set()
    for name, span in members.of(Kind.IMAGE):
        folder, slash, last = name.rpartition("/")
        sample = catalog.add(*_identify(within, name, span), place_code(folder), span)
        if not span.size:
            catalog.faults[sample] = "empty file, broken link or damaged archive member"
        if not sidecars:
            continue
        # cat.0.jpg goes with cat.0.cls; WebDataset's 17.rgb.jpg goes with 17.cls.
        keys = split_extension(name)[0], name, folder + slash + last.partition(".")[0]
        if (key := next((key for key in keys if key in sidecars), None)) is None:
            continue
        if key in used and "cls" in sidecars[key]:
            raise AugpipeError(f"{catalog.name_of(within, key)} has several images; a sample must have one.")
        used.add(key)
        _attach(catalog, sample, sidecars[key])
    for key in (key for key in sidecars if key not in used):
        if label := sidecars[key].get("cls"):
            orphan = catalog.add(*_identify(within, f"{key}.cls", label), place_code(key.rpartition("/")[0]), NOTHING)
            catalog.faults[orphan] = "a label without an image"
        else:
            catalog.skipped["other files"] += len(sidecars[key])


def _attach(catalog: Catalog, sample: int, sidecars: dict[str, Span]) -> None:
    catalog.describe(sample, sidecars.get("txt", NOTHING), sidecars.get("json", NOTHING))
    from_json = "json" in sidecars and (catalog.label_field or "cls" not in sidecars)
    span = sidecars.get("json" if from_json else "cls", NOTHING)
    if not 0 < span.size <= limits.TEXT_BYTES:
        return
    try:
        data = catalog.read(span)
        label = (
            _json_label(json.loads(data), catalog.label_field) if from_json else stored_label(data.decode("utf-8-sig"))
        )
        catalog.label_codes[sample] = catalog.label_code(label)
    except (ValueError, RecursionError) as error:
        catalog.faults[sample] = f"its label cannot be read: {error}"


def _json_label(document: Any, field: str | None) -> Label | None:
    """`field` may be a path, as in annotation.class."""
    if not isinstance(document, dict):
        return None
    if field is None:
        values = (document[name] for name in LABEL_FIELDS if name in document)
        return stored_label(next((value for value in values if isinstance(value, str | int)), None))
    value: Any = document
    for name in [field] if field in document else field.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if isinstance(value, list | dict):
        raise ValueError(f"{field} holds several values")
    return stored_label(value)
