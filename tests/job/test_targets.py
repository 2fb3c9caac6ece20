"""Several labels an image, numbers, and sources in memory, from the source to the shards."""

import json

import numpy as np
import pytest
from helpers import encoded, fingerprint, picture, read_samples, write_tree
from PIL import Image

import augpipe
from augpipe import AugpipeError
from augpipe.shards.manifest import Manifest
from augpipe.shards.tables import PartnerLabels, read_table
from augpipe.storage import open_store


def with_table(root, header, rows):
    files = {f"{n}.png": encoded(picture(n, 8, 8), "PNG") for n in range(len(rows))}
    table = "".join(f"{n}.png,{row}\n" for n, row in enumerate(rows))
    return write_tree(root, files | {"labels.csv": f"file,{header}\n{table}"})


def number_of(name):
    return int(name.removesuffix(".png"))


def stored(out):
    """The tables' labels and partners' labels, in the order of `read_samples`."""
    manifest = Manifest.read(store := open_store(out))
    shards = sorted(manifest.shards, key=lambda shard: shard.name)
    own = [row for shard in shards for row in read_table(store, shard)["label"].tolist()]
    return own, [row for shard in shards for row in PartnerLabels(store, manifest)(shard).tolist()]


def test_several_labels_are_stored_with_the_partners(tmp_path):
    truth = [[0], [0, 1], [1, 2], [0, 1, 2]] * 5
    source = with_table(tmp_path / "in", "labels", [" ".join("abc"[n] for n in row) for row in truth])
    result = augpipe.materialize(source, out := tmp_path / "out", target="labels", copies=2, pairing=0.5)
    assert result.splits["train"]["by_class"] == {"a": 15, "b": 15, "c": 10}
    for sample, own, partner in zip(read_samples(out), *stored(out), strict=True):
        assert sample["label"] == [n for n in own if n >= 0] == truth[number_of(sample["source"])]
        assert [n for n in partner if n >= 0] == truth[number_of(sample["partner"] or sample["source"])]
        assert "cls" not in sample
    assert json.loads((out / "manifest.json").read_text())["format"] == 2 and augpipe.verify(out, decode=True).ok
    assert [item["images"]["train"] for item in augpipe.inspect(out, tmp_path / "page.html")["classes"]] == [15, 15, 10]


def test_numbers_are_stored_exactly_and_held_out_across_their_range(tmp_path):
    truth = [float(n) if n % 2 else n + 0.1 for n in range(50)]
    source = with_table(tmp_path / "in", "age", truth)
    unlabelled = write_tree(tmp_path / "test", {"x.png": encoded(picture(99, 8, 8), "PNG")})
    options = {"target": "number", "copies": 2, "pairing": 0.5, "validation": 0.2, "test": unlabelled}
    augpipe.materialize(source, out := tmp_path / "out", **options)
    (untested, *samples), (_, *own), (_, *partners) = read_samples(out), *stored(out)
    assert untested["label"] is None
    for sample, [number], [partner] in zip(samples, own, partners, strict=True):
        assert sample["label"] == number == truth[number_of(sample["source"])] and isinstance(sample["label"], float)
        assert partner == truth[number_of(sample["partner"] or sample["source"])]
    assert sorted(sample["label"] // 5 for sample in read_samples(out, "validation-*.tar")) == list(range(10))
    assert augpipe.verify(out, decode=True).ok
    assert augpipe.inspect(out, tmp_path / "page.html")["options"]["target_names"] == ["age"]


def test_a_share_is_taken_of_a_rare_label_too(tmp_path):
    source = with_table(tmp_path / "in", "labels", ["a b"] * 20 + ["a"] * 20 + ["a b rare"] * 5)
    result = augpipe.materialize(source, tmp_path / "out", target="labels", validation=0.2, dry_run=True)
    assert result.splits["validation"]["by_class"] == {"a": 9, "b": 5, "rare": 1}


def test_sources_in_memory_are_written_resumed_and_told_apart(tmp_path):
    images, labels = np.stack([picture(n, 8, 8) for n in range(20)]), np.arange(20) % 2
    held_out = [(Image.fromarray(picture(50 + n, 8, 8)), n % 2) for n in range(4)]
    options = {"policy": None, "copies": 1, "validation": held_out}
    for rank in 0, 1:
        result = augpipe.materialize((images, labels), out := tmp_path / "out", rank=rank, world_size=2, **options)
    found = {sample["pixels"].tobytes(): sample["label"] for sample in read_samples(out)}
    assert result.complete and found == {np.asarray(x).tobytes(): y for x, y in [*zip(images, labels), *held_out]}
    before = fingerprint(out)
    images[7, 0, 0] += 1
    with pytest.raises(AugpipeError, match=r"have changed|another job"):
        augpipe.materialize((images, labels), out, **options)
    assert fingerprint(out) == before
