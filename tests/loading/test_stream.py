import os
import shutil

import numpy as np
import pytest
from helpers import ROOT, decoded, picture, read_samples
from hypothesis import given
from hypothesis import strategies as st
from loading.support import COUNT, copies_in, numbers, on_host
from PIL import Image, ImageOps

import augpipe
from augpipe import AugpipeError, Loader, Policy, Schedule, UsageError
from augpipe.dali.decoder import Decoder
from augpipe.loading.buffers import BufferPool
from augpipe.loading.order import batch_bounds, epoch_order
from augpipe.options.stream import StreamOptions
from augpipe.policy import Step
from augpipe.policy.randomness import key

INVERT = Policy(((Step("Invert", 1.0),),))


def test_an_epoch_is_every_sample_once_reshuffled(plain, device):
    epoch = augpipe.stream(plain, epoch=0, batch_size=10, device=device)
    assert len(epoch) == 11
    batches = [on_host(batch) for batch in epoch]
    assert [(array.shape, array.dtype) for array in batches[0]] == [((10, 8, 8, 3), np.uint8), ((10,), np.int64)]
    assert sorted(order := numbers(batches)) == list(range(COUNT))
    assert np.concatenate([labels for _, labels in batches]).tolist() == [number % 5 for number in order]
    assert order == numbers(augpipe.stream(plain, 0)) != numbers(augpipe.stream(plain, 2))
    assert numbers(augpipe.stream(plain, split="validation")) == list(range(COUNT, COUNT + 20))


def test_epochs_follow_the_three_phases_and_take_copies_in_turn(paired):
    loader = Loader(paired, epochs=10, schedule=Schedule(warmup=1, finetune=3, paired=2, plain=1))
    assert [copies_in(loader.epoch(epoch), paired)[0] for epoch in range(10)] == [0, 2, 3, 1, 4, 2, 0, 1, 0, 1]
    with pytest.raises(UsageError, match="give epochs="):
        augpipe.stream(paired)


def test_phases_can_be_counted_in_images(paired):
    loader = Loader(paired, epochs=2, batch_size=10, schedule=Schedule(20, 30, paired=30, plain=10, unit="images"))
    assert copies_in([*loader.epoch(0), *loader.epoch(1)], paired) == [0, 0, 2, 2, 2, 0, 3, 3, 3, 1, 1, 1]


@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=5),
    st.integers(1, 9),
    st.integers(1, 4),
    st.integers(1, 20),
    st.integers(1, 400),
)
def test_ranks_and_workers_get_equal_batches_with_least_padding(counts, ranks, workers, batch_size, window):
    total = sum(counts)
    bounds = batch_bounds(total, ranks, workers, batch_size, False)
    assert (len(bounds) - 1) % workers == 0 and 0 < np.diff(bounds).min() <= np.diff(bounds).max() <= batch_size
    assert 0 <= bounds[-1] * ranks - total < ranks * workers
    shares = [
        epoch_order(rank * bounds[-1] + np.arange(bounds[-1]), np.array(counts), window, key(0))
        for rank in range(ranks)
    ]
    assert sorted(np.concatenate(shares)[:total]) == list(range(total))


def test_more_readers_than_shards(plain):
    places = [{"rank": rank, "worker": worker} for rank in range(5) for worker in range(2)]
    epochs = [list(augpipe.stream(plain, batch_size=4, world_size=5, num_workers=2, **place)) for place in places]
    seen = [number for epoch in epochs for number in numbers(epoch)]
    assert {len(epoch) for epoch in epochs} == {3} and set(seen) == set(range(COUNT)) and len(seen) == 105


def test_resuming_mid_epoch_continues_exactly(paired):
    options = {"epoch": 3, "epochs": 9, "batch_size": 7, "crop": "pad", "flip": True}
    whole = augpipe.stream(paired, **options)
    next(whole), next(whole)
    for rest, resumed in zip(augpipe.stream(paired, start=whole.position, **options), whole, strict=True):
        assert np.array_equal(rest[0], resumed[0])


