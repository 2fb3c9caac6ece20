"""`augpipe doctor`: what is installed, whether each GPU passes its check, and how fast each device is."""

import platform
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata

import numpy as np

from augpipe import __version__
from augpipe.codecs.encoding import Encoding, default_encoder
from augpipe.codecs.jpeg import vector_decode
from augpipe.concurrency import ThreadPool
from augpipe.cores import cores
from augpipe.dali.decoder import Decoder
from augpipe.gpu.made_up import encoded, indexed, made_up_photo
from augpipe.gpu.startup_check import check_device
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, GpuError, backend_for, gpu_count, gpu_present
from augpipe.policy import Policy
from augpipe.render import Copy, Recipe, Renderer

_PACKAGES = re.compile(r"(numpy|numba|pillow|simplejpeg|torch)$|cupy|nvidia.(dali|nvimgcodec|nvjpeg(?!2k)|cuda.nvrtc)")
_BATCH = {"cpu": 8, "gpu": 64}
_COPIES = 8
_SECONDS_A_RATE = 0.3


@dataclass
class Device:
    """One device's findings. It is usable if there is no `problem`."""

    name: str
    problem: str | None = None
    hardware: str | None = None
    decoder: str | None = None
    images_per_second: dict[str, int] = field(default_factory=dict)  # with one thread feeding it


@dataclass(frozen=True)
class Diagnosis:
    """All that `augpipe doctor` prints."""

    versions: dict[str, str]
    cpu: Device
    gpus: list[Device]  # those examined; a single one if CUDA cannot count them


def diagnose(device: str = "auto") -> Diagnosis:
    """Examine the CPU and, for "auto" or "gpu", every GPU; for "gpu:N" that one."""
    try:
        with suppress(GpuError):
            backend_for(device)  # refuses a mistyped one
        names = [] if device == "cpu" or (device == "auto" and not gpu_present()) else [device]
        if device in ("auto", "gpu") and gpu_present():
            names = [f"gpu:{number}" for number in range(gpu_count())]
        gpus = list(map(_examine_gpu, names))
    except GpuError as error:
        gpus = [Device("GPU", str(error))]
    decoder = "augpipe's own, with AVX2" if vector_decode.applies() else "libjpeg-turbo"
    cpu = Device(CPU.description, None, f"{cores()} cores, {platform.machine()}", decoder, _rates(CPU))
    return Diagnosis(_versions(), cpu, gpus)


def _examine_gpu(name: str) -> Device:
    found = Device(name.upper().replace(":", " "))
    try:
        backend = backend_for(name)
        card = backend.xp.cuda.runtime.getDeviceProperties(backend.device_id)
        found.name = backend.description
        found.hardware = f"{card['totalGlobalMem'] / 2**30:.0f} GiB, compute capability {card['major']}.{card['minor']}"
        found.decoder = check_device(backend)
        found.images_per_second = _rates(backend)
    except (GpuError, MemoryError) as error:
        found.problem = str(error)
    return found


def _versions() -> dict[str, str]:
    installed = {(package.name or "").lower(): package.version for package in metadata.distributions()}
    versions = {"augpipe": __version__, "python": platform.python_version(), "system": platform.platform()}
    versions |= {name: version for name, version in sorted(installed.items()) if _PACKAGES.match(name)}
    with suppress(Exception):  # a broken CuPy is reported with the GPU
        from cupy.cuda import runtime

        driver = runtime.driverGetVersion()
        versions["driver's CUDA"] = f"{driver // 1000}.{driver % 1000 // 10}" if driver else "no driver"
    return versions


def _rates(backend: Backend) -> dict[str, int]:
    """From 500x375 JPEGs to 224 px ones."""
    count, pool = _BATCH[backend.name], ThreadPool(1 if backend is CPU else cores())
    photo, samples = encoded(made_up_photo(0, 375, 500), quality=90), np.arange(count)
    files, copies = [np.frombuffer(bytearray(photo), np.uint8)] * count, list(map(Copy, range(_COPIES)))
    decoder, encoding = Decoder(backend, count, pool.size), Encoding("jpg", encoder=default_encoder(backend.name))

    def decode() -> None:
        with decoder.decode(files):
            pass

    with indexed({f"{number}.jpg": photo for number in samples}) as index, backend.in_background():
        renderer = Renderer(index, Recipe(Policy.load("default"), (224, 224), "random"), backend, count, False, pool)
        pixels = backend.xp.concatenate(renderer.render(samples, samples, copies, lambda made: made).outputs)
        return {
            "decode": _rate(count, decode),
            f"render {_COPIES} copies": _rate(len(pixels), lambda: renderer.render(samples, samples, copies, len)),
            "encode": _rate(len(pixels), lambda: encoding.encode(pixels, backend, pool)),
        }


def _rate(images: int, work: Callable[[], object]) -> int:
    work()  # builds and compiles what it needs
    started, rounds = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < _SECONDS_A_RATE or not rounds:
        work()
        rounds += 1
    return round(rounds * images / spent)
