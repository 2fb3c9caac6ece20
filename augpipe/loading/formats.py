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
    rows, backwards = pixels.reshape(count, height, length), np.empty(length, np.uint8)
    for n in range(count):
        for y in range(height):
            row = rows[n, y]
            if flips[n]:  # Reversing bytes vectorises, unlike reversing pixels. It leaves red and blue swapped.
                for i in range(length):
                    backwards[i] = row[u64(length - 1 - i)]
            # Each call has constants of its own, so that the compiler makes a vector loop for each.
            if channels == 1:
                _grey_row(backwards if flips[n] else row, scale[0], shift[0], out[n, y * width :])
            elif planar and flips[n]:
                _colour_row(backwards, 2, scale, shift, out[n, y * width :], 1, height * width)
            elif planar:
                _colour_row(row, 0, scale, shift, out[n, y * width :], 1, height * width)
            elif flips[n]:
                _colour_row(backwards, 2, scale, shift, out[n, y * length :], 3, 1)
            else:
                _colour_row(row, 0, scale, shift, out[n, y * length :], 3, 1)


@inlined
def _grey_row(row: Array, scale: float, shift: float, out: Array) -> None:
    for x in range(len(row)):
        out[x] = f32(row[x]) * scale - shift


@inlined
def _colour_row(row: Array, red: int, scale: Array, shift: Array, out: Array, step: int, channel_step: int) -> None:
    """`red` is that channel's place in a pixel of `row`. In `out`, pixels lie `step` apart."""
    (scale_r, scale_g, scale_b), (shift_r, shift_g, shift_b) = scale, shift
    for x in range(len(row) // 3):
        r, g, b = f32(row[u64(3 * x + red)]), f32(row[u64(3 * x + 1)]), f32(row[u64(3 * x + 2 - red)])
        out[u64(step * x)] = r * scale_r - shift_r
        out[u64(step * x + channel_step)] = g * scale_g - shift_g
        out[u64(step * x + 2 * channel_step)] = b * scale_b - shift_b
