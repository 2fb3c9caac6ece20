"""The PyTorch datasets in plain loops."""

import copy
import json
import multiprocessing
import pickle
import time
from itertools import islice
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from helpers import wait_for
from loading.support import COUNT, PHASES, copies_in, numbers, python

import augpipe
from augpipe import Schedule, UsageError

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader, DistributedSampler, Subset  # noqa: E402

from augpipe import TorchDataset, TorchMapDataset  # noqa: E402
from augpipe.loading.pytorch.passes import Passes  # noqa: E402
from augpipe.loading.pytorch.sharing import SharedBuffer, WorkerBatch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
WORKERS = {
    "none": {},
    "one": {"num_workers": 1},
    "three": {"num_workers": 3},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


def as_pair(samples):
    return tuple(torch.utils.data.default_collate(samples).values())


def loader_of(kind, out, batch_size=4, **settings):
    if kind == "batches":
        return DataLoader(TorchDataset(out, epochs=6, batch_size=batch_size), batch_size=None, **settings)
    dataset = TorchMapDataset(out, epochs=6, mean=None, layout="NHWC")
    return DataLoader(dataset, batch_size, shuffle=True, collate_fn=as_pair, **settings)


def copy_of(batches, out):
    (only,) = set(copies_in(batches, out))
    return only


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("kind", ["batches", "samples"])
def test_each_pass_is_the_next_epoch_and_a_peek_is_none(paired, kind, workers):
    loader, copies = loader_of(kind, paired, **WORKERS[workers]), []
    for epoch in range(7):
        torch.manual_seed(0)  # so that the workers' seeds do not tell passes apart
        if epoch in (0, 3):
            assert copy_of(islice(loader, 1 + bool(epoch)), paired) == PHASES[epoch]
        batches = list(islice(loader, 6 if epoch == 2 else len(loader)))  # like Lightning, it never asks past the end
        assert len({image.numpy().tobytes() for images, _ in batches for image in images}) == (24 if epoch == 2 else 60)
        copies.append(copy_of(batches, paired))
    assert copies == [*PHASES, 0]  # past the training's length, it stays plain


@pytest.mark.parametrize("workers", ["none", "persistent"])
@pytest.mark.parametrize("batch_size", [15, 35, 60])
@pytest.mark.parametrize("kind", ["batches", "samples"])
def test_an_epoch_no_longer_than_a_peek_still_counts(paired, kind, batch_size, workers):
    loader = loader_of(kind, paired, batch_size, **WORKERS[workers])
    assert [copy_of(loader, paired) for _ in range(3)] == PHASES[:3]


def test_a_peek_whose_workers_prefetch_the_whole_epoch_is_still_a_peek(paired):
    loader = loader_of("batches", paired, 15, **WORKERS["persistent"])
    next(iter(loader))
    assert [copy_of(loader, paired) for _ in range(2)] == PHASES[:2]


@pytest.mark.parametrize("kind", ["batches", "samples"])
def test_deep_prefetching_does_not_turn_a_peek_into_an_epoch(paired, kind):
    loader = loader_of(kind, paired, num_workers=2, prefetch_factor=5)
    peek = iter(loader)
    next(peek), time.sleep(0.5)  # lets the workers load all that they were asked for
    assert copy_of(loader, paired) == PHASES[0]


def test_a_worker_that_starts_after_the_pass_was_counted_joins_it(paired):
    dataset = TorchDataset(paired, epochs=6, batch_size=20)

    def first_comes_late(worker):
        if worker == 0:
            wait_for(lambda: dataset._passes.row["epoch"] == 1)

    # Of three batches, worker 2 has the last. It counts the pass when it is asked for one more.
    loader = DataLoader(dataset, None, num_workers=3, worker_init_fn=first_comes_late)
    assert copy_of(loader, paired) == PHASES[0] and copy_of(dataset, paired) == PHASES[1]


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_workers_change_nothing_and_follow_set_epoch(plain, context):
    dataset = TorchDataset(plain, batch_size=8)
    next(iter(dataset))  # so that the fork has threads and a DALI pipeline to leave behind
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": context} if context else {}
    loader = DataLoader(dataset, batch_size=None, **workers)
    for told, epoch, start in (True, 0, 0), (True, 0, 0), (True, 4, 3), (False, 5, 0):
        if told:
            dataset.set_epoch(epoch, start)
        assert len(loader) == 13 - start
        assert numbers(loader) == numbers(augpipe.stream(plain, epoch, start=start, batch_size=8))


def test_a_copy_of_a_dataset_counts_its_own_passes(paired):
    dataset = TorchDataset(paired, epochs=6, batch_size=4)
    list(dataset)
    other = DataLoader(copy.deepcopy(dataset), batch_size=None, num_workers=1)
    assert [copy_of(loader, paired) for loader in (other, other, dataset)] == [PHASES[1], PHASES[2], PHASES[1]]


@pytest.mark.parametrize("workers", ["none", "persistent"])
def test_memory_is_never_reused_while_any_view_of_it_is_held(plain, workers):
    options = {"batch_size": 2, "size": 256, "mean": [0]}  # large enough to be pooled
    expected = [images[:, 0, 0].copy() for images, _ in augpipe.stream(plain, 0, **options)]
    dataset = TorchDataset(plain, **options)
    loader = DataLoader(dataset, batch_size=None, **WORKERS[workers])
    for keep_every in 1, 7:
        dataset.set_epoch(0)
        kept = {}
        for number, (images, _) in enumerate(loader):
            assert type(images) is torch.Tensor and np.array_equal(images[:, 0, 0], expected[number])
            if number % keep_every == 0:
                kept[number] = images[:, 0, 0].numpy()
        assert all(np.array_equal(view, expected[number]) for number, view in kept.items())


def test_a_workers_buffer_is_free_once_both_sides_have_let_go():
    buffer = SharedBuffer(64)
    batch = torch.from_dlpack(buffer.lend((4, 4), np.dtype(np.float32))).as_subclass(WorkerBatch).fill_(7)
    whole, rows, turned = pickle.loads(ForkingPickler.dumps([batch, batch[2:], batch.t()]))
    del batch
    column = whole[:, 1]
    del whole
    assert not buffer.is_free() and column.tolist() == [7] * 4
    del column
    assert buffer.is_free()
    buffer.lend((4, 4), np.dtype(np.float32))[:] = 0
    assert (rows == 7).all() and (turned == 7).all()  # what a collate function derives from a batch is copied


def test_a_sample_is_what_to_tensor_would_give(paired):
    images, labels, details = next(augpipe.stream(paired, 1, epochs=6, shuffle=False, details=True))
    dataset = TorchMapDataset(paired, epochs=6, details=True)
    dataset.set_epoch(1)
    batch = next(iter(DataLoader(dataset, 60)))
    assert np.allclose(batch["pixel_values"], images.transpose(0, 3, 1, 2) / 255) and batch["names"] == details["names"]
    assert np.array_equal(batch["labels"], labels) and np.array_equal(
        batch["partner_labels"], details["partner_labels"]
    )
    assert torch.equal(dataset[-1]["pixel_values"], batch["pixel_values"][59]) and len(list(dataset)) == 60


def test_a_distributed_samplers_epoch_is_followed(paired):
    dataset = TorchMapDataset(paired, epochs=6, mean=None, layout="NHWC")
    loader = DataLoader(dataset, 15, sampler=DistributedSampler(dataset, 2, 1), collate_fn=as_pair)
    assert [copy_of(loader, paired) for _ in range(2)] == PHASES[:2]
    loader.sampler.set_epoch(5)
    assert copy_of(loader, paired) == PHASES[5]


def test_wrong_combinations_are_errors(paired):
    with pytest.raises(UsageError, match="batch_size=None"):
        next(iter(DataLoader(TorchDataset(paired, epochs=6), batch_size=8)))
    with pytest.raises(UsageError, match="batch_size, rank: with TorchMapDataset"):
        TorchMapDataset(paired, epochs=6, batch_size=8, rank=0)
    with pytest.raises(UsageError, match="count the schedule in epochs"):
        TorchMapDataset(paired, epochs=6, schedule=Schedule(unit="images"))
    subset = Subset(TorchMapDataset(paired, epochs=6, mean=None, layout="NHWC"), range(9))
    with pytest.raises(UsageError, match="set_epoch"):
        next(iter(DataLoader(subset, 3)))
    subset.dataset.set_epoch(2)
    assert copy_of(DataLoader(subset, 3, collate_fn=as_pair), paired) == PHASES[2]


@pytest.mark.gpu
def test_gpu_batches_are_for_the_training_process(plain):
    dataset = TorchDataset(plain, batch_size=50, device="gpu")
    assert numbers([(images.cpu(), labels) for images, labels in dataset]) == numbers(augpipe.stream(plain))
    with pytest.raises(UsageError, match="num_workers=0"):
        next(iter(DataLoader(dataset, batch_size=None, num_workers=1)))


DDP = """
import json, sys, torch, augpipe
dataset, seen = augpipe.TorchDataset(sys.argv[1], batch_size=17, num_workers=2), []
dataset.set_epoch(3)  # like the dataset itself, before there is a process group
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(192, 5))
for images, labels in torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2):
    torch.nn.functional.cross_entropy(model(images.flatten(1).float()), labels).backward()
    seen.append(images[:, 0, 0, 0].tolist())
json.dump(seen, open(f"{torch.distributed.get_rank()}.json", "w"))
torch.distributed.destroy_process_group()
"""


def test_ddp_takes_the_rank_when_the_pass_starts(plain, tmp_path):
    (tmp_path / "ddp.py").write_text(DDP)
    python("ddp.py", plain, processes=2, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert list(map(len, first)) == list(map(len, second)) == [17, 17, 9, 9]
    assert [number for batch in first + second for number in batch][:COUNT] == numbers(augpipe.stream(plain, 3))


def test_ranks_forked_from_one_parent_count_their_own_passes(paired, monkeypatch):
    dataset, context = TorchDataset(paired, epochs=6, batch_size=5), multiprocessing.get_context("fork")
    results = context.Queue()

    def train(rank):
        monkeypatch.setattr(Passes, "place", (rank, 2))
        results.put([copy_of(dataset, paired) for _ in range(2)])

    for rank in range(2):
        context.Process(target=train, args=[rank], daemon=True).start()
        assert results.get(timeout=60) == PHASES[:2]


def reversed_rows(samples):
    return torch.utils.data.default_collate(samples[::-1])["pixel_values"].flip(0)


def usual_rows(samples):
    return torch.utils.data.default_collate(samples)["pixel_values"]


def single_rows(samples):
    return [sample["pixel_values"] for sample in samples]


@pytest.mark.parametrize("collate", [usual_rows, reversed_rows, single_rows])
def test_a_workers_samples_arrive_intact_however_they_are_collated(paired, collate):
    dataset = TorchMapDataset(paired, epochs=6, stored_copy=0, size=160)  # large enough for shared buffers
    kept = list(DataLoader(dataset, 4, num_workers=1, collate_fn=collate))
    assert {type(batch[0]) for batch in kept} == {torch.Tensor}
    expected = torch.cat(list(DataLoader(dataset, 4, collate_fn=usual_rows)))
    assert torch.equal(torch.stack([row for batch in kept for row in batch]), expected)
