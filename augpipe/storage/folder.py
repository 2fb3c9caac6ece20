"""A folder on a local or shared file system."""

import errno
import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO

from augpipe.errors import AugpipeError
from augpipe.storage.store import OWN_FOLDER, Buffer, Draft, Entry, Store

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM)


class Folder(Store):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.location = str(self.path)
        self._drafts: Path | None = None

    def walk(self, folder: str = "") -> Iterator[Entry]:
        if (self.path / folder).is_dir():
            yield from self._walk(f"{folder}/" if folder else "", frozenset())

    def _walk(self, prefix: str, above: frozenset[str]) -> Iterator[Entry]:
        path = f"{self.location}/{prefix}"
        if (real := os.path.realpath(path)) in above or prefix == "lost+found/":
            return  # a link back up the tree, or a mount's root-only folder
        with os.scandir(path) as children:
            # With its slash, a folder sorts as a bucket lists it.
            names = sorted(f"{child.name}/" if child.is_dir() else child.name for child in children)
        for name in names:
            if name.endswith("/"):
                with suppress(FileNotFoundError):  # another rank may be clearing its drafts
                    yield from self._walk(prefix + name, above | {real})
            else:
                yield self.entry(prefix + name) or Entry(prefix + name, 0)  # a broken link is an empty file

    def entry(self, name: str) -> Entry | None:
        try:
            status = os.stat(f"{self.location}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(name, status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")

    def read_files(self, requests: Sequence[tuple[str, Buffer]]) -> dict[int, OSError]:
        failures = {}
        for position, (name, buffer) in enumerate(requests):
            try:
                with self._descriptor(name) as descriptor:
                    if os.readv(descriptor, [buffer, bytearray(1)]) != len(buffer):
                        raise EOFError(name)
            except OSError as error:
                failures[position] = error
        return failures

    def read_ranges(self, requests: Sequence[tuple[str, int, Buffer]]) -> None:
        for name, ranges in groupby(sorted(requests, key=lambda request: request[:2]), lambda request: request[0]):
            with self._descriptor(name) as descriptor:
                for _, offset, buffer in ranges:
                    if os.preadv(descriptor, [buffer], offset) != len(buffer):
                        raise EOFError(name)

    @contextmanager
    def _descriptor(self, name: str) -> Iterator[int]:
        descriptor = os.open(f"{self.location}/{name}", os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def draft(self, name: str) -> Draft:
        assert self._drafts, "drafts are made inside writing()"
        return _FolderDraft(self._drafts / uuid.uuid4().hex, self.path / name)

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def writing(self, writer: str) -> Iterator[None]:
        """Each writer keeps its drafts in a locked folder; an unlocked one is what a killed run left."""
        drafts = self.path / OWN_FOLDER / "drafts" / writer
        lock_path = drafts.with_name(f"{writer}.lock")
        drafts.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if _try_lock(stack, lock_path) is False:
                raise AugpipeError(f"Another run is writing {self.location} as {writer}. Wait for it, or stop it.")
            _empty(drafts)
            self._drafts = drafts
            try:
                yield
            finally:
                _empty(drafts)

    def drop_abandoned_drafts(self) -> None:
        for lock_path in (self.path / OWN_FOLDER / "drafts").glob("*.lock"):
            with ExitStack() as stack:
                drafts = lock_path.with_suffix("")
                if drafts != self._drafts and any(drafts.iterdir()) and _try_lock(stack, lock_path):
                    _empty(drafts)

    def settle(self) -> None:
        with self._descriptor("") as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(path for path in (self.path, *self.path.parents) if path.exists())).free


def _try_lock(stack: ExitStack, path: Path) -> bool | None:
    """None where the file system has no locks. The lock goes with the process, however that ends."""
    try:
        fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return None
        raise
    return True


def _empty(drafts: Path) -> None:
    for draft in drafts.iterdir():
        draft.unlink(missing_ok=True)


class _FolderDraft(Draft):
    def __init__(self, temporary: Path, final: Path) -> None:
        self._temporary, self._final = temporary, final
        self.file = temporary.open("x+b")

    def publish(self, replace: bool = True) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        self._final.parent.mkdir(parents=True, exist_ok=True)
        if not replace:
            try:
                return os.link(self._temporary, self._final)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:  # exFAT and some mounts have no hard links
                    raise
            if self._final.exists():
                raise FileExistsError(self._final)
        self._temporary.replace(self._final)

    def discard(self) -> None:
        with suppress(OSError):  # flushing fails again on a full disk
            self.file.close()
        self._temporary.unlink(missing_ok=True)
