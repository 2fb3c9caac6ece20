"""Choosing the device. A GPU that is present but unusable is an error, never a quiet slow run."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels import compiling
from augpipe.kernels.backend import Backend

compiling.watch()

CPU = Backend()
_CUDA_13 = 13000


def gpu_present() -> bool:
    """Looks at device files alone, so that a broken CUDA install cannot pass for a missing GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    return any(Path("/dev").glob("nvidia[0-9]*")) or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()


def backend_for(device: str) -> Backend:
    """For "auto", "cpu", "gpu" or "gpu:N". Without N, torchrun's or Slurm's local rank picks the GPU."""
    kind, _, number = device.partition(":")
    if device not in ("auto", "cpu", "gpu") and not (kind == "gpu" and number.isdecimal()):
        raise UsageError(f"device must be auto, cpu, gpu or gpu:N, not {device!r}.")
    if kind == "cpu" or (kind == "auto" and not gpu_present()):
        return CPU
    if not gpu_present():
        raise AugpipeError("No NVIDIA GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.")
    return _gpu(int(number) if number else local_rank() % gpu_count())


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)


def gpu_count() -> int:
    try:
        from cupy.cuda import runtime

        if 0 < (version := runtime.driverGetVersion()) < _CUDA_13:
            raise RuntimeError(f"its driver supports CUDA {version // 1000} only")
        return runtime.getDeviceCount()
    except Exception as error:
        raise _unusable(error) from error


@cache
def _gpu(device_id: int) -> Backend:
    try:
        from augpipe.kernels.cuda import CudaBackend

        backend = CudaBackend(device_id)
        with backend.activate():
            backend.to_host(backend.to_grey(backend.xp.zeros((1, 3), np.uint8)))  # needs the compiler too
    except Exception as error:
        raise _unusable(error) from error
    return backend


def _unusable(error: Exception) -> AugpipeError:
    return AugpipeError(
        f"An NVIDIA GPU is present but cannot be used: {error}. augpipe needs driver 580 or later "
        "(see nvidia-smi) and a single CuPy package, cupy-cuda13x. To go without the GPU, use --device cpu."
    )
