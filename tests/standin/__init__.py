"""A stand-in for NVIDIA GPUs, under the real `CudaBackend` and `Decoder`. A run on it is not a GPU run.

It replaces the calls of CuPy and DALI that need a driver, and behaves as awkwardly as CUDA's rules allow:

- work waits in its stream's queue until something synchronises with it;
- new and released memory is poisoned, and there is only so much of it;
- kernels are CuPy's own generated CUDA, compiled for the host with fused multiply-add;
- the JPEG decoder is up to a level off libjpeg's.

A call that it does not know still fails for want of a driver: add it to `arrays.py`.
"""

from standin import arrays, decoder, runtime
from standin.machine import machine

__all__ = ["install", "machine"]


def install(patch=setattr):
    """Put it in place through `patch(object, name, value)`."""
    from augpipe.kernels import devices

    patch(devices, "_has_device_files", lambda: True)
    for part in runtime, arrays, decoder:
        part.install(patch)
