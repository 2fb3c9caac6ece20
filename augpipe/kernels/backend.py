"""One interface to the kernels of either device, and the CPU's side of it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from math import prod
from typing import Any

import numpy as np

from augpipe.buffers import recycled
from augpipe.kernels import cpu_crop, cpu_ops
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array, compiled

Kernel = Callable[..., None]
_compiled_once = cache(compiled)
_CPU_BUDGET = 1 << 30


class Backend:
    """Runs the kernels on the CPU; subclasses do so on other devices.

    Rows and layouts are always NumPy arrays. Pixels are arrays of `xp`, which is NumPy here and CuPy on a GPU.
    """

    name = "cpu"
    description = "CPU"
    device_id: int | None = None
    xp: Any = np
    streams = 1  # how many threads feed the device at once and share one pool of helpers
    decodes_whole_files = False  # whether its decoder takes no region, so that JPEGs are cut to their crops first

    def empty(self, *shape: int) -> Array:
        """Bytes on the device, for a batch's pixels."""
        return recycled(prod(shape)).reshape(shape)

    def crop(self, images: Images, rows: np.ndarray, size: tuple[int, int], out: Array = None) -> Images:
        """One view of `size` for each image and its row from `draw_crops`."""
        out = self.empty(len(rows), *size, 3) if out is None else out
        self._crop(images, rows, out)
        return Images.dense(out)

    def apply(self, images: Images, rows: np.ndarray, originals: Images | None = None) -> Images:
        """Run each image's rows from `Params.rows`. Partners are among `originals`, of the same data."""
        out = self._like(images)
        self._apply(images, rows, (originals or images).layout, out)
        return out

    def mix(self, images: Images, rows: np.ndarray, originals: Images | None = None) -> Images:
        """Average each image with the partner that its row from `draw_mixes` names."""
        out = self._like(images)
        self._mix(images, rows, (originals or images).layout, out)
        return out

    def to_grey(self, pixels: Array) -> Array:
        """The luma of (..., 3) pixels, as (..., 1)."""
        out = self.xp.empty((*pixels.shape[:-1], 1), np.uint8)
        self._to_grey(pixels.ravel(), out.ravel())
        return out

    def gather(self, parts: Sequence[Images | Array]) -> Images:
        """Several batches or (height, width, 3) arrays as one, without copying."""
        layouts = [
            part.layout + np.array([self._address(part.data), 0, 0])
            if isinstance(part, Images)
            else [(self._address(part), *part.shape[:2])]
            for part in parts
        ]
        return self.at_addresses(np.concatenate(layouts), parts)

    def at_addresses(self, layout: np.ndarray, owner: object) -> Images:
        """From a layout whose offsets are addresses in memory that `owner` keeps."""
        start, end = int(layout[:, 0].min()), int((layout[:, 0] + layout[:, 1] * layout[:, 2] * 3).max())
        return Images(self._memory(start, end - start, owner), layout - [start, 0, 0])

    def launch(self, kernel: Kernel, items: int, lanes: int, *args: Any) -> None:
        """Run a grid kernel over `items` (images), with `lanes` threads for each on a GPU."""
        _compiled_once(kernel)(*args)

    def to_host(self, array: Array) -> np.ndarray:
        """The array's values for NumPy, once the calling thread's kernels have finished."""
        return array

    def activate(self) -> AbstractContextManager[Any]:
        """Makes this the calling thread's device."""
        return nullcontext()

    def in_background(self) -> AbstractContextManager[None]:
        """Work on a stream of this thread's own, apart from a training's kernels. Leaving waits for that work.

        However the device runs out of memory in the block, it raises MemoryError.
        """
        return nullcontext()

    def synchronize(self) -> None:
        """Wait for the calling thread's kernels."""

    def hand_over(self, array: Array) -> Array:
        """A finished array, or one on the host, as a device array that other libraries may use on any stream.

        Its memory is reused only after the work queued before they dropped it. Now and then a call waits for that.
        """
        return array

    def memory_budget(self) -> int:
        """The bytes that one thread's batch may take on the device: decoded sources and outputs together."""
        return _CPU_BUDGET

    def release_memory(self) -> None:
        """Give the device's cached, unused memory back, so that another library can have it."""

    def _like(self, images: Images) -> Images:
        layout, size = packed(images.shapes)
        return Images(self.empty(size), layout)

    def _crop(self, images: Images, rows: np.ndarray, out: Array) -> None:
        cpu_crop.crop(*images, rows, out)

    def _apply(self, images: Images, rows: np.ndarray, originals: np.ndarray, out: Images) -> None:
        cpu_ops.apply(*images, rows, originals, *out)

    def _mix(self, images: Images, rows: np.ndarray, originals: np.ndarray, out: Images) -> None:
        cpu_ops.mix(*images, rows, originals, *out)

    def _to_grey(self, source: Array, target: Array) -> None:
        cpu_ops.to_grey(source, target)

    def _address(self, array: Array) -> int:
        return array.__array_interface__["data"][0]

    def _memory(self, address: int, size: int, owner: object) -> Array:
        return np.asarray(_HostMemory(address, size, owner))


class _HostMemory:
    """Shows NumPy a range of memory, and keeps its owner alive."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
        self._owner = owner
