"""What buckets and web servers share: requests through obstore, which retries with backoff."""

import errno
import hashlib
import io
import os
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import IO, Any

import numpy as np

from augpipe.blobs import Blobs
from augpipe.progress import log
from augpipe.storage.blocks import BLOCK, BlockCache, Version
from augpipe.storage.failures import RequestTimeoutError, plain_errors
from augpipe.storage.ranges import Buffer, RangeFile
from augpipe.storage.runtime import obstore
from augpipe.storage.store import WHOLE, ChangedError, Draft, Entry, Store

RETRIES = {"max_retries": 12, "retry_timeout": timedelta(minutes=4)}
_CONNECTIONS = 16
_READ_AHEAD = 4
_PARTS_AT_ONCE = 4

# obstore's own limit is 30 s for a whole request, however steadily its bytes move. A download may instead take as
# long as it likes while they do. An upload's progress cannot be seen, so one that runs out of time gets more.
DOWNLOAD_LIMITS = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=30)}
_UPLOAD_SECONDS = (300, 1800, 10800)


class Remote(Store):
    """Objects that are fetched by name. Large ones are read through a cache of blocks."""

    remote = True

    def __init__(self) -> None:
        self._upload_limit = 0  # which of _UPLOAD_SECONDS has proved necessary
        self._start()
        _open_stores.add(self)

    def _start(self) -> None:
        """Make what belongs to one process."""
        self._clients: dict[Any, Any] = {}
        self._connecting = threading.RLock()
        self._pool = ThreadPoolExecutor(_CONNECTIONS, "augpipe-fetch")
        self._cache = BlockCache(self._pool)

    @abstractmethod
    def _object(self, name: str, options: dict[str, Any] = DOWNLOAD_LIMITS) -> tuple[Any, str]:
        """An obstore client with those client options, and the object's path for it."""

    def _plain_errors(self, name: str) -> AbstractContextManager[None]:
        return plain_errors(f"{self.location}/{name}")

    def entry(self, name: str) -> Entry | None:
        """By a one-byte GET: a URL that is signed for GET refuses HEAD."""
        with suppress(FileNotFoundError), self._plain_errors(name):
            return entry_of(name, obstore().get(*self._object(name), options={"range": (0, 1)}).meta)
        return None

    def read(self, name: str) -> bytes:
        with self._plain_errors(name):
            return bytes(obstore().get(*self._object(name)).bytes())

    def _get(self, version: Version, span: tuple[int, int] | None = None) -> memoryview:
        """Every answer carries the object's ETag, so checking the stamp takes no request."""
        name, stamp = version
        with suppress(FileNotFoundError), self._plain_errors(name):
            try:
                answer = obstore().get(*self._object(name), options={"range": span} if span else None)
            except obstore().exceptions.GenericError as error:
                if "416 Range Not Satisfiable" in str(error):
                    raise ChangedError(self.location, name) from None
                raise
            if stamp is None or entry_of(name, answer.meta).stamp == stamp:
                return memoryview(answer.bytes())
        raise ChangedError(self.location, name)

    def open(self, name: str) -> IO[bytes]:
        if not (entry := self.entry(name)):
            raise FileNotFoundError(errno.ENOENT, "No such object", f"{self.location}/{name}")
        return self._open(Version(name, None), entry.size)

    @contextmanager
    def open_unchanged(self, name: str, stamp: int) -> Iterator[IO[bytes]]:
        if not (entry := self.entry(name)) or entry.stamp != stamp:
            raise ChangedError(self.location, name)
        with self._open(Version(name, stamp), entry.size) as file:
            yield file

    def _open(self, version: Version, size: int) -> IO[bytes]:
        blocks, last = -(-size // BLOCK), -1

        def fill(offset: int, buffer: Buffer) -> None:
            nonlocal last
            self._read_ranges([(version, offset, buffer)])
            if offset // BLOCK == last + 1:  # reading forwards
                for ahead in range(last + 2, min(last + 2 + _READ_AHEAD, blocks)):
                    self._cache.request((version, ahead), self._get)
            last = offset // BLOCK

        return io.BufferedReader(RangeFile(fill, size))

    def read_spans(
        self, names: Blobs, files: np.ndarray, offsets: np.ndarray, into: Blobs, stamps: np.ndarray | None = None
    ) -> dict[int, str]:
        versions = {
            file: Version(names.text(file), None if stamps is None else int(stamps[file]))
            for file in set(files[files >= 0].tolist())
        }
        whole, ranges = {}, []
        for position, (file, offset, buffer) in enumerate(zip(files.tolist(), offsets.tolist(), into.each())):
            if file >= 0 and len(buffer):
                if offset == WHOLE:
                    whole[position] = self._pool.submit(self._read_whole, versions[file], buffer)
                else:
                    ranges.append((versions[file], offset, buffer))
        try:
            self._read_ranges(ranges)
            return {position: reason for position, future in whole.items() if (reason := future.result())}
        finally:
            for future in whole.values():
                future.cancel()

    def _read_whole(self, version: Version, buffer: np.ndarray) -> str | None:
        """Returns why it is refused, if it is."""
        try:
            data = self._get(version)
        except PermissionError as error:
            buffer[:] = 0
            return error.strerror
        if len(data) != len(buffer):
            raise ChangedError(self.location, version.name)
        buffer.data[:] = data
        return None

    def _read_ranges(self, requests: list[tuple[Version, int, Buffer]]) -> None:
        try:
            self._cache.read(requests, self._get)
        except EOFError as error:
            raise ChangedError(self.location, str(error)) from None

    def draft(self, name: str) -> Draft:
        return _Upload(self, name)

    def upload(self, name: str, file: IO[bytes], replace: bool) -> None:
        """Large files go in parts; the service shows the object only once the last has arrived."""
        while True:
            limit = self._upload_limit
            target = self._object(name, {"timeout": timedelta(seconds=_UPLOAD_SECONDS[limit])})
            mode, parts = "overwrite" if replace else "create", 1 if limit else _PARTS_AT_ONCE
            try:
                with self._plain_errors(name):
                    file.seek(0)
                    obstore().put(*target, file, mode=mode, max_concurrency=parts)
                return
            except RequestTimeoutError:
                if limit + 1 == len(_UPLOAD_SECONDS):
                    raise
                log.warning("Uploading %s timed out. Trying again, with more time.", name)
                self._upload_limit = max(self._upload_limit, limit + 1)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._plain_errors(name):
            obstore().delete(*self._object(name))


class _Upload(Draft):
    """A nameless local file, which is uploaded when it is published."""

    def __init__(self, store: Remote, name: str) -> None:
        self._store, self._name = store, name
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def publish(self, replace: bool = True) -> None:
        self._store.upload(self._name, self.file, replace)
        self.file.close()


def entry_of(name: str, meta: Any) -> Entry:
    """From obstore's record of an object. Services quote an ETag in some answers and not in others."""
    version = meta["e_tag"].removeprefix("W/").strip('"') if meta["e_tag"] else meta["last_modified"]
    digest = hashlib.blake2b(f"{meta['size']} {version}".encode(), digest_size=8).digest()
    return Entry(name, meta["size"], int.from_bytes(digest, signed=True))


_open_stores: "weakref.WeakSet[Remote]" = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    """Threads, locks and connections do not survive a fork, and closing the parent's could wait on them."""
    for store in _open_stores:
        _inherited.append(dict(vars(store)))
        store._start()


os.register_at_fork(after_in_child=_after_fork)
