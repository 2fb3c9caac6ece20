"""A bounded disk cache of large blocks, so that reading samples out of order costs few requests."""

import os
import tempfile
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, NamedTuple

from augpipe.errors import UsageError
from augpipe.storage.ranges import Buffer

BLOCK = 4 << 20


class Version(NamedTuple):
    """An object, and the stamp that it must have, if any."""

    name: str
    stamp: int | None


Key = tuple[Version, int]  # with a block's number
Fetch = Callable[[Version, tuple[int, int]], Buffer]  # an object's bytes from a start to a stop


def cache_bytes() -> int:
    setting = os.environ.get("AUGPIPE_CACHE_GB", "16")
    try:
        return max(int(float(setting) * 1e9), BLOCK)
    except ValueError:
        raise UsageError(f"AUGPIPE_CACHE_GB must be a number, not {setting!r}.") from None


class BlockCache:
    """Slots in one nameless temporary file, which goes with the process however that ends."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        self._file: IO[bytes] | None = None
        self._capacity = cache_bytes() // BLOCK
        self._slots: OrderedDict[Key, tuple[int, int]] = OrderedDict()  # slot and length, least recent first
        self._arriving: dict[Key, Future[None]] = {}
        self._lock = threading.RLock()

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def read(self, requests: Sequence[tuple[Version, int, Buffer]], fetch: Fetch) -> None:
        """Fill each buffer from an offset in an object. Raises EOFError past its end."""
        wanted: dict[Key, list[tuple[int, memoryview]]] = defaultdict(list)
        for version, offset, buffer in requests:
            view = memoryview(buffer)
            while view:
                block, start = divmod(offset, BLOCK)
                part, view = view[: BLOCK - start], view[BLOCK - start :]
                wanted[version, block].append((start, part))
                offset += len(part)
        missing = [key for key, parts in wanted.items() if not self._copy(key, parts)]
        step = max(1, self._capacity // 4)  # more at once could evict each other before they are read
        for first in range(0, len(missing), step):
            for key in missing[first : first + step]:
                self.request(key, fetch)
            for key in missing[first : first + step]:
                while not self._copy(key, wanted[key]):
                    if arriving := self.request(key, fetch):
                        arriving.result()

    def request(self, key: Key, fetch: Fetch) -> Future[None] | None:
        """Start fetching a block, unless it is here."""
        with self._lock:
            if key not in self._slots and key not in self._arriving:
                self._arriving[key] = self._pool.submit(self._load, key, fetch)
            return self._arriving.get(key)

    def _load(self, key: Key, fetch: Fetch) -> None:
        try:
            data = fetch(key[0], (key[1] * BLOCK, (key[1] + 1) * BLOCK))
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                full = len(self._slots) == self._capacity
                slot = self._slots.popitem(last=False)[1][0] if full else len(self._slots)
                if os.pwrite(self._file.fileno(), data, slot * BLOCK) != len(data):
                    raise OSError("The temporary folder is full; set TMPDIR or lower AUGPIPE_CACHE_GB")
                self._slots[key] = slot, len(data)
        finally:
            with self._lock:
                del self._arriving[key]

    def _copy(self, key: Key, parts: list[tuple[int, memoryview]]) -> bool:
        with self._lock:
            if not self._file or key not in self._slots:
                return False
            self._slots.move_to_end(key)
            slot, length = self._slots[key]
            for start, part in parts:
                if start + len(part) > length:
                    raise EOFError(key[0].name)
                os.preadv(self._file.fileno(), [part], slot * BLOCK + start)
            return True
