"""Host memory for batches, used again once nothing refers to it."""

import mmap
import threading
import weakref
from contextlib import suppress

import numpy as np

_SMALLEST = 1 << 20  # malloc already reuses smaller blocks
_MOST_TRACKED = 24  # a consumer that keeps its batches gets ordinary arrays after these
_SPARE, _SPARE_BYTES = 3, 384 << 20  # free buffers are kept up to the sum of these: what a prefetching loader needs


class Buffer:
    """A mapping that holds one array at a time."""

    def __init__(self, size: int) -> None:
        self.size, self.memory = size, self._map(size)
        self._array: weakref.ref[np.ndarray] | None = None

    def _map(self, size: int) -> mmap.mmap:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with suppress(OSError):  # the kernel may be built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
        return memory

    def lend(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.ndarray(shape, dtype, self.memory)  # its views, and what DLPack makes of them, all keep it alive
        self._array = weakref.ref(array)
        return array

    def is_free(self) -> bool:
        return not self._array or self._array() is None


class BufferPool:
    """Gives arrays for batches. Fresh pages can cost the kernel as much time as decoding into them does.

    Unlike `augpipe.buffers.recycled`, it takes batches of any size, and memory that another process may still hold.
    """

    def __init__(self, kind: type[Buffer] = Buffer) -> None:
        self._kind, self._buffers, self._lock = kind, list[Buffer](), threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if (size := int(np.prod(shape)) * dtype.itemsize) < _SMALLEST:
            return np.empty(shape, dtype)
        with self._lock:
            free = [buffer for buffer in self._buffers if buffer.is_free()]
            kept = [buffer for buffer in free if buffer.size >= size][: _SPARE + _SPARE_BYTES // size]
            self._buffers = [buffer for buffer in self._buffers if buffer in kept or buffer not in free]
            if not kept:
                if len(self._buffers) >= _MOST_TRACKED:
                    return np.empty(shape, dtype)
                self._buffers.append(self._kind(size))
            return (kept or self._buffers[-1:])[0].lend(shape, dtype)
