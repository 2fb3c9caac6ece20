"""What every place that holds files can do."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, NamedTuple

OWN_FOLDER = ".augpipe"  # marks an output, and holds its job's state

Buffer = Any  # anything writable with the buffer protocol


class Entry(NamedTuple):
    name: str  # relative, with forward slashes
    size: int
    stamp: str = ""  # changes whenever the content may have


class Draft(ABC):
    """A file being written. Readers see all of it or none; leaving the `with` drops it if unpublished."""

    file: IO[bytes]

    @abstractmethod
    def publish(self, replace: bool = True) -> None:
        """Make it durable under its name. Raises FileExistsError if that is taken and `replace` is off."""

    @abstractmethod
    def discard(self) -> None: ...

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()


class Store(ABC):
    """Missing files raise FileNotFoundError."""

    location: str  # safe to show
    remote = False

    @abstractmethod
    def walk(self, folder: str = "") -> Iterator[Entry]:
        """Every file below `folder`, ordered by name."""

    @abstractmethod
    def entry(self, name: str) -> Entry | None: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def read_files(self, requests: Sequence[tuple[str, Buffer]]) -> dict[int, OSError]:
        """Fill each buffer with a whole small file. Returns the failures by position."""

    @abstractmethod
    def read_ranges(self, requests: Sequence[tuple[str, int, Buffer]]) -> None:
        """Fill each buffer from an offset in a large file. Raises EOFError past its end."""

    @abstractmethod
    def draft(self, name: str) -> Draft: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def writing(self, writer: str) -> AbstractContextManager[None]:
        """The time during which drafts may be made. Only one process at once may be `writer`."""
        return nullcontext()

    def settle(self) -> None:
        """Make the names published so far survive a power cut."""
        return

    def free_bytes(self) -> int | None:
        return None

    def write(self, name: str, data: bytes, replace: bool = True) -> None:
        with self.draft(name) as draft:
            draft.file.write(data)
            draft.publish(replace)

    def sha256(self, name: str) -> str:
        digest = hashlib.sha256()
        with self.open(name) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        return digest.hexdigest()


class RangeFile(io.RawIOBase):
    """A seekable file made of `fill(offset, buffer)`."""

    def __init__(self, fill: Callable[[int, Buffer], None], size: int) -> None:
        self._fill, self._size, self._position = fill, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._fill(self._position, view)
        self._position += len(view)
        return len(view)
