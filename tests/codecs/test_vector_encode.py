import numpy as np
import pytest
import simplejpeg
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st

from augpipe.codecs.jpeg import vector_encode

pytestmark = pytest.mark.skipif(not vector_encode.applies((16, 16, 3), 90, "420"), reason="needs AVX2")


def assorted(seed, height, width):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:height, :width]
    noise, smooth = rng.integers(256, size=(height, width, 3)), picture(seed, height, width)
    finest = 128 + 100 * np.cos((2 * x + 1) * 7 * np.pi / 16) * np.cos((2 * y + 1) * 7 * np.pi / 16)  # 62 zeros first
    greys = [finest, (x + y) % 2 * 255, (x // 8 + y // 8) % 2 * 255, 0 * x, 0 * x + 255]
    colours = [smooth, noise, (noise > 127) * 255, np.where(noise > 253, 0, smooth), smooth // 64 * 85]
    return np.stack([*colours, *(np.dstack([grey] * 3) for grey in greys)]).astype(np.uint8)


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6), st.integers(1, 95) | st.just(95))
def test_it_gives_libjpeg_turbos_bytes(seed, down, across, quality):
    images = assorted(seed, 16 * down, 16 * across)
    files = [file.tobytes() for file in vector_encode.encode(images, quality).each()]
    assert files == [simplejpeg.encode_jpeg(image, quality, "RGB", "420") for image in images]


def test_files_larger_than_expected_get_room():
    images = (np.random.default_rng(0).integers(2, size=(200, 32, 32, 3)) * 255).astype(np.uint8)
    files = vector_encode.encode(images, 95)
    assert files.sizes.sum() > 0.6 * images.size
    assert [file.tobytes() for file in files.each()] == [simplejpeg.encode_jpeg(x, 95, "RGB", "420") for x in images]
