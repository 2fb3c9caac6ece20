import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from helpers import CLASSES, ROOT, difference, fingerprint, picture, read_samples, write_tree
from PIL import Image

import augpipe
from augpipe import AugpipeError, ShardWriter, UsageError

IMAGES, LABELS = np.stack([picture(n, 12, 16) for n in range(40)]), np.arange(40) % 3


def write(out, images=IMAGES, labels=LABELS, **options):
    with ShardWriter(out, **options) as writer:
        writer.write(images, labels)
    return out


def pixels_and_labels(out, pattern="*.tar"):
    samples = read_samples(out, pattern)
    return np.stack([sample["pixels"] for sample in samples]), [int(sample["cls"]) for sample in samples]


def test_what_is_written_verifies_inspects_and_streams(tmp_path):
    write(tmp_path)
    pixels, labels = pixels_and_labels(tmp_path)
    assert np.array_equal(pixels, IMAGES) and labels == LABELS.tolist()
    assert augpipe.verify(tmp_path, decode=True).ok
    classes = augpipe.inspect(tmp_path, html=tmp_path / "page.html")["classes"]
    assert [(item["name"], item["images"]["train"]) for item in classes] == [("0", 14), ("1", 13), ("2", 13)]
    ((pixels, labels),) = augpipe.stream(tmp_path, shuffle=False, batch_size=40, device="cpu")
    assert np.array_equal(pixels, IMAGES) and np.array_equal(labels, LABELS)


def from_torch():
    torch = pytest.importorskip("torch")
    return torch.tensor(IMAGES).permute(0, 3, 1, 2), torch.tensor(LABELS)


def from_dali(label_bytes):
    from nvidia.dali.tensors import TensorListCPU

    digits = np.array([[ord(str(label))] for label in LABELS], np.uint8)
    return TensorListCPU(IMAGES), TensorListCPU(digits if label_bytes else LABELS.astype(np.int32)[:, None])


@pytest.mark.parametrize(
    "make",
    [
        lambda: (IMAGES.transpose(0, 3, 1, 2), LABELS[:, None]),
        lambda: (list(IMAGES), LABELS.astype(float).tolist()),
        lambda: (map(Image.fromarray, IMAGES), [str(label).encode() for label in LABELS]),
        from_torch,
        lambda: tuple(map(list, from_torch())),
        lambda: from_dali(False),
        lambda: from_dali(True),
    ],
    ids=["NCHW", "lists", "PIL", "torch", "single tensors", "DALI", "DALI's cls"],
)
def test_every_kind_of_batch_gives_the_same_files(tmp_path, make):
    assert fingerprint(write(tmp_path / "a", *make())) == fingerprint(write(tmp_path / "b"))


@pytest.mark.gpu
def test_cupy_batches_are_resized_and_encoded_on_their_device(tmp_path):
    import cupy

    write(tmp_path / "gpu", cupy.asarray(IMAGES), cupy.asarray(LABELS), format="jpg", size=24)
    (pixels, labels), (expected, _) = map(
        pixels_and_labels, [tmp_path / "gpu", write(tmp_path / "cpu", format="jpg", size=24)]
    )
    assert difference(pixels, expected).mean() < 2 and labels == LABELS.tolist()
    assert augpipe.inspect(tmp_path / "gpu")["options"]["encoder"] == "kernels"


def test_pil_images_of_any_size_and_mode_are_resized_as_by_pillow(tmp_path):
    modes = "RGB", "L", "P", "CMYK", "RGBA"
    images = [Image.fromarray(picture(n, 30 + n, 50 - n)).convert(mode) for n, mode in enumerate(modes)]
    clear = Image.new("RGBA", (9, 9), (0, 0, 0, 0))
    pixels, labels = pixels_and_labels(
        write(tmp_path, [*images, clear], CLASSES[::-1] * 2, classes=CLASSES, size=(20, 24))
    )
    expected = [image.convert("RGB").resize((24, 20), Image.Resampling.BILINEAR) for image in images]
    assert difference(pixels[:5], expected).max() <= 1 and (pixels[5] == 255).all()
    assert labels == [2, 1, 0] * 2 and (tmp_path / "classnames.txt").read_text().split() == CLASSES


def test_grey_images_keep_one_channel_when_asked(tmp_path):
    ((pixels, labels),) = augpipe.stream(write(tmp_path, IMAGES[..., 0], None, grey=True), shuffle=False, device="cpu")
    assert np.array_equal(pixels, IMAGES[..., :1]) and (labels == -1).all()


def test_long_copies_are_cut_alike_whatever_their_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.shards.sizing._SHARD_SAMPLES", 4)
    images, names = np.concatenate([IMAGES, 255 - IMAGES]), [f'"é{n}"' for n in range(80)]
    with ShardWriter(tmp_path) as writer:
        for copy, step in enumerate([7, 80]):
            for at in (slice(start, start + step) for start in range(0, 80, step)):
                writer.write(images[at], range(80)[at], copy=copy, paired=copy > 0, names=names[at], captions=names[at])
            assert len(list(tmp_path.glob("*.tar"))) == 16 * (copy + 1)  # it does not hold them all back
        writer.write(IMAGES, LABELS, split="test", captions=names[:40])
    for pattern in "train-*-c00-*.tar", "train_paired-*-c01-*.tar":
        samples = read_samples(tmp_path, pattern)
        assert np.array_equal([sample["pixels"] for sample in samples], images)
        assert [(s["label"], s["source"], s["txt"].decode()) for s in samples] == list(zip(range(80), names, names))
        assert list(Counter(sample["shard"] for sample in samples).values()) == [4] * 20
    assert augpipe.verify(tmp_path, decode=True).ok and len(read_samples(tmp_path, "test-*.tar")) == 40


