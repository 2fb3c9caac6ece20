import numpy as np
import pytest
from helpers import numbers_in, read_samples
from loading.support import numbers

import augpipe
from augpipe import Loader, UsageError


def dataset(folder, labels, side=8, **options):
    """`labels` maps each image's number, which is also its colour, to its class."""
    folder.mkdir()
    colours = np.array([[number, 0, 0] for number in labels], np.uint8)[:, None, None]
    images = np.broadcast_to(colours, (len(labels), side, side, 3))
    np.savez(folder / "a.npz", images=images, labels=list(labels.values()))
    augpipe.materialize(folder / "a.npz", folder / "out", **{"policy": None, "copies": 1} | options)
    return folder / "out"


OLD = {number: ["cat", "dog"][number % 2] for number in range(20)}
NEW = {number: ["ant", "dog", "emu"][number % 3] for number in range(100, 113)}


def test_joined_datasets_are_shuffled_together_and_keep_the_first_ones_class_numbers(tmp_path):
    loader = Loader([dataset(tmp_path / "a", OLD, copies=2), dataset(tmp_path / "b", NEW)], batch_size=8, details=True)
    assert (loader.classes, loader.samples, len(loader)) == (["cat", "dog", "ant", "emu"], 33, 5)
    for epoch in range(2):
        seen = []
        for images, labels, details in loader.epoch(epoch):
            seen += (found := numbers_in(images))
            assert [loader.classes[label] for label in labels] == [(OLD | NEW)[number] for number in found]
            assert details["names"] == [f"a.npz/{number % 100}" for number in found]
            assert np.array_equal(details["partner_labels"], labels)
        assert sorted(seen) == [*OLD, *NEW] and np.count_nonzero(np.diff(np.array(seen) < 100)) > 5


def test_each_dataset_takes_its_own_copies_in_turn(photos, paired, tmp_path):
    augpipe.materialize(photos, tmp_path, copies=4, size=16, seed=1)
    stored = {
        s["pixels"].tobytes(): (n, s["copy"]) for n, out in enumerate([paired, tmp_path]) for s in read_samples(out)
    }
    loader = Loader([paired, tmp_path], epochs=5)
    copies = [sorted({stored[image.tobytes()] for image in next(loader.epoch(epoch))[0]}) for epoch in range(5)]
    assert copies == [[(0, a), (1, b)] for a, b in zip([0, 2, 3, 4, 1], [0, 1, 2, 3, 0])]


def test_datasets_of_other_sizes_and_formats_need_a_size(tmp_path):
    both = [dataset(tmp_path / "a", OLD), dataset(tmp_path / "b", dict.fromkeys([200, 240], "dog"), 16, format="jpg")]
    with pytest.raises(UsageError, match=r"8x8 and 16x16\. Give size="):
        Loader(both)
    images, _ = next(augpipe.stream(both, size=12))
    assert images.shape == (22, 12, 12, 3) and np.allclose(np.sort(images[:, 0, 0, 0]), [*OLD, 200, 240], atol=2)


def test_a_split_that_only_one_dataset_has_is_read_from_that_one(plain, tmp_path, caplog):
    both = [dataset(tmp_path / "a", OLD), plain]
    loader = Loader(both, split="validation")
    assert loader.classes == Loader(both).classes and "has no split 'validation'" in caplog.text
    assert numbers(loader.epoch(0)) == numbers(augpipe.stream(plain, split="validation"))
    assert next(loader.epoch(0))[1].tolist() == [2 + number % 5 for number in numbers(loader.epoch(0))]


def test_a_list_must_be_all_stored_datasets_or_all_images(plain, photos):
    with pytest.raises(UsageError, match="Some of these are stored"):
        Loader([plain, photos], policy="none")
    with pytest.raises(augpipe.AugpipeError, match="give policy="):
        Loader([plain, photos])