def test_online_crop_flip_and_normalisation(paired):
    def images(**options):
        return next(augpipe.stream(paired, stored_copy=0, shuffle=False, **options))[0]

    stored, moves = images(), set()
    for before, after in zip(np.pad(stored, ((0, 0), (2, 2), (2, 2), (0, 0))), images(crop="pad", flip=True)):
        views = {
            (y, x, step): before[y : y + 16, x : x + 16][:, ::step]
            for y in range(5)
            for x in range(5)
            for step in (1, -1)
        }
        moves.add(next(move for move, view in views.items() if np.array_equal(view, after)))
    assert len(moves) > 25 and images(crop="random", size=(10, 12)).shape == (60, 10, 12, 3)
    expected = (stored / 255 - (0.1, 0.2, 0.3)) / (0.5, 0.6, 0.7)
    assert np.allclose(images(mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7)), expected, atol=1e-5)
    assert np.allclose(
        images(mean=(0.1, 0.2, 0.3), std=(0.5, 0.6, 0.7), layout="NCHW"), expected.transpose(0, 3, 1, 2), atol=1e-5
    )


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "table", "manifest"])
def test_a_damaged_dataset_is_an_error_not_a_short_epoch(plain, tmp_path, damage):
    out = shutil.copytree(plain, tmp_path / "out")
    shard = min(out.glob("train-*.tar"))
    data = bytearray(shard.read_bytes())
    data[560] ^= 1
    {
        "flip": lambda: shard.write_bytes(data),
        "cut": lambda: os.truncate(shard, 3072),
        "remove": shard.unlink,
        "table": (out / "tables" / f"{shard.stem}.npy").unlink,
        "manifest": (out / "manifest.json").unlink,
    }[damage]()
    with pytest.raises(AugpipeError, match="materialize command again"):
        list(augpipe.stream(out))


@pytest.fixture(scope="module", params=["jpg", "png", "grey"])
def uncropped(request, tmp_path_factory):
    """Unaugmented shards, and their pixels as Pillow decodes them, in order."""
    out, grey = tmp_path_factory.mktemp(request.param), request.param == "grey"
    np.savez(out / "a.npz", images=[picture(n, 200, 301) for n in range(30)], labels=np.arange(30) % 2)
    format = "jpg" if grey else request.param
    augpipe.materialize(out / "a.npz", out / "out", policy=None, copies=1, shards=2, format=format, grey=grey)
    return out / "out", np.stack([decoded(sample[format]) for sample in read_samples(out / "out")])[..., : 3 - 2 * grey]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize("flip", [False, True])
def test_every_format_gives_pillows_pixels(uncropped, layout, floats, flip):
    out, expected = uncropped
    mean, std = (values[: expected.shape[3]] for values in ((0.1, 0.2, 0.3), (0.5, 0.6, 0.7)))
    options = {"mean": mean, "std": std} if floats else {}
    images, _ = next(augpipe.stream(out, shuffle=False, layout=layout, flip=flip, **options))
    assert images.dtype == (np.float32 if floats else np.uint8) and images.flags.c_contiguous
    images = images.transpose(0, 2, 3, 1) if layout == "NCHW" else images
    expected = (expected / 255 - mean) / std if floats else expected
    straight, mirrored = (
        np.abs(images - view.astype(float)).max((1, 2, 3)) < 1e-5 for view in (expected, expected[:, :, ::-1])
    )
    assert (straight ^ mirrored).all() and (8 < mirrored.sum() < 22 if flip else straight.all())


@pytest.mark.gpu
def test_the_gpu_gives_the_cpus_batches(paired):
    options = {"epoch": 2, "epochs": 5, "flip": True, "mean": 0.5, "std": 0.2, "layout": "NCHW", "details": True}
    cpu, gpu = (next(augpipe.stream(paired, device=device, **options)) for device in ("cpu", "gpu"))
    images, labels, partner_labels = on_host([*gpu[:2], gpu[2]["partner_labels"]])
    assert np.allclose(images, cpu[0], atol=1e-5) and np.array_equal(labels, cpu[1])
    assert np.array_equal(partner_labels, cpu[2]["partner_labels"])


@pytest.mark.gpu
def test_a_batch_that_the_gpu_cannot_decode_at_once_is_decoded_in_halves(plain, monkeypatch):
    sizes, decode = [], Decoder.decode

    def cramped(self, files):
        sizes.append(len(files))
        if len(files) > 30:
            raise MemoryError
        return decode(self, files)

    monkeypatch.setattr(Decoder, "decode", cramped)
    assert sorted(numbers(map(on_host, augpipe.stream(plain, device="gpu")))) == list(range(COUNT))
    assert sizes == [103, 51, 25, 25, 25, 25, 3]


