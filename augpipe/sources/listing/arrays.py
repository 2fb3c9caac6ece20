"""An .npz file of images, with their labels, classes and groups, for one split or several."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.classes import normal
from augpipe.sources.listing.inventory import Annotation, Container, Inventory
from augpipe.sources.listing.members import Kind
from augpipe.sources.stops import flag, stop
from augpipe.sources.tables import LABEL_TITLES, Column, Table, annotation_titles

_CHUNK = 16 << 20
_IMAGES = re.compile(r"(?:(.+)_)?(?:images?|imgs?|x|data)(?:_(.+))?", re.I)
_LABELS = (*LABEL_TITLES, "y", "targets")
_MASKS = re.compile(r"(masks?|segs?|trimaps?)")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Npz:
    """An .npz file whose arrays can be measured before they are read."""

    def __init__(self, file: IO[bytes]) -> None:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is truncated, or not an .npz file")
        self._zip = zipfile.ZipFile(file)
        if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in self._zip.infolist()):
            raise ValueError("it is not compressed as NumPy does it")
        self.headers = {}
        for name in (name.removesuffix(".npy") for name in self._zip.namelist() if name.endswith(".npy")):
            with self.open(name) as (header, _):
                self.headers[name] = header

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[_Header, IO[bytes]]]:
        with self._zip.open(f"{name}.npy") as stream:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            yield _Header(*read_header(stream)), stream

    def read(self, name: str) -> np.ndarray:
        with self._zip.open(f"{name}.npy") as stream:
            return npy.read_array(stream, allow_pickle=False)

    def parts(self) -> dict[str, str]:
        """Each array of images, by what else its name says: "train" of x_train or train_images."""
        matches = (_IMAGES.fullmatch(name) for name, header in self.headers.items() if len(header.shape) > 2)
        found = {match[1] or match[2] or "": match[0] for match in matches if match}
        return {part: name for part, name in found.items() if not _MASKS.fullmatch(part)}


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise AugpipeError(f"{name}: {str(error).rstrip('.')}.") from None


def count_images(file: IO[bytes], name: str) -> int:
    with _refusing(name):
        npz = _Npz(file)
        return sum(npz.headers[array].shape[0] for array in npz.parts().values())


def add_npz(inventory: Inventory, file: IO[bytes], container: Container) -> None:
    with _refusing(container.name):
        npz = _Npz(file)
        if not (parts := npz.parts()):
            shapes = ", ".join(f"{name} {header.shape}" for name, header in npz.headers.items())
            raise ValueError(f"expected an array 'images' of shape (images, height, width[, channels]), found {shapes}")
        for part in parts:
            inner = container.inner(part, is_container=False) if part else container
            if inventory.selection.keeps(inner.name, Kind.IMAGE):
                _add_part(inventory, npz, part, inner)


def _add_part(inventory: Inventory, npz: _Npz, part: str, container: Container) -> None:
    images, allowance, wanted = npz.parts()[part], inventory.unpacker.allowance, inventory.options.label_field
    count = npz.headers[images].shape[0]
    affix = re.compile(f"^{re.escape(part)}_|_{re.escape(part)}$" if part else "")
    others = {
        affix.sub("", name): name for name in npz.headers if affix.search(name) and name not in npz.parts().values()
    }
    others = {title: name for title, name in others.items() if inventory.selection.keeps_column(name)}
    if boxes := [name for title, name in others.items() if _MASKS.fullmatch(title) or annotation_titles((title,))]:
        inventory.annotations.append(Annotation(container.name, boxes))
    usual = next((title for key in _LABELS for title in others if title.lower() == key), None)
    label = wanted if wanted in others else usual
    unknown = [title for title, name in others.items() if title not in ("classes", "groups") and name not in boxes]
    if label is None and (unknown := [title for title in unknown if npz.headers[others[title]].shape[:1] == (count,)]):
        raise stop(
            f"{container.name} has no array 'labels'.",
            *((f"If {title} holds the labels", flag("label-field", title)) for title in unknown),
            ("If there are none", flag("exclude", *(others[title] for title in unknown))),
        )

    def read(name: str, rows: int | None = None) -> np.ndarray:
        header = npz.headers[name]
        if rows is None and math.prod(header.shape) > limits.CLASSES:
            raise ValueError(f"{name!r} holds more than the limit of {limits.CLASSES:,} classes")
        if rows is not None and (header.shape[:1] != (rows,) or len(header.shape) > 2):
            raise ValueError(f"{name!r} has shape {header.shape}; it needs a value for each of {rows} images")
        allowance.spend(container.name, header.size, math.prod(header.shape) // 16)
        return npz.read(name)

    allowance.spend(container.name, npz.headers[images].size, count)
    classes = (
        tuple(normal(str(name)) for name in as_values(read("classes").ravel())) if "classes" in npz.headers else ()
    )
    columns = []
    if label:
        title = label if label == wanted else "labels"
        columns.append(Column(title, as_values(read(others[label], count)), class_names=classes))
    if "groups" in others:
        columns.append(Column("group", as_values(read(others["groups"], count))))
    first = len(inventory)
    with npz.open(images) as (header, stream):
        for chunk in _chunks(header, stream):
            add_pixels(inventory, chunk, container, len(inventory) - first)
    inventory.stored.append(Table(container.name, np.arange(first, len(inventory)), columns, stored=True))


def as_values(array: np.ndarray) -> list[Any]:
    """One value, or one list, for each row."""
    array = array.reshape(len(array)) if array.shape[1:] == (1,) else array
    return (np.char.decode(array) if array.dtype.kind == "S" else array).tolist()


def add_pixels(inventory: Inventory, images: np.ndarray, container: Container, first_row: int) -> None:
    """They are kept as PPM files, so that from here on they are images like any other."""
    for row, image in enumerate(as_rgb(images), first_row):
        inventory.add(container, str(row), inventory.unpacker.spool(ppm(image)))


def ppm(image: np.ndarray) -> bytes:
    return b"P6\n%d %d\n255\n" % (image.shape[1], image.shape[0]) + image.tobytes()


def _chunks(header: _Header, stream: IO[bytes]) -> Iterator[np.ndarray]:
    """A few images at a time."""
    shape, fortran, dtype = header
    if dtype.kind not in "iu":
        raise ValueError(f"'images' is {dtype}; store levels from 0 to 255 as uint8")
    each = math.prod(shape[1:]) * dtype.itemsize
    if len(shape) > 4 or not 0 < each <= limits.MEMBER_BYTES // 3:
        raise ValueError(f"'images' has shape {shape}; expected (images, height, width[, channels])")
    if fortran and header.size > limits.MEMBER_BYTES:
        limit = limits.MEMBER_BYTES >> 20
        raise ValueError(f"'images' is in Fortran order and over the limit of {limit} MiB; use np.ascontiguousarray")
    whole = np.frombuffer(stream.read(header.size), dtype).reshape(shape, order="F") if fortran else None
    step = max(1, _CHUNK // each)
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        if whole is None:
            yield np.frombuffer(stream.read(count * each), dtype).reshape(count, *shape[1:])
        else:
            yield whole[start : start + count]
    stream.read(1)  # reaching the end checks the zip's CRC


def as_rgb(images: np.ndarray) -> np.ndarray:
    """From integers in NHW, NHWC or NCHW to (images, height, width, 3)."""
    if images.dtype != np.uint8 and not 0 <= images.min() <= images.max() <= 255:
        raise ValueError("the images have levels outside 0 to 255")
    if images.ndim == 3:
        images = images[..., None]
    if images.shape[3] not in (1, 3):
        if images.shape[1] not in (1, 3):
            raise ValueError(f"images of shape {images.shape[1:]} have neither 1 nor 3 channels")
        images = images.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(np.broadcast_to(images, (*images.shape[:3], 3)), np.uint8)
