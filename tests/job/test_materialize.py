import json
import os
import tarfile
from collections import Counter

import numpy as np
import pytest
from helpers import (
    CLASSES,
    class_folders,
    difference,
    encoded,
    fingerprint,
    numbered_arrays,
    numbers_in,
    picture,
    read_samples,
    replay,
    tar_bytes,
    write_tree,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import augpipe
from augpipe import AugpipeError, Policy, UsageError
from augpipe.blobs import Blobs
from augpipe.job.plan import Plan
from augpipe.policy import Step
from augpipe.shards.sizing import default_shards
from augpipe.shards.tar import END_OF_ARCHIVE, frame

BLENDING = Policy(((Step("SamplePairing", 0.5, 0.3), Step("Rotate", 0.5, 20)),))


def test_each_sample_is_what_its_json_says_by_pillow(photos, tmp_path, device):
    policy = Policy(
        ((Step("Rotate", 0.7, 25), Step("Color", 0.5, 1.5)), (Step("Invert", 0.5), Step("ShearX", 1, 0.25)))
    )
    augpipe.materialize(photos, tmp_path, policy=policy, copies=3, size=(40, 56), flip=True, device=device)
    samples = read_samples(tmp_path)
    assert Counter(sample["source"] for sample in samples) == {
        str(path.relative_to(photos)): 3 for path in photos.glob("*/*")
    }
    for sample in samples:
        left, top, width, height = sample["crop"]
        view = Image.open(photos / sample["source"]).crop((left, top, left + width, top + height))
        view = view.resize((56, 40), Image.Resampling.BILINEAR)
        expected = replay(view.transpose(0) if sample["flip"] else view, sample["ops"])
        assert difference(sample["pixels"], expected).max() <= 4
        assert CLASSES[int(sample["cls"])] == sample["source"].split("/")[0]
        assert f"-c{sample['copy']:02d}-" in sample["shard"]


@pytest.mark.parametrize(
    "options",
    [{"pairing": 0.5}, {"pairing": 0.5, "partner": "next-class", "policy": BLENDING, "shards": 6}, {}],
    ids=str,
)
def test_batch_size_and_workers_change_no_byte_and_the_seed_does(photos, tmp_path, options):
    options = {"copies": 4, "size": 400, "shards": 2} | options
    augpipe.materialize(photos, tmp_path / "a", batch_size=1, workers=1, **options)
    augpipe.materialize(photos, tmp_path / "b", batch_size=50, workers=9, **options)
    augpipe.materialize(photos, tmp_path / "c", seed=1, **options)
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b")
    assert not {s["jpg"] for s in read_samples(tmp_path / "a")} & {s["jpg"] for s in read_samples(tmp_path / "c")}


def test_shards_are_equal_and_shuffled(tmp_path):
    augpipe.materialize(numbered_arrays(tmp_path / "a.npz", 1003), tmp_path / "out", policy=None, copies=1, shards=4)
    samples = read_samples(tmp_path / "out")
    assert sorted(Counter(sample["shard"] for sample in samples).values()) == [250, 251, 251, 251]
    numbers = numbers_in([sample["pixels"] for sample in samples])
    assert sorted(numbers) == list(range(1003)) and abs(np.corrcoef(numbers, range(1003))[0, 1]) < 0.15


@given(st.integers(1, 2000), st.integers(1, 30), st.integers(1, 50))
def test_a_plan_holds_every_sample_once(samples, tasks, run):
    plan = Plan(samples, min(tasks, samples), 0, run)
    assert sorted(np.concatenate([plan.samples_of(task) for task in range(plan.tasks)])) == list(range(samples))


def test_default_shard_counts_suit_loaders():
    assert [default_shards(count, 22_000) for count in (3, 240, 100_000, 1_281_167)] == [1, 8, 16, 128]


@given(st.lists(st.tuples(st.binary(max_size=1100), st.binary(max_size=3)), min_size=1, max_size=6))
def test_tar_framing_equals_tarfiles(samples):
    keys = [f"c0_{n}" for n in range(len(samples))]
    images, labels = zip(*samples)
    parts = {"jpg": [Blobs.of([image]) for image in images], "cls": [Blobs.of(labels)]}
    framed = frame(Blobs.of([key.encode() for key in keys]), parts, np.array([list(map(len, s)) for s in samples]))
    members = [
        (f"{key}.{ext}", data) for key, sample in zip(keys, samples) for ext, data in zip(("jpg", "cls"), sample)
    ]
    ours, theirs = framed.tobytes() + END_OF_ARCHIVE, tar_bytes(members, format=tarfile.USTAR_FORMAT)
    assert ours == theirs[: len(ours)] and not any(theirs[len(ours) :])


def test_defaults_follow_the_data(photos, tmp_path):
    def options(source, out):
        augpipe.materialize(source, tmp_path / out, copies=1)
        stored = json.loads((tmp_path / out / "manifest.json").read_text())["options"]
        return [stored[name] for name in ("size", "crop", "format", "policy")]

    assert options(photos, "mixed") == [[224, 224], "random", "jpg", "augpipe-gentle"]
    assert options(numbered_arrays(tmp_path / "a.npz", 9), "small") == [[8, 8], "none", "png", "augpipe-small"]


@pytest.mark.parametrize("partner", ["any", "other-class", "next-class"])
@pytest.mark.parametrize("classes", [3, 60])
def test_pairing_averages_with_an_allowed_readable_partner(tmp_path, partner, classes):
    files = {f"{n % classes}/{n}.png": encoded(np.full((8, 8, 3), 2 * n, np.uint8), "PNG") for n in range(120)}
    damaged = {f"{n % classes}/{n}.png": b"damaged" for n in range(0, 60, 7)}
    source = write_tree(tmp_path / "in", files | damaged)
    augpipe.materialize(source, tmp_path / "out", policy=None, copies=5, pairing=0.8, partner=partner, shards=2)
    partners = {}
    for sample in read_samples(tmp_path / "out"):
        paired = sample["copy"] > 0
        assert (bool(sample["partner"]), sample["shard"].startswith("train_paired")) == (paired, paired)
        own, other = (
            int(name.split("/")[1][:-4]) for name in (sample["source"], sample["partner"] or sample["source"])
        )
        assert (sample["pixels"] == own + other).all() and sample["label"] == own % classes
        if paired:
            step = (other - own) % classes
            assert {"any": other != own, "other-class": step != 0, "next-class": step == 1}[partner]
            assert sample["partner"] not in damaged
            partners.setdefault(own, set()).add(other)
    assert len(partners) == 111 and np.mean([len(found) for found in partners.values()]) > 1.5


def test_both_images_of_a_pair_are_augmented_independently(tmp_path):
    source = numbered_arrays(tmp_path / "a.npz", 200)
    augpipe.materialize(
        source, tmp_path / "out", policy=Policy(((Step("Invert", 0.5),),)), copies=1, pairing=1, patch=0.5
    )
    samples = read_samples(tmp_path / "out")
    seen = Counter((sample["ops"], sample["partner_ops"]) for sample in samples)
    assert all(30 < seen[own, other] < 70 for own in ("", "Invert") for other in ("", "Invert"))
    for sample in samples:
        own, other = (255 * bool(sample[ops]) for ops in ("ops", "partner_ops"))
        assert sorted(sample["pixels"][..., 2].ravel()) == sorted([own] * 48 + [(own + other + 1) // 2] * 16)


def test_the_samplepairing_op_blends_in_the_recorded_image(tmp_path):
    policy = Policy(((Step("SamplePairing", 1, 0.25),),))
    augpipe.materialize(numbered_arrays(tmp_path / "a.npz", 99), tmp_path / "out", policy=policy, copies=2)
    for sample in read_samples(tmp_path / "out"):
        own, other = (int(sample[name].split("/")[1]) for name in ("source", "partner"))
        assert own != other and sample["pixels"][0, 0, 0] == int(0.75 * own + 0.25 * other)


def test_held_out_splits_are_plain_ordered_and_numbered_alike(photos, tmp_path):
    held_out = write_tree(
        tmp_path / "held out",
        {f"{CLASSES[1 + n % 2]}/{n}.jpg": encoded(picture(100 + n, 60, 70 + n)) for n in range(9)},
    )
    augpipe.materialize(photos, tmp_path / "out", copies=2, size=32)
    before = fingerprint(tmp_path / "out")
    assert augpipe.materialize(photos, tmp_path / "out", copies=2, size=32, validation=held_out).images == 9
    assert all(
        fingerprint(tmp_path / "out")[name] == digest for name, digest in before.items() if name.endswith(".tar")
    )
    samples = read_samples(tmp_path / "out", "validation-*.tar")
    assert [sample["source"] for sample in samples] == sorted(
        str(path.relative_to(held_out)) for path in held_out.glob("*/*")
    )
    for sample in samples:
        image = Image.open(held_out / sample["source"])
        side = round(min(image.size) * 0.875)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        expected = image.crop((left, top, left + side, top + side)).resize((32, 32), Image.Resampling.BILINEAR)
        assert difference(sample["pixels"], expected).max() <= 1
        assert CLASSES[sample["label"]] == sample["source"].split("/")[0]
    assert augpipe.verify(tmp_path / "out", decode=True).ok and "validation" in (tmp_path / "out/README.md").read_text()


def test_captions_metadata_and_awkward_names_are_carried(tmp_path):
    name, image = 'é "\\\n字', encoded(picture(0))
    files = {
        f"{name}.jpg": image,
        f"{name}.txt": "un café",
        f"{name}.json": '{"w": 1}',
        os.fsdecode(b"\xff.jpg"): image,
    }
    augpipe.materialize(write_tree(tmp_path / "in", files), tmp_path / "out", copies=1)
    found = {s["source"]: (s["txt"].decode(), s["metadata"], s["cls"]) for s in read_samples(tmp_path / "out")}
    assert found == {f"{name}.jpg": ("un café", '{"w": 1}', b"-1"), "\\xff.jpg": ("", "", b"-1")}


def test_the_failure_budget_stops_a_job_and_keeps_its_work(tmp_path):
    source = write_tree(class_folders(tmp_path / "in", 60), {f"ant/bad{n}.jpg": b"x" for n in range(15)})
    with pytest.raises(AugpipeError, match=r"(?s)more than the 10 allowed.*ant/bad.*--max-rejects"):
        augpipe.materialize(source, tmp_path / "out", copies=1, size=32)
    result = augpipe.materialize(source, tmp_path / "out", copies=1, size=32, max_rejects=15)
    assert (result.samples, result.rejects) == (60, 15) and 0 < result.images < 60


def test_a_job_too_large_for_the_disk_is_refused_before_it_starts(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.storage.folder.Folder.free_bytes", lambda self: 10_000)
    with pytest.raises(AugpipeError, match=r"needs about .* 10 kB free"):
        augpipe.materialize(photos, tmp_path)
    monkeypatch.undo()
    assert augpipe.materialize(photos, tmp_path, copies=1, size=16).complete


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copies": 0}, "--copies is 0"),
        ({"copeis": 2}, "Did you mean copies"),
        ({"copies": True}, "takes a value"),
        ({"size": "big"}, "224x320"),
        ({"crop": "middle"}, "'random', 'center'"),
        ({"pairing": 0.01}, "rounds to none"),
        ({"validation": 20}, "between 0 and 1"),
        ({"validation": "0.5", "test": "50%"}, "nothing to train on"),
        ({"balance": True, "target": "number"}, "one class for each image"),
        ({"patch": 0.5}, "only with --pairing"),
        ({"size": 32, "quality": 80}, "stored as PNG"),
        ({"ray_address": "127.0.0.1:1"}, "--executor ray"),
        ({"shards": 61}, "60 samples"),
        ({"rank": 2, "world_size": 2}, "--rank"),
        ({"policy": "randaugmnt"}, "Did you mean randaugment"),
    ],
)
def test_bad_options_say_what_is_wrong(photos, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        augpipe.materialize(photos, tmp_path, **options)


@pytest.mark.parametrize(("name", "count"), [("photos", 240), ("flowers", 300), ("cifar10/train.npz", 4000)])
def test_real_datasets_read_back_with_their_labels(data, tmp_path, name, count):
    import webdataset

    augpipe.materialize(data / name, tmp_path, copies=2)
    classes, arrays = json.loads((tmp_path / "manifest.json").read_text())["classes"], name.endswith("npz")
    truth = np.load(data / name)["labels"] if arrays else None
    samples = list(
        webdataset.WebDataset(sorted(map(str, tmp_path.glob("*.tar"))), shardshuffle=False)
        .decode("rgb8")
        .to_tuple("cls", "json")
    )
    assert len(samples) == 2 * count
    for label, record in samples:
        folder, last = record["source"].split("/")
        assert label == (truth[int(last)] if arrays else classes.index(folder))
