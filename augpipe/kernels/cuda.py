"""The CUDA backend: grid kernels, compiled by `cupyx.jit` and cached on disk by CuPy."""

import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import FunctionType
from typing import Any

import cupy
import cupyx
import numpy as np
from cupyx import jit

from augpipe.concurrency import starting_up
from augpipe.kernels import portable
from augpipe.kernels.backend import Kernel
from augpipe.kernels.grid_backend import GridBackend
from augpipe.kernels.portable import Array, i32

_THREADS = 256
_MOST_BLOCKS = 65535  # CUDA's limit along y; the kernels' loops cover the rest

# It remarks on @portable, which leaves the function as it is, and on being experimental.
warnings.filterwarnings("ignore", "Decorator portable may not|cupyx.jit.rawkernel is experimental")


def _first_item() -> int:
    return i32(jit.blockIdx.x)


def _item_step() -> int:
    return i32(jit.gridDim.x)


def _first_lane() -> int:
    return i32(jit.blockIdx.y * jit.blockDim.x + jit.threadIdx.x)


def _lane_step() -> int:
    return i32(jit.gridDim.y * jit.blockDim.x)


def _add_at(array: Array, index: int, value: int) -> None:
    jit.atomic_add(array, index, value)


_ON_CUDA: dict[Any, Any] = {
    portable.first_item: _first_item,
    portable.item_step: _item_step,
    portable.first_lane: _first_lane,
    portable.lane_step: _lane_step,
    portable.add_at: _add_at,
}


@cache
def translate(function: Any, device: bool = False) -> Any:
    """The function for `cupyx.jit`, with the portable functions that it calls translated too."""
    scope = {**function.__globals__, "abs": cupy.abs}  # it knows the ufunc, not the built-in
    for name in function.__code__.co_names:
        callee = scope.get(name)
        if isinstance(callee, FunctionType) and (callee in portable.PORTABLE or callee in _ON_CUDA):
            scope[name] = translate(_ON_CUDA.get(callee, callee), device=True)
    return jit.rawkernel(device=device)(FunctionType(function.__code__, scope))


def launch_shape(items: int, lanes: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    threads = min(_THREADS, -(-lanes // 32) * 32)
    return (items, min(-(-lanes // threads), _MOST_BLOCKS), 1), (threads, 1, 1)


class CudaBackend(GridBackend):
    name = "gpu"
    xp = cupy

    def __init__(self, device_id: int) -> None:
        self.device_id = device_id
        self.description = f"GPU {device_id} ({cupy.cuda.runtime.getDeviceProperties(device_id)['name'].decode()})"
        self._launching = threading.Lock()  # so that threads do not each compile the same kernel
        self._launched: set[Kernel] = set()
        self._thread = threading.local()
        self._being_copied: deque[tuple[Any, Array]] = deque()

    def launch(self, kernel: Kernel, items: int, lanes: int, *args: Any) -> None:
        with self._launching, nullcontext() if kernel in self._launched else starting_up():
            self._launched.add(kernel)
            translate(kernel)(*launch_shape(items, lanes), args)

    def to_host(self, array: Array) -> np.ndarray:
        return array.get(out=cupyx.empty_like_pinned(array))

    def activate(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self.device_id)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        with self.activate():
            if not hasattr(self._thread, "stream"):
                self._thread.stream = cupy.cuda.Stream(non_blocking=True)
            with self._thread.stream:
                yield
                self.synchronize()

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def hand_over(self, array: Array) -> Array:
        # CuPy reuses freed memory in the order of the stream that allocated it. A copy made on the
        # caller's stream is safe for the caller's kernels; the original lives until it has been read.
        with self.activate():
            copy = array.copy()
            self._being_copied.append((cupy.cuda.get_current_stream().record(), array))
            while self._being_copied and self._being_copied[0][0].done:
                self._being_copied.popleft()
        return copy

    def _address(self, array: Array) -> int:
        return array.data.ptr

    def _memory(self, address: int, size: int, owner: object) -> Array:
        memory = cupy.cuda.UnownedMemory(address, size, owner, self.device_id)
        return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
