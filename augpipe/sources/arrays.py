"""An .npz file of `images`, and optionally `labels`, `classes` and `groups`."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from augpipe import limits
from augpipe.errors import AugpipeError
from augpipe.sources.catalog import Catalog, Within
from augpipe.sources.index import join
from augpipe.sources.labels import normal, stored_label
from augpipe.sources.members import Span

_CHUNK = 16 << 20


def add_arrays(catalog: Catalog, file: IO[bytes], span: Span, within: Within) -> None:
    name = catalog.name_of(within)
    try:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is truncated, or not an .npz file")
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            _add(catalog, arrays, span, within)
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise AugpipeError(f"{name}: {str(error).rstrip('.')}.") from None


def _add(catalog: Catalog, arrays: Any, span: Span, within: Within) -> None:
    field = catalog.label_field or "labels"
    if "images" not in arrays or (field not in arrays and (catalog.label_field or len(arrays.files) > 1)):
        raise ValueError(f"expected the arrays 'images' and {field!r}, found {arrays.files}")
    place, first = catalog.place_code(within.place), len(catalog)
    since = catalog.spooled
    with arrays.zip.open("images.npy") as stream:
        for chunk in _chunks(stream):
            header = b"P6\n%d %d\n255\n" % (chunk.shape[2], chunk.shape[1])  # PPM, so that it is an image like any
            for image in chunk:
                stored = catalog.spool(header + image.tobytes())
                catalog.add(within.origin, join(within.path, str(len(catalog) - first)), place, stored)
            catalog.check_growth(catalog.name_of(within), 3 * span.size, since)
    count = len(catalog) - first
    if field in arrays:
        names = tuple(normal(item) for item in _texts(arrays["classes"])) if "classes" in arrays else ()
        values, codes = np.unique(_column(arrays, field, count), return_inverse=True)
        known = [catalog.label_code(stored_label(value, names)) for value in _texts(values)]
        for row, code in enumerate(codes.tolist()):
            catalog.label_codes[first + row] = known[code]
    if "groups" in arrays:
        catalog.groups |= dict(enumerate(_texts(_column(arrays, "groups", count)), first))


def _texts(values: np.ndarray) -> list[str]:
    return [item.decode() if isinstance(item, bytes) else str(item) for item in values.ravel().tolist()]


def _column(arrays: Any, key: str, count: int) -> np.ndarray:
    column = arrays[key]
    if column.shape not in ((count,), (count, 1)):
        raise ValueError(f"{key!r} has shape {column.shape}; it needs one value for each of {count} images")
    if column.dtype.kind == "f" and not (column == np.round(column)).all():
        raise ValueError(f"{key!r} holds numbers that are not whole")
    return column.ravel().astype(np.int64) if column.dtype.kind in "bf" else column.ravel()


def _chunks(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """A few images at a time, as (images, height, width, 3)."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.kind not in "iu":
        raise ValueError(f"'images' is {dtype}; store levels from 0 to 255 as uint8")
    each = int(np.prod(shape[1:])) * dtype.itemsize
    if len(shape) not in (3, 4) or not 0 < each <= limits.MEMBER_BYTES // 3:
        raise ValueError(f"'images' has shape {shape}; expected (images, height, width[, channels])")
    step = max(1, shape[0] if fortran else _CHUNK // each)
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        flat = np.frombuffer(stream.read(count * each), dtype)
        yield _as_rgb(flat.reshape(count, *shape[1:], order="F" if fortran else "C"))
    stream.read(1)  # reaching the end checks the zip's CRC


def _as_rgb(images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8 and not 0 <= images.min() <= images.max() <= 255:
        raise ValueError("'images' has levels outside 0 to 255")
    if images.ndim == 3:
        images = images[..., None]
    if images.shape[3] not in (1, 3):
        if images.shape[1] not in (1, 3):
            raise ValueError(f"images of shape {images.shape[1:]} have neither 1 nor 3 channels")
        images = images.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(np.broadcast_to(images, (*images.shape[:3], 3)), np.uint8)
