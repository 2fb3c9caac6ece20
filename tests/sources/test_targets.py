"""Several labels an image, and numeric targets, from every kind of source."""

import numpy as np
import pytest
from helpers import tar_bytes
from sources.reading import images, json_lines, npz, opened, parquet, pixels, summary, written

from augpipe import AugpipeError

FLAT = images("{0..2}.jpg")
NAMES = {"labels": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["a", "b"]}}}


def table(header, *cells):
    return FLAT | {"t.csv": "\n".join([header, *(f"{n}.jpg,{cell}" for n, cell in enumerate(cells))])}


def beside(*documents):
    return {"s.tar": tar_bytes(FLAT | {f"{n}.json": document for n, document in enumerate(documents)})}


LABELS = {
    "bars": table("f,label", "b|a", "", "b"),
    "commas": table("f,label", '"a, b"', "", "b"),
    "spaces": table("f,tags", "a b", "", "b"),
    "a list as text": table("f,label", "\"['a', 'b']\"", "[]", "['b']"),
    "a row each": FLAT | {"t.csv": "f,label\n0,a\n0,b\n1,\n2,b"},
    "a column each": table("f,a,b", "1,1", "0,0", "0,1"),
    "a column each, with blanks and doubts": table("f,age,a,b", "50,1.0,1.0", "60,,0.0", "70,-1.0,1.0"),
    "JSON Lines": FLAT
    | {"m.jsonl": json_lines(*({"f": n, "labels": each} for n, each in enumerate([["a", "b"], [], ["b"]])))},
    "JSON beside each image": beside('{"labels": ["a", "b"]}', '{"labels": []}', '{"labels": ["b"]}'),
    "parquet's lists": {"a.parquet": parquet(3, NAMES, labels=[[1, 0], [], [1]])},
    "parquet's flags": {"a.parquet": parquet(3, a=[True, False, False], b=[True, False, True])},
    "arrays": {"a.npz": npz(images=pixels(3), labels=[[1, 1], [0, 0], [0, 1]], classes=["a", "b"])},
}
NUMBERS = {
    "a table": table("f,age", -1, 2.5, "1e3"),
    "decimal commas": FLAT | {"t.csv": "f;target\n0;-1\n1;2,5\n2;1000"},
    "JSON beside each image": beside('{"target": -1}', '{"target": 2.5}', '{"target": 1e3}'),
    "parquet": {"a.parquet": parquet(3, label=[-1, 2.5, 1000])},
    "arrays": {"a.npz": npz(x=pixels(3), y=np.array([[-1], [2.5], [1000]], np.float32))},
    "folders": images("{-1,2.5,3e3}/0.jpg"),
}


@pytest.mark.parametrize("files", LABELS.values(), ids=LABELS)
def test_several_labels_from(tmp_path, files):
    assert summary(written(tmp_path, files), "--target labels") == "train: a+b none b"


@pytest.mark.parametrize("name", NUMBERS)
def test_numbers_from(tmp_path, name):
    last = 3000 if name == "folders" else 1000
    assert summary(written(tmp_path, NUMBERS[name]), "--target number") == f"train: -1 2.5 {last}"


def test_several_numbers_keep_their_names_and_a_missing_one_rejects_its_image(tmp_path):
    source = written(tmp_path, table("f,mass,note,length", "1,x,2", "3,y,", "5,z,6"))
    with opened(source, "--target number --label-field length,mass") as dataset:
        index = dataset.train
        assert (index.targets.tolist(), index.target_names, index.classes) == ([[2, 1], [6, 5]], ["length", "mass"], [])
        assert [reject.source for reject in index.rejects] == ["1.jpg"]
        assert index.take([1, 1, 0]).targets.tolist() == [[6, 5], [6, 5], [2, 1]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("tall", "line 3: 'tall' is not a number"),
        ('"1,234"', "line 3: the comma"),
        ("(3)", "not a number"),
        ("inf", "not a number"),
    ],
)
def test_what_is_not_plainly_a_number_is_named(tmp_path, cell, message):
    with pytest.raises(AugpipeError, match=message):
        summary(written(tmp_path, table("f,target", 1, cell, 2)), "--target number")


@pytest.mark.parametrize(("target", "expected"), [("labels", "1 2"), ("number", "1 2")])
def test_a_test_split_may_have_no_targets(tmp_path, target, expected):
    files = images("train/{a,b}.jpg", "test/c.jpg") | {"t.csv": "f,label\na,1\nb,2\nc,"}
    assert summary(written(tmp_path, files), f"--target {target}") == f"train: {expected}; test: -"


def test_the_fingerprint_follows_the_targets(tmp_path):
    def fingerprint(last):
        with opened(written(tmp_path, table("f,target", 1, 2, last)), "--target number") as dataset:
            return dataset.train.fingerprint()

    assert fingerprint(3) == fingerprint(3.0) != fingerprint(4)
