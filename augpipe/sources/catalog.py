"""What a scan has found so far: samples, the labels beside them, and what was unpacked."""

import io
import os
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from augpipe import limits
from augpipe.blobs import Blobs, TextColumn
from augpipe.errors import AugpipeError
from augpipe.progress import Advance
from augpipe.sources.index import SPAN, SPOOL, WHOLE, join
from augpipe.sources.labels import Label
from augpipe.sources.members import NOTHING, Span
from augpipe.storage import RangeFile, Store
from augpipe.storage.store import Buffer

NO_LABEL = -1

# Images hardly compress; whatever unpacks to far more than this is a bomb or a mistake.
_UNPACK_ALLOWANCE = 256 << 20
_UNPACK_RATIO = 200


class Part(NamedTuple):
    """One step of the path to a sample."""

    name: str
    is_container: bool = False


Place = tuple[Part, ...]


class Within(NamedTuple):
    """The container being read; the default is the source's own folder."""

    origin: int = -1
    path: str = ""  # inside the origin
    place: Place = ()


class SpanColumn:
    """Takes no memory until a sample has a span."""

    def __init__(self) -> None:
        self._values = array("q")

    def set(self, sample: int, span: Span) -> None:
        if span.size:
            self._values.frombytes(bytes(24 * max(0, sample + 1 - len(self._values) // 3)))
            self._values[3 * sample : 3 * sample + 3] = array("q", span)

    def finish(self, count: int) -> np.ndarray:
        values, self._values = np.frombuffer(self._values, np.int64).reshape(-1, 3), array("q")
        spans = np.zeros(count if len(values) else 0, SPAN)
        for column, name in enumerate(Span._fields):
            spans[name][: len(values)] = values[:, column]
        return spans


class Catalog:
    def __init__(self, store: Store, files: Blobs, spool: IO[bytes], label_field: str | None, advance: Advance):
        self.store, self.files, self.label_field = store, files, label_field
        self._spool, self._advance = spool, advance
        self._open: dict[int, IO[bytes]] = {}
        self.origins, self.place_codes, self.label_codes = array("i"), array("i"), array("i")
        self.members = TextColumn()
        self.images, self.captions, self.metadata = SpanColumn(), SpanColumn(), SpanColumn()
        self.groups: dict[int, str] = {}
        self.captioned = False
        self.places: dict[Place, int] = {}
        self.labels: dict[Label, int] = {}
        self.faults: dict[int, str] = {}  # samples to reject, and why
        self.tables: list[tuple[str, Span]] = []
        self.class_list: tuple[str, Span] | None = None
        self.skipped: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.origins)

    def place_code(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places))

    def label_code(self, label: Label | None) -> int:
        return NO_LABEL if label is None else self.labels.setdefault(label, len(self.labels))

    def add(self, origin: int, member: str, place: int, image: Span, label: int = NO_LABEL) -> int:
        sample = len(self)
        self.origins.append(origin)
        self.members.append(member)
        self.place_codes.append(place)
        self.label_codes.append(label)
        if image.size > limits.MEMBER_BYTES:
            self.faults[sample] = f"larger than the limit of {limits.MEMBER_BYTES >> 20} MiB"
        else:
            self.images.set(sample, image)
        if sample % 256 == 255:
            self._advance(256)
        return sample

    def describe(self, sample: int, caption: Span = NOTHING, metadata: Span = NOTHING) -> None:
        if max(caption.size, metadata.size) > limits.TEXT_BYTES:
            self.faults[sample] = f"its caption or metadata is over the limit of {limits.TEXT_BYTES >> 20} MiB"
            return
        self.captioned |= caption.size > 0
        self.captions.set(sample, caption)
        self.metadata.set(sample, metadata)

    def name_of(self, within: Within, member: str = "") -> str:
        return join(join(self.files.text(within.origin) if within.origin >= 0 else "", within.path), member)

    @property
    def spooled(self) -> int:
        return self._spool.tell()

    def spool(self, data: Buffer) -> Span:
        """Keep bytes that cannot be read in place."""
        return Span(SPOOL, self.spooled, self._spool.write(data))

    def check_growth(self, name: str, packed: int, since: int) -> None:
        if self.spooled - since > _UNPACK_ALLOWANCE + _UNPACK_RATIO * packed:
            raise AugpipeError(f"{name} unpacks to more than {_UNPACK_RATIO} times its size, which is the limit.")

    def read(self, span: Span) -> bytes:
        with self.open(span) as file:
            return file.read(span.size)

    @contextmanager
    def open(self, span: Span) -> Iterator[IO[bytes]]:
        """The span as a file. Spans inside a container that is open share its handle."""
        if span.offset == WHOLE and span.file not in self._open:
            with self.store.open(self.files.text(span.file)) as self._open[span.file]:
                try:
                    with self.open(span) as file:
                        yield file
                finally:
                    del self._open[span.file]
            return
        if span.file != SPOOL and span.file not in self._open:
            with self.open(Span(span.file, WHOLE, 0)), self.open(span) as file:
                yield file
            return

        def fill(offset: int, buffer: Buffer) -> None:
            offset += max(span.offset, 0)
            if span.file == SPOOL:
                self._spool.flush()
                os.preadv(self._spool.fileno(), [buffer], offset)
            else:
                self._open[span.file].seek(offset)
                buffer[:] = self._open[span.file].read(len(buffer))

        yield io.BufferedReader(RangeFile(fill, span.size), 2048)
