"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Advance = Callable[[int], None]
log = logging.getLogger("augpipe")

_LOG_EVERY_S = 10


@contextmanager
def progress(title: str, total: int | None, unit: str, done: int = 0) -> Iterator[Advance]:
    """Yields `advance(count)`. Silent unless the "augpipe" logger lets INFO through, as the CLI's does."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda count: None
        return
    started, already = time.monotonic(), done
    with (_bar if sys.stderr.isatty() else _lines)(title, total) as show:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            rate = (done - already) / max(time.monotonic() - started, 1e-9)
            text = f"{done:,} {unit}, {rate:,.0f}/s"
            if total and rate:
                text += f", {timedelta(seconds=round(max(total - done, 0) / rate))} left"
            show(done, text)

        yield advance


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = "{task.description}", BarColumn(24), TaskProgressColumn(), "{task.fields[text]}"
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, text="")
        yield lambda done, text: bar.update(task, completed=done, text=text)


@contextmanager
def _lines(title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    last = time.monotonic()

    def show(done: int, text: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_EVERY_S:
            last = time.monotonic()
            log.info("%s: %s%s", title, f"{done / total:.0%}, " if total else "", text)

    yield show
