"""Every op in the table, on every backend, against its independent definition."""

import numpy as np
import PIL
import pytest
from helpers import difference, picture, pillow_op
from PIL import Image
from scipy import stats

from augpipe.augmenter import Augmenter
from augpipe.kernels.devices import CPU
from augpipe.policy import OPS, Policy, Step
from augpipe.policy.crops import draw_crops
from augpipe.policy.op import Kind
from augpipe.policy.pairing import draw_mixes
from augpipe.policy.randomness import Purpose, key, uniform

SHAPES = [(32, 32), (37, 91), (120, 45), (224, 224), (1, 1), (1, 17), (2, 2), (3, 5), (9, 1)]
IN_FLOATS = {"Gamma", "Hue", "GaussianBlur"}  # their definitions round a result in doubles
# The ops round as Pillow 12 does. Pillow 13 rounds some otherwise; test_released_bytes.py holds those to the level.
WITHIN_A_LEVEL = IN_FLOATS | (
    {"AutoContrast", "Brightness", "Color", "Contrast", "Sharpness", "SamplePairing"}
    if int(PIL.__version__.partition(".")[0]) >= 13
    else set()
)
DEFINED = {name: op for name, op in OPS.items() if op.kind != Kind.NOISE}


def on_device(backend, images):
    return backend.gather([backend.xp.asarray(image) for image in images])


def on_host(backend, images):
    return [backend.to_host(image) for image in images.each()]


def run(backend, images, sub_policies, **options):
    """Each image through its own sub-policy. The SamplePairing op's partners are the images upside down."""
    augmenter, numbers = Augmenter(Policy(tuple(sub_policies)), **options), np.arange(len(images))
    batch, partners = on_device(backend, images), on_device(backend, [image[::-1].copy() for image in images])
    params = augmenter.make_params(key(1, numbers), batch.shapes, blends=numbers, sub_policies=numbers)
    return on_host(backend, augmenter.apply(backend, batch, params, blend_from=partners)), params


def run_both(backend, images, sub_policies, **options):
    results, params = run(backend, images, sub_policies, **options)
    for n, steps in enumerate(sub_policies):
        image, partner = Image.fromarray(images[n]), Image.fromarray(images[n][::-1])
        places = uniform(key(1, n), Purpose.POLICY, 1 + 4 * len(steps))[0, 1:].reshape(-1, 4)[:, 2:]
        for step, mirrored, place in zip(steps, params.mirrored[n], places):
            image = pillow_op(image, step.op, -step.value if mirrored else step.value, place, partner, **options)
        yield results[n], image


def cases(op):
    rng = np.random.default_rng(0)
    images = [picture(n, *shape) for n, shape in enumerate(SHAPES) if op.name not in IN_FLOATS or shape[0] < 100]
    images += [rng.integers(256, size=(20, 31, 3), dtype=np.uint8), np.full((8, 9, 3), 77, np.uint8)]
    bounds = op.wide if op.name.endswith("Abs") else op.allowed
    values = [*bounds, op.neutral, *rng.uniform(*op.wide, 5).tolist()] if op.unit else [None]
    return map(list, zip(*((image, (Step(op.name, 1, value),)) for image in images for value in values)))


@pytest.mark.parametrize("op", DEFINED.values(), ids=DEFINED)
def test_each_op_equals_its_definition(backend, op):
    for got, expected in run_both(backend, *cases(op)):
        if op.signed:
            assert (difference(got, expected) == 0).mean() >= 0.99
        else:  # a GPU fuses multiply and add
            assert difference(got, expected).max() <= (op.name in WITHIN_A_LEVEL or backend.device_id is not None)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_each_op_is_the_same_on_both_devices_and_nothing_at_its_neutral_value(device, op):
    from augpipe.kernels.devices import backend_for

    images, sub_policies = cases(op)
    for got, expected, image, (step,) in zip(
        run(backend_for(device), images, sub_policies)[0], run(CPU, images, sub_policies)[0], images, sub_policies
    ):
        assert difference(got, expected).max() <= 1
        if step.value == op.neutral and op.name != "CutoutAbs":
            assert np.array_equal(got, image)


