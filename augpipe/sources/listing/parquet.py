"""Parquet files as Hugging Face writes them, and its datasets in memory, which have the same columns."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from augpipe import limits
from augpipe.errors import AugpipeError, needs_extra
from augpipe.sources.classes import normal
from augpipe.sources.listing.inventory import Annotation, Container, Document, Inventory
from augpipe.sources.listing.members import NOTHING, Kind
from augpipe.sources.names import parse_split_field
from augpipe.sources.stops import flag, stop
from augpipe.sources.tables import (
    CAPTION_TITLES,
    LABEL_TITLES,
    SPLIT_TITLES,
    Column,
    Table,
    annotation_titles,
    key_of,
    label_titles,
    named_titles,
)

_BATCH_BYTES = 32 << 20
_NUMERIC = re.compile(r"bool|u?int\d+|float|double")
_MASK = re.compile(r"mask|seg|annotation|label|trimap|^gt")


@contextmanager
def _opened(file: IO[bytes], name: str) -> Iterator[Any]:
    with needs_extra("parquet"):
        import pyarrow
        import pyarrow.parquet
    try:
        yield pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the spool's disk, not this file
            raise
        raise AugpipeError(f"{name} is truncated or damaged: {error}") from None


def count_images(file: IO[bytes], name: str) -> int:
    with _opened(file, name) as parquet:
        return parquet.metadata.num_rows if _pictures(parquet.schema_arrow) else 0


def add_parquet(inventory: Inventory, file: IO[bytes], container: Container) -> None:
    """One with no column of images is a table about other files, and is kept as JSON Lines."""
    name, unpacker = container.name, inventory.unpacker
    with _opened(file, name) as parquet:
        schema, batches = parquet.schema_arrow, _batches(parquet, inventory, name)
        if not _pictures(schema):
            start = unpacker.spooled
            for batch in batches:
                unpacker.spool("".join(json.dumps(row, default=str) + "\n" for row in batch.to_pylist()).encode())
            written = unpacker.spool(b"")._replace(offset=start, size=unpacker.spooled - start)
            inventory.documents.append(Document(name, Kind.TABLE, written))
        elif inventory.selection.keeps(name, Kind.IMAGE):
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
            add_rows(inventory, schema, features, batches, container)


def _batches(parquet: Any, inventory: Inventory, name: str) -> Iterator[Any]:
    """A value in a column's dictionary may fill every row, so its size bounds the rows that are read at once."""
    allowance, metadata, largest = inventory.unpacker.allowance, parquet.metadata, 1
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    allowance.require(name, sum(chunk.total_uncompressed_size for chunk in chunks))
    allowance.spend(name, entries=metadata.num_rows + sum(chunk.num_values for chunk in chunks) // 64)
    for chunk in (chunk for chunk in chunks if chunk.physical_type.endswith("BYTE_ARRAY")):
        dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
        largest = max(largest, dictionary + chunk.total_uncompressed_size - chunk.total_compressed_size)
    for batch in parquet.iter_batches(min(64, max(1, _BATCH_BYTES // largest)), use_threads=False):
        allowance.spend(name, batch.nbytes)
        yield batch


def add_rows(
    inventory: Inventory,
    schema: Any,
    features: dict[str, Any],
    batches: Iterable[Any],
    container: Container,
    read_path: Callable[[str], bytes] | None = None,
) -> None:
    """From Arrow batches. Columns that may hold labels or splits are kept; the rest go into the metadata."""
    options, spool = inventory.options, inventory.unpacker.spool
    titles = [title for title in schema.names if inventory.selection.keeps_column(title)]
    classes = {title: names for title in titles if (names := _class_names(features.get(title)))}
    pictures = [title for title in _pictures(schema) if title in titles]
    image = _image_title(pictures, container.name)
    boxes = [field.name for field in schema if field.name in titles and _holds_annotations(field)]
    boxes += [title for title in annotation_titles(tuple(schema.names)) if title in titles and title not in boxes]
    boxes += [title for title in pictures if title != image and _MASK.search(title.lower()) and title not in boxes]
    if boxes:
        inventory.annotations.append(Annotation(container.name, boxes))
    titles = [title for title in titles if title not in (*pictures, *boxes)]

    usual = [title for title in label_titles(titles) if title in LABEL_TITLES]
    labels = (
        named_titles(options.label_field or "", titles)
        or usual
        or [t for t in classes if t in titles]
        or label_titles(titles)
    )
    caption = next((title for title in CAPTION_TITLES if title in titles), None)
    rest = [title for title in titles if title not in (*labels, caption)]
    also = ("group", *SPLIT_TITLES, key_of(parse_split_field(options.split_field).column or ""))
    kept = [t for t in rest if key_of(t) in also or (not labels and _NUMERIC.fullmatch(str(schema.field(t).type)))]
    columns = [Column(title, [], class_names=classes.get(title, ())) for title in (*labels, *kept)]

    first = len(inventory)
    for row in (row for batch in batches for row in batch.select([image, *titles]).to_pylist()):
        picture = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
        data = picture["bytes"] or (read_path(picture["path"]) if read_path and picture.get("path") else b"")
        number = inventory.add(container, str(len(inventory) - first), spool(data[: limits.MEMBER_BYTES + 1]))
        if not data:
            inventory.faults[number] = "the row holds no image bytes"
        extra = {title: row[title] for title in rest} | ({"path": picture["path"]} if picture.get("path") else {})
        inventory.describe(
            number,
            spool(str(row[caption]).encode()) if row.get(caption) else NOTHING,
            spool(json.dumps(extra, default=str).encode()) if extra else NOTHING,
        )
        for column in columns:
            column.values.append(row[column.title])
    unread = [title for title in rest if title not in kept]
    inventory.stored.append(Table(container.name, np.arange(first, len(inventory)), columns, True, unread=unread))


def _pictures(schema: Any) -> list[str]:
    holds_bytes = re.compile(r"(large_)?binary$|struct<(.*, )?bytes: ")
    return [field.name for field in schema if holds_bytes.match(str(field.type))]


def _image_title(pictures: list[str], name: str) -> str:
    photos = [title for title in pictures if not _MASK.search(title.lower())] or pictures
    if "image" in photos or len(photos) == 1:
        return "image" if "image" in photos else photos[0]
    raise stop(
        f"{name} needs one column of images, and has {len(photos)}.",
        *((f"To read {title}", flag("exclude", *(other for other in photos if other != title))) for title in photos),
    )


def _holds_annotations(field: Any) -> bool:
    """Whether a nested column has boxes somewhere inside it."""
    return bool(annotation_titles(tuple(re.findall(r"(\w+): ", str(field.type)))))


def _class_names(feature: Any) -> tuple[str, ...]:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    return (
        tuple(map(normal, feature["names"]))
        if isinstance(feature.get("names"), list)
        else _class_names(feature.get("feature"))
    )
