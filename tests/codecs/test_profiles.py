"""Colour profiles, against Little CMS."""

import io
import struct

import numpy as np
import pytest
from helpers import decoded, difference, encoded, picture, read_samples, write_tree
from PIL import Image, ImageCms

import augpipe
from augpipe.codecs.profiles import conversion
from augpipe.codecs.srgb import to_srgb
from augpipe.kernels.images import Images

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
P3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
ADOBE = [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]


def fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(65536 * number) for number in numbers))


def parametric(kind, *numbers):
    return b"para" + struct.pack(">IHH", 0, kind, 0) + fixed(*numbers)


def tabulated(*points):
    return b"curv" + struct.pack(f">II{len(points)}H", 0, len(points), *points)


def profile(curve, primaries=None):
    """A display's profile, for grey if it has no primaries."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(0.9642, 1, 0.8249)} | ({} if primaries else {b"kTRC": curve})
    for colour, xyz in zip((b"r", b"g", b"b"), primaries or ()):
        tags |= {colour + b"XYZ": b"XYZ \0\0\0\0" + fixed(*xyz), colour + b"TRC": curve}
    directory, body, start = b"", b"", 132 + 12 * len(tags)
    for name, element in tags.items():
        directory += name + struct.pack(">II", start + len(body), len(element))
        body += element + bytes(-len(element) % 4)
    header = (start + len(body)).to_bytes(4) + SRGB[4:16] + (b"RGB " if primaries else b"GRAY") + SRGB[20:128]
    return header + len(tags).to_bytes(4) + directory + body


DISPLAY_P3 = profile(parametric(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045), P3)
GREY = profile(tabulated(461))
PROFILES = {
    "Display P3": DISPLAY_P3,
    "Adobe RGB": profile(tabulated(563), ADOBE),
    "linear": profile(tabulated(), ADOBE),
    "a table": profile(tabulated(*(round(65535 * x**1.8) for x in np.linspace(0, 1, 1024))), P3),
    "a power": profile(parametric(0, 2.0), P3),
    "seven numbers": profile(parametric(4, 2.2, 0.9, 0.1, 0.15, 0.06, 0, 0), P3),
}


def by_lcms(image, embedded):
    return np.asarray(ImageCms.profileToProfile(image, io.BytesIO(embedded), io.BytesIO(SRGB), outputMode="RGB"))


@pytest.mark.parametrize("name", PROFILES)
def test_the_kernel_agrees_with_little_cms(backend, name):
    pixels = np.random.default_rng(0).integers(256, size=(2, 60, 70, 3), dtype=np.uint8)
    images = Images.dense(backend.xp.asarray(pixels.copy()))
    to_srgb(backend, images.pick(np.array([1])), conversion(PROFILES[name], "RGB").table[None])
    untouched, converted = backend.to_host(images.stacked())
    assert np.array_equal(untouched, pixels[0])
    assert difference(converted, by_lcms(Image.fromarray(pixels[1]), PROFILES[name])).max() <= 2


def test_srgb_and_profiles_that_cannot_apply_need_no_conversion():
    assert [conversion(SRGB, "RGB"), conversion(DISPLAY_P3, "L"), conversion(DISPLAY_P3[:150], "RGB")] == [None] * 3


def test_a_job_gives_srgb_from_every_format_and_route(tmp_path, device):
    image, flat = Image.fromarray(picture(0, 32, 32)), Image.new("RGB", (32, 32), (200, 60, 60))
    in_two_segments = DISPLAY_P3 + bytes(70_000)
    files = {
        "flat.jpg": encoded(flat, icc_profile=DISPLAY_P3, quality=100),
        "baseline.jpg": encoded(image, icc_profile=DISPLAY_P3),
        "adobe.jpg": encoded(image, icc_profile=PROFILES["Adobe RGB"]),
        "progressive.jpg": encoded(image, icc_profile=DISPLAY_P3, progressive=True),
        "long.jpg": encoded(image, icc_profile=in_two_segments),
        "grey.jpg": encoded(image.convert("L"), icc_profile=GREY),
        "grey.png": encoded(image.convert("L"), "PNG", icc_profile=GREY),
        "alpha.png": encoded(image.convert("RGBA"), "PNG", icc_profile=DISPLAY_P3),
        "palette.png": encoded(image.quantize(), "PNG", icc_profile=DISPLAY_P3),
        **{f"a.{kind}": encoded(image, kind, icc_profile=DISPLAY_P3) for kind in ("png", "webp", "tiff", "avif")},
    }
    plain = {"srgb.jpg": encoded(image, icc_profile=SRGB), "none.jpg": encoded(image)}
    source = write_tree(tmp_path / "in", files | plain)
    augpipe.materialize(source, tmp_path / "out", policy="none", copies=1, format="png", device=device)
    samples = {sample["source"]: sample["pixels"] for sample in read_samples(tmp_path / "out")}
    assert difference(samples["flat.jpg"][9, 9], (217, 42, 52)).max() <= 3
    for name, file in files.items():
        stored = Image.open(io.BytesIO(file))
        expected = by_lcms(stored.convert("L" if "grey" in name else "RGB"), stored.info["icc_profile"])
        assert difference(samples[name], expected).mean() < 1 < difference(decoded(file), expected).mean() / 2, name
    assert all(difference(samples[name], decoded(file)).max() <= (device == "gpu") for name, file in plain.items())
