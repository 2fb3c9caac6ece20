"""The label, caption and JSON files that share an image's name, as in WebDataset."""

import glob
import json
import re
import sys
from collections import defaultdict
from typing import Any

import numpy as np

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.index import join
from augpipe.sources.listing.inventory import Annotation, Container, Document, Inventory
from augpipe.sources.listing.members import NOTHING, Kind, Members, Span, split_extension
from augpipe.sources.names import CLASS_LISTS, parse_split_field
from augpipe.sources.stops import flag, stop
from augpipe.sources.tables import COMPANIONS, LABEL_TITLES, Column, Table, annotation_fields

_SAMPLED_CAPTIONS = 64
_TABLE_NAME = re.compile(r"(^|/)(metadata|labels?|annotations?|train|val|test)$")

Companions = dict[str, Span]  # by extension


def add_companions(
    inventory: Inventory, members: Members, container: Container, texts: list[tuple[str, Span]]
) -> list[tuple[str, Span]]:
    """Attaches texts to the images that were just added. Returns the texts that belong to none."""
    by_key: dict[str, Companions] = defaultdict(dict)
    for name, span in texts:
        if name.rpartition("/")[2] not in CLASS_LISTS:
            key, extension = split_extension(name)
            by_key[key]["cls" if extension == "class" else extension] = span
    if not by_key:
        return texts
    owners: dict[str, str] = {}
    images, rows = [], []
    for image, (name, _) in enumerate(members.of(Kind.IMAGE), len(inventory) - members.count(Kind.IMAGE)):
        if (found := _key_among(name, by_key)) is None:
            continue
        row = _attach(inventory, image, by_key[found], join(container.name, found))
        if found in owners and row:
            raise _several_images(join(container.name, found), name[len(found) :], owners[found][len(found) :])
        owners[found] = name
        if row:
            images.append(image)
            rows.append(row)
    if rows:
        titles = dict.fromkeys(title for row in rows for title in row)
        columns = [Column(title, [row.get(title) for row in rows]) for title in titles]
        inventory.stored.append(Table(COMPANIONS, np.array(images), columns, stored=True))

    taken = owners.keys() | {_key_among(name, by_key) for name in members.left_out}
    alone = []
    for name, span in texts:
        key, extension = split_extension(name)
        if key in taken:
            continue
        if extension in ("cls", "class"):
            holder = container._replace(origin=span.file) if container.origin < 0 else container
            place = container.inner(name).place[:-1]
            orphan = inventory.add(holder._replace(place=place), name if container.origin >= 0 else "", NOTHING)
            inventory.faults[orphan] = "a label without an image"
        else:
            alone.append((name, span))
    return alone


def _several_images(key: str, *endings: str) -> AugpipeError:
    separable = [ending for ending in endings if sum(other.endswith(ending) for other in endings) == 1]
    return stop(
        f"{key} has several images, and a sample must have one. Masks and second views are not supported yet.",
        *((f"To go on without each {ending}", flag("exclude", f"*{glob.escape(ending)}")) for ending in separable),
    )


def _key_among(image: str, keys: dict[str, Companions]) -> str | None:
    """cat.0.jpg goes with cat.0.cls or cat.0.jpg.cls; WebDataset's 17.rgb.jpg goes with 17.cls."""
    folder, slash, last = image.rpartition("/")
    for key in split_extension(image)[0], image:
        if key in keys:
            return key
    key = folder + slash + last.partition(".")[0]
    return key if key in keys and not _TABLE_NAME.search(key) else None


def _attach(inventory: Inventory, image: int, companions: Companions, key: str) -> dict[str, Any]:
    """Returns the fields that may hold the image's label and split."""
    caption, metadata, label = (companions.get(extension, NOTHING) for extension in ("txt", "json", "cls"))
    if caption.size and len(inventory.texts) < _SAMPLED_CAPTIONS:
        inventory.texts.append(Document(f"{key}.txt", Kind.TEXT, caption))
    row: dict[str, Any] = {}
    from_json = "json" in companions and (inventory.options.label_field or "cls" not in companions)
    try:
        if not from_json and 0 < label.size <= limits.TEXT_BYTES:
            row["cls"] = sys.intern(inventory.unpacker.read(label).decode("utf-8-sig"))
        if 0 < metadata.size <= limits.TEXT_BYTES:
            try:
                document = json.loads(inventory.unpacker.read(metadata))
            except (ValueError, RecursionError):
                if from_json:
                    raise
                document = None
            if isinstance(document, dict):
                row |= _fields(inventory, document, bool(from_json))
                metadata = _without_annotations(inventory, document, f"{key}.json") or metadata
    except (ValueError, RecursionError) as error:
        inventory.faults[image] = f"its label cannot be read: {error}"
    except PermissionError:
        inventory.faults[image] = "its label cannot be read: permission denied"
    inventory.describe(image, caption, metadata)
    return row


def _fields(inventory: Inventory, document: dict[str, Any], with_label: bool) -> dict[str, Any]:
    options, row = inventory.options, {}
    if with_label and options.label_field:
        paths = [options.label_field] if options.label_field in document else options.label_field.split(",")
        row = {path.strip(): _nested(document, path.strip()) for path in paths}
    elif with_label:
        values = [
            document[title] for title in LABEL_TITLES if isinstance(document.get(title), str | int | float | list)
        ]
        row = {"cls": next((value for value in values if isinstance(value, str | int)), values[0])} if values else {}
    split = parse_split_field(options.split_field).column or "split"
    return {title: value for title, value in (row | {split: _nested(document, split)}).items() if value is not None}


def _nested(document: dict[str, Any], path: str) -> Any:
    value: Any = document
    for name in [path] if path in document else path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _without_annotations(inventory: Inventory, document: dict[str, Any], name: str) -> Span | None:
    """The JSON written again without its boxes and excluded fields, if it has any."""
    excluded = (
        [title for title in document if not inventory.selection.keeps_column(title)] if inventory.selection else []
    )
    boxes = [title for title in annotation_fields(document) if title not in excluded]
    if boxes and not (inventory.annotations and set(boxes) <= set(inventory.annotations[-1].fields)):
        inventory.annotations.append(Annotation(name, boxes))
    if not (boxes or excluded):
        return None
    rest = {title: value for title, value in document.items() if title not in (*boxes, *excluded)}
    return inventory.unpacker.spool(json.dumps(rest).encode())
