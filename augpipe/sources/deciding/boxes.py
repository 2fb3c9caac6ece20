"""Recognising boxes, which are not supported yet: no crop or warp would move them with the pixels."""

import glob
import re

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.listing.inventory import Annotation, Document, Inventory
from augpipe.sources.listing.members import Kind, stem_of
from augpipe.sources.stops import flag, some, stop

_BOX_LINE = re.compile(rb"\s*[\w-]+([ \t,]+[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?){4}([ \t,]+[-+.\de]+\b|\s*$)", re.I)
_SAMPLED = 64


def refuse_yolo(inventory: Inventory) -> None:
    """A text file for each image, beside it or in another folder, with a class and coordinates on each line."""
    apart = _named_as_images(inventory, [each for each in inventory.documents if each.name.lower().endswith(".txt")])
    for documents in inventory.texts, apart:
        readable = [document for document in documents if 0 < document.span.size <= limits.TEXT_BYTES]
        sampled = readable[:: max(1, len(readable) // _SAMPLED)]
        boxes = [document for document in sampled if _holds_boxes(inventory, document)]
        if boxes and 2 * len(boxes) >= len(sampled):
            raise _box_files(boxes[0].name, apart if documents is apart else [])


def refuse_xml(inventory: Inventory) -> None:
    """An XML file for each image, as in Pascal VOC."""
    if found := _named_as_images(inventory, [each for each in inventory.documents if each.kind == Kind.XML]):
        raise _box_files(found[0].name, found)


def _named_as_images(inventory: Inventory, documents: list[Document]) -> list[Document]:
    if len(documents) < min(2, len(inventory)) or 20 * len(documents) < len(inventory):
        return []
    stems = set(map(stem_of, inventory.names))
    return [document for document in documents if stem_of(document.name) in stems]


def _holds_boxes(inventory: Inventory, document: Document) -> bool:
    try:
        lines = inventory.unpacker.read(document.span).strip().splitlines()[:8]
    except PermissionError:
        return False
    return bool(lines) and all(_BOX_LINE.match(line[:400]) for line in lines)


def _box_files(example: str, documents: list[Document]) -> AugpipeError:
    """The glob names a folder that all are in, where there is one, so that it spares lists of the same ending."""
    shared = set.intersection(*(set(document.name.split("/")[:-1]) for document in documents)) if documents else set()
    folders = [step for step in example.split("/") if step in shared]
    pattern = "".join(f"{glob.escape(folder)}/" for folder in folders[-1:]) + f"*.{example.rpartition('.')[2]}"
    return stop(
        f"{example} holds boxes, which are not supported yet.", ("To go on without them", flag("exclude", pattern))
    )


def box_fields(annotations: list[Annotation]) -> AugpipeError:
    fields = (glob.escape(field) for annotation in annotations for field in annotation.fields)
    return stop(
        f"{annotations[0].file} has boxes or masks ({some(annotations[0].fields)}), which are not supported yet.",
        ("To go on without them", flag("exclude", *fields)),
    )
