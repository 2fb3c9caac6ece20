"""The runs that write to one folder, and the drafts that killed ones left there.

On some network file systems a lock binds only its own host, so nothing here relies on one to keep data whole. Each
run drafts in a folder of its own. That is removed by another run only if it is certain that the owner has ended:
by its lock if both are on one host, and otherwise because it has stopped touching the lock's file.
"""

import errno
import fcntl
import hashlib
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, errno.EPERM)
_HEARTBEAT_S = 20
_SILENCE_S = 300  # well above the minute for which NFS may cache a file's times


class Writer:
    """One process's claim on a folder of drafts, until `stack` closes."""

    def __init__(self, root: Path, stack: ExitStack) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self._host = lock_scope(root)
        self.folder = root / f"{self._host}-{uuid.uuid4().hex[:12]}-{os.getpid()}"
        stack.callback(_remove, self.folder)
        stack.enter_context(try_lock(_lock_of(self.folder)))  # before the folder shows
        self.folder.mkdir()
        ended = threading.Event()
        heart = threading.Thread(target=self._beat, args=(ended,), name="augpipe-heartbeat", daemon=True)
        heart.start()
        stack.callback(heart.join)
        stack.callback(ended.set)

    def drop_abandoned(self) -> int:
        """Returns how many other writers are alive."""
        own_lock, alive = _lock_of(self.folder), 0
        own_lock.touch()
        now = own_lock.stat().st_mtime  # by the file server's clock, as the others' times are
        for folder in self.folder.parent.iterdir():
            if folder != self.folder and folder.is_dir():
                if self._has_ended(folder, now):
                    _remove(folder)
                else:
                    alive += 1
        return alive

    def _has_ended(self, folder: Path, now: float) -> bool:
        try:
            silent = now - _lock_of(folder).stat().st_mtime > _SILENCE_S
            with try_lock(_lock_of(folder), create=False) as taken:
                return silent if taken is None else taken and (silent or folder.name.startswith(self._host))
        except FileNotFoundError:
            return True
        except PermissionError:  # another user's
            return False

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_HEARTBEAT_S):
            with suppress(OSError):
                os.utime(_lock_of(self.folder))


def lock_scope(folder: Path) -> str:
    """Processes that get the same answer see each other's locks: they share a kernel, and its mount of the folder."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{folder.stat().st_dev}".encode()).hexdigest()[:12]


@contextmanager
def try_lock(path: Path, create: bool = True) -> Iterator[bool | None]:
    """None where the file system has no locks. The lock goes with the process, however that ends."""
    with path.open("ab" if create else "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken: bool | None = True
        except BlockingIOError:
            taken = False
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            taken = None
        yield taken


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        _lock_of(folder).unlink()
