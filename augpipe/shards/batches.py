"""The images and labels that callers hand to `ShardWriter`, from any library, as plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, backend_for
from augpipe.kernels.portable import Array

_DLPACK_CUDA = 2


def as_stacks(images: Any) -> tuple[Backend, list[Array]]:
    """The images' device, and in their order some uint8 arrays of (images, height, width, 3) on it."""
    if hasattr(images, "is_dense_tensor"):  # a DALI TensorList
        images = images.as_tensor() if images.is_dense_tensor() else list(images)
    if isinstance(images, Image.Image):
        raise UsageError("write() takes a batch. Put a single image and its label in lists.")
    whole = hasattr(images, "__dlpack__")
    items = [images] if whole else [_from_pillow(item) if isinstance(item, Image.Image) else item for item in images]
    if unknown := [item for item in items if not hasattr(item, "__dlpack__")]:
        raise UsageError(f"Images must be arrays, tensors or PIL images, not {type(unknown[0]).__name__}.")
    backend = _backend_of(items[0]) if items else CPU
    with backend.activate():
        arrays = [item if isinstance(item, backend.xp.ndarray) else backend.xp.from_dlpack(item) for item in items]
        return backend, [
            _as_rgb(array if whole else array[None], _is_from("torch", item), backend)
            for item, array in zip(items, arrays)
        ]


def _backend_of(array: Any) -> Backend:
    kind, number = (_DLPACK_CUDA, array.device.id) if _is_from("cupy", array) else array.__dlpack_device__()
    return backend_for(f"gpu:{number}") if kind == _DLPACK_CUDA else CPU


def _is_from(library: str, value: object) -> bool:
    """Without importing the library. Subclasses count, such as torchvision's of a tensor."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def _from_pillow(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        raise UsageError(f"A PIL image of mode {image.mode} has more than 8 bits. Scale it to 0 to 255 first.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _as_rgb(stack: Array, channels_first: bool, backend: Backend) -> Array:
    """`channels_first` decides only where both ends of the shape could be channels."""
    if stack.dtype != np.uint8:
        raise UsageError(f"Images must be uint8, with levels from 0 to 255; these are {stack.dtype}.")
    if stack.ndim == 3:
        stack = stack[..., None]
    elif stack.ndim == 4 and stack.shape[1] in (1, 3) and (channels_first or stack.shape[3] not in (1, 3)):
        stack = stack.transpose(0, 2, 3, 1)
    if stack.ndim != 4 or stack.shape[3] not in (1, 3) or 0 in stack.shape[1:]:
        raise UsageError(f"A batch of shape {stack.shape} is not one of grey or RGB images, as NHWC or NCHW.")
    return backend.xp.ascontiguousarray(backend.xp.broadcast_to(stack, (*stack.shape[:3], 3)))


def as_class_numbers(labels: Any, by_name: Mapping[str, int]) -> np.ndarray:
    """From numbers, names, or the text of `.cls` members, which DALI's WebDataset reader gives as uint8."""
    if not isinstance(labels, np.ndarray):
        labels = labels.tolist() if hasattr(labels, "tolist") else [_one_label(label) for label in labels]
    values = np.asarray(labels)
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise UsageError(f"labels must hold one class for each image; their shape is {values.shape}.")
    values = values.ravel()
    if values.dtype.kind in "UO":
        if unknown := [name for name in values.tolist() if name not in by_name]:
            raise UsageError(f"The label {unknown[0]!r} is not a number, nor among the writer's classes=.")
        return np.array([by_name[name] for name in values.tolist()], np.int64)
    try:
        with np.errstate(invalid="ignore"):
            numbers = values.astype(np.int64)
    except ValueError:
        raise UsageError("Labels given as bytes must be digits, as in a .cls file. Cast others to int32.") from None
    if values.dtype.kind == "f" and (numbers != values).any():
        raise UsageError(f"The label {values[numbers != values][0]} is not a whole number.")
    return numbers


def _one_label(label: Any) -> Any:
    if not _is_from("nvidia", label):
        return label.tolist() if hasattr(label, "tolist") else label
    values = np.array(label.as_cpu())
    return values.tobytes() if values.dtype == np.uint8 else values
