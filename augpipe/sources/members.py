"""The files of a folder or an archive, sorted into kinds."""

import re
from array import array
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, TextColumn


class Kind(IntEnum):
    JUNK = 0
    UNKNOWN = 1  # its first bytes decide
    IMAGE = 2
    SIDECAR = 3
    TABLE = 4
    TAR = 5
    ZIP = 6
    PARQUET = 7
    ARRAYS = 8


CONTAINERS = (Kind.TAR, Kind.ZIP, Kind.PARQUET, Kind.ARRAYS)

_EXTENSIONS = {
    # Formats that cannot be decoded are here too, so that they are rejected by name, not passed over.
    Kind.IMAGE: "jpg jpeg jpe jfif mpo png gif bmp webp avif tif tiff ppm pgm pbm pnm jp2 j2k heic heif jxl",
    Kind.SIDECAR: "cls txt json",
    Kind.TABLE: "csv tsv",
    Kind.TAR: "tar tgz tbz2 txz",
    Kind.ZIP: "zip",
    Kind.PARQUET: "parquet",
    Kind.ARRAYS: "npz",
    Kind.JUNK: "db idx ini ipynb jsonl log mat md npy py sh xls xlsx xml xmp yaml yml",
}
_KINDS = {extension: kind for kind, listed in _EXTENSIONS.items() for extension in listed.split()}
_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")
_COMPRESSED_TAR = re.compile(r"\.tar\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|....ftypavif", re.DOTALL)


class Span(NamedTuple):
    file: int
    offset: int
    size: int


NOTHING = Span(0, 0, 0)


def split_extension(name: str) -> tuple[str, str]:
    if compressed := _COMPRESSED_TAR.search(name):
        return name[: compressed.start()], "tar"
    stem, dot, extension = name.rpartition(".")
    return (stem, extension.lower()) if dot and "/" not in extension else (name, "")


def kind_of(name: str) -> Kind:
    return Kind.JUNK if _HIDDEN.search(name) else _KINDS.get(split_extension(name)[1], Kind.UNKNOWN)


def starts_like_an_image(start: bytes) -> bool:
    return bool(_IMAGE_START.match(start))


class Members:
    """In columns, since there may be millions."""

    def __init__(self) -> None:
        self._names, self._spans, self._kinds = TextColumn(), array("q"), bytearray()

    def append(self, name: str, kind: Kind, span: Span) -> None:
        self._names.append(name)
        self._spans.extend(span)
        self._kinds.append(kind)

    def __len__(self) -> int:
        return len(self._kinds)

    @property
    def names(self) -> Blobs:
        return self._names.finish()

    def count(self, *kinds: Kind) -> int:
        return sum(self._kinds.count(kind) for kind in kinds)

    def of(self, *kinds: Kind) -> Iterator[tuple[str, Span]]:
        names = self.names
        for number in np.flatnonzero(np.isin(np.frombuffer(self._kinds, np.uint8), kinds)):
            yield names.text(int(number)), Span(*self._spans[3 * number : 3 * number + 3])
