"""Opening an image with Pillow, or saying why it is not read."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

import numpy as np
import PIL
from PIL import Image, UnidentifiedImageError
from PIL import TiffImagePlugin as tiff

from augpipe import limits
from augpipe.codecs.exif import exif_orientation

Shape = tuple[int, int]  # height, width

# Not EPS, which Pillow hands to another program, nor the many formats that nobody trains on.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_BEFORE_13_1 = tuple(map(int, PIL.__version__.split(".")[:2])) < (13, 1)
_LARGE_FILE_BYTES = 256 << 10
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_XL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_TIFF_GREY = (0, 1)  # photometric interpretations
_TIFF_ALPHA = ((1,), (2,))  # extra samples
_TIFF_NUMBERS = {1: "unsigned integers", 2: "signed integers", 3: "floats"}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # limits.SOURCE_PIXELS rules
logging.getLogger(tiff.__name__).addHandler(logging.NullHandler())  # or it prints a line for each many-band file


class BadImageError(Exception):
    """A file gives no picture. The message is the reason, as the list of rejects shows it."""


@contextmanager
def opened(data: np.ndarray) -> Iterator[Image.Image]:
    """The image, with only its header read. Whatever goes wrong inside the block becomes a `BadImageError`."""
    too_large = f"more pixels than the limit of {limits.SOURCE_PIXELS:,}"
    try:
        with Image.open(_as_file(data), formats=_FORMATS) as image:
            if image.width * image.height > limits.SOURCE_PIXELS:
                raise BadImageError(too_large)
            if isinstance(image, tiff.TiffImageFile) and (reason := _too_many_bands(image.tag_v2)):
                raise BadImageError(reason)  # Pillow would show the first band alone
            if _BEFORE_13_1 and (kind := _misread_before_13_1(image)):
                raise BadImageError(f"{kind}, which Pillow {PIL.__version__} misreads; install Pillow 13.1 or later")
            yield image
    except (BadImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadImageError(_why_unread(data.tobytes())) from None
    except Image.DecompressionBombError:
        raise BadImageError(too_large) from None
    except Exception as error:  # Pillow's plugins raise a dozen kinds
        raise BadImageError(f"cannot be decoded: {error}") from None


def orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied. Pillow turns a TIFF itself."""
    exif = image.info.get("exif")
    if image.format == "TIFF" or not isinstance(exif, bytes):
        return 1
    return exif_orientation(np.frombuffer(bytearray(exif), np.uint8))


def upright_shape(image: Image.Image) -> Shape:
    return image.size if 5 <= orientation(image) <= 8 else (image.height, image.width)


def _misread_before_13_1(image: Any) -> str | None:
    if image.format == "PNG" and "transparency" in image.info and image.tile[0].args in ("L;2", "L;4"):
        return "a grey PNG of 2 or 4 bits with a transparent level"
    if image.format != "TIFF" or image.tag_v2.get(tiff.BITSPERSAMPLE, (1,))[0] <= 8:
        return None
    tags, compressed = image.tag_v2, image.tag_v2.get(tiff.COMPRESSION, 1) != 1
    if not compressed and tags.get(tiff.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1:
        return "a 16-bit TIFF with a plane for each colour"
    if compressed and tags.prefix == tiff.MM and image.mode in ("I", "F"):
        return "a compressed big-endian TIFF of signed or 32-bit numbers"
    return None


def _as_file(data: np.ndarray) -> IO[bytes]:
    """`BytesIO` is quicker, but it copies the data."""
    return io.BytesIO(data.data) if len(data) < _LARGE_FILE_BYTES else cast(IO[bytes], _View(data.data))


class _View(io.RawIOBase):
    """A file to read, over memory that belongs to someone else."""

    def __init__(self, memory: memoryview) -> None:
        self._memory, self._at = memory, 0

    def read(self, size: int = -1) -> bytes:
        part = self._memory[self._at :]
        part = part[:size] if size >= 0 else part
        self._at += len(part)
        return bytes(part)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, len(self._memory))[whence])
        return self._at


def _why_unread(file: bytes) -> str:
    if file[4:8] == b"ftyp" and file[8:12] in _HEIC_BRANDS:
        return "HEIC is not read; convert these files to JPEG or PNG"
    if file.startswith(_JPEG_XL_STARTS):
        return "JPEG XL is not read; convert these files to JPEG or PNG"
    if file[128:132] == b"DICM":
        return "DICOM is not read; convert these files to 16-bit PNG"
    if file.startswith(b"\xff\xd8\xff"):
        return "a JPEG with a damaged header, or of 12 or 16 bits, which is not read"
    if file.startswith(b"\x89PNG"):
        return "a PNG with a damaged header"
    if file.startswith(tuple(tiff.PREFIXES)):
        with suppress(Exception):
            return _describe_tiff(file)
        return "a TIFF with a damaged header"
    return "not an image, or in a format that is not read"


def _describe_tiff(file: bytes) -> str:
    tags = tiff.ImageFileDirectory_v2(file[: 16 if 43 in file[2:4] else 8])  # 43 marks a BigTIFF
    (stream := io.BytesIO(file)).seek(tags.next)
    tags.load(stream)
    bits, numbers = tags[tiff.BITSPERSAMPLE][0], _TIFF_NUMBERS[tags.get(tiff.SAMPLEFORMAT, (1,))[0]]
    return _too_many_bands(tags) or (
        f"a TIFF with {tags.get(tiff.SAMPLESPERPIXEL, 1)} band(s) of {bits}-bit {numbers}, laid out in a way that is"
        " not read; save it as 8- or 16-bit grey or RGB, or as one band of 32 bits"
    )


def _too_many_bands(tags: tiff.ImageFileDirectory_v2) -> str | None:
    """A reason, unless the file says which of its bands are the picture."""
    bands = tags.get(tiff.SAMPLESPERPIXEL, 1)
    if tags.get(tiff.PHOTOMETRIC_INTERPRETATION, 0) in _TIFF_GREY and tags.get(tiff.COMPRESSION) != 6:  # old JPEG
        too_many = bands > 1 + (tags.get(tiff.EXTRASAMPLES) in _TIFF_ALPHA)
    else:
        too_many = bands > tiff.MAX_SAMPLESPERPIXEL
    return f"a TIFF with {bands} bands; save the ones to train on as grey or RGB" if too_many else None
