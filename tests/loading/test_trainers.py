"""The real trainers. One launch does all the runs, since importing them takes longer than training."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from loading.support import PHASES, by_checksum, python

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["lightning", "accelerate", "transformers"])), reason="needs the trainers"
)


@pytest.fixture(scope="module", params=[2, 1], ids=["two processes", "one process"])
def ranks(request, paired, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    python(Path(__file__).with_name("train_with_trainers.py"), paired, processes=request.param, cwd=folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]


def epochs_of(run, ranks, paired):
    """For each epoch, the stored samples that all ranks were given."""
    stored, epochs = by_checksum(paired), {}
    for rank in ranks:
        for epoch, checksums in rank[run]:
            epochs.setdefault(epoch, []).extend(stored[checksum] for checksum in checksums)
    return epochs


def summary(epochs):
    """For each epoch: its copies, how many samples, and how many different ones."""
    return {n: ({s["copy"] for s in seen}, len(seen), len({s["source"] for s in seen})) for n, seen in epochs.items()}


@pytest.mark.parametrize(
    "run", ["lightning", "lightning workers", "lightning samples", "accelerate", "accelerate workers", "trainer"]
)
def test_every_sample_once_an_epoch_from_each_phases_copy(ranks, paired, run):
    assert summary(epochs_of(run, ranks, paired)) == {epoch: ({copy}, 60, 60) for epoch, copy in enumerate(PHASES)}


def test_epochs_that_lightning_cuts_short_still_advance(ranks, paired):
    expected = {epoch: ({copy}, 20, 20) for epoch, copy in enumerate(PHASES)}
    assert summary(epochs_of("lightning short", ranks, paired)) == expected


@pytest.mark.parametrize(
    ("resumed", "whole"),
    [
        ("lightning from 12", "lightning"),
        ("lightning from 14", "lightning"),
        ("lightning direct from 16", "lightning"),
        ("lightning from 18", "lightning"),
        ("lightning direct from 24", "lightning"),
        ("accelerate from 14", "accelerate workers"),
        ("trainer from 14", "trainer"),
    ],
)
def test_a_resumed_training_gets_the_batches_that_it_would_have_had(ranks, resumed, whole):
    step = int(resumed.split()[-1])
    assert all(rank[resumed] == rank[whole][step:] for rank in ranks)


def test_lightning_resumes_single_samples_in_the_right_phase(ranks, paired):
    expected = {epoch: ({PHASES[epoch]}, 60, 60) for epoch in (3, 4, 5)}
    assert summary(epochs_of("lightning samples from 18", ranks, paired)) == expected


def test_batches_are_neither_sharded_nor_batched_twice(ranks, paired):
    assert all("use augpipe.torchmapdataset" in rank["trainer batches"].lower() for rank in ranks)
    for run in "accelerate batches, dispatch True", "accelerate batches, dispatch False":
        if len(ranks) > 1:
            assert all("would divide that again" in rank[run] for rank in ranks)
        else:
            assert summary(epochs_of(run, ranks, paired)) == {0: ({0}, 60, 60)}
