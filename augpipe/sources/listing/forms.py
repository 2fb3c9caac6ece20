"""Telling more data from the same data again: a zip beside its unpacked folders, or parquet beside shards."""

from collections.abc import Iterator
from contextlib import suppress

from augpipe.errors import AugpipeError
from augpipe.sources.listing import archives, arrays, parquet
from augpipe.sources.listing.inventory import Inventory
from augpipe.sources.listing.members import ARCHIVES, CONTAINERS, Kind, Members, Span, kind_of, split_extension
from augpipe.sources.names import FEW_PICTURES, is_for_documents, split_named
from augpipe.sources.stops import exactly, flag, stop

File = tuple[str, Span]


def are_stray_pictures(members: Members) -> bool:
    """Whether the loose images are a README's or previews, should the containers beside them hold images."""
    if not members.count(*CONTAINERS):
        return False
    names, codes = list(members.folders), set(members.folder_codes[members.mask(Kind.IMAGE)].tolist())
    others = [names[code] for code in codes if not is_for_documents(names[code])]
    few = members.count(Kind.IMAGE) <= FEW_PICTURES
    return not others or (few and len([name for name in others if name]) <= 1 and not any(map(split_named, others)))


def one_form(inventory: Inventory, containers: list[File]) -> Iterator[File]:
    """The containers to read. Each must be in the inventory before the next is asked for."""
    stems: set[str] = set()
    for kinds in ARCHIVES, (Kind.PARQUET,), (Kind.ARRAYS,):
        files = [file for file in containers if kind_of(file[0]) in kinds]
        for name, span in _new_among(inventory, files) if len(inventory) else files:
            stem = split_extension(name)[0]
            if stem in stems and (kinds != ARCHIVES or _already_listed(inventory, [(name, span)])[0]):
                _skip(inventory, name)
            else:
                stems.add(stem)
                yield name, span


def _new_among(inventory: Inventory, files: list[File]) -> list[File]:
    """Those of another form than the images so far that hold other images, or none."""
    if not files:
        return []
    splits = {split_named(step.stem) for place in inventory.places for step in place}
    shards = {split_extension(place[-1].name)[0] for place in inventory.places if place and place[-1].is_container}
    new = []
    for (name, span), listed in zip(files, _already_listed(inventory, files)):
        split = split_named(name)
        if split_extension(name.rpartition("/")[2])[0] in shards:
            listed = True  # img2dataset keeps each shard's metadata beside it
        if not listed and split and split not in splits:
            new.append((name, span))
        elif listed is False and not inventory.selection.names_each([name]):
            others = sorted({exactly(place[0].name) if place else "/*.*" for place in inventory.places})
            raise stop(
                f"{name} holds other images than those beside it, such as {inventory.name(0)}.",
                ("To leave it out", flag("exclude", _like(name, files))),
                ("To read it alone", flag("include", _like(name, files))),
                ("To read both", flag("include", *others[:50] if len(others) <= 50 else "*", _like(name, files))),
            )
        elif listed is False or (listed is None and kind_of(name) == Kind.PARQUET):
            new.append((name, span))
        else:
            _skip(inventory, name)
    return new


def _like(name: str, files: list[File]) -> str:
    return exactly(name) if len(files) == 1 else f"*.{name.rpartition('.')[2]}"


def _skip(inventory: Inventory, name: str) -> None:
    inventory.skipped[f"{kind_of(name).name.lower()} files beside the data"] += 1


def _already_listed(inventory: Inventory, files: list[File]) -> list[bool | None]:
    """For each, whether its images are in the inventory, going by a glance. None if it shows no image."""
    if kind_of(files[0][0]) in ARCHIVES:
        glances = [archives.first_images(inventory.unpacker, name, span) for name, span in files]
        names = {name.rpartition("/")[2] for name in inventory.names_so_far()} if any(glances) else set()
        return [not names.isdisjoint(seen) if seen else None for seen in glances]
    counts = []
    for name, span in files:
        counts.append(0)
        with suppress(AugpipeError), inventory.unpacker.open(span) as file:
            counts[-1] = (parquet if kind_of(name) == Kind.PARQUET else arrays).count_images(file, name)
    return [sum(counts) == len(inventory) if count else None for count in counts]
