"""Embedded colour profiles, and converting from them to sRGB.

Little CMS defines the result. Most profiles are three curves and a matrix, and for those a kernel gets the same from
a table, so that such JPEGs need not leave DALI's route.
"""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from augpipe.codecs.srgb import colour_table, to_srgb
from augpipe.kernels.devices import CPU
from augpipe.kernels.images import Images

_TOLERANCE = 2  # levels: the many profiles that are called sRGB differ by that much
_STEPS = np.array([0, 6, 14, 28, 48, 72, 100, 128, 160, 192, 224, 244, 255], np.uint8)
_PROBES = {
    "L": np.arange(256, dtype=np.uint8)[None],
    "RGB": np.stack(np.meshgrid(_STEPS, _STEPS, _STEPS), -1).reshape(1, -1, 3),
}


class Conversion(NamedTuple):
    """From one profile to sRGB."""

    transform: ImageCms.ImageCmsTransform
    table: np.ndarray | None  # for `to_srgb`, where that agrees with `transform`

    def apply(self, image: Image.Image) -> Image.Image:
        return self.transform.apply(image)


@lru_cache(256)
def conversion(profile: bytes, mode: str) -> Conversion | None:
    """For an image of mode L, RGB or CMYK. None if the profile is sRGB's, is damaged, or is for another mode."""
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # viewers too ignore such a profile
        return None
    if mode not in _PROBES:
        return Conversion(transform, None)
    probe = Image.fromarray(_PROBES[mode])
    expected, pixels = np.asarray(transform.apply(probe), np.int64), np.array(probe.convert("RGB"))
    if np.abs(expected - pixels).max() <= _TOLERANCE:
        return None
    try:
        if mode == "L":
            table = colour_table(np.tile(_curve(profile, b"kTRC"), (3, 1)), np.eye(3))
        else:
            curves = np.stack([_curve(profile, tag) for tag in (b"rTRC", b"gTRC", b"bTRC")])
            table = colour_table(curves, np.linalg.solve(_primaries(srgb), _primaries(source.profile)))
    except (LookupError, TypeError, ValueError):  # it is made of look-up tables instead
        return Conversion(transform, None)
    to_srgb(CPU, Images.dense(pixels[None]), table[None])
    return Conversion(transform, table if np.abs(expected - pixels).max() <= _TOLERANCE else None)


def _primaries(profile: ImageCms.core.CmsProfile) -> np.ndarray:
    """The matrix from linear RGB to XYZ."""
    return np.array([profile.red_colorant, profile.green_colorant, profile.blue_colorant], np.float64)[:, 0].T


def _curve(profile: bytes, tag: bytes) -> np.ndarray:
    """The linear light of each of the 256 levels, from a `curv` or `para` element (ICC.1, sections 10.6 and 10.18)."""
    directory = np.frombuffer(profile, "S4, >u4, >u4", int.from_bytes(profile[128:132]), 132)
    element = profile[{name: offset for name, offset, _ in directory.tolist()}[tag] :]
    x = np.linspace(0, 1, 256)
    if element.startswith(b"curv"):
        points = np.frombuffer(element, ">u2", int.from_bytes(element[8:12]), 12)
        if len(points) > 1:
            return np.interp(x, np.linspace(0, 1, len(points)), points / 65535)
        return x ** (points[0] / 256) if len(points) else x
    kind = int.from_bytes(element[8:10])
    given = np.frombuffer(element, ">i4", (1, 3, 4, 5, 7)[kind], 12) / 65536
    gamma, a, b, c, d, e, f = np.append(given, (1, 1, 0, 0, 0, 0, 0)[len(given) :])
    with np.errstate(all="ignore"):
        power = np.maximum(a * x + b, 0) ** gamma
    return power + c if kind < 3 else np.where(x >= d, power + e, c * x + f)
