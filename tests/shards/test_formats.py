"""Stored datasets that every later version must open. Never write these fixtures again."""

import numpy as np
import pytest
from helpers import ROOT, read_samples

import augpipe
from augpipe.shards.manifest import Manifest
from augpipe.shards.tables import PartnerLabels
from augpipe.storage import open_store

AS_STREAMED = {
    "format-1": lambda label: label,
    "format-2/labels": lambda labels: [n in labels for n in range(3)],
    "format-2/number": lambda number: np.float32(number),
}


@pytest.mark.parametrize("name", AS_STREAMED)
def test_a_stored_dataset_opens_whole(name):
    stored = ROOT / "tests/shards" / name
    assert augpipe.verify(stored, decode=True).ok
    assert augpipe.inspect(stored)["ops"]["Rotate"]["expected"] == 0.5
    ((images, labels),) = augpipe.stream(stored, epochs=2, shuffle=False, device="cpu")
    samples = read_samples(stored, "train-*.tar")
    assert np.array_equal(images, [sample["pixels"] for sample in samples])
    assert np.array_equal(np.ravel(labels), np.ravel([AS_STREAMED[name](sample["label"]) for sample in samples]))


def test_partners_labels_are_found_where_no_table_has_them():
    manifest = Manifest.read(store := open_store(stored := ROOT / "tests/shards/format-1"))
    folders = [sample["partner"].partition("/")[0] for sample in read_samples(stored, "train_paired-*.tar")]
    assert [manifest.classes[n] for n in PartnerLabels(store, manifest)(manifest.shards[1])] == folders
