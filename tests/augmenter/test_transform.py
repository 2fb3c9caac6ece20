import multiprocessing
import os
import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from helpers import difference, encoded, picture, tar_bytes
from PIL import Image, ImageOps

from augpipe import Policy, Step, Transform, UsageError

PIXELS = picture(0, 37, 53)
IMAGE = Image.fromarray(PIXELS)
FIXED = Policy([[Step("Equalize"), Step("HorizontalFlip"), Step("Solarize", 1, 200)]])
NOISE = Policy([[Step("GaussianNoise", 1, 30)]])  # no two draws give the same pixels


def by_pillow(image):
    return np.asarray(ImageOps.solarize(ImageOps.mirror(ImageOps.equalize(image)), 200))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_pil_images_and_arrays_come_back_as_they_came(mode):
    image, transform = IMAGE.convert(mode), Transform(FIXED)
    array, expected = np.array(image), by_pillow(image)
    result = transform(image)
    assert (result.mode, result.size) == (mode, image.size) and np.array_equal(result, expected)
    forms = {
        "plain": lambda x: x,
        "with a channel axis": np.atleast_3d,
        "batch": lambda x: np.stack([np.atleast_3d(x)] * 3),
        "empty batch": lambda x: np.atleast_3d(x)[None][:0],
        "strided": np.asfortranarray,
        "read-only": lambda x: np.broadcast_to(x, x.shape),
    }
    for name, form in forms.items():
        assert np.array_equal(transform(form(array)), form(expected)), name
    assert np.array_equal(array, image)
    assert not np.shares_memory(Transform("none")(array), array)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_tensors_have_their_channels_first(mode):
    torch, tv_tensors = pytest.importorskip("torch"), pytest.importorskip("torchvision.tv_tensors")
    image, transform = IMAGE.convert(mode), Transform(FIXED)
    given, expected = (torch.tensor(np.atleast_3d(x)).permute(2, 0, 1) for x in (image, by_pillow(image)))
    for form in (lambda x: x), torch.Tensor.contiguous, (lambda x: torch.stack([x, x]).contiguous()), tv_tensors.Image:
        result = transform(form(given))
        assert type(result) is type(form(given)) and torch.equal(result, form(expected))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_cupy_arrays_stay_on_their_device(mode):
    import cupy

    result = Transform(FIXED)(cupy.asarray(np.asarray(IMAGE.convert(mode))))
    assert isinstance(result, cupy.ndarray) and np.array_equal(cupy.asnumpy(result), by_pillow(IMAGE.convert(mode)))


@pytest.mark.gpu
@pytest.mark.card("needs torch's CUDA")
def test_cuda_tensors_stay_on_their_device():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        result = Transform(FIXED)(torch.tensor(PIXELS).cuda().permute(2, 0, 1).contiguous())
        assert result.is_cuda and np.array_equal(result.permute(1, 2, 0).cpu(), by_pillow(IMAGE))


