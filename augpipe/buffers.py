"""Large host arrays that are used for one batch.

The C library hands such memory back to the system when it is freed, and the system zeroes every page of it again for
the next batch. That costs more than filling the array.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

_KEPT_SIZES = range(1 << 20, 64 << 20)
_spare: deque[np.ndarray] = deque(maxlen=32)  # no lock: the garbage collector may add to it at any moment


def recycled(count: int, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Like `np.empty(count, dtype)`, in the memory of an earlier one where that is free."""
    size = int(count) * np.dtype(dtype).itemsize
    if size not in _KEPT_SIZES:
        return np.empty(count, dtype)
    memory = _take_spare(size)
    array = np.frombuffer(memory.data, dtype, count)  # its views keep it alive, as it is not a view of an array
    weakref.finalize(array, _spare.append, memory).atexit = False
    return array


def _take_spare(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if size <= len(memory := _spare.popleft()) <= 2 * size:
                return memory
            _spare.append(memory)
    return np.empty(size + size // 4, np.uint8)  # batches vary; pages that are never touched cost nothing
