"""A folder on a local or shared file system."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from augpipe.addresses import Location, as_name, from_bytes, native, to_bytes
from augpipe.blobs import Blobs
from augpipe.errors import AugpipeError
from augpipe.storage import syscalls
from augpipe.storage.store import OWN_FOLDER, WHOLE, ChangedError, Draft, Entry, Store
from augpipe.storage.writers import UNSUPPORTED, Writer, try_lock

_MISSING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_NAMES_AT_ONCE = 4096
_CACHED_BYTES = 1 << 20  # of a shard, before the system is asked to write them out
_NO_STAMPS = np.empty(0, np.int64)


class Folder(Store):
    """Files under a path. Drafts lie in the folder itself, so that publishing one is a rename."""

    def __init__(self, path: Location) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(native(as_name(path)))))
        self.location = as_name(self.path)
        self._root = np.frombuffer(to_bytes(f"{self.location}/"), np.uint8)
        self._writer: Writer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.location,)

    def _path(self, name: str) -> Path:
        return self.path / native(name)

    def walk(self, folder: str = "") -> Iterator[Entry]:
        if self._path(folder).is_dir():
            yield from self._walk(f"{folder}/" if folder else "", frozenset())

    def _walk(self, prefix: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        path = to_bytes(f"{self.location}/{prefix}")
        status = os.stat(path)
        if (identity := (status.st_dev, status.st_ino)) in above or prefix == "lost+found/":
            return  # a link back up the tree, or a mount's root-only folder
        with os.scandir(path) as children:
            # With its slash, a folder sorts as a bucket lists it.
            listed = b"\0".join([child.name + b"/" if child.is_dir() else child.name for child in children])
        for is_folder, names in groupby(sorted(from_bytes(listed).split("\0")) if listed else (), _is_folder):
            if is_folder:
                for name in names:
                    with suppress(FileNotFoundError):  # another rank may be clearing its drafts
                        yield from self._walk(prefix + name, above | {identity})
            else:
                while files := list(islice(names, _NAMES_AT_ONCE)):
                    yield from self._entries(prefix, files)

    def _entries(self, prefix: str, names: list[str]) -> Iterator[Entry]:
        """A broken link is an empty file."""
        packed = np.frombuffer(to_bytes("\0".join(names) + "\0"), np.uint8)
        with self._descriptor(prefix) as folder:
            sizes, stamps, outcomes = syscalls.examine(folder, packed, len(names)).tolist()
        for name, outcome in filter(itemgetter(1), zip(names, outcomes)):
            if outcome not in _MISSING:
                raise OSError(outcome, os.strerror(outcome), f"{self.location}/{prefix}{name}")
        return map(Entry._make, zip(map(prefix.__add__, names), sizes, stamps))

    def entry(self, name: str) -> Entry | None:
        try:
            status = os.stat(to_bytes(f"{self.location}/{name}"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(name, status.st_size, _stamp(status)) if stat.S_ISREG(status.st_mode) else None

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def open(self, name: str) -> IO[bytes]:
        return open(native(f"{self.location}/{name}"), "rb")

    @contextmanager
    def open_unchanged(self, name: str, stamp: int) -> Iterator[IO[bytes]]:
        try:
            file = self.open(name)
        except FileNotFoundError:
            raise ChangedError(self.location, name) from None
        with file:
            try:
                yield file
            finally:  # after a failure too: the change is what caused it
                if _stamp(os.fstat(file.fileno())) != stamp:
                    raise ChangedError(self.location, name) from None

    def read_spans(
        self, names: Blobs, files: np.ndarray, offsets: np.ndarray, into: Blobs, stamps: np.ndarray | None = None
    ) -> dict[int, str]:
        files, offsets = files.astype(np.int64), offsets.astype(np.int64)
        stamps = _NO_STAMPS if stamps is None else stamps
        outcomes = syscalls.read_spans(self._root, *names, stamps, files, offsets, np.lexsort((offsets, files)), *into)
        failures = {}
        for position in outcomes.nonzero()[0].tolist():
            name, outcome = names.text(files[position]), int(outcomes[position])
            if outcome in (syscalls.CHANGED, *_MISSING):
                raise ChangedError(self.location, name)
            # Any other error ends the job: a lost mount must not pass for bad images.
            if outcome not in (errno.EACCES, errno.EPERM) or offsets[position] != WHOLE:
                raise OSError(outcome, os.strerror(outcome), f"{self.location}/{name}")
            into.at(position)[:] = 0
            failures[position] = "permission denied"
        return failures

    @contextmanager
    def _descriptor(self, name: str) -> Iterator[int]:
        descriptor = os.open(to_bytes(f"{self.location}/{name}"), os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def draft(self, name: str) -> Draft:
        assert self._writer, "drafts are made inside writing()"
        return _FolderDraft(self._writer.folder / uuid.uuid4().hex, self._path(name))

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def move(self, name: str, new_name: str) -> None:
        self._path(new_name).parent.mkdir(parents=True, exist_ok=True)
        self._path(name).replace(self._path(new_name))

    def inside(self, folder: str) -> Store:
        return Folder(self._path(folder))

    @contextmanager
    def writing(self, writer: str | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            if writer:
                (locks := self.path / OWN_FOLDER / "locks").mkdir(parents=True, exist_ok=True)
                if stack.enter_context(try_lock(locks / writer)) is False:
                    raise AugpipeError(f"Another run is writing {self.location} as {writer}. Wait for it, or stop it.")
            stack.callback(setattr, self, "_writer", self._writer)
            self._writer = Writer(self.path / OWN_FOLDER / "drafts", stack)
            if writer:
                self.drop_abandoned_drafts()
                stack.callback(self.drop_abandoned_drafts)  # this run's worker processes have ended by then
            yield

    def other_writers(self) -> bool:
        assert self._writer, "only a writer can tell"
        return self._writer.drop_abandoned() > 0

    def drop_abandoned_drafts(self) -> None:
        if self._writer:
            with suppress(OSError):  # they only take up room
                self._writer.drop_abandoned()

    def settle(self) -> None:
        with self._descriptor("") as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(path for path in (self.path, *self.path.parents) if path.exists())).free


def _is_folder(name: str) -> bool:
    return name[-1] == "/"


def _stamp(status: os.stat_result) -> int:
    return syscalls.stamp_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class _FolderDraft(Draft):
    """A file under a temporary name."""

    def __init__(self, temporary: Path, final: Path) -> None:
        self._temporary, self._final = temporary, final
        self.file, self._cached = temporary.open("x+b"), 0

    def append(self, data: bytes | memoryview) -> None:
        """Sends it on to the disk as it comes, so that outputs do not push the source out of the page cache."""
        self._cached += self.file.write(data)
        if self._cached >= _CACHED_BYTES:
            self._cached = 0
            with suppress(OSError):  # only advice
                os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def publish(self, replace: bool = True) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        self._final.parent.mkdir(parents=True, exist_ok=True)
        if not replace:
            try:
                return os.link(self._temporary, self._final)
            except OSError as error:
                if error.errno not in UNSUPPORTED:  # exFAT and some mounts have no hard links
                    raise
            if self._final.exists():
                raise FileExistsError(self._final)
        self._temporary.replace(self._final)

    def discard(self) -> None:
        super().discard()
        self._temporary.unlink(missing_ok=True)