def test_one_other_pixel_gives_other_names(tmp_path):
    changed = IMAGES.copy()
    changed[17, 3, 3, 0] ^= 1
    first, second = (
        {path.name for path in out.glob("*.tar")} for out in (write(tmp_path / "a"), write(tmp_path / "b", changed))
    )
    assert len(first) == 8 and not first & second


def test_an_exception_leaves_nothing_and_the_folder_usable(tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.shards.sizing._SHARD_SAMPLES", 4)
    with pytest.raises(KeyboardInterrupt), ShardWriter(tmp_path) as writer:
        writer.write(IMAGES, LABELS)
        assert list(tmp_path.glob("*.tar"))
        raise KeyboardInterrupt
    assert not fingerprint(tmp_path)
    assert augpipe.verify(write(tmp_path)).samples == 40


def test_only_a_dataset_is_overwritten_and_only_by_a_whole_one(tmp_path):
    before = fingerprint(write_tree(write(tmp_path / "out"), {"notes.txt": "mine"}))
    with pytest.raises(AugpipeError, match="overwrite=True"):
        write(tmp_path / "out")
    with pytest.raises(UsageError):
        write(tmp_path / "out", labels=[1], overwrite=True)
    assert fingerprint(tmp_path / "out") == before
    write(tmp_path / "out", IMAGES[:9], None, overwrite=True)
    assert fingerprint(tmp_path / "out") == fingerprint(write(tmp_path / "new", IMAGES[:9], None)) | {
        "notes.txt": before["notes.txt"]
    }
    with pytest.raises(AugpipeError, match="not empty"):
        write(write_tree(tmp_path / "other", {"manifest.json": "{}"}), overwrite=True)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"images": IMAGES / 255}, "uint8"),
        ({"images": IMAGES[:, :8]}, "12x16 and 8x16.*size="),
        ({"images": IMAGES[..., :2]}, "NHWC or NCHW"),
        ({"images": ["a.jpg"] * 40}, "not str"),
        ({"labels": LABELS[:3]}, "40 images and 3 labels"),
        ({"labels": LABELS + 1}, "label 3 is not"),
        ({"labels": LABELS / 2}, "0.5 is not a whole"),
        ({"labels": ["dog"] * 40}, "'dog'"),
        ({"labels": np.eye(3)[LABELS]}, "one class for each"),
        ({"paired": True}, "either plain or paired"),
        ({"split": "val"}, "validation"),
        ({"captions": ["x"] * 40}, "every batch"),
        ({"images": IMAGES[:5], "labels": LABELS[:5], "copy": 1}, "copy 0 has 40, copy 1 has 5"),
    ],
)
def test_a_wrong_batch_says_what_is_wrong(tmp_path, second, message):
    with pytest.raises(AugpipeError, match=message), ShardWriter(tmp_path, classes=CLASSES) as writer:
        writer.write(IMAGES, LABELS)
        writer.write(**{"images": IMAGES, "labels": LABELS} | second)
    assert not fingerprint(tmp_path)


def test_the_dali_pipeline_keeps_each_images_label_and_pairs_its_last_copies(tmp_path):
    # Twelve classes, so that labels have one digit or two, and a count that no batch size divides.
    levels = np.arange(37) % 12
    flat = np.broadcast_to((20 * levels).astype(np.uint8)[:, None, None], (37, 40, 40))
    write(tmp_path / "in", flat, levels, format="jpg", classes=list("abcdefghijkl"))
    flags = ["--copies", "3", "--paired", "1", "--size", "16", "--batch-size", "16", "--policy"]
    write_tree(tmp_path, {"policy.json": json.dumps([[["Invert", 0.5, 0]]])})
    script = ROOT / "pipelines/dali_shards.py"
    subprocess.run(
        [sys.executable, script, tmp_path / "in", tmp_path / "out", *flags, tmp_path / "policy.json"], check=True
    )
    assert augpipe.verify(tmp_path / "out", decode=True).ok
    assert (tmp_path / "out/classnames.txt").read_text().split() == list("abcdefghijkl")
    shown = Counter()
    for sample in (samples := read_samples(tmp_path / "out")):
        level, own = int(sample["pixels"][8, 8, 0]), 20 * sample["label"]
        kind = "plain" if abs(level - own) < 2 else "inverted" if abs(255 - level - own) < 2 else "mixed"
        shown[sample["shard"].partition("-")[0], kind] += 1
    assert not shown["train", "mixed"] and min(shown["train", "plain"], shown["train", "inverted"]) > 20
    assert shown["train_paired", "mixed"] > 25
    for copy in range(3):
        assert sorted(sample["label"] for sample in samples if sample["copy"] == copy) == sorted(levels)