def test_noise_is_normal_white_and_new_for_each_image(backend):
    flat = np.full((200, 200, 3), 128, np.uint8)
    first, second = (image - 128.0 for image in run(backend, [flat] * 2, [(Step("GaussianNoise", 1, 20),)] * 2)[0])
    assert abs(first.mean()) < 0.2 and abs(first.std() - 20) < 0.15 and abs(stats.kurtosis(first, None)) < 0.05
    assert (
        np.abs(np.quantile(first, [0.001, 0.16, 0.84, 0.999]) - 20 * stats.norm.ppf([0.001, 0.16, 0.84, 0.999])).max()
        < 2
    )
    for other in second, *(np.roll(first, 1, axis) for axis in range(3)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_sub_policies_of_any_length_apply_in_order(backend):
    rng, ops = np.random.default_rng(1), [op for op in DEFINED.values() if op.name not in WITHIN_A_LEVEL]
    chains = [
        tuple(Step(ops[k].name, 1, ops[k].at_level(rng.random())) for k in rng.integers(len(ops), size=n % 6))
        for n in range(60)
    ]
    pairs = run_both(backend, [picture(n, 30, 41) for n in range(60)], chains)
    assert np.mean([(difference(got, expected) > 2).mean() for got, expected in pairs]) < 0.002


WARPS = [
    (Step("Rotate", 1, 33),),
    (Step("ShearX", 1, 0.99),),
    (Step("TranslateYAbs", 1, 100),),
    (Step("Rotate90", 1, 1),),
]


def test_warps_uncover_the_fill_colour(backend):
    for got, expected in run_both(backend, [picture(0, 40, 14)] * 4, WARPS, fill=(250, 0, 130)):
        assert (got == (250, 0, 130)).all(-1).any() and (difference(got, expected) == 0).mean() >= 0.99


def test_warps_uncover_a_reflection(backend):
    from scipy.ndimage import map_coordinates

    image = picture(0, 40, 14)
    results, params = run(backend, [image] * 4, WARPS, fill="reflect")
    centres = np.stack([*np.mgrid[:40, :14][::-1] + 0.5, np.ones((40, 14))], -1)
    for got, matrix in zip(results, params.matrices()):
        x, y, _ = np.floor(centres @ np.linalg.inv(matrix).T + 1e-7).transpose(2, 0, 1)
        expected = np.dstack([map_coordinates(image[..., k], [y, x], order=0, mode="reflect") for k in range(3)])
        assert (difference(got, expected) == 0).mean() >= 0.99


@pytest.mark.parametrize("fill", [(250, 0, 130), "reflect"])
@pytest.mark.parametrize("shape", [(16, 24), (40, 30)])
def test_the_pad_crop_uncovers_the_fill(backend, fill, shape):
    image = picture(0, *shape)
    batch = on_device(backend, [image] * 40)
    rows = draw_crops("pad", True, key(0, np.arange(40)), batch.shapes, (16, 24), fill=fill)
    resized = np.asarray(Image.fromarray(image).resize((24, 16), Image.Resampling.BILINEAR))
    padded = np.pad(resized, ((3, 3), (3, 3), (0, 0)), "symmetric")
    if fill != "reflect":
        padded[...], padded[3:-3, 3:-3] = fill, resized
    for got, (dx, dy, flip) in zip(on_host(backend, backend.crop(batch, rows, (16, 24))), rows[:, 4:7]):
        assert difference(got, padded[3 + dy : 19 + dy, 3 + dx : 27 + dx][:, :: -1 if flip else 1]).max() <= 1


@pytest.mark.parametrize("size", [(224, 224), (32, 48), (5, 3), (1, 1)])
@pytest.mark.parametrize("crop", ["random", "center", "pad", "none"])
def test_crops_equal_pillows_antialiased_resize(backend, crop, size):
    images = [picture(n, *shape) for n, shape in enumerate([*SHAPES, (375, 500), size, size, size])]
    batch = on_device(backend, images)
    rows = draw_crops(crop, True, key(2, np.arange(len(images))), batch.shapes, size)
    for got, image, (left, top, width, height, dx, dy, flip) in zip(
        on_host(backend, backend.crop(batch, rows, size)), images, rows[:, :7].tolist()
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
