import numpy as np
import pytest
from helpers import difference, picture, pillow_op
from PIL import Image

from augpipe.policy import OPS, Policy, Step
from augpipe.policy.crops import draw_crops
from augpipe.policy.draws import PolicyTable
from augpipe.policy.pairing import draw_mixes
from augpipe.policy.randomness import key

SHAPES = [(32, 32), (37, 91), (120, 45), (224, 224), (1, 1), (1, 17), (2, 2), (3, 5), (9, 1)]


def on_device(backend, images):
    return backend.gather([backend.xp.asarray(image) for image in images])


def on_host(backend, images):
    return [backend.to_host(image) for image in images.each()]


def run_both(backend, images, sub_policies):
    """Each image through its own sub-policy, by the kernels and by Pillow. Partners are the images reversed."""
    table, count = PolicyTable(Policy(tuple(sub_policies))), len(images)
    partners = [image[::-1, ::-1].copy() for image in images]
    everything, draw = on_device(backend, images + partners), table.draw(key(1, np.arange(count)), np.arange(count))
    batch = everything.pick(slice(count))
    rows = table.rows(draw, *batch.shapes.T, count + np.arange(count))
    expected = []
    for n, steps in enumerate(sub_policies):
        image = Image.fromarray(images[n])
        for slot, step in enumerate(steps):
            value = -step.value if draw.mirrored[n, slot] else step.value
            image = pillow_op(image, step.op, value, draw.places[n, slot], Image.fromarray(partners[n]))
        expected.append(image)
    return zip(on_host(backend, backend.apply(batch, rows, everything)), expected)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_each_op_equals_pillow(backend, op):
    rng = np.random.default_rng(0)
    images = [picture(n, *shape) for n, shape in enumerate(SHAPES)]
    images += [rng.integers(256, size=(20, 31, 3), dtype=np.uint8), np.full((8, 9, 3), 77, np.uint8)]
    bounds = op.wide if op.name.endswith("Abs") else op.allowed
    values = [*bounds, op.neutral, *rng.uniform(*op.wide, 5).tolist()] if op.unit else [None]
    cases = [(image, (Step(op.name, 1, value),)) for image in images for value in values]
    for got, expected in run_both(backend, *map(list, zip(*cases))):
        if op.geometric:
            assert (difference(got, expected) == 0).mean() >= 0.99
        else:
            assert difference(got, expected).max() <= (backend.device_id is not None)  # a GPU fuses multiply and add


def test_sub_policies_of_any_length_apply_in_order(backend):
    rng, ops = np.random.default_rng(1), list(OPS.values())
    chains = [
        tuple(Step(ops[k].name, 1, ops[k].at_level(rng.random())) for k in rng.integers(16, size=n % 6))
        for n in range(60)
    ]
    pairs = run_both(backend, [picture(n, 30, 41) for n in range(60)], chains)
    assert np.mean([(difference(got, expected) > 2).mean() for got, expected in pairs]) < 0.002


@pytest.mark.parametrize("size", [(224, 224), (32, 48), (5, 3), (1, 1)])
@pytest.mark.parametrize("crop", ["random", "center", "pad", "none"])
def test_crops_equal_pillows_antialiased_resize(backend, crop, size):
    images = [picture(n, *shape) for n, shape in enumerate([*SHAPES, (375, 500), size, size, size])]
    batch = on_device(backend, images)
    rows = draw_crops(crop, True, key(2, np.arange(len(images))), batch.shapes, size)
    for got, image, (left, top, width, height, dx, dy, flip) in zip(
        on_host(backend, backend.crop(batch, rows, size)), images, rows
    ):
        resized = Image.fromarray(image[top : top + height, left : left + width]).resize(
            size[::-1], Image.Resampling.BILINEAR
        )
        expected = np.asarray(resized.crop((dx, dy, dx + size[1], dy + size[0])))
        assert difference(got, expected[:, ::-1] if flip else expected).max() <= 1


@pytest.mark.parametrize("patch", [1, 0.875, 0.01])
def test_pairing_averages_without_overflow(backend, patch):
    images = [picture(0, 24, 40), np.full((24, 40, 3), 255, np.uint8), picture(1, 24, 40)]
    batch = on_device(backend, images)
    rows = draw_mixes(key(3, np.arange(3)), np.array([1, 2, 0]), patch, batch.shapes)
    for got, image, (partner, y, x, their_y, their_x, h, w) in zip(
        on_host(backend, backend.mix(batch, rows)), images, rows
    ):
        assert (h, w) == (max(1, round(24 * patch)), max(1, round(40 * patch)))
        expected = image.astype(float)
        expected[y : y + h, x : x + w] = (
            expected[y : y + h, x : x + w] + images[partner][their_y : their_y + h, their_x : their_x + w]
        ) / 2
        assert np.abs(got - expected).max() <= 0.5


def test_grey_equals_pillow(backend):
    image = picture(0)
    grey = backend.to_host(backend.to_grey(backend.xp.asarray(image)))
    assert np.array_equal(grey[..., 0], Image.fromarray(image).convert("L"))
