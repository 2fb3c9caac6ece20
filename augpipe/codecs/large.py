"""Keeping the memory for large images bounded, however many threads a process has."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from augpipe.concurrency import ByteSemaphore

T = TypeVar("T")

_PROCESS_BYTES = 256 << 20
_SMALL_BYTES = 4 << 20


def run_bounded(size: int, work: Callable[[], T]) -> T:
    """Calls `work` once the `size` bytes that it needs are free."""
    if size <= _SMALL_BYTES:
        return work()
    with _shared(os.getpid())[0].hold(size):
        return on_shared_thread(work)


def on_shared_thread(work: Callable[[], T]) -> T:
    """Calls `work` on one of as few threads as possible.

    The allocator keeps freed memory apart for each thread, so large buffers pile up even if threads only take turns.
    """
    idle = _shared(os.getpid())[1]
    try:
        thread = idle.pop()
    except IndexError:
        thread = ThreadPoolExecutor(1, "augpipe-large")
    try:
        return thread.submit(work).result()
    finally:
        idle.append(thread)


@cache
def _shared(process: int) -> tuple[ByteSemaphore, list[ThreadPoolExecutor]]:
    """A forked child needs its own, since it has none of its parent's threads."""
    return ByteSemaphore(_PROCESS_BYTES), []
