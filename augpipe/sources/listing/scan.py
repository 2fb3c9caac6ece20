"""Walking a source's files, and the archives among them, into an inventory."""

import hashlib
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.progress import Advance
from augpipe.sources.index import join
from augpipe.sources.listing import archives, forms
from augpipe.sources.listing.arrays import add_npz
from augpipe.sources.listing.companions import add_companions
from augpipe.sources.listing.inventory import Container, Document, Inventory
from augpipe.sources.listing.members import (
    CONTAINERS,
    Kind,
    Members,
    Span,
    kind_of,
    split_extension,
    starts_like_an_image,
)
from augpipe.sources.listing.parquet import add_parquet
from augpipe.sources.listing.selection import Selection
from augpipe.storage import OWN_FOLDER, WHOLE, Entry, Store

OTHER_FILES = "other files"


class Files(NamedTuple):
    """The source's own files that may matter."""

    members: Members
    stamps: np.ndarray
    digest: str  # changes when any of them does


def list_files(store: Store, entries: Iterable[Entry], out: str, selection: Selection, advance: Advance) -> Files:
    """Without the outputs of augpipe, of which `out` is one."""
    members, stamps = Members(), array("q")
    root = store.location.rstrip("/") + "/"
    outputs: tuple[str, ...] = (out.removeprefix(root) + "/",) if out.startswith(root) else ()
    for number, (name, size, stamp) in enumerate(entries):
        if number % 256 == 255:
            advance(256)
        if (mark := name.find(f"/{OWN_FOLDER}/")) >= 0 and not name.startswith(outputs):
            outputs += (name[: mark + 1],)  # it sorts before everything else that augpipe writes
        if name.startswith(outputs):
            continue
        kind = kind_of(name)
        if kind == Kind.UNKNOWN and size and selection.keeps(name, kind):
            try:
                with store.open(name) as file:
                    kind = Kind.IMAGE if starts_like_an_image(file.read(16)) else kind
            except PermissionError:
                members.ignored["files that may not be read"] += 1
                continue
        if _is_wanted(members, name, name, kind, selection):
            members.append(name, kind, (len(stamps), WHOLE, size))
            stamps.append(stamp)
    digest = hashlib.sha256(stamps)
    for column in (*members.names, members.spans.ravel()):
        digest.update(column.data)
    return Files(members, np.frombuffer(stamps, np.int64), digest.hexdigest())


def _is_wanted(members: Members, name: str, path: str, kind: Kind, selection: Selection) -> bool:
    if selection and not selection.keeps(path, kind):
        members.ignored["files left out by --include or --exclude"] += 1
        if kind == Kind.IMAGE:
            members.left_out.add(name)
        return False
    if kind <= Kind.UNKNOWN:
        members.ignored[OTHER_FILES] += 1
    return kind > Kind.UNKNOWN


def scan(inventory: Inventory, members: Members) -> None:
    """Adds the source's own files. A folder often holds its data twice, and then only one form is read."""
    top, containers = Container(), _containers(inventory, members, Container())
    pictures = forms.are_stray_pictures(members) and not inventory.selection.names_each(list(members.folders))
    if not pictures:
        _add_files(inventory, members, top)
    for name, span in forms.one_form(inventory, containers):
        _add_container(inventory, kind_of(name), span, top.inner(name, span))
    if pictures:
        _add_files(inventory, members, top, with_images=not len(inventory))


def _containers(inventory: Inventory, members: Members, container: Container) -> list[tuple[str, Span]]:
    found = list(members.of(*CONTAINERS))
    wanted = inventory.selection.worth_opening([join(container.name, name) for name, _ in found])
    inventory.skipped["files left out by --include or --exclude"] += wanted.count(False)
    return [member for member, is_wanted in zip(found, wanted) if is_wanted]


def _add_files(inventory: Inventory, members: Members, container: Container, with_images: bool = True) -> None:
    inventory.skipped += members.ignored
    texts = list(members.of(Kind.TEXT))
    if with_images:
        inventory.add_all(container, members)
        texts = add_companions(inventory, members, container, texts)
    else:
        inventory.skipped["image files beside the data"] += members.count(Kind.IMAGE)
    for name, span in sorted([*texts, *members.of(Kind.TABLE, Kind.XML, Kind.UNREAD)]):
        inventory.documents.append(Document(join(container.name, name), kind_of(name), span))


def _add_container(inventory: Inventory, kind: Kind, span: Span, container: Container) -> None:
    if sum(step.is_container for step in container.place) > limits.ARCHIVE_DEPTH:
        raise AugpipeError(f"{container.name} is nested deeper than the limit of {limits.ARCHIVE_DEPTH} archives.")
    with inventory.unpacker.open(span) as file:
        if kind == Kind.ARRAYS:
            return add_npz(inventory, file, container)
        if kind == Kind.PARQUET:
            return add_parquet(inventory, file, container)
        unpack = archives.from_zip if kind == Kind.ZIP else archives.from_tar
        members = _sorted_into_kinds(inventory, unpack(inventory.unpacker, file, span, container.name), container.name)
        _add_files(inventory, members, container)
        for name, inner in _containers(inventory, members, container):
            _add_container(inventory, kind_of(name), inner, container.inner(name))


def _sorted_into_kinds(inventory: Inventory, found: Iterable[tuple[str, Span]], archive: str) -> Members:
    members, seen, unpacker = Members(), set(), inventory.unpacker
    for name, span in found:
        unpacker.allowance.spend(archive, entries=1 + name.count("/") // 8)
        if len(name) > limits.NAME_BYTES:
            raise AugpipeError(f"{archive} holds a name longer than the limit of {limits.NAME_BYTES:,} characters.")
        kind = kind_of(name)
        if kind == Kind.UNKNOWN and starts_like_an_image(unpacker.read(span._replace(size=min(span.size, 16)))):
            kind = Kind.IMAGE
        if _is_wanted(members, name, f"{archive}/{name}", kind, inventory.selection):
            if hash(name) in seen:
                raise AugpipeError(f"{archive} holds {name} twice, so the key {split_extension(name)[0]} is ambiguous.")
            seen.add(hash(name))
            members.append(name, kind, span)
    return members
