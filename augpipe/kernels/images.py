"""A batch of RGB images, of any sizes, in one flat array on either device."""

from typing import NamedTuple

import numpy as np

from augpipe.blobs import offsets
from augpipe.kernels.portable import Array


class Images(NamedTuple):
    data: Array  # flat uint8
    layout: np.ndarray  # on the host: rows of (offset, height, width)

    @classmethod
    def dense(cls, pixels: Array) -> "Images":
        """From an array of (images, height, width, 3)."""
        return cls(pixels.ravel(), packed(np.tile(pixels.shape[1:3], (len(pixels), 1)))[0])

    @property
    def shapes(self) -> np.ndarray:
        return self.layout[:, 1:]

    def pick(self, numbers: np.ndarray | slice) -> "Images":
        return Images(self.data, np.ascontiguousarray(self.layout[numbers]))

    def stacked(self) -> Array:
        """As (images, height, width, 3), for the packed, equal-sized images that a kernel returns."""
        return self.data.reshape(len(self.layout), *self.layout[0, 1:].tolist(), 3)

    def each(self) -> list[Array]:
        return [self.data[at : at + h * w * 3].reshape(h, w, 3) for at, h, w in self.layout.tolist()]


def packed(shapes: np.ndarray) -> tuple[np.ndarray, int]:
    """The layout of images that lie end to end, and their total size."""
    starts = offsets(shapes.prod(1) * 3)
    return np.column_stack([starts[:-1], shapes]), int(starts[-1])
