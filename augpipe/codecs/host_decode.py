"""Every image that is not ordinary: to upright 8-bit RGB, or to the reason why not."""

import io
import re
import warnings
from collections.abc import Callable

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from augpipe import limits
from augpipe.codecs.triage import DALI_PIXELS

Shape = tuple[int, int]

# Not EPS, which Pillow hands to another program, nor the many formats that nobody trains on.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_JPEG_DAMAGE = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_HARMLESS_EXTRA_BYTES = 1024
_FEWEST_SHRUNK_PIXELS = DALI_PIXELS // 4  # so nothing that DALI could have been given is shrunk

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # limits.SOURCE_PIXELS rules


class BadImageError(Exception):
    pass


def upright_shape(data: np.ndarray) -> Shape | None:
    """From the header alone; None if there is no readable one."""
    try:
        with _open(data) as image:
            return _upright(image, _orientation(image) if image.format != "PNG" or "exif" in image.info else 1)
    except Exception:
        return None


def decode(
    data: np.ndarray, background: tuple[int, int, int], spare_detail: Callable[[Shape], float]
) -> tuple[np.ndarray, Shape]:
    """The first frame and its full size. It comes smaller where `spare_detail` of that size allows."""
    try:
        with _open(data) as image:
            return _decode(image, data, background, spare_detail)
    except (BadImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise a dozen kinds
        raise BadImageError(f"cannot be decoded: {error}") from None


def _open(data: np.ndarray) -> Image.Image:
    too_large = BadImageError(f"more pixels than the limit of {limits.SOURCE_PIXELS:,}")
    try:
        image = Image.open(io.BytesIO(data.data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise BadImageError("not an image, or in a format that is not read") from None
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > limits.SOURCE_PIXELS:
        raise too_large
    return image


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    for xmp in "xmp", "XML:com.adobe.xmp":  # browsers and `triage` go by EXIF alone
        image.info.pop(xmp, None)
    try:
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        return int(exif.get(_ORIENTATION, 1))
    except Exception:  # damaged EXIF leaves the picture good
        return 1


def _upright(image: Image.Image, orientation: int) -> Shape:
    return image.size if 5 <= orientation <= 8 else (image.height, image.width)


def _decode(
    image: Image.Image, data: np.ndarray, background: tuple[int, int, int], spare_detail: Callable[[Shape], float]
) -> tuple[np.ndarray, Shape]:
    is_jpeg = image.format in ("JPEG", "MPO")
    if image.format == "PNG":
        _open(data).verify()  # loading skips the checksums of the pixel data
    if not is_jpeg:
        image.load()  # a PNG's EXIF may follow its pixels
    orientation = _orientation(image)
    shape = _upright(image, orientation)
    shrink = max(1, int(min(spare_detail(shape), (shape[0] * shape[1] / _FEWEST_SHRUNK_PIXELS) ** 0.5)))
    while_decoding = min(8, 1 << (shrink.bit_length() - 1)) if is_jpeg else 1
    if is_jpeg:
        pixels = _strict_jpeg(image, data, while_decoding)
        if pixels is not None and shrink < 2 * while_decoding and orientation not in _TURNS:
            return pixels, shape
        if pixels is not None:
            image = Image.fromarray(pixels)
        else:
            while_decoding = 1
    image = _to_rgb(image, background)
    if shrink >= 2 * while_decoding:
        image = image.reduce(shrink // while_decoding)
    return np.asarray(image.transpose(_TURNS[orientation]) if orientation in _TURNS else image), shape


def _strict_jpeg(image: Image.Image, data: np.ndarray, shrink: int) -> np.ndarray | None:
    """libjpeg only warns of damage and Pillow drops the warning. None leaves an oddity to Pillow."""
    height, width = -(-image.height // shrink), -(-image.width // shrink)
    colours = "CMYK" if image.mode == "CMYK" else "RGB"
    try:
        pixels = simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width, strict=True)
    except ValueError as error:
        extra = re.search(r"(\d+) extraneous bytes before marker 0xd", str(error))
        if _JPEG_DAMAGE.search(str(error)) or (extra and _is_picture_data(data, int(extra[1]))):
            raise BadImageError(f"truncated or damaged JPEG: {error}") from None
        return None
    return pixels if colours == "RGB" else None


def _is_picture_data(data: np.ndarray, left_over: int) -> bool:
    """Cameras pad a scan with a few bytes, or with a constant; a decoder that lost its place leaves more."""
    end = data.tobytes().rfind(b"\xff\xd9")
    return left_over > _HARMLESS_EXTRA_BYTES and len(np.unique(data[end - _HARMLESS_EXTRA_BYTES : end])) > 2


def _to_rgb(image: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        image = _to_8_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer, ground = image.convert("RGBA"), Image.new("RGB", image.size, background)
    ground.paste(layer, mask=layer)
    return ground


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scaled, where Pillow's `convert` would clip."""
    levels = np.asarray(image)
    twelve_bits = getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE) == (12,)
    white = 1 if image.mode == "F" else 4095 if twelve_bits else 65535
    if not 0 <= levels.min() <= levels.max() <= white:
        raise BadImageError(f"its levels lie outside 0 to {white}, so their scale is unknown")
    grey = Image.fromarray((levels * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]).convert("L"))
    return grey
