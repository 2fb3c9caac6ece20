"""Decoding any image on the host: to upright 8-bit sRGB, or to the reason why not."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import simplejpeg
from PIL import Image

from augpipe.codecs.jpeg.damage import check_data, check_scans
from augpipe.codecs.large import run_bounded
from augpipe.codecs.levels import Window, has_alpha_band, is_deep, read_deep, to_8_bits
from augpipe.codecs.opening import BadImageError, Shape, opened, orientation, upright_shape
from augpipe.codecs.png_check import check_png
from augpipe.codecs.profiles import Conversion, conversion
from augpipe.codecs.triage import DALI_PIXELS

Colour = tuple[int, int, int]
SpareDetail = Callable[[Shape], float]  # by how much an image of that size may be shrunk

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG = ("JPEG", "MPO")
_FEWEST_SHRUNK_PIXELS = DALI_PIXELS // 4  # so nothing that DALI could have been given is shrunk
# Bytes that a pixel takes at the peak of decoding, with the copies that its conversions make.
_WORKING_BYTES, _DEEP_WORKING_BYTES, _COEFFICIENT_BYTES = 12, 32, 6


def decode(
    data: np.ndarray, background: Colour, spare_detail: SpareDetail, levels: Window | None = None
) -> tuple[np.ndarray, Shape]:
    """The first frame and its full size. It comes smaller where `spare_detail` allows. Raises `BadImageError`."""
    with opened(data) as image:
        if image.format in _JPEG:
            pixels = _decode_jpeg(image, data, _shrink(image, spare_detail))
        else:
            size = image.height * image.width * (_DEEP_WORKING_BYTES if is_deep(image) else _WORKING_BYTES)
            pixels = run_bounded(size, partial(_decode_other, image, data, background, spare_detail, levels))
        return pixels, upright_shape(image)


def decoded_shape(data: np.ndarray, spare_detail: SpareDetail) -> Shape:
    """From the header alone, the most that `decode` can give, before it is turned upright."""
    try:
        with opened(data) as image:
            shrink = _shrink(image, spare_detail)
            if image.format in _JPEG:
                shrink -= shrink % _while_decoding(shrink)
            return -(-image.height // shrink), -(-image.width // shrink)
    except BadImageError:
        return 0, 0


def _shrink(image: Image.Image, spare_detail: SpareDetail) -> int:
    most = (image.height * image.width / _FEWEST_SHRUNK_PIXELS) ** 0.5
    return max(1, int(min(spare_detail(upright_shape(image)), most)))


def _while_decoding(shrink: int) -> int:
    """The part of a shrink that libjpeg can do."""
    return min(8, 1 << (shrink.bit_length() - 1))


def _decode_jpeg(image: Image.Image, data: np.ndarray, shrink: int) -> np.ndarray:
    """libjpeg only warns of damage, and Pillow drops the warning; so simplejpeg, which raises it, goes first."""
    check_scans(data)
    step, turn, convert = _while_decoding(shrink), orientation(image), _conversion(image, image.mode)
    height, width = -(-image.height // step), -(-image.width // step)
    coefficients = image.height * image.width * _COEFFICIENT_BYTES * ("progressive" in image.info)

    def strictly() -> np.ndarray | None:
        """None leaves a sound file to Pillow."""
        try:
            colours = "CMYK" if image.mode == "CMYK" else "RGB"
            pixels = simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width, strict=True)
        except ValueError as warning:
            check_data(data, str(warning))
            return None
        return pixels if colours == "RGB" else None

    def leniently() -> np.ndarray:
        with closing(image):
            return _finish(_to_srgb(image, convert), shrink, turn)

    def adjusted(pixels: np.ndarray) -> np.ndarray:
        flat = Image.fromarray(pixels[..., 0] if image.mode == "L" else pixels)
        return _finish(_to_srgb(flat, convert), shrink // step, turn)

    pixels = run_bounded(3 * height * width + coefficients, strictly)
    if pixels is None:
        return run_bounded(image.height * image.width * _WORKING_BYTES + coefficients, leniently)
    if convert or shrink >= 2 * step or turn in _TURNS:
        return run_bounded(height * width * _WORKING_BYTES, partial(adjusted, pixels))
    return pixels


def _decode_other(
    image: Image.Image, data: np.ndarray, background: Colour, spare_detail: SpareDetail, levels: Window | None
) -> np.ndarray:
    with closing(image):  # which frees its pixels while they still count against the bound
        # Pillow itself takes 16-bit colour to 8 bits, but knows of no window and no transparent colour there.
        if is_deep(image) and (levels or len(image.getbands()) == 1 or "transparency" in image.info):
            flat = to_8_bits(read_deep(image, data), levels)
        else:
            flat = _load(image)
        if image.format == "PNG":
            check_png(data)
        flat = _to_srgb(flat, _conversion(image, flat.mode), background)
        # Only now is the orientation known: a PNG's EXIF may follow its pixels.
        return _finish(flat, _shrink(image, spare_detail), orientation(image))


def _load(image: Image.Image) -> Image.Image:
    image.load()
    return image.convert("RGB") if image.mode == "RGBA" and not has_alpha_band(image) else image


def _conversion(image: Image.Image, mode: str) -> Conversion | None:
    profile = image.info.get("icc_profile")
    return conversion(profile, _colour_space(mode)) if profile and isinstance(profile, bytes) else None


def _colour_space(mode: str) -> str:
    return "L" if mode in ("1", "L", "LA", "La") else "CMYK" if mode == "CMYK" else "RGB"


def _to_srgb(image: Image.Image, convert: Conversion | None, background: Colour = (0, 0, 0)) -> Image.Image:
    layer = None
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    if convert:
        space = _colour_space(image.mode)
        image = convert.apply(image if image.mode == space else (layer or image).convert(space))
    if layer is None:
        return image if image.mode == "RGB" else image.convert("RGB")
    ground = Image.new("RGB", image.size, background)
    ground.paste(image if convert else layer, mask=layer)
    return ground


def _finish(image: Image.Image, shrink: int, turn: int) -> np.ndarray:
    image = image.reduce(shrink) if shrink > 1 else image
    return np.asarray(image.transpose(_TURNS[turn]) if turn in _TURNS else image)
