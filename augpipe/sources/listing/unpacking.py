"""Reading a source's bytes while it is indexed, and keeping those that cannot be read in place."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from augpipe import limits
from augpipe.blobs import Blobs
from augpipe.errors import AugpipeError
from augpipe.sources.index import SPOOL
from augpipe.sources.listing.members import Span
from augpipe.storage import WHOLE, RangeFile, Store
from augpipe.storage.ranges import Buffer


class Allowance:
    """How far a whole source may still grow as it is unpacked, however its archives nest."""

    def __init__(self) -> None:
        self._bytes, self._entries = limits.UNPACKED_BYTES, limits.UNPACKED_ENTRIES

    def earn(self, size: int) -> None:
        """For a file of the source itself."""
        self._bytes += limits.UNPACKED_RATIO * size
        self._entries += size // limits.BYTES_AN_ENTRY

    def require(self, name: str, size: int = 0, entries: int = 0) -> None:
        """Refuses early what a header announces."""
        if size > self._bytes:
            raise AugpipeError(
                f"{name} unpacks to more than {limits.UNPACKED_RATIO} times its size, which is the limit."
            )
        if entries > self._entries:
            raise AugpipeError(
                f"{name} unpacks to more files or rows than the limit: {limits.UNPACKED_ENTRIES:,}, "
                f"and one for each {limits.BYTES_AN_ENTRY} bytes of the source."
            )

    def spend(self, name: str, size: int = 0, entries: int = 0) -> None:
        self.require(name, size, entries)
        self._bytes -= size
        self._entries -= entries


class Unpacker:
    """Opens spans of the source's files and of the spool: the one file that holds all that was unpacked."""

    def __init__(self, store: Store, files: Blobs, stamps: np.ndarray, spool: IO[bytes]) -> None:
        self.store, self.files, self.stamps = store, files, stamps
        self.allowance = Allowance()
        self._spool = spool
        self._open: dict[int, IO[bytes]] = {}

    @property
    def spooled(self) -> int:
        return self._spool.tell()

    def spool(self, data: Buffer) -> Span:
        return Span(SPOOL, self.spooled, self._spool.write(data))

    def read(self, span: Span) -> bytes:
        if not span.size:
            return b""
        with self._reading(span.file):
            return self._read_at(span.file, max(span.offset, 0), span.size)

    @contextmanager
    def open(self, span: Span) -> Iterator[IO[bytes]]:
        """The span as a file."""

        def fill(offset: int, buffer: Buffer) -> None:
            buffer[:] = self._read_at(span.file, max(span.offset, 0) + offset, len(buffer))

        if span.offset == WHOLE and span.file not in self._open:
            self.allowance.earn(span.size)
        with self._reading(span.file):
            yield io.BufferedReader(RangeFile(fill, span.size), 2048)

    @contextmanager
    def _reading(self, file: int) -> Iterator[None]:
        """Spans inside a file that is open share its handle."""
        with ExitStack() as stack:
            if file != SPOOL and file not in self._open:
                opened = self.store.open_unchanged(self.files.text(file), int(self.stamps[file]))
                self._open[file] = stack.enter_context(opened)
                stack.callback(self._open.pop, file)
            yield

    def _read_at(self, file: int, offset: int, size: int) -> bytes:
        if file == SPOOL:
            self._spool.flush()
            return os.pread(self._spool.fileno(), size, offset)
        self._open[file].seek(offset)
        if len(data := self._open[file].read(size)) < size:
            raise AugpipeError(f"{self.files.text(file)} changed while the source was being indexed.")
        return data
