"""From planes of YCbCr to RGB, 64 pixels at a time. The arithmetic is libjpeg's, with its "fancy" upsampling."""

import numpy as np

from augpipe.kernels.portable import i16, u8
from augpipe.kernels.vectors import Memory, Vector, vectorised

PIXELS = 64

# Where each pixel's red lies, once the even and the odd pixels are packed into bytes.
_PACKED = np.arange(PIXELS).reshape(-1, 2, 8).transpose(0, 2, 1).ravel()


@vectorised
def from_full_chroma(planes: Memory, at: Vector, size: Vector, out: Memory, to: Vector) -> None:
    """The planes lie `size` apart."""
    _store(out, to, *(_even_and_odd(planes, at + size * plane) for plane in range(3)))


@vectorised
def from_halved_chroma(
    planes: Memory, at: Vector, near: Vector, far: Vector, size: Vector, halved_down: Vector, out: Memory, to: Vector
) -> None:
    """`near` and `far` are in the two nearest rows of the first chroma plane. They are equal unless `halved_down`."""
    down, chroma = halved_down.to(i16).pick([0] * 32), []
    for offset in 0, size:
        left, middle, right = (
            planes.load(near + offset + x, 32).to(i16) * 3 + planes.load(far + offset + x, 32).to(i16)
            for x in (-1, 0, 1)
        )
        chroma.append((middle * 3 + left + (down * 4 + 4) >> 4, middle * 3 + right + (down * -1 + 8) >> 4))
    _store(out, to, _even_and_odd(planes, at), *chroma)


def _even_and_odd(planes: Memory, at: Vector) -> tuple[Vector, Vector]:
    pairs = planes.load(at, PIXELS).view(np.uint16)
    return (pairs & 255).view(i16), (pairs >> 8).view(i16)


def _store(out: Memory, to: Vector, *planes: tuple[Vector, Vector]) -> None:
    red, green, blue = (even.pack_bytes(odd) for even, odd in zip(*map(_rgb, *planes)))
    pixels = np.add.outer(_PACKED, PIXELS * np.arange(3)).ravel()
    out.store(to, red.join(green).pick(pixels, blue.join(blue)).view(u8))


def _rgb(luma: Vector, blue: Vector, red: Vector) -> tuple[Vector, Vector, Vector]:
    """The factors are 1.402, -0.34414 and -0.71414, and 1.772, each as a whole number and a fraction."""
    blue, red = blue - 128, red - 128
    low, high = (pairs.dot_pairs([-22554, 18734] * 16) + 32768 >> 16 for pairs in blue.paired(red))
    return (
        luma + red + red.times_fraction(13173),
        luma - red + low.pack_words(high),
        luma + blue + blue + blue.times_fraction(-7471),
    )
