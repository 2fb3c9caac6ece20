"""The stand-in's hardware: devices, their memory and their streams."""

import ctypes
import mmap
import threading
import weakref
from collections import Counter, deque

import cupy
import numpy as np

POISON = 0xA5
_ADDRESS_SPACE = 1 << 38
_MAP_NORESERVE = 0x4000
_POISON_KEPT = 256 << 20  # older released memory goes back to the system, and reads as zeros


class Stream:
    """Work that runs in order, and no sooner than it must."""

    def __init__(self, non_blocking=False):
        self.device_id = machine.current().id
        self._queue, self._running, self._outer = deque(), threading.RLock(), threading.local()
        machine.streams.add(self)

    def enqueue(self, work):
        self._queue.append(work)

    @property
    def done(self):
        return not self._queue

    def run_until(self, finished):
        with self._running:
            while not finished():
                self._queue[0]()
                self._queue.popleft()

    def synchronize(self):
        self.record().synchronize()

    def record(self, event=None):
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event):
        self.enqueue(event.synchronize)

    def __enter__(self):
        streams = machine.thread.streams
        vars(self._outer).setdefault("streams", []).append(streams.get(self.device_id))
        streams[self.device_id] = self
        return self

    def __exit__(self, *failure):
        machine.thread.streams[self.device_id] = self._outer.streams.pop()


class Event:
    """A place in a stream's queue."""

    def __init__(self, block=False, disable_timing=False):
        self.done, self._stream = True, None

    def record(self, stream=None):
        self.done, self._stream = False, stream or machine.stream()
        self._stream.enqueue(lambda: setattr(self, "done", True))

    def synchronize(self):
        if not self.done:
            machine.counts["waits"] += 1
            self._stream.run_until(lambda: self.done)


class Device:
    """One GPU. CuPy and DALI each have a pool on it, which keeps what is released until told to give it back."""

    def __init__(self, number):
        self.id, self.capacity, self.used, self.cached = number, 0, Counter(), Counter()
        self.default_stream = None

    @property
    def free(self):
        return self.capacity - self.used.total() - self.cached.total()


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams = None, {}


class Machine:
    """All the stand-in's state. Tests change the attributes that `reset` lists."""

    def __init__(self):
        self.devices, self.streams, self.thread = [Device(0), Device(1)], weakref.WeakSet(), _Thread()
        # An address is never used twice and always stays readable, so a stale pointer finds poison and cannot crash.
        self._memory = mmap.mmap(-1, _ADDRESS_SPACE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        self._base, self._top = ctypes.addressof(ctypes.c_char.from_buffer(self._memory)), 0
        self._poisoned, self._poisoned_bytes, self._lock = deque(), 0, threading.RLock()
        self.reset()

    def reset(self):
        self.visible = 1  # of the two devices
        self.driver = 13000
        self.capability = 9, 0
        self.jpeg_decoder = "hardware"  # or "cuda", or "host" where nvJPEG cannot start
        self.after_kernel = lambda name, arguments: None  # to inject faults; arrays come as NumPy's
        self.after_decoding = lambda image: None
        self.contexts, self.counts, self.pipelines = set(), Counter(), []
        self.thread.device = None
        for device in self.devices:
            device.capacity = 8 << 30
            device.cached.clear()

    def select(self, number):
        """As `cudaSetDevice`, which since CUDA 12 makes a context."""
        if not 0 <= number < self.visible:
            raise cupy.cuda.runtime.CUDARuntimeError(101)  # cudaErrorInvalidDevice
        self.thread.device = number
        self.contexts.add(number)

    def current(self):
        self.select(self.thread.device or 0)
        return self.devices[self.thread.device]

    def stream(self):
        device = self.current()
        with self._lock:
            device.default_stream = device.default_stream or Stream()
        return self.thread.streams.get(device.id) or device.default_stream

    def synchronize(self):
        number = self.current().id
        self.counts["device waits"] += 1
        for stream in [reference() for reference in self.streams.data.copy()]:
            if stream and stream.device_id == number:
                stream.synchronize()

    def allocate(self, size, device, pool, stream=None):
        """An address, and the object whose death releases it: in the order of `stream`, or at once without one."""
        with self._lock:
            if size > device.free + device.cached[pool]:
                device.cached[pool] = 0
                self.counts[f"{pool} out of memory"] += 1
                raise MemoryError(size)
            device.cached[pool] = max(0, device.cached[pool] - size)
            device.used[pool] += size
            offset, self._top = self._top, self._top + -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        self.view(self._base + offset, size)[:] = POISON
        weakref.finalize(owner := _Allocation(), self._release, offset, size, device, pool, stream).atexit = False
        return self._base + offset, owner

    def view(self, address, shape, dtype=np.uint8, strides=None):
        """Device memory as it is now. The view does not keep it allocated."""
        return np.ndarray(shape, dtype, self._memory, max(address - self._base, 0), strides)

    def _release(self, offset, size, device, pool, stream):
        with self._lock:
            device.used[pool] -= size
            device.cached[pool] += size
        if stream and not stream.done:
            stream.enqueue(lambda: self._poison(offset, size))
        else:
            self._poison(offset, size)

    def _poison(self, offset, size):
        self.view(self._base + offset, size)[:] = POISON
        with self._lock:
            self._poisoned.append((offset, max(size, mmap.PAGESIZE)))
            self._poisoned_bytes += max(size, mmap.PAGESIZE)
            while self._poisoned_bytes > _POISON_KEPT:
                oldest = self._poisoned.popleft()
                self._poisoned_bytes -= oldest[1]
                self._memory.madvise(mmap.MADV_DONTNEED, *oldest)


class _Allocation:
    """Owns a range of device memory."""


machine = Machine()
