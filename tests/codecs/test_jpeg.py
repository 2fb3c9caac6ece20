"""Checking and cutting JPEGs, against what libjpeg-turbo makes of them."""

import io
import os
import subprocess
import sys

import numpy as np
import simplejpeg
from helpers import decoded, encoded, picture, write_tree
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from augpipe.blobs import Blobs
from augpipe.codecs.triage import DALI, triage


@st.composite
def jpegs(draw):
    height, width, rng = draw(st.integers(16, 120)), draw(st.integers(16, 120)), np.random.default_rng(0)
    stripes = np.arange(width)[:, None] // 8 % 2 * np.full((height, 1, 3), 255)  # the largest DC differences
    noise, flat = rng.integers(256, size=(height, width, 3)), np.full((height, width, 3), 250)
    pixels = [picture(0, height, width), noise, flat, stripes][draw(st.integers(0, 3))].astype(np.uint8)
    options = {
        "quality": draw(st.sampled_from([5, 50, 90, 100])),
        "optimize": draw(st.booleans()),
        "restart_marker_blocks": draw(st.sampled_from([0, 0, 1, 3, 40])),
    }
    subsampling = draw(st.sampled_from(["4:4:4", "4:2:2", "4:2:0", "grey"]))
    if subsampling == "grey":
        return encoded(pixels[..., 0], **options)
    return encoded(pixels, subsampling=subsampling, **options)


@given(jpegs(), st.data())
def test_triage_passes_whole_jpegs_and_no_truncated_one(whole, data):
    short = whole[: data.draw(st.integers(0, len(whole) - 5))]
    routes = triage(Blobs.of([whole, short, short + b"\xff\xd9"])).routes
    assert routes.tolist() == [[DALI, *decoded(whole).shape[:2]], [0, 0, 0], [0, 0, 0]]


@settings(max_examples=300)
@given(jpegs(), st.data())
def test_a_cut_keeps_every_pixel_of_its_region(whole, data):
    files, expected = Blobs.of([whole]), decoded(whole)
    (top, bottom), (left, right) = (
        sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2))) for side in expected.shape[:2]
    )
    (smaller,), (held,) = triage(files).cut([0], [[top, left, bottom, right]])
    pixels = simplejpeg.decode_jpeg(smaller.tobytes(), strict=True)
    assert np.array_equal(
        pixels[top - held[0] : bottom - held[0], left - held[1] : right - held[1]], expected[top:bottom, left:right]
    )
    assert triage(Blobs.of([smaller.tobytes()])).routes.tolist() == [[DALI, *np.subtract(held[2:], held[:2])]]


def test_a_cut_leaves_out_the_rest():
    files = Blobs.of([encoded(picture(0, 400, 400), quality=95)])
    (smaller,), (held,) = triage(files).cut([0], [[100, 200, 200, 300]])
    assert len(smaller) < len(files.data) / 8 and held.tolist() == [96, 192, 202, 302]


def test_a_cut_can_need_a_larger_dc_difference_than_any_in_its_file():
    ramp = np.tile(np.linspace(128, 255, 320).astype(np.uint8), (32, 1))
    whole = encoded(ramp, quality=100, optimize=True)
    (smaller,), (held,) = triage(Blobs.of([whole])).cut([0], [[0, 296, 32, 320]])
    assert held.tolist() == [0, 296, 32, 320]
    assert np.array_equal(decoded(smaller.tobytes()), decoded(whole)[:, 296:])


def test_real_photos_pass_and_are_cut_without_loss(data):
    photos = [path.read_bytes() for path in sorted(data.glob("photos/*/*"))]
    verdicts = triage(Blobs.of(photos))
    upright = [n for n, photo in enumerate(photos) if Image.open(io.BytesIO(photo)).getexif().get(0x0112, 1) <= 1]
    assert np.flatnonzero(verdicts.routes[:, 0] == DALI).tolist() == upright
    sides = verdicts.routes[upright, 1:]
    regions = np.hstack([sides // 3, sides * 3 // 4])
    for n, (top, left, bottom, right), smaller, held in zip(upright, regions, *verdicts.cut(upright, regions)):
        pixels = simplejpeg.decode_jpeg(smaller, strict=True)[top - held[0] :, left - held[1] :]
        assert len(smaller) < len(photos[n])
        assert np.array_equal(pixels[: bottom - top, : right - left], decoded(photos[n])[top:bottom, left:right])


def test_nothing_outside_a_damaged_file_is_read(tmp_path):
    """With Numba's bounds checks on. They miss the word and vector loads, so each file ends at an unreadable page."""
    image, exif = Image.fromarray(picture(0, 40, 56)), Image.Exif()
    exif[0x0112] = 6
    files = [
        encoded(image, exif=exif),
        encoded(image, restart_marker_blocks=2),
        encoded(image, optimize=True, quality=100),
        encoded(image, progressive=True),
    ]
    write_tree(tmp_path, dict(zip("012345", [*files, encoded(image, "PNG"), encoded(image, "PPM")])))
    script = """
import ctypes, mmap
from contextlib import suppress
import numpy as np
from augpipe.blobs import Blobs
from augpipe.codecs.jpeg.damage import check_data
from augpipe.codecs.opening import BadImageError
from augpipe.codecs.triage import DALI, triage
rng, shortened = np.random.default_rng(0), 0
room = np.frombuffer(mmap.mmap(-1, 2 << 16), np.uint8)[: 1 << 16]
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(room.ctypes.data + len(room)), 1 << 16, 0) == 0
for n in range(12_000):
    file = np.fromfile(str(n % 6), np.uint8)
    file[rng.integers(min(len(file), 900), size=rng.integers(1, 4))] = rng.choice([0, 255, rng.integers(256)])
    file = file[: rng.integers(700)].copy() if n % 7 == 0 else file
    room[len(room) - len(file) :] = file
    file = room[len(room) - len(file) :]
    verdicts = triage(Blobs(file, np.array([0, len(file)])))
    if verdicts.routes[0, 0] == DALI and len(verdicts.ends):
        shortened += len(verdicts.cut([0], [[17, 17, 30, 30]])[0][0]) < len(file)
    elif n % 6 < 4:
        with suppress(BadImageError):
            check_data(file, "")
print(shortened)
"""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0 < int(done.stdout) < 12_000
