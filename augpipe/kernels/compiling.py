"""Telling the user, and the stage clock, when Numba is compiling."""

import threading
from functools import cache
from typing import Any

from numba.core import event

from augpipe.concurrency import starting_up
from augpipe.progress import log


class _Timer(event.Listener):
    _thread = threading.local()

    def on_start(self, _: Any) -> None:
        self._thread.__dict__.setdefault("open", []).append(timed := starting_up())
        timed.__enter__()

    def on_end(self, _: Any) -> None:
        if getattr(self._thread, "open", None):
            self._thread.open.pop().__exit__(None, None, None)


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _announce() -> None:
    log.info("Compiling kernels; later runs will find them cached.")


def watch() -> None:
    event.register("numba:compiler_lock", _Timer())
    event.register("numba:compile", _Announcer())
