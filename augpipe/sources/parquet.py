"""Parquet files as Hugging Face writes them."""

import json
from typing import IO, Any

from augpipe.errors import AugpipeError, UsageError, needs_extra
from augpipe.sources.catalog import Catalog, Within
from augpipe.sources.index import join
from augpipe.sources.labels import CAPTION_FIELDS, LABEL_FIELDS, normal, stored_label
from augpipe.sources.members import NOTHING, Span

with needs_extra("parquet"):
    import pyarrow
    import pyarrow.parquet
    from pyarrow import types


def add_parquet(catalog: Catalog, file: IO[bytes], span: Span, within: Within) -> None:
    name = catalog.name_of(within)
    try:
        _add(catalog, pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20), span, within)
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the spool's disk, not this file
            raise
        raise AugpipeError(f"{name} is truncated or damaged: {error}") from None


def _add(catalog: Catalog, table: Any, span: Span, within: Within) -> None:
    schema, name = table.schema_arrow, catalog.name_of(within)
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {
        column: tuple(map(normal, feature["names"]))
        for column, feature in described.items()
        if isinstance(feature, dict) and "names" in feature
    }
    pictures = [field.name for field in schema if _holds_images(field.type)]
    if len(pictures) != 1 and "image" not in pictures:
        raise AugpipeError(f"{name} needs one column of images; it has {pictures or 'none'} among {schema.names}.")
    image = "image" if "image" in pictures else pictures[0]
    label = _label_column(catalog.label_field, schema.names, list(classes), name)
    caption = next((column for column in CAPTION_FIELDS if column in schema.names), None)
    rest = [column for column in schema.names if column not in (*pictures, label, caption)]

    place, first, since = catalog.place_code(within.place), len(catalog), catalog.spooled
    codes: dict[str, int] = {}
    for batch in table.iter_batches(64, columns=[c for c in (image, label, caption, *rest) if c], use_threads=False):
        for row in batch.to_pylist():
            picture = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
            value = row.get(label)
            if isinstance(value, list | dict):
                raise AugpipeError(f"{name}: column {label!r} holds several values a row; one label is needed.")
            if str(value) not in codes:
                codes[str(value)] = catalog.label_code(stored_label(value, classes.get(label or "", ())))
            member = join(within.path, str(len(catalog) - first))
            stored = catalog.spool(picture["bytes"] or b"")
            sample = catalog.add(within.origin, member, place, stored, codes[str(value)])
            if not stored.size:
                catalog.faults[sample] = "the row holds no image bytes"
            extra = {column: row[column] for column in rest} | (
                {"path": picture["path"]} if picture.get("path") else {}
            )
            catalog.describe(
                sample,
                catalog.spool(str(row[caption]).encode()) if row.get(caption) else NOTHING,
                catalog.spool(json.dumps(extra, default=str).encode()) if extra else NOTHING,
            )
        catalog.check_growth(name, span.size, since)


def _holds_images(kind: Any) -> bool:
    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind)


def _label_column(wanted: str | None, columns: list[str], with_classes: list[str], name: str) -> str | None:
    if wanted:
        if wanted not in columns:
            raise UsageError(f"{name} has no column {wanted!r}. It has: {', '.join(columns)}.")
        return wanted
    usual = next((column for column in LABEL_FIELDS if column in columns), None)
    if not usual and len(with_classes) > 1:
        raise UsageError(f"{name} has the label columns {', '.join(with_classes)}. Choose one with --label-field.")
    return usual or next(iter(with_classes), None)
