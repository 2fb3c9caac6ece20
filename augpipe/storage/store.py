"""What every place that holds files can do."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO, NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.errors import AugpipeError

OWN_FOLDER = ".augpipe"  # marks an output, and holds its job's state
WHOLE = -1  # the offset of a span that is a file of its own


class Entry(NamedTuple):
    """A file as it was listed."""

    name: str  # relative, with forward slashes
    size: int
    stamp: int = 0  # fits 64 bits, and changes whenever the content may have


class ChangedError(AugpipeError):
    """A file is no longer the one that was listed."""

    def __init__(self, location: str, name: str) -> None:
        super().__init__(location, name)
        self.location, self.name = location, name

    def __str__(self) -> str:
        return f"{self.location}/{self.name} changed or went missing while it was in use."


class Draft(ABC):
    """A file being written. Readers see all of it or none; leaving the `with` drops it if unpublished."""

    file: IO[bytes]

    def append(self, data: bytes | memoryview) -> None:
        """Writes the next part of a large file that will not be read again soon."""
        self.file.write(data)

    @abstractmethod
    def publish(self, replace: bool = True) -> None:
        """Make it durable under its name. Raises FileExistsError if that is taken and `replace` is off."""

    def discard(self) -> None:
        with suppress(OSError):  # flushing fails again on a full disk
            self.file.close()

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()


class Store(ABC):
    """A folder, a bucket or a web server. Missing files raise FileNotFoundError, and forbidden ones PermissionError."""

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
    def open_unchanged(self, name: str, stamp: int) -> AbstractContextManager[IO[bytes]]:
        """Raises ChangedError, on leaving at the latest, unless all that was read is of the file with that stamp."""

    @abstractmethod
    def read_spans(
        self, names: Blobs, files: np.ndarray, offsets: np.ndarray, into: Blobs, stamps: np.ndarray | None = None
    ) -> dict[int, str]:
        """Fill blob n of `into` from file `names[files[n]]`, starting at `offsets[n]`.

        Empty spans and those with a negative file are skipped. A WHOLE file that is forbidden is left as zeros,
        and the result says why, by position. Raises ChangedError if a file is missing or short, or if what was
        read may not be of the file that had `stamps[files[n]]`.
        """

    @abstractmethod
    def draft(self, name: str) -> Draft: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def move(self, name: str, new_name: str) -> None:
        """Rename a file, replacing any of the new name."""
        raise NotImplementedError(f"Files in {self.location} cannot be moved.")

    def inside(self, folder: str) -> "Store":
        """The store whose root is that folder of this one."""
        raise NotImplementedError(f"{self.location} has no folders.")

    def writing(self, writer: str | None = None) -> AbstractContextManager[None]:
        """The time during which drafts may be made. A second run as `writer` is refused, where locks can tell."""
        return nullcontext()

    def other_writers(self) -> bool:
        """Whether another process is known to be `writing` here."""
        return False

    def drop_abandoned_drafts(self) -> None:
        """Remove what killed runs left."""
        return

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
