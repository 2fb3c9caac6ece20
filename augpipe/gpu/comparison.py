"""Comparing a GPU's pixels with the CPU's.

The two cannot simply be compared at the end. A sound GPU is a level off here and there, as its JPEG decoder rounds
otherwise and it fuses multiply and add; Solarize or Equalize can then turn one level into 255. So each step is
repeated on the CPU from the GPU's own input to that step, where nothing amplifies the difference.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, cast

import numpy as np

from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array
from augpipe.render import Copy, Renderer


class MismatchError(Exception):
    """The devices' pixels differ by more than rounding explains."""


class Tolerance(NamedTuple):
    """In each image, at most `share` of the values may be more than `levels` apart."""

    levels: int
    share: float = 0

    def allows(self, ours: np.ndarray, theirs: np.ndarray) -> bool:
        return ours.shape == theirs.shape and (_distance(ours, theirs) > self.levels).mean() <= self.share

    def require(self, step: str, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> None:
        if len(ours) != len(theirs):
            raise MismatchError(f"{step} gives {len(ours)} images, and the CPU's {len(theirs)}")
        for a, b in zip(ours, theirs):
            if not self.allows(a, b):
                by = f"up to {_distance(a, b).max()} levels" if a.shape == b.shape else "its size"
                raise MismatchError(f"{step} differs from the CPU's by {by}")


EXACT = Tolerance(0)
KERNEL = Tolerance(1)
DECODER = Tolerance(4, 0.01)  # a level's error in a JPEG's luma and in its chroma makes three in RGB
CROPS = Tolerance(48, 0.01)  # converting from a wide colour space multiplies that where a channel is near zero


class Selection(NamedTuple):
    """The arguments of `Renderer.render` that say what to make."""

    samples: np.ndarray
    windows: np.ndarray
    copies: list[Copy]
    only: np.ndarray | None = None

    def render(self, renderer: Renderer) -> np.ndarray:
        """The pixels, copy after copy, on the host."""
        done = renderer.render(self.samples, self.windows, self.copies, renderer.backend.to_host, self.only)
        return np.concatenate(done.outputs)


class Comparison:
    """Renders on a GPU, and compares every step with the CPU's. One thread at a time gets to use it."""

    def __init__(self, renderer_on: Callable[[Backend], Renderer], gpu: Backend) -> None:
        self._ours, self._theirs, self._lock = Compared(gpu), _Recorded(CPU), threading.Lock()
        self._on_gpu, self._on_cpu = (renderer_on(cast(Backend, each)) for each in (self._ours, self._theirs))

    def render(self, selection: Selection) -> np.ndarray:
        """The GPU's pixels. Raises MismatchError if any step on the way to them is wrong."""
        with self._lock:
            selection.render(self._on_cpu)
            pixels = selection.render(self._on_gpu)
            DECODER.require("decoding", self._ours.decoded, self._theirs.decoded)
            CROPS.require("what is cropped", self._ours.crops, self._theirs.crops)
        return pixels


class _Recorded:
    """A backend that keeps a copy of every image that DALI decodes for it, and of every crop."""

    # So that the renderer divides the work in one way for both devices, and their images come in one order.
    name, memory_budget = CPU.name, CPU.memory_budget
    decodes_whole_files = True

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.decoded: list[np.ndarray] = []
        self.crops: list[np.ndarray] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def in_background(self) -> AbstractContextManager[None]:
        self.decoded, self.crops = [], []  # each attempt at rendering starts here
        return self._backend.in_background()

    def at_addresses(self, layout: np.ndarray, owner: object) -> Images:
        images = self._backend.at_addresses(layout, owner)
        self.decoded += self._download(images)
        return images

    def crop(self, images: Images, *args: Any, **kwargs: Any) -> Images:
        result = self._backend.crop(images, *args, **kwargs)
        self.crops += self._download(result)
        return result

    def _download(self, images: Images) -> list[np.ndarray]:
        return [self._backend.to_host(image).copy() for image in images.each()]


class Compared(_Recorded):
    """A backend that repeats each step on the CPU, from the same input, and raises MismatchError if they differ."""

    def crop(self, images: Images, rows: np.ndarray, size: tuple[int, int], out: Array = None) -> Images:
        result = super().crop(images, rows, size, out)
        distinct, position = np.unique(images.layout, axis=0, return_inverse=True)  # copies share their sources
        sources = _joined(CPU, self._download(Images(images.data, distinct))).pick(position.ravel())
        KERNEL.require("cropping", self.crops[-len(rows) :], CPU.crop(sources, rows, size).each())
        return result

    def apply(self, images: Images, rows: np.ndarray, originals: Images | None = None) -> Images:
        current, partners = self._download(images), self._download(originals or images)
        for slot in range(rows.shape[1]):
            current = self._on_both("apply", "an op", current, np.ascontiguousarray(rows[:, slot : slot + 1]), partners)
        result = self._backend.apply(images, rows, originals)
        EXACT.require("a sequence of ops", self._download(result), current)
        return result

    def mix(self, images: Images, rows: np.ndarray, originals: Images | None = None) -> Images:
        expected = self._on_both("mix", "pairing", self._download(images), rows, self._download(originals or images))
        result = self._backend.mix(images, rows, originals)
        EXACT.require("pairing", self._download(result), expected)
        return result

    def to_grey(self, pixels: Array) -> Array:
        result = self._backend.to_grey(pixels)
        EXACT.require("turning grey", [self.to_host(result)], [CPU.to_grey(self.to_host(pixels))])
        return result

    def _on_both(
        self, method: str, step: str, images: list[np.ndarray], rows: np.ndarray, partners: list[np.ndarray]
    ) -> list[np.ndarray]:
        """The GPU's result of one kernel, once it has agreed with the CPU's."""
        results = []
        for backend in self._backend, CPU:
            both = _joined(backend, images + partners)
            result = getattr(backend, method)(both.pick(slice(len(images))), rows, both.pick(slice(len(images), None)))
            results.append(Images(backend.to_host(result.data), result.layout).each())
        KERNEL.require(step, *results)
        return results[0]


def _joined(backend: Backend, images: list[np.ndarray]) -> Images:
    layout, _ = packed(np.array([image.shape[:2] for image in images]))
    return Images(backend.xp.asarray(np.concatenate([image.ravel() for image in images])), layout)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(a, b) - np.minimum(a, b)
