"""Sources in memory."""

import numpy as np
import pytest
from helpers import decoded, encoded, picture, read_samples, write_tree
from PIL import Image
from sources.reading import opened, summary

import augpipe
from augpipe import AugpipeError

PIXELS = np.stack([picture(n, 6, 9) for n in range(3)])
LABELS = [1, 0, 1]
PICTURES = [Image.fromarray(pixels) for pixels in PIXELS]


class Indexed:
    """As torchvision's datasets are."""

    classes = ("0", "1")

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return PICTURES[number % 3], np.int64(LABELS[number % 3])


def hugging_face(names=("0", "1")):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list(names)))
    return datasets.Dataset.from_dict({"image": PICTURES[::-1], "label": LABELS[::-1]}, features).select([2, 1, 0])


def tensors():
    torch = pytest.importorskip("torch")
    images = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
    return torch.utils.data.TensorDataset(images, torch.tensor(LABELS))


FORMS = {
    "arrays": lambda: (PIXELS, np.array(LABELS)),
    "planar arrays": lambda: (PIXELS.transpose(0, 3, 1, 2), LABELS),
    "two lists": lambda: (PICTURES, LABELS),
    "a mapping": lambda: {"images": PIXELS, "labels": LABELS},
    "pairs": lambda: list(zip(PIXELS, LABELS)),
    "pairs with files' bytes": lambda: [(encoded(pixels, "PNG"), label) for pixels, label in zip(PIXELS, LABELS)],
    "pairs with transparent pictures": lambda: [(each.convert("RGBA"), label) for each, label in zip(PICTURES, LABELS)],
    "records": lambda: [{"image": each, "label": label} for each, label in zip(PICTURES, LABELS)],
    "a class": Indexed,
    "tensors of floats": tensors,
    "Hugging Face": hugging_face,
}


def contents(source):
    with opened(source) as dataset:
        index = dataset.train
        return [decoded(data.tobytes()).tolist() for data in index.read(index.images)[0].each()], index.labels.tolist()


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_pixels_and_labels_from(make):
    assert contents(make()) == (PIXELS.tolist(), LABELS)


@pytest.mark.parametrize("transform", [None, np.asarray])
def test_an_image_folder_keeps_its_class_numbers(tmp_path, transform):
    torchvision = pytest.importorskip("torchvision")
    write_tree(tmp_path, {f"{name}/0.png": encoded(pixels, "PNG") for name, pixels in zip(["1", "10", "2"], PIXELS)})
    folder = torchvision.datasets.ImageFolder(tmp_path, transform)
    assert (contents(folder), summary(folder)) == ((PIXELS.tolist(), [0, 1, 2]), "train: 1 10 2")


def test_a_mapping_holds_splits():
    part = hugging_face(["cat", "dog"])
    assert summary({"train": part, "test": part.select([1])}) == "train: dog cat dog; test: cat"
    with pytest.raises(AugpipeError, match="extra"):
        summary({"train": part, "extra": part})


def test_other_targets():
    assert summary([(PIXELS[0], ["b", "a"]), (PIXELS[1], [])], "--target labels") == "train: a+b none"
    assert summary((PIXELS, np.array([0.5, -1, 2])), "--target number") == "train: 0.5 -1 2"
    assert summary(PIXELS) == "train: - - -"


def test_the_fingerprint_follows_the_pixels_and_the_labels():
    def fingerprint(pixels, labels):
        with opened((pixels, labels)) as dataset:
            return dataset.train.fingerprint()

    changed = PIXELS.copy()
    changed[2, 5, 8, 2] ^= 1
    assert fingerprint(PIXELS, LABELS) == fingerprint(PICTURES, np.array(LABELS))
    assert len({fingerprint(PIXELS, LABELS), fingerprint(changed, LABELS), fingerprint(PIXELS, [0, 1, 1])}) == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((PIXELS, [0, 1]), "3 images and 2 labels"),
        ((PIXELS / 100 - 1, LABELS), "Normalize"),
        (list(zip(PICTURES, PICTURES)), "masks"),
        ([(PIXELS[0], 1, 2)], "3 parts"),
        (7, "not int"),
        ((PIXELS, [0.5, 1, 2]), "--target number"),
    ],
)
def test_what_cannot_be_read_is_named(source, message):
    with pytest.raises(AugpipeError, match=message):
        summary(source)


def test_a_job_writes_them_and_knows_them_again(tmp_path):
    options = {"copies": 1, "policy": None, "device": "cpu"}
    assert augpipe.materialize((PIXELS, LABELS), tmp_path, **options).images == 3
    written = sorted((sample["pixels"].tolist(), int(sample["cls"])) for sample in read_samples(tmp_path))
    assert written == sorted(zip(PIXELS.tolist(), LABELS))
    assert augpipe.materialize((PIXELS, LABELS), tmp_path, **options).images == 0
    with pytest.raises(AugpipeError):
        augpipe.materialize((255 - PIXELS, LABELS), tmp_path, **options)
