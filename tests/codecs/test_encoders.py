import io
import zlib

import cv2
import numpy as np
import pytest
from helpers import decoded, difference, encoded, picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from augpipe.blobs import Blobs
from augpipe.codecs.encoding import Encoding
from augpipe.codecs.jpeg.encode import encode_jpeg
from augpipe.codecs.jpeg.tables import libjpeg
from augpipe.codecs.png_encode import encode_png
from augpipe.concurrency import ThreadPool
from augpipe.dali.decoder import Decoder
from augpipe.kernels.checksums import checksums
from augpipe.kernels.devices import backend_for
from augpipe.kernels.text import compose


def assorted(height, width, channels=3):
    rng = np.random.default_rng(height)
    noise = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    images = [picture(0, height, width), noise, (noise > 127).astype(np.uint8) * 255, noise * 0, noise * 0 + 255]
    return np.ascontiguousarray(np.stack(images)[..., :channels])


@pytest.mark.parametrize("shape", [(224, 224), (32, 32), (17, 33), (23, 8), (40, 7), (1, 1), (2, 50)])
@pytest.mark.parametrize("subsampling", ["420", "444", "Gray"])
def test_jpeg_kernels_give_libjpeg_turbos_bytes(backend, shape, subsampling):
    images = assorted(*shape, 1 if subsampling == "Gray" else 3)
    for quality in 1, 50, 90, 100:
        files = encode_jpeg(backend, backend.xp.asarray(images), quality, subsampling)
        for image, file in zip(images, files.each(), strict=True):
            settings = {} if subsampling == "Gray" else {"subsampling": ":".join(subsampling)}
            assert file.tobytes() == encoded(image if settings else image[..., 0], quality=quality, **settings)


@pytest.mark.parametrize("quality", [30, 75, 90, 100])
def test_jpeg_kernels_are_as_good_as_the_cpus_encoder(quality):
    images = assorted(224, 224)
    for image, ours in zip(images, encode_jpeg(backend_for("cpu"), images, quality, "420").each()):
        theirs = libjpeg(image, quality, "420")
        ours_error, their_error = (
            np.square(difference(decoded(file), image)).mean() for file in (ours.tobytes(), theirs)
        )
        assert ours_error <= their_error * 10**0.02  # 0.2 dB
        assert len(ours) <= 1.03 * len(theirs)


def test_every_decoder_reads_the_kernels_jpeg(device):
    backend, images = backend_for(device), assorted(50, 70)
    files = list(encode_jpeg(backend, backend.xp.asarray(images), 90, "420").each())
    with Decoder(backend, 8).decode(files) as on_device:
        by_dali = [backend.to_host(image).copy() for image in on_device.each()]
    for image, file, dali in zip(images, files, by_dali):
        expected = decoded(encoded(image, quality=90))
        for got in decoded(file.tobytes()), cv2.imdecode(file, cv2.IMREAD_COLOR_RGB), dali:
            assert difference(got, expected).mean() < 1


@pytest.mark.parametrize("shape", [(32, 32), (1, 1), (1, 700), (300, 2), (257, 311)])
@pytest.mark.parametrize("channels", [1, 3])
def test_png_is_lossless_for_pillow_and_opencv(shape, channels):
    images = assorted(*shape, channels)
    for image, file in zip(images, encode_png(images).each(), strict=True):
        Image.open(io.BytesIO(file)).verify()
        assert np.array_equal(np.atleast_3d(Image.open(io.BytesIO(file))), image)
        assert np.array_equal(np.atleast_3d(cv2.imdecode(file, cv2.IMREAD_UNCHANGED))[..., ::-1], image)


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(1, 600)), min_size=1, max_size=30))
def test_png_keeps_runs_of_every_length(runs):
    row = np.cumsum(np.repeat(*zip(*runs))).astype(np.uint8)
    assert np.array_equal(decoded(encode_png(row.reshape(1, 1, -1, 1)).at(0).tobytes())[0, :, 0], row)


def test_png_limits_code_lengths_on_skewed_images():
    steps = np.random.default_rng(0).permutation(np.repeat(np.arange(26), (1.62 ** np.arange(26)).astype(int)))
    row = np.cumsum(steps).astype(np.uint8)
    assert np.array_equal(decoded(encode_png(row.reshape(1, 1, -1, 1)).at(0).tobytes())[0, :, 0], row)


def test_png_is_about_as_small_as_pillows():
    images = np.stack([picture(n, 32, 32) for n in range(20)])
    assert encode_png(images).sizes.sum() < 1.1 * sum(len(encoded(image, "PNG")) for image in images)


@given(st.lists(st.binary(max_size=100), min_size=1))
def test_checksums_equal_zlibs(items):
    assert checksums(Blobs.of(items)).tolist() == [zlib.crc32(item) for item in items]


@given(st.lists(st.tuples(st.integers(-(2**60), 2**60), st.binary(max_size=9)), min_size=1))
def test_composed_text_equals_formatted_text(rows):
    numbers, words = zip(*rows)
    texts = compose((len(rows),), [b"<", np.array(numbers), (Blobs.of(words), np.arange(len(rows)))])
    assert [text.tobytes() for text in texts.each()] == [b"<%d%s" % row for row in rows]


@pytest.mark.parametrize("shape", [(32, 48), (30, 48)])
def test_the_hosts_encoding_gives_simplejpegs_bytes_at_any_size(shape):
    images = assorted(*shape)
    files = Blobs.join(Encoding("jpg").encode(images, backend_for("cpu"), ThreadPool(2)))
    assert [file.tobytes() for file in files.each()] == [libjpeg(image, 90, "420") for image in images]
