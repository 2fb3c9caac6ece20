"""The CPU's resize, which works in 16 bits, against Pillow's in floats."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from augpipe.kernels.devices import CPU
from augpipe.kernels.images import Images
from augpipe.policy.crops import draw_crops

SIDES = st.integers(1, 200) | st.sampled_from([16, 32, 64])
SHAPES = st.tuples(SIDES, SIDES)


def resized(images, size):
    """Into memory that has a guard on each side."""
    batch, memory = Images.dense(images), np.full((len(images) + 2, *size, 3), 77, np.uint8)
    CPU.crop(batch, draw_crops("none", False, np.zeros(len(images)), batch.shapes, size), size, memory[1:-1])
    assert (memory[[0, -1]] == 77).all()
    return memory[1:-1]


@given(SHAPES, SHAPES, st.integers(0, 999))
@example((3, 6000), (1, 1), 0)
@example((6000, 3), (2, 700), 0)
def test_every_level_is_all_but_rounded_from_the_exact_one(shape, size, seed):
    noise = np.random.default_rng(seed).integers(256, size=(*shape, 3))
    images = np.stack([noise, (noise > 127) * 255, noise // 64]).astype(np.uint8)
    planes = (Image.fromarray(plane) for image in images for plane in image.astype(np.float32).transpose(2, 0, 1))
    exact = np.array([plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes])
    assert np.abs(resized(images, size) - exact.reshape(3, 3, *size).transpose(0, 2, 3, 1)).max() < 0.6


@pytest.mark.parametrize("shape", [(5, 7), (33, 47), (70, 75), (500, 9)])
def test_a_plain_colour_stays_as_it_is(shape):
    levels = np.arange(256, dtype=np.uint8)[:, None, None, None]
    assert (resized(np.tile(levels, (*shape, 3)), (32, 32)) == levels).all()