def test_fill_and_crop_scale_apply_to_stored_images(plain, paired):
    padded, _ = next(augpipe.stream(plain, crop="pad", fill="blue"))
    assert set(np.unique(padded[..., 2])) == {0, 255}
    whole, zoomed = (next(augpipe.stream(paired, stored_copy=0, crop_scale=scale))[0] for scale in ("1:1", "0.1:0.2"))
    assert np.array_equal(whole, next(augpipe.stream(paired, stored_copy=0))[0]) and not np.array_equal(whole, zoomed)


def test_auto_says_what_it_chose(plain, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Loader(plain, device="auto").device == "cpu" and "chose the CPU" in caplog.text


@pytest.mark.parametrize(("crop", "fixed"), [("random", "center"), ("pad", "none"), ("none", "none")])
def test_validation_gets_nothing_random(photos, tmp_path, crop, fixed):
    np.savez(tmp_path / "held.npz", images=[picture(100 + n) for n in range(9)], labels=["ant", "bee", "cat"] * 3)
    augpipe.materialize(photos, tmp_path / "out", policy=None, copies=1, size=16, validation=tmp_path / "held.npz")
    loader = Loader(tmp_path / "out", split="val", crop=crop, flip=True, policy=INVERT)
    expected = next(augpipe.stream(tmp_path / "out", split="val", crop=fixed))[0]
    assert all(np.array_equal(next(loader.epoch(epoch))[0], expected) for epoch in range(2))


def test_a_policy_on_stored_images_reads_one_copy_and_never_augments_twice(plain, paired):
    stored, inverted = (next(augpipe.stream(plain, 1, policy=policy)) for policy in (None, INVERT))
    assert len(inverted[1]) == Loader(plain, policy=INVERT).samples == COUNT
    assert np.array_equal(inverted[0], [ImageOps.invert(Image.fromarray(image)) for image in stored[0]])
    with pytest.raises(UsageError, match="a second time"):
        Loader(paired, policy=INVERT, epochs=5)


@pytest.mark.parametrize("epoch", [0, 2])
def test_details_name_each_sample_and_its_partner(paired, epoch):
    stored = read_samples(paired)
    by_pixels, label_of = {s["pixels"].tobytes(): s for s in stored}, {s["source"]: s["label"] for s in stored}
    for images, labels, details in augpipe.stream(paired, epoch, epochs=5, batch_size=16, details=True):
        samples = [by_pixels[image.tobytes()] for image in images]
        assert details["names"] == [s["source"] for s in samples] and labels.tolist() == [s["label"] for s in samples]
        assert details["partner_names"] == [s["partner"] for s in samples] and all(details["partner_names"]) == bool(
            epoch
        )
        assert details["partner_labels"].tolist() == [label_of[s["partner"] or s["source"]] for s in samples]


def test_details_of_a_dataset_that_the_first_release_wrote():
    out = ROOT / "tests/shards/format-1"
    stored = read_samples(out, "train_paired*.tar")
    label_of = {sample["source"]: sample["label"] for sample in stored}
    _, _, details = next(augpipe.stream(out, split="train_paired", shuffle=False, details=True))
    assert details["names"] == [sample["source"] for sample in stored]
    assert details["partner_labels"].tolist() == [label_of[sample["partner"]] for sample in stored]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partner": "other-class"}, "partner: only for streaming from a source"),
        ({"pairing": True, "include": "*.jpg"}, "include, pairing: only for"),
        ({"levels": "0:4095", "policy": "none"}, "levels: only for"),
        ({"schedule": Schedule(warmup=2)}, "schedule has no effect"),
        ({"fill": "white"}, "fill has no effect"),
        ({"pairing": 2}, "a share from 0 to 1"),
        ({"rank": 2, "world_size": 2}, "rank must be less"),
        ({"mean": (0.5, 0.5)}, "one for each of 3 channels"),
        ({"split": "test"}, "It has: train, validation"),
    ],
)
def test_an_option_that_does_not_apply_is_an_error(plain, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(plain, **options)


def test_a_batchs_memory_is_reused_only_after_its_last_view_has_gone():
    pool, shape = BufferPool(), ((1024, 1024), np.dtype(np.uint8))
    row = np.from_dlpack(pool.empty(*shape)[0])
    address = row.ctypes.data
    assert pool.empty(*shape).ctypes.data != address
    del row
    assert pool.empty(*shape).ctypes.data == address


def test_every_option_is_described():
    assert all(field.description for field in StreamOptions.model_fields.values())
