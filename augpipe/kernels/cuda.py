"""The CUDA backend: grid kernels, compiled by `cupyx.jit` and cached on disk by CuPy."""

import threading
import warnings
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import driver, runtime
from cupyx import jit

from augpipe.concurrency import starting_up
from augpipe.kernels import portable
from augpipe.kernels.backend import Kernel
from augpipe.kernels.grid_backend import GridBackend
from augpipe.kernels.portable import Array, i32

_THREADS = 256
_MOST_BLOCKS = 65535  # CUDA's limit along y; the kernels' loops cover the rest
_OUT_OF_MEMORY = 2  # the status in both CUDA's runtime and its driver
_BUDGET_RANGE = (16 << 20, 4 << 30)
_MOST_RETURNED, _MOST_RETURNED_BYTES = 64, 512 << 20

# It remarks on @portable and @op, which leave the function as it is, and on being experimental.
warnings.filterwarnings("ignore", "Decorator (portable|op)|cupyx.jit.rawkernel is experimental")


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
    """The grid and the block: items along x, and each item's lanes in whole warps along y."""
    threads = min(_THREADS, -(-lanes // 32) * 32)
    return (items, min(-(-lanes // threads), _MOST_BLOCKS), 1), (threads, 1, 1)


class CudaBackend(GridBackend):
    """Runs the kernels on one NVIDIA GPU. Several threads may use it at once, each on a stream of its own."""

    name = "gpu"
    xp = cupy
    streams = 3  # while one thread's batch is decoded, another's is augmented and a third's encoded

    def __init__(self, device_id: int) -> None:
        self.device_id = device_id
        self.description = f"GPU {device_id} ({runtime.getDeviceProperties(device_id)['name'].decode()})"
        self._launching = threading.Lock()  # so that threads do not each compile the same kernel
        self._launched: set[Kernel] = set()
        self._thread = _ThreadState()
        self._allocator = cupy.cuda.get_allocator()
        self._returned: deque[Array] = deque()  # handed over and since dropped; some stream may still read them
        self._reclaiming = threading.Lock()

    def launch(self, kernel: Kernel, items: int, lanes: int, *args: Any) -> None:
        with self._launching, nullcontext() if kernel in self._launched else starting_up():
            self._launched.add(kernel)
            translate(kernel)(*launch_shape(items, lanes), args)
        self._hold_until_run([arg for arg in args if _is_borrowed(arg)])

    def to_host(self, array: Array) -> np.ndarray:
        with self.activate():
            out = array.get(out=cupyx.empty_like_pinned(array), blocking=False)
            self.synchronize()
        return out

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Not `with Device(n)`: on a thread that has used no GPU, that ends by selecting GPU 0, and since CUDA 12
        # selecting a GPU makes a context on it, which takes hundreds of megabytes.
        previous = runtime.getDevice() if driver.ctxGetCurrent() else self.device_id
        runtime.setDevice(self.device_id)
        try:
            yield
        finally:
            runtime.setDevice(previous)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        try:
            with self.activate():
                if self._thread.stream is None:
                    self._thread.stream = cupy.cuda.Stream(non_blocking=True)
                with self._thread.stream, cupy.cuda.using_allocator(self._allocate):
                    try:
                        yield
                    finally:
                        self.synchronize()
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            if error.status != _OUT_OF_MEMORY:  # CuPy's pool raises MemoryError itself; loading a kernel does not
                raise
            self.release_memory()
            raise MemoryError(f"{self.description} is out of memory.") from error

    def synchronize(self) -> None:
        with self.activate():
            finished = cupy.cuda.Event(block=True, disable_timing=True)  # sleeps, where a stream's wait would spin
            finished.record()
            finished.synchronize()
            self._hold_until_run([])

    def hand_over(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            with self.in_background():
                array = cupy.asarray(array)
        # CuPy reuses a dropped array's memory in the order of the stream that allocated it, and knows of no other.
        # So the caller gets a view, and the array itself is kept until the whole device has caught up.
        loan = _Loan()
        weakref.finalize(loan, self._returned.append, array).atexit = False
        self._reclaim(min(_MOST_RETURNED_BYTES, self.memory_budget()))
        return cupy.ndarray(array.shape, array.dtype, self._pointer(array.data.ptr, array.nbytes, loan), array.strides)

    def memory_budget(self) -> int:
        return self._budget

    def release_memory(self) -> None:
        from nvidia.dali.backend import ReleaseUnusedMemory

        with self.activate():
            self._reclaim(0)
            cupy.get_default_memory_pool().free_all_blocks()
            ReleaseUnusedMemory()

    @cached_property
    def _budget(self) -> int:
        """Measured once: later on, what CuPy and DALI keep for the next batch would count as taken."""
        with self.activate():
            free = runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        # Half is left for the decoders' own buffers, the encoder's, and whoever else uses the card.
        return int(np.clip(free // (2 * self.streams), *_BUDGET_RANGE))

    def _allocate(self, size: int) -> Any:
        """CuPy's pool empties its own cache before it gives up, but knows nothing of DALI's."""
        with suppress(MemoryError):
            return self._allocator(size)
        self.release_memory()
        return self._allocator(size)

    def _hold_until_run(self, borrowed: list[Array]) -> None:
        """Keep other libraries' memory from them while queued kernels use it, whatever the caller drops."""
        held = self._thread.held
        if borrowed:
            held.append((cupy.cuda.get_current_stream().record(), borrowed))
        while held and held[0][0].done:
            held.popleft()

    def _reclaim(self, most_bytes: int) -> None:
        """Free the arrays that were handed over and dropped, if they are many or take more than `most_bytes`."""
        with self._reclaiming:
            count = len(self._returned)  # those dropped during the wait are not covered by it
            if count > _MOST_RETURNED or sum(self._returned[n].nbytes for n in range(count)) > most_bytes:
                with self.activate():
                    runtime.deviceSynchronize()
                for _ in range(count):
                    self._returned.popleft()

    def _address(self, array: Array) -> int:
        return array.data.ptr

    def _memory(self, address: int, size: int, owner: object) -> Array:
        return cupy.ndarray(size, np.uint8, self._pointer(address, size, owner))

    def _pointer(self, address: int, size: int, owner: object) -> Any:
        return cupy.cuda.MemoryPointer(_Borrowed(address, size, owner, self.device_id), 0)


class _ThreadState(threading.local):
    """A thread's stream, and the borrowed arrays that its queued kernels use, each with an event that follows them."""

    def __init__(self) -> None:
        self.stream: Any = None
        self.held: deque[tuple[Any, list[Array]]] = deque()


class _Borrowed(cupy.cuda.UnownedMemory):
    """Memory that its owner may reuse at once when it is dropped, whatever is queued on our streams."""


class _Loan:
    """Lives for as long as anyone has a view of an array that was handed over."""


def _is_borrowed(argument: Any) -> bool:
    return isinstance(argument, cupy.ndarray) and isinstance(argument.data.mem, _Borrowed)
