"""The image types that `Transform` takes, to batches for the kernels and back. No library is imported for this."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from augpipe.buffers import recycled
from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, backend_for
from augpipe.kernels.portable import Array, compiled, u64

_LONGEST_SIDE = 16_000  # warps count pixels in 15 bits, and a shear doubles them


class Batch(NamedTuple):
    """One image or an array of them, as the kernels take it."""

    backend: Backend
    pixels: Array  # (images, height, width, 3), contiguous
    grey: bool  # its one channel has been repeated
    single: bool
    restore: Callable[[Array], Any]  # such pixels as the caller's kind of image


def is_image(value: Any) -> bool:
    """Whether it is a PIL image, or an array with two axes or more."""
    return _is(value, "PIL.Image", "Image") or getattr(value, "ndim", 0) >= 2


def as_batch(image: Any) -> Batch:
    """Raises UsageError for anything but 8-bit RGB or grey."""
    if _is(image, "PIL.Image", "Image"):
        batch = _from_pil(image)
    elif isinstance(image, np.ndarray):
        batch = _from_array(CPU, image)
    elif _is(image, "torch", "Tensor"):
        batch = _from_tensor(image)
    elif _is(image, "cupy", "ndarray"):
        batch = _from_array(backend_for(f"gpu:{image.device.id}"), image)
    else:
        raise UsageError(
            f"Transform takes PIL images, arrays and tensors, not {type(image).__name__}. Decode it first."
        )
    _, height, width, _ = batch.pixels.shape
    if not (0 < height <= _LONGEST_SIDE and 0 < width <= _LONGEST_SIDE):
        raise UsageError(f"The image is {height}x{width}; a side must be from 1 to {_LONGEST_SIDE:,} pixels.")
    return batch


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _from_pil(image: Any) -> Batch:
    pillow, size = sys.modules["PIL.Image"], image.size
    if image.mode == "L":
        grey = _from_array(CPU, np.asarray(image))
        return grey._replace(restore=lambda pixels: pillow.fromarray(grey.restore(pixels)))
    if image.mode != "RGB":
        raise UsageError(f'Transform takes RGB or grey (L) images, not {image.mode}. Call .convert("RGB") first.')
    # Pillow keeps four bytes a pixel, and takes longer to drop or add the fourth than most ops take.
    count = size[0] * size[1]
    _drop_padding(np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8), levels := recycled(3 * count))

    def restore(pixels: np.ndarray) -> Any:
        _add_padding(pixels.ravel(), padded := recycled(4 * count))
        result = pillow.new("RGB", size, None)
        result.frombytes(padded, "raw", "RGBX")
        return result

    return Batch(CPU, levels.reshape(1, size[1], size[0], 3), False, True, restore)


def _from_array(backend: Backend, array: Array, axes: str = "height, width, 1 or 3 channels") -> Batch:
    shape, xp = array.shape, backend.xp
    if array.dtype != np.uint8:
        raise UsageError(f"Transform takes uint8 levels, not {array.dtype}. Put it before the conversion to floats.")
    if not (array.ndim == 2 or (array.ndim in (3, 4) and shape[-1] in (1, 3))):
        raise UsageError(f"Transform takes an image of ({axes}), or a batch of them with one more axis first.")
    with backend.activate():
        pixels = array[None, :, :, None] if array.ndim == 2 else array[None] if array.ndim == 3 else array
        if grey := pixels.shape[-1] == 1:
            pixels = xp.concatenate([pixels] * 3, -1)
        pixels = xp.ascontiguousarray(pixels)

    def restore(pixels: Array) -> Array:
        return (xp.ascontiguousarray(pixels[..., 1]) if grey else pixels).reshape(shape)

    return Batch(backend, pixels, grey, array.ndim < 4, restore)


def _from_tensor(tensor: Any) -> Batch:
    """The result has its channels last in memory, as torchvision's own `pil_to_tensor` has."""
    torch = sys.modules["torch"]
    if tensor.dtype != torch.uint8:
        raise UsageError(f"Transform takes uint8 levels, not {tensor.dtype}. Put it before ToTensor or ToDtype.")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise UsageError(f"Transform runs on the CPU and on CUDA, not on {tensor.device}.")
    backend = backend_for(f"gpu:{tensor.device.index}") if tensor.is_cuda else CPU
    to_last, to_first = {3: ((1, 2, 0), (2, 0, 1)), 4: ((0, 2, 3, 1), (0, 3, 1, 2))}.get(tensor.ndim, (None, None))
    with backend.activate():
        array = backend.xp.from_dlpack(tensor) if tensor.is_cuda else tensor.numpy()
    if backend is CPU and to_last and array.shape[-3] == 3 and array.size and array.flags.c_contiguous:
        last = _interleaved(array.reshape(-1, 3, array.shape[-2] * array.shape[-1]))
        array = last.reshape(*array.shape[:-3], *array.shape[-2:], 3)
    elif to_last:
        array = array.transpose(to_last)
    batch = _from_array(backend, array, "1 or 3 channels, height, width")

    def restore(pixels: Array) -> Any:
        array = batch.restore(pixels)
        array = array.transpose(to_first) if to_first else array
        backend.synchronize()
        result = torch.from_dlpack(backend.hand_over(array)) if tensor.is_cuda else torch.from_numpy(array)
        return result if type(tensor) is torch.Tensor else result.as_subclass(type(tensor))

    return batch._replace(restore=restore)


@compiled
def _drop_padding(padded: Array, levels: Array) -> None:
    for pixel in range(len(padded) // 4):
        for k in range(3):
            levels[u64(3 * pixel + k)] = padded[u64(4 * pixel + k)]


@compiled
def _add_padding(levels: Array, padded: Array) -> None:
    for pixel in range(len(levels) // 3):
        for k in range(3):
            padded[u64(4 * pixel + k)] = levels[u64(3 * pixel + k)]
        padded[u64(4 * pixel + 3)] = 255


@compiled
def _interleaved(planes: Array) -> Array:
    """From (images, 3, pixels). NumPy's own transposition copies byte by byte."""
    levels = np.empty((len(planes), 3 * planes.shape[2]), np.uint8)
    for n in range(len(planes)):
        red, green, blue, image = planes[n, 0], planes[n, 1], planes[n, 2], levels[n]
        for pixel in range(len(red)):
            image[u64(3 * pixel)], image[u64(3 * pixel + 1)] = red[pixel], green[pixel]
            image[u64(3 * pixel + 2)] = blue[pixel]
    return levels
