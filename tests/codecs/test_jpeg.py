"""Checking, cutting and decoding JPEGs, against what libjpeg-turbo makes of them."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from helpers import decoded, encoded, picture, write_tree
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import augpipe
from augpipe.blobs import Blobs
from augpipe.codecs.jpeg import vector_decode
from augpipe.codecs.jpeg.decode import decode_jpegs
from augpipe.codecs.triage import DALI, triage
from augpipe.kernels.vectors import register_bytes

needs_avx2 = pytest.mark.skipif(not vector_decode.applies(), reason="needs AVX2")


@st.composite
def jpegs(draw):
    height, width, rng = draw(st.integers(16, 120)), draw(st.integers(16, 300)), np.random.default_rng(0)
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


def a_region(data, shape):
    (top, bottom), (left, right) = (
        sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2))) for side in shape[:2]
    )
    return top, left, bottom, right


def shows(pixels, held, region, whole):
    """Whether `pixels`, which are the `held` part of an image, have its `region`."""
    top, left, bottom, right = region
    found = pixels[top - held[0] : bottom - held[0], left - held[1] : right - held[1]]
    return np.array_equal(found, whole[top:bottom, left:right])


@given(jpegs(), st.data())
def test_triage_passes_whole_jpegs_and_no_truncated_one(whole, data):
    short = whole[: data.draw(st.integers(0, len(whole) - 5))]
    routes = triage(Blobs.of([whole, short, short + b"\xff\xd9"])).routes
    assert routes.tolist() == [[DALI, *decoded(whole).shape[:2]], [0, 0, 0], [0, 0, 0]]


@settings(max_examples=300)
@given(jpegs(), st.data())
def test_a_cut_keeps_every_pixel_of_its_region(whole, data):
    files, expected = Blobs.of([whole]), decoded(whole)
    region = a_region(data, expected.shape)
    (smaller,), (held,) = triage(files).cut([0], [region])
    assert shows(simplejpeg.decode_jpeg(smaller.tobytes(), strict=True), held, region, expected)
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
    for n, region, smaller, held in zip(upright, regions, *verdicts.cut(upright, regions)):
        assert len(smaller) < len(photos[n])
        assert shows(simplejpeg.decode_jpeg(smaller, strict=True), held, region, decoded(photos[n]))
    for n, pixels in zip(upright, decode_jpegs([verdicts.files.at(n) for n in upright]).each()):
        assert np.array_equal(pixels, decoded(photos[n]))


@needs_avx2
@settings(max_examples=300)
@given(st.lists(jpegs(), min_size=1, max_size=4), st.data())
def test_decoded_regions_are_pillows(files, data):
    """Neighbours in a batch often have the same codes, and then share their tables."""
    expected = [decoded(file) for file in files]
    regions = [a_region(data, whole.shape) for whole in expected]
    images, held = triage(Blobs.of(files)).decode(np.arange(len(files)), regions)
    assert all(map(shows, images.each(), held, regions, expected))


def test_files_whose_codes_differ_only_in_their_symbols_share_no_tables():
    first = encoded(picture(0, 64, 64), quality=90)
    second = first.replace(bytes([1, 2, 3, 0, 4, 0x11]), bytes([2, 1, 3, 0, 4, 0x11]))  # the usual first AC symbols
    assert triage(Blobs.of([first, second, first])).routes[:, 0].tolist() == [DALI, 0, DALI]


def test_quantisers_of_16_bits_are_read():
    file = bytearray(encoded(picture(0, 48, 48), qtables=[[3] * 40 + [300] * 24] * 2))
    file[file.index(b"\xff\xc1") + 1] = 0xC0  # as some cameras do, it claims to be baseline
    assert triage(Blobs.of([file])).ordinary_jpegs().all()
    assert np.array_equal(decode_jpegs([np.frombuffer(file, np.uint8)]).each()[0], decoded(bytes(file)))


@given(jpegs())
def test_decoding_writes_nothing_beside_its_pixels(file):
    expected = decoded(file)
    memory = np.full((3, *expected.shape), 7, np.uint8)
    decode_jpegs([np.frombuffer(file, np.uint8)], memory[1])
    assert np.array_equal(memory[1], expected) and (memory[::2] == 7).all()


def test_without_avx2_libjpeg_gives_the_same_images(photos, tmp_path, monkeypatch):
    def run(name):
        augpipe.materialize(photos, tmp_path / name, copies=2, size=48)
        return [next(augpipe.stream(tmp_path / name, **options))[0] for options in ({}, {"flip": True})]

    expected = run("usual")
    monkeypatch.setattr(vector_decode, "applies", lambda: False)
    assert all(map(np.array_equal, run("without"), expected))


@needs_avx2
def test_the_other_width_of_register_gives_the_same_pixels_and_bytes(tmp_path):
    """AVX2's code on a processor with AVX-512. On one without, LLVM splits the wide vectors."""
    files = [encoded(picture(0, 50, 150), subsampling=n, quality=95) for n in range(3)]
    write_tree(tmp_path, dict(zip("012", files)))
    script = f"""
import numpy as np
from augpipe.kernels import vectors
vectors.register_bytes = lambda: {96 - register_bytes()}
from augpipe.codecs.jpeg import decode, vector_decode, vector_encode
assert vector_decode.applies()
np.save("pixels", pixels := decode.decode_jpegs([np.fromfile(name, np.uint8) for name in "012"]).stacked())
vector_encode.encode(pixels[:, :48, :144].copy(), 90).data.tofile("files")
"""
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+pclmul", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | target, check=True)
    pixels = np.load(tmp_path / "pixels.npy")
    assert np.array_equal(pixels, [decoded(file) for file in files])
    expected = [simplejpeg.encode_jpeg(image, 90, "RGB", "420") for image in pixels[:, :48, :144].copy()]
    assert (tmp_path / "files").read_bytes() == b"".join(expected)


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
from augpipe.codecs.jpeg.decode import decode_jpegs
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
        decode_jpegs([file])
    elif n % 6 < 4:
        with suppress(BadImageError):
            check_data(file, "")
print(shortened)
"""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0 < int(done.stdout) < 12_000
