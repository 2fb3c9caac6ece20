"""Threads for work that releases the GIL."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], threads: int, pool: ThreadPoolExecutor | None = None
) -> Generator[R, None, None]:
    """Like `map`, with a bounded number of items in flight. Closing it waits for those that have begun."""
    pool = pool or ThreadPoolExecutor(threads, "augpipe")
    pending: deque[Future[R]] = deque()
    process, consumer = os.getpid(), threading.current_thread()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector can close a generator anywhere: on one of the pool's own threads, which would then
        # wait for itself, or in a forked child, where the pool has no threads.
        if os.getpid() == process and threading.current_thread() is consumer:
            _abandon(pending)


def _abandon(futures: Iterable[Future[R]]) -> None:
    wait([future for future in futures if not future.cancel()])


class ThreadPool:
    """Threads that share the parts of one step."""

    def __init__(self, size: int = 1) -> None:
        self.size = max(1, size)
        self._pool = ThreadPoolExecutor(self.size, "augpipe-pool")

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Raises the first failure, once no part is running any more."""
        if min(self.size, len(items := list(items))) <= 1:
            return list(map(function, items))
        futures = [self._pool.submit(function, item) for item in items]
        for failed in [future for future in wait(futures, return_when=FIRST_EXCEPTION).done if future.exception()]:
            _abandon(futures)
            failed.result()
        return [future.result() for future in futures]

    def split(self, function: Callable[[int, int], R], count: int) -> list[R]:
        """Call `function(start, stop)` on even parts of `range(count)`."""
        parts = max(1, min(self.size, count))
        return self.map(lambda k: function(count * k // parts, count * (k + 1) // parts), range(parts))


class ByteSemaphore:
    """Bounds the memory that threads hold at once. A request for more than the whole limit runs alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0
        self._released = threading.Condition()
        self._first_in_line = threading.Lock()  # so that small requests cannot keep a large one waiting for ever

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        """Waits until `size` bytes are free, and counts them as taken inside the block."""
        with self._first_in_line, self._released:
            self._released.wait_for(lambda: not self._held or self._held + size <= self._limit)
            self._held += size
        try:
            yield
        finally:
            with self._released:
                self._held -= size
                self._released.notify_all()


START_UP = "start-up"
_timing = threading.local()  # the clock and the stage that this thread is in


class StageClock:
    """Seconds that threads spent in each stage. A nested stage is not charged to the one around it."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        outer = getattr(_timing, "current", None)
        _timing.current, start = (self, stage), time.perf_counter()
        try:
            yield
        finally:
            _timing.current, spent = outer, time.perf_counter() - start
            self.add(stage, spent)
            if outer:
                outer[0].add(outer[1], -spent)

    def add(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._seconds[stage] = self._seconds.get(stage, 0) + seconds

    def take(self) -> dict[str, float]:
        """The totals since the last call."""
        with self._lock:
            seconds, self._seconds = self._seconds, {}
        return seconds


def starting_up() -> AbstractContextManager[None]:
    """Charges the block to start-up, not to the stage around it: a kernel compiles wherever it is first needed."""
    current = getattr(_timing, "current", None)
    return current[0](START_UP) if current else nullcontext()