def test_lists_and_samples_keep_their_shape():
    transform, expected, Sample = Transform(FIXED), by_pillow(IMAGE), namedtuple("Sample", "image label")
    first, second = transform([IMAGE, PIXELS[:9]])
    assert np.array_equal(first, expected) and np.array_equal(second, by_pillow(IMAGE.crop((0, 0, 53, 9))))
    assert transform((IMAGE, 3)) == (first, 3) and transform(Sample(IMAGE, 3)).image == first
    assert transform({"jpg": IMAGE, "cls": 3}) == {"jpg": first, "cls": 3}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (IMAGE.convert("RGBA"), "convert"),
        (PIXELS / 255, "float64"),
        (PIXELS.transpose(2, 0, 1), "height, width, 1 or 3"),
        (np.zeros((5, 5, 4), np.uint8), "1 or 3 channels"),
        (np.zeros((1, 16_001), np.uint8), "16,000"),
        (b"\xff\xd8", "Decode"),
        ({"image": IMAGE, "mask": IMAGE}, "2 of"),
        ({"jpg": b"\xff\xd8"}, "0 of"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_as_an_image_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        Transform()(given)


def test_the_samplepairing_op_needs_a_batch():
    transform = Transform(Policy([[Step("SamplePairing", 1, 0.5)]]))
    assert transform(np.array([0, 100], np.uint8).reshape(2, 1, 1, 1)).ravel().tolist() == [50, 50]
    with pytest.raises(UsageError, match="several"):
        transform(IMAGE)


def test_the_default_policy_follows_the_images_size():
    for side, name in (64, "augpipe-small"), (65, "augpipe-gentle"):
        batch = np.stack([picture(0, side, side)] * 8)
        assert np.array_equal(Transform("default", 0)(batch), Transform(name, 0)(batch))


def test_a_grey_image_is_filled_with_the_colours_grey():
    transform = Transform(Policy([[Step("TranslateX", 1, 1)]]), fill="red")
    assert (transform(PIXELS) == (255, 0, 0)).all()
    assert (transform(PIXELS[..., 0]) == Image.new("RGB", (1, 1), "red").convert("L").getpixel((0, 0))).all()


def test_a_seed_repeats_whatever_the_batching_and_through_a_pickle():
    batch, transform = np.stack([PIXELS] * 4), Transform(NOISE, 1)
    expected = Transform(NOISE, 1)(batch)
    assert len({image.tobytes() for image in expected}) == 4
    assert np.array_equal([transform(PIXELS), transform(PIXELS)], expected[:2])
    assert np.array_equal(pickle.loads(pickle.dumps(transform))(batch[2:]), expected[2:])
    assert not np.array_equal(Transform(NOISE, 2)(batch), expected)
    unseeded = pickle.dumps(Transform(NOISE))
    assert not np.array_equal(pickle.loads(unseeded)(PIXELS), pickle.loads(unseeded)(PIXELS))


def test_ranks_draw_apart(monkeypatch):
    results = []
    for rank in "0", "1", "1":
        monkeypatch.setenv("RANK", rank)
        results.append(Transform(NOISE, 0)(PIXELS).tobytes())
    assert results[0] != results[1] == results[2]


def test_a_process_pools_tasks_draw_apart():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len({image.tobytes() for image in pool.map(Transform(NOISE, 0), [PIXELS] * 4, 1)}) == 4


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("fork", True), ("spawn", False)])
def test_workers_and_epochs_draw_apart_and_a_seed_repeats_them(photos, context, persistent):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    from torchvision import transforms

    def two_epochs():
        blank = transforms.ColorJitter(brightness=(0, 0))
        steps = transforms.Compose([transforms.Resize((8, 8)), blank, Transform(NOISE, 7), transforms.PILToTensor()])
        images = torch.utils.data.Subset(torchvision.datasets.ImageFolder(photos, steps), range(4))
        workers = {"num_workers": 1 + (context == "fork"), "persistent_workers": persistent}
        loader = torch.utils.data.DataLoader(images, multiprocessing_context=context, **workers)
        return [image.numpy().tobytes() for _ in range(2) for image, _ in loader]

    assert len(set(drawn := two_epochs())) == 8
    assert context == "spawn" or two_epochs() == drawn


def test_it_is_a_hugging_face_transform_and_a_webdataset_map(tmp_path):
    import webdataset

    (tmp_path / "a.tar").write_bytes(tar_bytes({"0.png": encoded(IMAGE, "PNG"), "0.cls": "3"}))
    (sample,) = webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False).decode("pil").map(Transform(FIXED))
    assert np.array_equal(sample["png"], by_pillow(IMAGE)) and sample["cls"] == 3
    rows = pytest.importorskip("datasets").Dataset.from_dict({"image": [IMAGE] * 2, "label": [3, 4]})
    row = rows.with_transform(Transform(FIXED))[1]
    assert np.array_equal(row["image"], by_pillow(IMAGE)) and row["label"] == 4


def test_drawn_params_can_be_applied_again():
    transform = Transform("randaugment", 0)
    params = transform.make_params(batch := np.stack([PIXELS] * 8))
    assert not difference(transform.transform(batch, params), Transform("randaugment", 0)(batch)).any()
    with pytest.raises(UsageError, match="another size"):
        transform.transform(PIXELS, params)


def test_it_imports_neither_dali_nor_torch():
    script = (
        "import sys, numpy, augpipe; augpipe.Transform()(numpy.zeros((9, 9, 3), 'uint8'));"
        "print([name for name in ('torch', 'nvidia.dali', 'cupy') if name in sys.modules])"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STANDIN")}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).strip() == "[]"
