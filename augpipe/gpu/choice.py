"""From a user's --device to a backend that has proved itself."""

import threading

from augpipe.gpu.startup_check import check_device
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, GpuError, backend_for
from augpipe.progress import log

_passed: set[str] = set()  # the descriptions of this process's checked GPUs
_failed: dict[str, str] = {}  # so that "auto" does not repeat a failed check for every epoch's stream
_checking = threading.Lock()


def choose_backend(device: str) -> Backend:
    """The backend for "auto", "cpu", "gpu" or "gpu:N". A GPU is checked the first time that a process asks for it.

    Where it is unusable or fails, "auto" logs a warning and gives the CPU, and the others raise GpuError.
    """
    try:
        backend = backend_for(device)
        with _checking:
            if backend.device_id is not None and backend.description not in _passed:
                _check(backend, again=device != "auto")
        return backend
    except GpuError as error:
        if device != "auto":
            raise GpuError(f"{error} To go without the GPU, use --device cpu.") from error
        log.warning("Using the CPU, not the GPU. %s", error)
        return CPU


def _check(backend: Backend, again: bool) -> None:
    if again or backend.description not in _failed:
        log.info("Checking %s against the CPU.", backend.description)
        try:
            check_device(backend)
            _passed.add(backend.description)
            return
        except GpuError as error:
            _failed[backend.description] = str(error)
    raise GpuError(_failed[backend.description])
