"""The threads that load batches, made safe to fork beside."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class _ForkGate:
    """Holds a fork back until no task is running, so that the child inherits no lock in a locked state.

    A DataLoader often forks its workers while this process is still prefetching for an earlier pass.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed, self._running, self._forks = threading.Condition(), set[int](), 0

    def run(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._running.add(threading.get_ident())
        try:
            task()
        finally:
            with self._changed:
                self._running.remove(threading.get_ident())
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._running <= {threading.get_ident()})

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_gate = _ForkGate()
_registered = threading.Lock()


class LoaderThreads:
    """Runs tasks in the order given. The threads end when this object is collected."""

    def __init__(self, count: int) -> None:
        self.count, self._executor = count, ThreadPoolExecutor(count, "augpipe-loader")
        # The hook registered last runs first. Others take locks that a running task may need, so this one waits
        # until the libraries that the tasks use have been imported.
        if _registered.acquire(blocking=False):
            os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.reset)

    def submit(self, task: Callable[[], None]) -> None:
        self._executor.submit(_gate.run, task)
