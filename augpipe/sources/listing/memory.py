"""Sources in memory: arrays, Hugging Face datasets, and sequences of images or of (image, label)."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from augpipe.errors import AugpipeError, UsageError
from augpipe.sources.classes import normal
from augpipe.sources.listing.arrays import as_rgb, as_values, ppm
from augpipe.sources.listing.inventory import Container, Inventory
from augpipe.sources.listing.members import Kind
from augpipe.sources.listing.parquet import add_rows
from augpipe.sources.tables import Column, Table

_IMAGE_KEYS = ("image", "images", "img", "x", "pixel_values")
_FORMS = "a path, (images, labels), a Hugging Face Dataset, or a sequence of (image, label)"


def in_memory(source: object) -> bool:
    """Whether a source is images and labels themselves, not the place where they are."""
    items = source if isinstance(source, list | tuple) else [source]
    return not all(isinstance(item, str | os.PathLike) for item in items)


def add_memory(inventory: Inventory, source: Any, container: Container) -> None:
    """A mapping that has no images of its own holds one source for each split."""
    if isinstance(source, Mapping) and source.keys().isdisjoint(_IMAGE_KEYS):
        for split, part in source.items():
            if inventory.selection.keeps(str(split), Kind.IMAGE):
                add_memory(inventory, part, container.inner(str(split), is_container=False))
    elif hasattr(source, "features") and hasattr(source, "with_format"):
        if not hasattr(source, "data"):
            raise UsageError("A streaming Hugging Face dataset cannot be a source. Load it with streaming=False.")
        batches = source.with_format("arrow").iter(64)
        add_rows(inventory, source.data.schema, source.features.to_dict(), batches, container, _read_path)
    else:
        _add_items(inventory, source, container)


def _add_items(inventory: Inventory, source: Any, container: Container) -> None:
    listed = source.get("classes", ()) if isinstance(source, Mapping) else getattr(source, "classes", ())
    classes = tuple(normal(str(name)) for name in listed)
    first, rows = len(inventory), []
    for number, (image, row) in enumerate(_items(source)):
        try:
            data = _as_file(image)
        except (ValueError, TypeError) as error:
            raise AugpipeError(f"Image {number} of the source: {error}.") from None
        if not data:
            inventory.faults[len(inventory)] = "it has no image, or its file cannot be read"
        inventory.add(container, str(number), inventory.unpacker.spool(data))
        rows.append({title: _plain(value) for title, value in row.items()})
    titles = dict.fromkeys(title for row in rows for title in row)
    columns = [Column(title, [row.get(title) for row in rows], class_names=classes) for title in titles]
    inventory.stored.append(Table(container.name or "the source", np.arange(first, len(inventory)), columns, True))


def _items(source: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each image, and what else is known of it."""
    if isinstance(source, tuple) and len(source) == 2 and _is_batch(source[0]):
        source = {"images": source[0], "labels": source[1]}
    if isinstance(source, Mapping):
        images, others = _image_and_rest(source)
        others.pop("classes", None)
        columns = {
            title: as_values(v) if isinstance(v := _array(values), np.ndarray) else list(v)
            for title, values in others.items()
        }
        for title, values in columns.items():
            if len(values) != len(images):
                raise UsageError(f"The source has {len(images):,} images and {len(values):,} {title}.")
        return ((image, {title: values[n] for title, values in columns.items()}) for n, image in enumerate(images))
    if _is_plain_image_folder(source):
        source = source.samples  # its files as they are, which spares decoding them
    if hasattr(source, "__len__") and hasattr(source, "__getitem__") and not hasattr(source, "__iter__"):
        return (_item(source[number]) for number in range(len(source)))
    if not hasattr(source, "__iter__") or isinstance(source, bytes):
        raise UsageError(f"A source is {_FORMS}; not {type(source).__name__}.")
    return map(_item, source)


def _item(item: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(item, Mapping):
        return _image_and_rest(item)
    if not isinstance(item, tuple | list):
        return item, {}
    if len(item) not in (1, 2):
        raise UsageError(f"Each item of a source is an image or (image, label); one has {len(item)} parts.")
    return item[0], {"label": item[1]} if item[1:] else {}


def _image_and_rest(fields: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if (key := next((key for key in _IMAGE_KEYS if key in fields), None)) is None:
        raise UsageError(f"An item of the source has no 'image' among {', '.join(map(str, fields))}.")
    titles = {"y": "label", "groups": "group"}
    return fields[key], {titles.get(title, title): value for title, value in fields.items() if title != key}


def _is_batch(images: Any) -> bool:
    """Tells the images of (images, labels) from the first of two (image, label)."""
    return getattr(images, "ndim", 0) >= 3 or isinstance(images, list)


def _is_plain_image_folder(source: Any) -> bool:
    is_torchvisions = (type(source).__module__, type(source).__name__) == ("torchvision.datasets.folder", "ImageFolder")
    changes = is_torchvisions and (source.transform or source.target_transform)
    return is_torchvisions and not changes and getattr(source.loader, "__name__", "") == "default_loader"


def _array(value: Any) -> Any:
    """Tensors and pandas' columns as NumPy's arrays."""
    value = value.detach().cpu() if hasattr(value, "detach") else value
    return value.numpy() if hasattr(value, "numpy") else value.to_numpy() if hasattr(value, "to_numpy") else value


def _plain(value: Any) -> Any:
    value = _array(value)
    if isinstance(value, Image.Image) or getattr(value, "ndim", 0) > 1:
        raise AugpipeError("The source's labels are masks or boxes, which are not supported yet.")
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if value.size == 1 else value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | set) else value


def _read_path(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, PermissionError):
        return b""


def _as_file(image: Any) -> bytes:
    """The bytes of an image file with these pixels."""
    if image is None or isinstance(image, bytes | bytearray):
        return bytes(image or b"")
    if isinstance(image, str | os.PathLike):
        return _read_path(image)
    if not isinstance(image, Image.Image):
        pixels = np.asarray(_array(image))
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "iuf":
            raise ValueError(f"expected pixels, and got {type(image).__name__} of shape {pixels.shape}")
        if pixels.dtype.kind == "f":
            if not 0 <= pixels.min() <= pixels.max() <= 1:
                raise ValueError("its floats are not all from 0 to 1; give uint8, or leave out Normalize")
            pixels = np.rint(pixels * 255.0).astype(np.uint8)
        return ppm(as_rgb(pixels[None])[0])
    image = ImageOps.exif_transpose(image)
    if image.mode in ("RGB", "L") and not image.info.keys() & {"icc_profile", "transparency"}:
        return ppm(as_rgb(np.asarray(image)[None])[0])
    is_png = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
    image.save(file := io.BytesIO(), "PNG" if is_png else "TIFF", compress_level=1)
    return file.getvalue()
