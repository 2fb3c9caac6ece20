"""A batch of RGB images, of any sizes, in one flat array on either device."""

from typing import NamedTuple

import numpy as np

from augpipe.kernels.portable import Array, compiled


class Images(NamedTuple):
    """RGB images of any sizes: their levels in one array, and where each lies in it."""

    data: Array  # flat uint8
    layout: np.ndarray  # on the host: rows of (offset, height, width)

    @classmethod
    def dense(cls, pixels: Array) -> "Images":
        """From an array of (images, height, width, 3)."""
        return cls(pixels.ravel(), packed(np.array([pixels.shape[1:3]], np.int64).repeat(len(pixels), 0))[0])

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


@compiled
def packed(shapes: np.ndarray) -> tuple[np.ndarray, int]:
    """The layout of images that lie end to end, and their total size. Compiled, as one small image waits for it."""
    layout, size = np.empty((len(shapes), 3), np.int64), 0
    for n in range(len(shapes)):
        layout[n, 0], layout[n, 1], layout[n, 2] = size, shapes[n, 0], shapes[n, 1]
        size += shapes[n, 0] * shapes[n, 1] * 3
    return layout, size
