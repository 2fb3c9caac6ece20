"""A file object over anything that can be read by offset."""

import io
from collections.abc import Callable
from typing import Any

Buffer = Any  # anything writable with the buffer protocol


class RangeFile(io.RawIOBase):
    """A seekable file made of `fill(offset, buffer)`."""

    def __init__(self, fill: Callable[[int, Buffer], None], size: int) -> None:
        self._fill, self._size, self._position = fill, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._fill(self._position, view)
        self._position += len(view)
        return len(view)
