import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, class_folders, numbered_arrays, numbers_in, read_samples, write_tree
from hypothesis import given
from hypothesis import strategies as st

import augpipe
from augpipe import AugpipeError, Loader, Policy, Schedule, UsageError
from augpipe.loading.order import batch_bounds, epoch_order
from augpipe.policy import Step
from augpipe.policy.randomness import key

COUNT = 103


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return numbered_arrays(tmp_path_factory.mktemp("numbered") / "a.npz", COUNT)


@pytest.fixture(scope="module")
def plain(source):
    augpipe.materialize(source, source.with_name("plain"), policy=None, copies=2, shards=2, validation=source)
    return source.with_name("plain")


@pytest.fixture(scope="module")
def paired(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("paired")
    augpipe.materialize(photos, out, copies=5, pairing=0.6, size=16)
    return out


def numbers(batches):
    return [number for images, _ in batches for number in numbers_in(images)]


def copies_in(batches, out):
    copy_of = {sample["pixels"].tobytes(): sample["copy"] for sample in read_samples(out)}
    return [{copy_of[image.tobytes()] for image in images}.pop() for images, _ in batches]


def test_an_epoch_is_every_sample_once_reshuffled(plain, device):
    epoch = augpipe.stream(plain, epoch=0, batch_size=10, device=device)
    assert len(epoch) == 11
    batches = [[np.from_dlpack(array, device="cpu") for array in batch] for batch in epoch]
    assert [(array.shape, array.dtype) for array in batches[0]] == [((10, 8, 8, 3), np.uint8), ((10,), np.int64)]
    assert sorted(order := numbers(batches)) == list(range(COUNT))
    assert np.concatenate([labels for _, labels in batches]).tolist() == [number % 5 for number in order]
    assert order == numbers(augpipe.stream(plain, 0)) != numbers(augpipe.stream(plain, 2))
    assert numbers(augpipe.stream(plain, split="validation")) == list(range(COUNT))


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


def test_streaming_from_a_source_gives_the_copy_that_would_be_stored(photos, tmp_path):
    options = {"policy": "randaugment", "size": 24, "flip": True}
    augpipe.materialize(photos, tmp_path, copies=3, **options)
    online = [
        (image.tobytes(), label)
        for batch in augpipe.stream(photos, 2, batch_size=16, **options)
        for image, label in zip(*batch)
    ]
    assert sorted(online) == sorted((s["pixels"].tobytes(), s["label"]) for s in read_samples(tmp_path, "*-c02-*.tar"))


def test_online_pairing_follows_the_schedule(source):
    loader = Loader(source, policy=Policy(((Step("Invert", 0),),)), pairing=True, epochs=5, batch_size=32)
    assert [sorted(numbers(loader.epoch(epoch))) != list(range(COUNT)) for epoch in range(5)] == [
        False,
        True,
        True,
        True,
        False,
    ]


def test_online_batches_stay_full_despite_bad_files(tmp_path, caplog):
    source = write_tree(class_folders(tmp_path, 18), {"ant/bad.jpg": "x", "bee/bad.jpg": "x"})
    assert [images.shape for images, _ in augpipe.stream(source, policy="none", size=8, batch_size=10)] == [
        (10, 8, 8, 3)
    ] * 2
    assert "ant/bad.jpg" in caplog.text


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_torch_workers_change_nothing_and_follow_set_epoch(plain, context):
    torch = pytest.importorskip("torch")
    dataset = augpipe.TorchDataset(plain, batch_size=8)
    next(iter(dataset))  # so that the fork has threads and a graph to leave behind
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": context} if context else {}
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, **workers)
    for epoch, start in (0, 0), (1, 0), (1, 3):
        dataset.set_epoch(epoch, start)
        assert len(loader) == 13 - start
        assert numbers(loader) == numbers(augpipe.stream(plain, epoch, start=start, batch_size=8))


DDP = """
import json, sys, torch, augpipe
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(192, 5))
dataset, seen = augpipe.TorchDataset(sys.argv[1], batch_size=17, num_workers=2), []
for images, labels in torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2):
    torch.nn.functional.cross_entropy(model(images.flatten(1).float()), labels).backward()
    seen.append(images[:, 0, 0, 0].tolist())
json.dump(seen, open(f"{torch.distributed.get_rank()}.json", "w"))
torch.distributed.destroy_process_group()
"""


def torchrun(*args, cwd=None):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [*command, *args], cwd=cwd, env=environment, capture_output=True, text=True, check=True, timeout=300
    )


def test_ddp_with_two_processes(plain, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "ddp.py").write_text(DDP)
    torchrun("ddp.py", plain, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert list(map(len, first)) == list(map(len, second)) == [17, 17, 9, 9]
    assert {number for batch in first + second for number in batch} == set(range(COUNT))


@pytest.mark.parametrize(
    ("script", "module"), [("pytorch", "torch"), ("ddp", "torch"), ("jax", "jax"), ("tensorflow", "tensorflow")]
)
def test_the_training_examples_learn(tmp_path, script, module):
    if subprocess.run([sys.executable, "-c", f"import importlib.util as u; assert u.find_spec({module!r})"]).returncode:
        pytest.skip(f"needs {module}")
    labels = np.arange(1500) % 3
    np.savez(
        tmp_path / "a.npz",
        images=np.broadcast_to(np.eye(3, dtype=np.uint8)[labels][:, None, None] * 255, (1500, 16, 16, 3)),
        labels=labels,
    )
    augpipe.materialize(tmp_path / "a.npz", tmp_path / "out", policy=None, copies=2, pairing=0.5)
    args = [ROOT / f"examples/train_{'pytorch' if script == 'ddp' else script}.py", tmp_path / "out", "6"]
    done = (
        torchrun(*args)
        if script == "ddp"
        else subprocess.run([sys.executable, *args], capture_output=True, text=True, check=True)
    )
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("epoch")]
    assert len(losses) == 6 and losses[-1] < 0.7 * losses[0]
