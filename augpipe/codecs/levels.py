"""Images of more than 8 bits: their stored levels, and the window that maps those to 0..255."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile
from PIL import TiffImagePlugin as tiff

from augpipe.codecs.opening import BadImageError, opened

Window = tuple[float, float]  # the levels that become 0 and 255

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SIGNED, _WHITE_IS_ZERO, _PLANAR = 2, 0, 2  # values of TIFF tags


class DeepImage(NamedTuple):
    """An image's levels as its file stores them."""

    levels: np.ndarray  # (height, width, 1 or 3)
    white: int  # the top of the range that the file's type implies
    alpha: np.ndarray | None = None  # (height, width) of uint8
    inverted: bool = False  # low levels are the bright ones
    exact: bool = True  # else only the high byte of each level is known


def is_deep(image: Image.Image) -> bool:
    """Whether an image that is not yet loaded has levels other than 0..255."""
    if image.mode in ("I", "F") or image.mode.startswith("I;") or _tag(image, tiff.SAMPLEFORMAT) == _SIGNED:
        return True
    if image.format == "PPM":
        return _ppm_white(image) > 255
    return _raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16", "LA;16", "R;16"))


def read_deep(image: Image.Image, data: np.ndarray) -> DeepImage:
    """Decodes an image that `is_deep`, and that was opened from `data`."""
    if image.format == "PPM" and (white := _ppm_white(image)):  # Pillow would rescale it, slowly
        shape = (image.height, image.width, len(image.getbands()))
        return DeepImage(np.frombuffer(data, ">u2", int(np.prod(shape)), _tiles(image)[0].offset).reshape(shape), white)
    deep = _read_grey(image) if len(image.getbands()) == 1 else _read_colour(image, data)
    if (transparent := image.info.get("transparency")) is not None:
        return deep._replace(alpha=(deep.levels != transparent).any(2) * np.uint8(255))
    return deep


def to_8_bits(deep: DeepImage, window: Window | None) -> Image.Image:
    """Levels outside the window are clipped, and NaN is its low end. With none, the type's whole range is used."""
    if window and not deep.exact:
        raise BadImageError("a compressed 16-bit TIFF with a plane for each colour; save it with interleaved colours")
    if not window and (np.fmin.reduce(deep.levels, None) < 0 or np.fmax.reduce(deep.levels, None) > deep.white):
        raise BadImageError(f"its levels lie outside 0 to {deep.white}; give --levels LOW:HIGH")
    low, high = window or (0, deep.white)
    exact_type = np.result_type(deep.levels.dtype, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(deep.levels, low, dtype=exact_type)
        scaled *= 255 / (high - low)
        scaled += 0.5
    pixels = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)
    pixels = 255 - pixels if deep.inverted else pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if deep.alpha is not None:
        image.putalpha(Image.fromarray(deep.alpha))
    return image


def _read_grey(image: Image.Image) -> DeepImage:
    levels, bits = np.asarray(image)[..., None], _tag(image, tiff.BITSPERSAMPLE)
    if image.format == "TIFF" and image.mode in ("L", "I") and bits != 16:  # Pillow ignores the sign of these
        levels = levels.view(f"{'i' if _tag(image, tiff.SAMPLEFORMAT) == _SIGNED else 'u'}{levels.itemsize}")
    white = 1 if image.mode == "F" else {8: 127, 12: 4095}.get(bits or 16, 65535)
    return DeepImage(levels, white, inverted=_tag(image, tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO)


def _read_colour(image: Image.Image, data: np.ndarray) -> DeepImage:
    """Pillow keeps only the high byte of a colour. Told that the bytes are in the other order, it keeps the low one."""
    if _raw_mode(image).startswith("LA"):
        levels = _decode_as(data, lambda _: "RGBA").view(">u2")
        return DeepImage(levels[..., :1], 65535, (levels[..., 1] >> 8).astype(np.uint8))
    # With separate planes, libtiff's decoder takes no notice of the mode.
    exact = not (_tag(image, tiff.PLANAR_CONFIGURATION) == _PLANAR and _tiles(image)[0].codec_name == "libtiff")
    low = _decode_as(data, lambda mode: mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]])
    high = np.asarray(image)
    alpha = high[..., 3] if has_alpha_band(image) else None
    return DeepImage(high[..., :3].astype(np.uint16) << 8 | low[..., :3], 65535, alpha, exact=exact)


def has_alpha_band(image: Image.Image) -> bool:
    """Pillow also takes a TIFF's undeclared fourth band for alpha, though it is most often near infrared."""
    return image.mode == "RGBA" and (image.format != "TIFF" or _tag(image, tiff.EXTRASAMPLES) is not None)


def _decode_as(data: np.ndarray, change: Callable[[str], str]) -> np.ndarray:
    with opened(data) as image:
        _tiles(image)[:] = [
            tile._replace(args=change(args) if isinstance(args := tile.args, str) else (change(args[0]), *args[1:]))
            for tile in _tiles(image)
        ]
        return np.asarray(image)


def _tiles(image: Image.Image) -> list:
    """Pillow's plan for decoding the image; empty once that is done."""
    return image.tile if isinstance(image, ImageFile.ImageFile) else []


def _raw_mode(image: Image.Image) -> str:
    """Pillow's name for how a PNG or TIFF packs its pixels."""
    if image.format not in ("PNG", "TIFF") or not _tiles(image):
        return ""
    args = _tiles(image)[0].args
    return str(args if isinstance(args, str) else args[0])


def _ppm_white(image: Image.Image) -> int:
    """The top level of a binary PGM or PPM of two bytes a level; else 0."""
    codec, _, _, args = _tiles(image)[0]
    return 65535 if args == "I;16B" else args[1] if codec == "ppm" and args[1] > 255 else 0


def _tag(image: Image.Image, tag: int) -> int | None:
    """The first value of a TIFF's tag."""
    value = image.tag_v2.get(tag) if isinstance(image, tiff.TiffImageFile) else None
    return next(iter(value), None) if isinstance(value, tuple) else value
