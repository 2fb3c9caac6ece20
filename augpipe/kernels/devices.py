"""Finding the devices, and saying why a GPU cannot be used. `augpipe.gpu.choose_backend` also checks its pixels."""

import os
from functools import cache
from pathlib import Path

from augpipe import cluster
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels import compiling
from augpipe.kernels.backend import Backend

compiling.watch()

CPU = Backend()

_NO_DEVICE, _BUSY = 100, 46  # CUDA's statuses
_CUDA_12_INSTALL = "install augpipe for CUDA 12 (see docs/gpu.md)"


class GpuError(AugpipeError):
    """A GPU cannot be used, or gives wrong pixels. The message has the cause and the remedy."""


def gpu_present() -> bool:
    """Looks at device files alone, so that a broken CUDA install cannot pass for a missing GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1", "NoDevFiles") and _has_device_files()


def backend_for(device: str) -> Backend:
    """For "auto", "cpu", "gpu" or "gpu:N". Without N, torchrun's or Slurm's local rank picks the GPU."""
    kind, _, number = device.partition(":")
    if device not in ("auto", "cpu", "gpu") and not (kind == "gpu" and number.isdecimal()):
        raise UsageError(f"device must be auto, cpu, gpu or gpu:N, not {device!r}.")
    if kind == "cpu" or (kind == "auto" and not gpu_present()):
        return CPU
    if not gpu_present():
        raise GpuError("No NVIDIA GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return _gpu(int(number) if number else (cluster.local_rank() or 0) % gpu_count())


def gpu_count() -> int:
    """How many GPUs CUDA can use. It makes a context on none of them."""
    try:
        from cupy.cuda import runtime

        driver, needed = runtime.driverGetVersion() // 1000, runtime.runtimeGetVersion() // 1000
        if driver >= needed:
            return runtime.getDeviceCount()
    except Exception as error:
        raise unusable(error) from error
    if not driver:
        raise GpuError("NVIDIA's driver library, libcuda, cannot be loaded. In a container, start it with --gpus all.")
    remedy = f"Update it to 580 or later, or {_CUDA_12_INSTALL}." if driver == 12 else "Update it to 580 or later."
    raise GpuError(f"NVIDIA's driver supports CUDA {driver} only, and this install needs CUDA {needed}. {remedy}")


def unusable(error: Exception) -> GpuError:
    """Any failure of CUDA, CuPy or DALI to start, with its likeliest remedy."""
    status = getattr(error, "status", None)
    if isinstance(error, ImportError):
        remedy = "Install a single CuPy package: cupy-cuda13x, or cupy-cuda12x for CUDA 12."
    elif isinstance(error, MemoryError) or status == _BUSY:
        remedy = "See in nvidia-smi what else is using it, or choose another with gpu:N."
    elif status == _NO_DEVICE:
        remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES; a container or a Slurm job has to be given its GPUs."
    else:
        remedy = "Check nvidia-smi. `augpipe doctor --json` prints what a bug report needs."
    return GpuError(f"The GPU cannot be used: {str(error).strip().rstrip('.') or type(error).__name__}. {remedy}")


def _has_device_files() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()


@cache
def _gpu(number: int) -> Backend:
    if number >= (count := gpu_count()):
        raise GpuError(f"There is no GPU {number}: CUDA sees {count}, numbered from 0.")
    try:
        from cupy.cuda import nvrtc, runtime

        from augpipe.kernels.cuda import CudaBackend  # CuPy takes long to import, and the CPU needs none of it

        backend, card = CudaBackend(number), runtime.getDeviceProperties(number)
        oldest, cuda = min(nvrtc.getSupportedArchs()), nvrtc.getVersion()[0]
    except Exception as error:
        raise unusable(error) from error
    if 10 * card["major"] + card["minor"] < oldest:
        raise GpuError(
            f"{backend.description} has compute capability {card['major']}.{card['minor']}, and CUDA {cuda} needs "
            f"{oldest / 10}. {f'To use it, {_CUDA_12_INSTALL}.' if cuda > 12 else 'Use a newer card.'}"
        )
    return backend
