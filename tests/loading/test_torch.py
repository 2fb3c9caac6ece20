"""The PyTorch datasets in plain loops."""

import copy
from itertools import islice

import numpy as np
import pytest
from loading.support import PHASES, copies_in, numbers

import augpipe
from augpipe import Schedule, UsageError

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader, DistributedSampler, Subset  # noqa: E402

from augpipe.loading.pytorch import TorchDataset, TorchMapDataset  # noqa: E402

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
