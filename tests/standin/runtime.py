"""CuPy's calls into CUDA: devices, streams, the memory pool and kernel launches."""

from contextlib import contextmanager
from types import SimpleNamespace

import cupy
import host_cuda
import numpy as np
from cupy.cuda import driver, runtime
from cupyx.jit import _cuda_typerules, _cuda_types, _interface

from standin.arrays import raw, require_current
from standin.machine import Event, Stream, machine


def allocate(size):
    device = machine.current()
    try:
        address, owner = machine.allocate(size, device, "cupy", machine.stream())
    except MemoryError:
        raise cupy.cuda.memory.OutOfMemoryError(size, device.used["cupy"]) from None
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device.id), 0)


def launch(kernel, grid, block, args):
    """In place of calling a `cupyx.jit` kernel, whose rules for arguments it follows."""
    if not (all(grid) and all(block) and grid[1] <= 65535 and block[0] <= 1024):
        raise runtime.CUDARuntimeError(9)  # cudaErrorInvalidConfiguration
    types, values = [], []
    for arg in args:
        if isinstance(arg, cupy.ndarray):
            require_current(arg)
            types.append(_cuda_types.CArray.from_ndarray(arg))
            values.append(raw(arg))
        elif np.isscalar(arg):
            types.append(_cuda_typerules.get_ctype_from_scalar("cuda", arg))
            values.append(types[-1].dtype.type(arg))
        else:
            raise TypeError(f"{type(arg)} is not supported for RawKernel")
    run = host_cuda.build(kernel._func, tuple(types), fused=True)

    def work():
        run(grid, block, values)
        machine.after_kernel(kernel._func.__name__, values)

    machine.counts["launches"] += 1
    machine.stream().enqueue(work)


@contextmanager
def device_block(number):
    """As `with cupy.cuda.Device(number)`, which always ends by selecting the earlier device."""
    previous = machine.thread.device or 0
    machine.select(number)
    try:
        yield
    finally:
        machine.select(previous)


def device_count():
    if machine.driver // 1000 < runtime.runtimeGetVersion() // 1000:
        raise runtime.CUDARuntimeError(35)  # cudaErrorInsufficientDriver
    if not machine.visible:
        raise runtime.CUDARuntimeError(100)  # cudaErrorNoDevice
    return machine.visible


def properties(number):
    if not 0 <= number < device_count():
        raise runtime.CUDARuntimeError(101)
    major, minor = machine.capability
    return {"name": b"stand-in", "major": major, "minor": minor, "totalGlobalMem": machine.devices[number].capacity}


POOL = SimpleNamespace(
    free_all_blocks=lambda: machine.current().cached.pop("cupy", None),
    free_bytes=lambda: machine.current().cached["cupy"],
    used_bytes=lambda: machine.current().used["cupy"],
)


def install(patch):
    cupy.cuda.set_allocator(allocate)  # without a driver, nothing else can allocate
    patch(_interface._JitRawKernel, "__call__", launch)
    patch(cupy, "get_default_memory_pool", lambda: POOL)
    patch(cupy.cuda, "Device", device_block)
    patch(cupy.cuda, "Stream", Stream)
    patch(cupy.cuda, "Event", Event)
    patch(cupy.cuda, "get_current_stream", machine.stream)
    patch(driver, "ctxGetCurrent", lambda: int(machine.thread.device is not None))
    patch(runtime, "driverGetVersion", lambda: machine.driver)
    patch(runtime, "getDeviceCount", device_count)
    patch(runtime, "getDeviceProperties", properties)
    patch(runtime, "getDevice", lambda: machine.thread.device or 0)
    patch(runtime, "setDevice", machine.select)
    patch(runtime, "deviceSynchronize", machine.synchronize)
    patch(runtime, "memGetInfo", lambda: (machine.current().free, machine.current().capacity))
