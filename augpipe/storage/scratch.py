"""A temporary store that no kind of exit can leave behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from augpipe.blobs import Blobs
from augpipe.storage.folder import Folder
from augpipe.storage.store import ChangedError, Draft, Entry, Store


class Scratch(Store):
    """A few nameless files in TMPDIR, which last until it is closed or its process ends.

    They are read through /proc, so a copy that is forked or pickled to another process on this host reads them too.
    """

    location = "the temporary folder"

    def __init__(self) -> None:
        self._descriptors = Folder(os.path.realpath("/proc/self/fd"))
        self._entries: dict[str, Entry] = {}  # each as it is among the descriptors
        self._files: dict[str, IO[bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_files": {}}

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._entries):
            self.delete(name)

    def walk(self, folder: str = "") -> Iterator[Entry]:
        prefix = f"{folder}/" if folder else ""
        return (entry._replace(name=name) for name, entry in sorted(self._entries.items()) if name.startswith(prefix))

    def entry(self, name: str) -> Entry | None:
        return self._entries[name]._replace(name=name) if name in self._entries else None

    def read(self, name: str) -> bytes:
        return self._descriptors.read(self._descriptor(name))

    def open(self, name: str) -> IO[bytes]:
        return self._descriptors.open(self._descriptor(name))

    def open_unchanged(self, name: str, stamp: int) -> AbstractContextManager[IO[bytes]]:
        return self._descriptors.open_unchanged(self._descriptor(name), stamp)

    def read_spans(
        self, names: Blobs, files: np.ndarray, offsets: np.ndarray, into: Blobs, stamps: np.ndarray | None = None
    ) -> dict[int, str]:
        try:
            entries = [self._entries[names.text(number)] for number in range(names.total)]
        except KeyError as error:
            raise ChangedError(self.location, error.args[0]) from None
        # Always by stamp: once the owner has closed a file, its number may stand for another.
        descriptors, stamps = Blobs.of([e.name.encode() for e in entries]), np.array([e.stamp for e in entries])
        return self._descriptors.read_spans(descriptors, files, offsets, into, stamps)

    def draft(self, name: str) -> Draft:
        return _ScratchDraft(self, name)

    def keep(self, name: str, file: IO[bytes]) -> None:
        """Take over an open file."""
        self.delete(name)
        entry = self._descriptors.entry(str(file.fileno()))
        assert entry
        self._files[name], self._entries[name] = file, entry

    def delete(self, name: str) -> None:
        self._entries.pop(name, None)
        if name in self._files:
            self._files.pop(name).close()

    def _descriptor(self, name: str) -> str:
        if name not in self._entries:
            raise FileNotFoundError(2, "No such file", name)
        return self._entries[name].name


class _ScratchDraft(Draft):
    """A nameless file, which the store keeps open if it is published."""

    def __init__(self, store: Scratch, name: str) -> None:
        self._store, self._name = store, name
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def publish(self, replace: bool = True) -> None:
        if not replace and self._store.entry(self._name):
            raise FileExistsError(self._name)
        self.file.flush()
        self._store.keep(self._name, open(os.dup(self.file.fileno()), "rb"))  # noqa: SIM115
        self.file.close()
