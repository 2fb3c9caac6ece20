"""The check before a GPU's first shard or batch: a few made-up images go through all that a job does."""

from typing import cast

import numpy as np

from augpipe.augmenter import Augmenter
from augpipe.blobs import Blobs
from augpipe.codecs.encoding import Encoding
from augpipe.codecs.srgb import colour_table, to_srgb
from augpipe.concurrency import ThreadPool
from augpipe.gpu.comparison import EXACT, Compared, Comparison, MismatchError, Selection
from augpipe.gpu.decoder_in_use import ON_HOST, decoder_in_use
from augpipe.gpu.made_up import encoded, indexed, made_up_photo
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, GpuError, unusable
from augpipe.kernels.images import Images
from augpipe.policy import Policy, Step
from augpipe.policy.ops import OPS
from augpipe.policy.randomness import key
from augpipe.render import Copy, Recipe, Renderer

REPORT_IT = "Please report this, with the output of `augpipe doctor --json`."

_SIZE = (40, 56)
_DRAWS_AN_OP = 8  # enough for every op to be drawn, as a test confirms
_ENCODINGS = [
    Encoding("jpg", encoder="kernels"),
    Encoding("jpg", 100, "444", "kernels"),
    Encoding("jpg", encoder="libjpeg"),
]


def check_device(backend: Backend) -> str:
    """Raises GpuError unless the GPU decodes, crops, augments, pairs and encodes as the CPU does. Names its decoder."""
    try:
        with backend.activate():
            if (decoder := decoder_in_use(backend)) not in ON_HOST.values():
                pixels = _compare_rendering(backend)
                _compare_fills(backend, pixels[:8])
                _compare_colour_conversion(backend, pixels[:2])
                _compare_encoders(backend, pixels[:48])
                return decoder
    except MismatchError as error:
        raise GpuError(f"{backend.description} failed its check: {error}. {REPORT_IT}") from None
    except Exception as error:
        raise unusable(error) from error
    raise GpuError(
        f"DALI cannot start its decoder on {backend.description}, and would use {decoder}. Reinstall DALI with its "
        "dependencies, for the same CUDA as CuPy; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
    )


def every_op() -> Policy:
    """Each op, at a strength that shows, followed by the next one."""
    steps = [Step(op.name, 1.0, op.at_level(0.7)) for op in OPS.values()]
    return Policy(tuple(zip(steps, steps[1:] + steps[:1])), "every op")


def _compare_rendering(backend: Backend) -> np.ndarray:
    """Returns what was rendered."""
    photos = [made_up_photo(n, 70 + 3 * n, 101 - 5 * n) for n in range(6)]
    files = {
        "420.jpg": encoded(photos[0], quality=90),
        "422.jpg": encoded(photos[1], quality=75, subsampling="4:2:2"),
        "444.jpg": encoded(photos[2], quality=95, subsampling="4:4:4"),
        "grey.jpg": encoded(photos[3].convert("L")),
        "rgb.png": encoded(photos[4], "PNG"),
        "decoded-on-the-host.bmp": encoded(photos[5], "BMP"),
    }
    recipe, samples = Recipe(every_op(), _SIZE, "random", flip=True, patch=0.8), np.arange(len(files))
    copies = [Copy(number, number % 4 == 3) for number in range(_DRAWS_AN_OP * len(OPS) // len(files))]
    with indexed(files) as index:
        comparison = Comparison(lambda device: Renderer(index, recipe, device, len(files), True), backend)
        # A single copy leaves part of each JPEG unseen, so that it is cut before it is decoded.
        comparison.render(Selection(samples, samples * 0, copies[:1]))
        return comparison.render(Selection(samples, samples * 0, copies))


def _compare_fills(backend: Backend, pixels: np.ndarray) -> None:
    """What padding and warps uncover."""
    with backend.in_background():
        images = Images.dense(backend.xp.asarray(pixels))
        for fill in (20, 200, 90), "reflect":
            augmenter = Augmenter(Policy(((Step("Rotate", 1.0, 30),),)), size=_SIZE, crop="pad", fill=fill)
            params = augmenter.make_params(key(np.arange(len(pixels))), images.shapes)
            augmenter.apply(cast(Backend, Compared(backend)), images, params)


def _compare_colour_conversion(backend: Backend, pixels: np.ndarray) -> None:
    curves, matrix = np.tile(np.linspace(0, 1, 256) ** 1.8, (3, 1)), 1.3 * np.eye(3) - 0.1
    tables, results = np.tile(colour_table(curves, matrix), (len(pixels), 1)), []
    for device in backend, CPU:
        with device.in_background():
            to_srgb(device, images := Images.dense(device.xp.asarray(pixels.copy())), tables)
            results.append(list(device.to_host(images.stacked())))
    EXACT.require("converting to sRGB", *results)


def _compare_encoders(backend: Backend, pixels: np.ndarray) -> None:
    with backend.in_background():
        colour = backend.xp.asarray(pixels)
        grey = Compared(backend).to_grey(colour)
        for images, encoding in [(grey, _ENCODINGS[0]), *((colour, encoding) for encoding in _ENCODINGS)]:
            ours = Blobs.join(encoding.encode(images, backend, ThreadPool()))
            theirs = Blobs.join(encoding.encode(backend.to_host(images), CPU, ThreadPool()))
            if not all(map(np.array_equal, ours, theirs)):
                raise MismatchError("JPEG encoding gives other bytes than the CPU's")
