"""All that a source holds, before anything is decided: its images, and the files that may describe them."""

from array import array
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from augpipe import limits
from augpipe.blobs import TextColumn
from augpipe.progress import Advance
from augpipe.sources.index import SPAN, join
from augpipe.sources.listing.members import NOTHING, Kind, Members, Span, split_extension
from augpipe.sources.listing.selection import Selection
from augpipe.sources.listing.unpacking import Unpacker
from augpipe.sources.request import ReadOptions
from augpipe.sources.tables import Table

_TOO_LARGE = f"larger than the limit of {limits.MEMBER_BYTES >> 20} MiB"


class Step(NamedTuple):
    """A folder or a container on the way to an image."""

    name: str
    is_container: bool = False

    @property
    def stem(self) -> str:
        return split_extension(self.name)[0] if self.is_container else self.name


Place = tuple[Step, ...]


def path_of(place: Place) -> str:
    return "/".join(step.name for step in place)


class Container(NamedTuple):
    """The archive, parquet file or array being read. The default is the source's own folder."""

    origin: int = -1  # the source's file that it is, or is in
    path: str = ""  # inside that file
    place: Place = ()

    @property
    def name(self) -> str:
        return path_of(self.place)

    def inner(self, name: str, span: Span = NOTHING, is_container: bool = True) -> "Container":
        *folders, last = name.split("/")
        place = (*self.place, *map(Step, folders), Step(last, is_container))
        return (
            Container(span.file, "", place) if self.origin < 0 else Container(self.origin, join(self.path, name), place)
        )


class Document(NamedTuple):
    """A file that is neither an image nor the companion of one."""

    name: str
    kind: Kind
    span: Span


class Annotation(NamedTuple):
    """Boxes or masks that were left out of the images' metadata."""

    file: str
    fields: list[str]


class SpanColumn:
    """A span for each image. It takes no memory until an image has one."""

    def __init__(self) -> None:
        self._values = array("q")

    def set(self, image: int, span: Span) -> None:
        self._pad(image + 1)
        self._values[3 * image : 3 * image + 3] = array("q", span)

    def extend(self, first: int, spans: np.ndarray) -> None:
        self._pad(first)
        self._values.frombytes(spans.ravel().view(np.uint8).data)

    def _pad(self, count: int) -> None:
        self._values.frombytes(bytes(24 * max(0, count - len(self._values) // 3)))

    def finish(self, count: int) -> np.ndarray:
        values, self._values = np.frombuffer(self._values, np.int64).reshape(-1, 3), array("q")
        spans = np.zeros(count if len(values) else 0, SPAN)
        for column, name in enumerate(Span._fields):
            spans[name][: len(values)] = values[:, column]
        return spans


class Inventory:
    """Images are numbered in the order in which they were listed."""

    def __init__(self, unpacker: Unpacker, options: ReadOptions, selection: Selection, advance: Advance) -> None:
        self.unpacker, self.options, self.selection, self._advance = unpacker, options, selection, advance
        self.origins, self._place_codes, self.members = array("i"), array("i"), TextColumn()
        self.images, self.captions, self.metadata = SpanColumn(), SpanColumn(), SpanColumn()
        self.root = unpacker.store.location
        self.captioned = False
        self.places: dict[Place, int] = {}
        self.faults: dict[int, str] = {}  # images to reject, and why
        self.stored: list[Table] = []
        self.documents: list[Document] = []
        self.texts: list[Document] = []  # a few of the captions, to tell them from boxes
        self.annotations: list[Annotation] = []
        self.skipped: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def place_codes(self) -> np.ndarray:
        return np.frombuffer(self._place_codes, np.int32)

    def add(self, container: Container, member: str, span: Span) -> int:
        """One image that lies directly in the container. Returns its number."""
        image = len(self)
        self.origins.append(container.origin)
        self.members.append(join(container.path, member))
        self._place_codes.append(self.places.setdefault(container.place, len(self.places)))
        self.images.set(image, span if span.size <= limits.MEMBER_BYTES else NOTHING)
        if span.size > limits.MEMBER_BYTES:
            self.faults[image] = _TOO_LARGE
        if image % 256 == 255:
            self._advance(256)
        return image

    def add_all(self, container: Container, members: Members) -> None:
        """The images among the members."""
        first, chosen = len(self), members.mask(Kind.IMAGE)
        spans, folders = members.spans[chosen], members.folder_codes[chosen]
        codes, names = np.zeros(len(members.folders), np.int32), list(members.folders)
        for folder in np.unique(folders).tolist():
            place = (*container.place, *(Step(name) for name in names[folder].split("/") if name))
            codes[folder] = self.places.setdefault(place, len(self.places))
        self._place_codes.frombytes(codes[folders].tobytes())
        if container.origin < 0:
            self.origins.frombytes(spans[:, 0].astype(np.int32).tobytes())
            self.members.append_empty(len(spans))
        else:
            self.origins.extend([container.origin] * len(spans))
            for name, _ in members.of(Kind.IMAGE):
                self.members.append(join(container.path, name))
        for row in np.flatnonzero((spans[:, 2] == 0) | (spans[:, 2] > limits.MEMBER_BYTES)).tolist():
            self.faults[first + row] = (
                _TOO_LARGE if spans[row, 2] else "empty file, broken link or damaged archive member"
            )
            spans[row] = NOTHING
        self.images.extend(first, spans)
        self._advance(len(spans))

    def describe(self, image: int, caption: Span = NOTHING, metadata: Span = NOTHING) -> None:
        if max(caption.size, metadata.size) > limits.TEXT_BYTES:
            self.faults[image] = f"its caption or metadata is over the limit of {limits.TEXT_BYTES >> 20} MiB"
            return
        self.captioned |= caption.size > 0
        for column, span in (self.captions, caption), (self.metadata, metadata):
            if span.size:
                column.set(image, span)

    def name(self, image: int) -> str:
        """An image's path, relative to the source."""
        return join(self.unpacker.files.text(self.origins[image]), self.members.finish().text(image))

    @cached_property
    def names(self) -> list[str]:
        """Every image's path, once all are listed. Costly for millions, so `name` is used where it can be."""
        return self.names_so_far()

    def names_so_far(self) -> list[str]:
        files = self.unpacker.files.texts()
        return [join(files[origin], member) for origin, member in zip(self.origins, self.members.finish().texts())]
