"""Taking Ctrl-C and SIGTERM at a point of our choosing.

Python may raise a handler's exception anywhere, even between taking a lock and entering its `with` block. If that lock
is a thread pool's, it stays taken, and waiting for the pool's threads never ends.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Holds the first signal back until the yielded function is called, or the block ends. A second acts at once."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    pending: list[tuple[signal.Signals, FrameType | None]] = []

    def restore() -> None:
        for number, handler in handlers.items():
            if signal.getsignal(number) is hold_back:
                signal.signal(number, handler)

    def hold_back(number: int, frame: FrameType | None) -> None:
        pending.append((signal.Signals(number), frame))
        restore()

    def deliver() -> None:
        while pending:
            number, frame = pending.pop()
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold_back)
        yield deliver
    finally:
        restore()
        deliver()
