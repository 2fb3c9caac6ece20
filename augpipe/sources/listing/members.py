"""The files of a folder or an archive, sorted into kinds."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, TextColumn


class Kind(IntEnum):
    """What a file is, going by its name."""

    JUNK = 0
    UNKNOWN = 1  # its first bytes decide
    IMAGE = 2
    TEXT = 3  # describes the image of the same name, or else may be a list
    TABLE = 4
    XML = 5
    UNREAD = 6  # a format that may hold labels or splits, and that augpipe does not read
    TAR = 7
    ZIP = 8
    PARQUET = 9
    ARRAYS = 10
    OUTSIDE = 11  # a table that --labels names, and that is no part of the source


ARCHIVES = (Kind.TAR, Kind.ZIP)
CONTAINERS = (*ARCHIVES, Kind.PARQUET, Kind.ARRAYS)

_EXTENSIONS = {
    # Formats that cannot be decoded are here too, so that they are rejected by name, not passed over.
    Kind.IMAGE: "jpg jpeg jpe jfif mpo png gif bmp webp avif tif tiff ppm pgm pbm pnm jp2 j2k heic heif jxl",
    Kind.TEXT: "cls class txt json",
    Kind.TABLE: "csv tsv jsonl ndjson lst list",
    Kind.XML: "xml",
    Kind.UNREAD: "mat xls xlsx ods npy pkl pickle h5 hdf5 feather",
    Kind.TAR: "tar tgz tbz2 txz",
    Kind.ZIP: "zip",
    Kind.PARQUET: "parquet",
    Kind.ARRAYS: "npz",
    Kind.JUNK: "db idx ini ipynb log md py sh xmp yaml yml",
}
_KINDS = {extension: kind for kind, listed in _EXTENSIONS.items() for extension in listed.split()}
_HIDDEN = re.compile(r"/(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avif|hei[cx])", re.DOTALL)


class Span(NamedTuple):
    """Where some bytes lie."""

    file: int
    offset: int
    size: int


NOTHING = Span(0, 0, 0)


def split_extension(name: str) -> tuple[str, str]:
    """The name without its extension, and that in lower case. A compressed tar's is "tar"."""
    stem, dot, extension = name.rpartition(".")
    if not dot or "/" in extension:
        return name, ""
    extension = extension.lower()
    if extension in ("gz", "bz2", "xz", "zst") and stem[-4:].lower() == ".tar":
        return stem[:-4], "tar"
    return stem, extension


def stem_of(path: str) -> str:
    """A file's name without its folder and extension."""
    return split_extension(path.rpartition("/")[2])[0]


def kind_of(name: str) -> Kind:
    return Kind.JUNK if _HIDDEN.search("/" + name) else _KINDS.get(split_extension(name)[1], Kind.UNKNOWN)


def without_image_extension(name: str) -> str:
    stem, extension = split_extension(name)
    return stem if _KINDS.get(extension) == Kind.IMAGE else name


def starts_like_an_image(start: bytes) -> bool:
    return bool(_IMAGE_START.match(start))


class Members:
    """The files of one folder tree or archive. In columns, since there may be millions."""

    def __init__(self) -> None:
        self._names, self._spans, self._kinds = TextColumn(), array("q"), bytearray()
        self._folder_codes = array("i")
        self.folders: dict[str, int] = {}
        self.left_out: set[str] = set()  # images that --include or --exclude dropped
        self.ignored: Counter[str] = Counter()

    def append(self, name: str, kind: Kind, span: tuple[int, int, int]) -> None:
        self._names.append(name)
        self._spans.extend(span)
        self._kinds.append(kind)
        self._folder_codes.append(self.folders.setdefault(name.rpartition("/")[0], len(self.folders)))

    def __len__(self) -> int:
        return len(self._kinds)

    @property
    def names(self) -> Blobs:
        return self._names.finish()

    @property
    def spans(self) -> np.ndarray:
        return np.frombuffer(self._spans, np.int64).reshape(-1, 3)

    @property
    def folder_codes(self) -> np.ndarray:
        return np.frombuffer(self._folder_codes, np.int32)

    def count(self, *kinds: Kind) -> int:
        return sum(self._kinds.count(kind) for kind in kinds)

    def mask(self, *kinds: Kind) -> np.ndarray:
        return np.isin(np.frombuffer(self._kinds, np.uint8), kinds)

    def of(self, *kinds: Kind) -> Iterator[tuple[str, Span]]:
        names = self.names
        for number in np.flatnonzero(self.mask(*kinds)).tolist():
            yield names.text(number), Span(*self._spans[3 * number : 3 * number + 3])
