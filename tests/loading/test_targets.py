"""Several labels, numbers, and images that never were files."""

import numpy as np
import pytest
from helpers import encoded, numbers_in, write_tree
from loading.support import copies_in, numbers

import augpipe
from augpipe import Loader, UsageError

TAGS = [["cat"], ["cat", "dog"], ["dog", "emu"], ["cat", "dog", "emu"], ["emu"]]


def flat(number):
    return np.full((8, 8, 3), (number, 0, 0), np.uint8)


def table(root, header, cells):
    """A source whose image n has the colour n, and `cells[n]` in its row of a table."""
    rows = "".join(f"{number}.png,{cell}\n" for number, cell in cells.items())
    images = {f"{number}.png": encoded(flat(number), "PNG") for number in cells}
    return write_tree(root, images | {"labels.csv": f"file,{header}\n{rows}"})


def loaders(source, out, **options):
    """The same paired epoch 1, from shards and online."""
    augpipe.materialize(source, out, policy=None, copies=2, pairing=0.5, **options)
    shared = {"epochs": 5, "details": True, "batch_size": 7}
    return Loader(out, **shared), Loader(source, policy="none", pairing=True, **shared, **options)


def rows(loader):
    """Each sample's number and label, then its partner's."""
    for _, labels, details in loader.epoch(1):
        assert labels.dtype == details["partner_labels"].dtype == np.float32
        own, partners = ([int(name[:-4]) for name in details[key]] for key in ("names", "partner_names"))
        yield from zip(own + partners, [*labels, *details["partner_labels"]], strict=True)


def test_several_labels_come_as_rows_of_zeros_and_ones(tmp_path):
    source = table(tmp_path / "source", "labels", {n: ";".join(TAGS[n % 5]) for n in range(20)})
    for loader in loaders(source, tmp_path / "out", target="labels"):
        assert loader.classes == ["cat", "dog", "emu"] and len(found := list(rows(loader))) == 40
        assert all(row.tolist() == [name in TAGS[number % 5] for name in loader.classes] for number, row in found)


def test_numbers_come_as_floats(tmp_path):
    source = table(tmp_path / "source", "age", {n: n / 4 - 1 for n in range(20)})
    for loader in loaders(source, tmp_path / "out", target="number", label_field="age"):
        assert loader.classes == ["age"] and len(found := list(rows(loader))) == 40
        assert all(value.shape == () and value == number / 4 - 1 for number, value in found)


def test_several_labels_are_joined_by_name_and_other_targets_refused(tmp_path, plain):
    tags = {0: ["dog"], 1: ["cat", "dog"], 2: ["ant", "dog"], 3: ["ant", "cat", "dog"]}
    for name, part in ("a", [0, 1]), ("b", [2, 3]):
        source = table(tmp_path / f"{name}-source", "labels", {n: ";".join(tags[n]) for n in part})
        augpipe.materialize(source, tmp_path / name, policy=None, copies=1, target="labels")
    loader = Loader([tmp_path / "a", tmp_path / "b"])
    images, labels = next(loader.epoch(0))
    assert loader.classes == ["cat", "dog", "ant"]
    assert labels.tolist() == [[name in tags[number] for name in loader.classes] for number in numbers_in(images)]
    with pytest.raises(UsageError, match="cannot be joined"):
        Loader([tmp_path / "a", plain])


def test_a_growing_dataset_is_read_as_it_was_when_opened(photos, tmp_path):
    augpipe.materialize(photos, tmp_path, size=16, copies=2, pairing=0.5)
    early = Loader(tmp_path, epochs=6)
    augpipe.materialize(photos, tmp_path, size=16, copies=4, pairing=0.5)
    copies = [
        [copies_in(loader.epoch(n), tmp_path)[0] for n in range(6)] for loader in (early, Loader(tmp_path, epochs=6))
    ]
    assert copies == [[0, 1, 1, 1, 1, 0], [0, 1, 3, 1, 3, 2]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_images_in_memory_are_streamed_online_also_by_workers():
    pairs = [(flat(number), ["even", "odd"][number % 2]) for number in range(30)]
    loader = Loader(pairs, policy="none", batch_size=8)
    assert loader.classes == ["even", "odd"] and sorted(order := numbers(loader.epoch(0))) == list(range(30))
    assert np.concatenate([labels for _, labels in loader.epoch(0)]).tolist() == [number % 2 for number in order]
    with pytest.raises(UsageError, match="give policy="):
        Loader(pairs)
    data = pytest.importorskip("torch.utils.data")
    dataset = augpipe.TorchDataset(pairs, policy="none", batch_size=8)
    assert numbers(data.DataLoader(dataset, None, num_workers=2)) == order
