"""The type and layout in which a loader delivers images."""

import numpy as np

from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array, compiled, f32, inlined, u64
from augpipe.options.stream import SampleOptions


class ImageFormat:
    """Turns uint8 NHWC pixels into what the options ask for: flipped, normalised and transposed in one pass."""

    def __init__(self, options: SampleOptions, size: tuple[int, int], grey: bool) -> None:
        channels = 1 if grey else 3
        if {len(options.mean or [0]), len(options.std or [1])} - {1, channels}:
            raise UsageError(f"mean and std need one value, or one for each of {channels} channels.")
        floats, self._planar = bool(options.mean or options.std), options.layout == "NCHW"
        mean, std = (np.broadcast_to(values, channels) for values in (options.mean or 0, options.std or 1))
        self._scale, self._shift = np.array([1 / ((255 if floats else 1) * std), mean / std], np.float32)
        self.size, self.grey = size, grey
        self.shape = (channels, *size) if self._planar else (*size, channels)
        self.dtype = np.dtype(np.float32 if floats else np.uint8)
        self.image_bytes = int(np.prod(self.shape)) * self.dtype.itemsize
        self.as_decoded = not (floats or self._planar or grey)  # so a decoder or kernel can write into the batch

    def write(self, backend: Backend, pixels: Array, out: Array, flips: np.ndarray | None = None) -> None:
        """Fills `out` from `pixels`. Only the CPU takes `flips`: a GPU has flipped them as it cropped."""
        if self.grey and pixels.shape[3] == 3:
            pixels = backend.to_grey(pixels)
        if backend.name == "cpu" and (flips is not None or not self.as_decoded):
            flips = np.zeros(len(out), bool) if flips is None else flips
            _convert(pixels, flips, self._scale, self._shift, self._planar, out.reshape(len(out), -1))
            return
        out[...] = pixels.transpose(0, 3, 1, 2) if self._planar else pixels
        if self.dtype == np.float32:
            along_channels = (-1, 1, 1) if self._planar else (-1,)
            out *= backend.xp.asarray(self._scale.reshape(along_channels))
            out -= backend.xp.asarray(self._shift.reshape(along_channels))


@compiled
def _convert(pixels: Array, flips: Array, scale: Array, shift: Array, planar: bool, out: Array) -> None:
    count, height, width, channels = pixels.shape
    length = width * channels
    rows, channel = pixels.reshape(count, height, length), np.arange(length) % channels
    scales, shifts, middle = scale[channel], shift[channel], (channel - channels // 2).astype(np.int8)
    backwards, flipped = np.zeros(length + 4, np.uint8), np.empty(length, np.uint8)
    for n in range(count):
        for y in range(height):
            row = rows[n, y]
            if flips[n]:
                _flip(row, middle, backwards, flipped)
                row = flipped
            if planar and channels == 3:
                _to_planes(row, scale, shift, out[n, y * width :], height * width)
            else:
                target = out[n, y * length :]
                for i in range(length):
                    target[i] = f32(row[i]) * scales[i] - shifts[i]


@inlined
def _flip(row: Array, middle: Array, backwards: Array, flipped: Array) -> None:
    """Reverses the bytes, then swaps red and blue back. Both loops vectorise, which reversing pixels does not.

    `middle` is each byte's distance from the middle of its pixel: -1 for red, 1 for blue, and 0 for green or grey.
    """
    length = len(row)
    for i in range(length):
        backwards[i + 2] = row[u64(length - 1 - i)]
    for i in range(length):
        before, here, after = backwards[i], backwards[i + 2], backwards[i + 4]
        flipped[i] = after if middle[i] < 0 else before if middle[i] > 0 else here


@inlined
def _to_planes(row: Array, scale: Array, shift: Array, out: Array, plane: int) -> None:
    (scale_r, scale_g, scale_b), (shift_r, shift_g, shift_b) = scale, shift
    for x in range(len(row) // 3):
        r, g, b = f32(row[u64(3 * x)]), f32(row[u64(3 * x + 1)]), f32(row[u64(3 * x + 2)])
        out[x] = r * scale_r - shift_r
        out[u64(x + plane)] = g * scale_g - shift_g
        out[u64(x + 2 * plane)] = b * scale_b - shift_b
