"""Sources that can be read in several ways. Every option that the stop names is tried."""

import json

import numpy as np
import pytest
from helpers import cli, tar_bytes
from sources.reading import images, json_lines, npz, parquet, pixels, summary, ways_on, written, zipped

from augpipe import AugpipeError, UsageError

FLAT = images("p{0..3}.jpg")
CLASSES = images("cat/c{0,1}.jpg", "dog/d{0,1}.jpg")
PLAIN, UNLABELLED = "train: cat cat dog dog", "train: - - - -"
TWO, ONE = parquet(2, label=[0, 1]), parquet(1, label=[1])
YOLO = "0 0.28 0.375 0.31 0.42\n"
COCO = {
    "images": [{"id": 1, "file_name": "p0.jpg"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}],
}


def rows(header, *cells):
    return {"t.csv": "\n".join([header, *(f"p{n}.jpg,{cell}" for n, cell in enumerate(cells))])}


def shard(**endings):
    return {
        "s-0.tar": tar_bytes(
            {f"{n}.{ending.replace('_', '.')}": data % n for n in (0, 1) for ending, data in endings.items()}
        )
    }


# The files, words of the message, and what each of its options then gives.
STOPS = {
    "an unknown split's shards": (
        {"data/train-00000-of-00001.parquet": TWO} | {f"data/holdout-0000{n}-of-00002.parquet": ONE for n in (0, 1)},
        "holdout, train",
        ["train: 0 1", "train: 1 1 0 1", "train: 0 1; validation: 1 1", "train: 0 1; test: 1 1"],
    ),
    "an unknown split's folder": (
        images("{train,extra}/{a,b}/0.jpg"),
        "splits or classes",
        [
            "train: a b",
            "train: a b a b",
            "train: a b; validation: a b",
            "train: a b; test: a b",
            "train: extra extra train train",
        ],
    ),
    "an unknown split's arrays": (
        {"a.npz": npz(x_train=pixels(2), y_train=[0, 1], x_extra=pixels(1), y_extra=[1])},
        "extra, train",
        ["train: 0 1", "train: 0 1 1", "train: 0 1; validation: 1", "train: 0 1; test: 1"],
    ),
    "an unknown split's value": (
        FLAT | rows("f,label,split", "a,train", "b,train", "a,holdout", "b,test"),
        "'holdout'",
        ["train: a b a; test: b", "train: a b; validation: a; test: b", "train: a b; test: a b", "train: a b a b"],
    ),
    "splits by number": (
        FLAT | rows("f,label,split", "a,0", "b,0", "a,0", "b,1"),
        "Which splits",
        ["train: a b a; validation: b", "train: a b a; test: b", "train: a b a b"],
    ),
    "two training sets": (
        {"train-0.parquet": TWO, "train_small-0.parquet": ONE},
        "train, train_small",
        ["train: 0 1", "train: 0 1 1", "train: 0 1; validation: 1", "train: 0 1; test: 1"],
    ),
    "a test folder among classes": (
        images("{cat,dog,test}/0.jpg"),
        "splits or classes",
        ["train: cat dog", "train: cat dog test"],
    ),
    "a test folder beside the rest": (
        images("{data,test}/{a,b}/0.jpg"),
        "splits or classes",
        ["train: a b", "train: a b; test: a b", "train: data data test test"],
    ),
    "a test folder below the rest": (FLAT | images("test/q.jpg"), "beside test", ["train: -", UNLABELLED]),
    "configurations": (
        {
            "full/train-0.parquet": TWO,
            "full/test-0.parquet": ONE,
            "small/train-0.parquet": ONE,
            "small/test-0.parquet": ONE,
        },
        "full, small",
        [
            "train: 0 1; test: 1",
            "train: 1; test: 1",
            "train: 0 1 1; test: 1 1",
            "train: full full small; test: full small",
        ],
    ),
    "configurations without splits": (
        {"full/0.parquet": TWO, "small/0.parquet": TWO},
        "configurations",
        ["train: 0 1", "train: 0 1", "train: 0 1 0 1", "train: full full small small"],
    ),
    "several series of lists": (
        CLASSES
        | {"l/train1.txt": "c0\nd0\nd1", "l/test1.txt": "c1", "l/train2.txt": "c0\nc1\nd0", "l/test2.txt": "d1"},
        "different splits",
        ["train: cat dog dog; test: cat", "train: cat cat dog; test: dog", PLAIN],
    ),
    "an image in two lists": (
        CLASSES | {"train.txt": "c0\nc1\nd0", "test.txt": "c1\nd1"},
        "cat/c1.jpg in different splits",
        ["train: cat cat dog", "train: cat dog; test: cat dog", PLAIN],
    ),
    "two columns of splits": (
        FLAT | rows("f,label,s1,s2", "a,train,train", "b,train,train", "a,test,train", "b,train,test"),
        "several columns",
        ["train: a b b; test: a", "train: a b a; test: b"],
    ),
    "a column against the folders": (
        images("train/p{0,1}.jpg", "test/p{2,3}.jpg")
        | rows("f,label,split", "a,train", "b,train", "a,train", "b,test"),
        "lies in the test split",
        ["train: a b; test: a b", "train: a a b; test: b"],
    ),
    "splits in a format that is not read": (CLASSES | {"test_list.mat": "x"}, "may hold the splits", [PLAIN]),
    "a list that names nothing": (CLASSES | {"test.txt": "17\n23\n"}, "may hold the splits", [PLAIN]),
    "labels in a format that is not read": (FLAT | {"imagelabels.mat": "x"}, "may hold the labels", [UNLABELLED]),
    "unlabelled validation": (images("train/{a,b}/0.jpg", "val/0.jpg"), "have no labels", ["train: a b"]),
    "numbers for named classes": (
        images("train/{a,b}/0.jpg", "test/x.jpg") | {"test.txt": "x.jpg 1"},
        "has class numbers",
        ["train: a b; test: -"],
    ),
    "variants above the classes": (
        images("{color,grey}/{a,b}/0.jpg"),
        "same folders",
        ["train: a b", "train: a b", "train: a b a b", "train: color color grey grey"],
    ),
    "a copy among the classes": (
        images("{a,b,backup/a,backup/b}/0.jpg"),
        "once more",
        ["train: a b", "train: a b backup backup"],
    ),
    "one folder, and labels that are not read": (
        images("pics/0.jpg") | {"annos.mat": "x"},
        "may hold the labels",
        ["train: pics"],
    ),
    "a table that names two images at once": (
        images("part{1,2}/p0.jpg") | rows("f,label", "a"),
        "2 images are called p0.jpg",
        ["train: - -"],
    ),
    "letters above the classes": (
        images("{a/abbey,a/attic,b/barn}/0.jpg"),
        "first letter",
        ["train: abbey attic barn", "train: a a b"],
    ),
    "images as a class": (
        images("{images,outputs}/0.jpg"),
        "not sound like a class",
        ["train: -", "train: images outputs"],
    ),
    "a table against the folders": (
        images("000/p{0,2}.jpg", "001/p{1,3}.jpg") | rows("f,label", "a", "a", "b", "c"),
        "by folder names",
        ["train: a b a c", "train: 0 0 1 1"],
    ),
    "an untitled table against numbered folders": (
        images("clip0/p{0,1}.jpg", "clip1/p{2,3}.jpg") | rows("f,breed", "a", "b", "a", "b"),
        "by folder names",
        ["train: a b a b", "train: clip0 clip0 clip1 clip1"],
    ),
    "a row for each folder": (
        images("study{1..3}/0.jpg") | {"t.csv": "study,label\nstudy1,a\nstudy2,b\nstudy3,a"},
        "by folder names",
        ["train: a b a", "train: study1 study2 study3"],
    ),
    "a table that swaps two classes": (
        CLASSES | {"t.csv": "f,kind\nc0,dog\nc1,dog\nd0,cat\nd1,cat"},
        "'cat' by folder names, but 'dog' in t.csv, line 2",
        ["train: dog dog cat cat", PLAIN],
    ),
    "a table against the labels in a shard": (
        shard(jpg="%d", cls="%d") | {"t.csv": "f,label\n0.jpg,1\n1.jpg,0"},
        "in t.csv, line",
        ["train: 1 0", "train: 0 1"],
    ),
    "two tables": (
        FLAT | rows("f,label", *"abab") | {"u.csv": "f,label\np0,a\np1,a\np2,b\np3,b"},
        "different labels",
        ["train: a b a b", "train: a a b b"],
    ),
    "a list of several columns": (
        FLAT | {"list.txt": "#Image CLASS SPECIES\np0 1 1\np1 2 1\np2 3 2\np3 3 2"},
        "which column",
        ["train: 1 2 3 3", "train: 1 1 2 2", UNLABELLED],
    ),
    "floats": (FLAT | rows("f,target", 0.5, -1.25, 3, 0.5), "not whole", ["train: 0.5 -1.25 3 0.5"] * 2),
    "floats in arrays": ({"a.npz": npz(images=pixels(2), labels=[0.5, 2.5])}, "not whole", ["train: 0.5 2.5"] * 2),
    "labels joined by bars": (
        FLAT | rows("f,Finding Labels", "a", "b|a", "b", "c"),
        "several labels",
        ["train: a a+b b c", "train: a b|a b c"],
    ),
    "labels joined by spaces": (
        FLAT | rows("f,kind", "a", "a b", "b", "c"),
        "several labels",
        ["train: a a+b b c", "train: a a b b c"],
    ),
    "a list of labels": ({"a.parquet": parquet(2, labels=[[2], [0, 1]])}, "several values", ["train: 2 0+1"]),
    "a row for each label": (
        FLAT | {"t.csv": "f,label\np0,a\np0,b\np1,a\np1,c\np2,b\np2,c\np3,a"},
        "several labels",
        ["train: a+b a+c b+c a", "train: a ! ! !"],
    ),
    "multi-hot": (
        FLAT | {"attr.txt": "4\nBald Young\np0.jpg  1  1\np1.jpg -1  1\np2.jpg -1 -1\np3.jpg  1 -1\n"},
        "exactly one class",
        ["train: Bald+Young Young none Bald", "train: 1 -1 -1 1", "train: 1 1 -1 -1"],
    ),
    "masks in a sibling folder": (images("{a,b}/{images,masks}/0.png"), "mask of", ["train: a b"]),
    "masks beside class folders": (CLASSES | images("masks/{c,d}{0,1}.jpg"), "mask of", [PLAIN]),
    "masks numbered as their photos": (
        images("{a,b}/img/im_01.png", "{a,b}/ground_truth/x_01.png"),
        "mask of",
        ["train: a b"],
    ),
    "masks for one split": (
        images("{train,test}/{good,torn}/000.png", "ground_truth/torn/000_mask.png"),
        "mask of",
        ["train: good torn; test: good torn"],
    ),
    "trimaps beside a list": (
        images("images/x{0,1}.jpg", "annotations/trimaps/x{0,1}.png")
        | {"annotations/trainval.txt": "x0 1 1 1\nx1 2 2 1"},
        "mask of",
        ["train: 1 2"],
    ),
    "masks beside the photos": (images("{a,b}/x (1){,_mask,_mask_1}.png"), "mask of", ["train: a b"]),
    "masks under the photos' names": (images("{a,b}/{0,1}.{jpg,png}"), "in pairs", ["train: a a b b"] * 2),
    "masks under a shard's key": (
        shard(png="%d", seg_png="%d", json='{"label": %d}'),
        "several images",
        ["train: 0 1"],
    ),
    "masks in parquet": ({"a.parquet": parquet(1, label=[0], mask=[b"x"])}, r"masks \(mask\)", ["train: 0"]),
    "masks in arrays": (
        {"a.npz": npz(images=pixels(1), labels=[0], masks=pixels(1))},
        r"masks \(masks\)",
        ["train: 0"],
    ),
    "boxes in a table": (
        FLAT | rows("f,class,xmin,ymin,xmax,ymax", *["a,1,1,9,9", "b,1,1,9,9"] * 2),
        "xmin",
        ["train: a b a b"],
    ),
    "boxes in JSON Lines": (
        images("0.png")
        | {"metadata.jsonl": json_lines({"file_name": "0.png", "label": 0, "objects": {"bbox": [[1, 2, 3, 4]]}})},
        "objects.bbox",
        ["train: 0"],
    ),
    "boxes in a shard's JSON": (shard(png="%d", cls="%d", json='{"bbox": [%d, 2, 3, 4]}'), "bbox", ["train: 0 1"]),
    "boxes in parquet": ({"a.parquet": parquet(1, found=[{"bbox": [np.float32(1)] * 4}])}, "found", ["train: -"]),
    "YOLO's files beside the images": (FLAT | {f"p{n}.txt": YOLO for n in range(4)}, "holds boxes", [UNLABELLED]),
    "YOLO's files in a folder": (
        images("images/{train,val}/{0,1}.jpg") | dict.fromkeys(images("labels/{train,val}/{0,1}.txt"), YOLO),
        "holds boxes",
        ["train: - -; validation: - -"],
    ),
    "VOC's files": (FLAT | {f"Annotations/p{n}.xml": "<a/>" for n in range(4)}, "holds boxes", [UNLABELLED]),
    "COCO's file": (images("p0.jpg") | {"_annotations.coco.json": json.dumps(COCO)}, "bbox", ["train: 1"]),
    "an archive of other images": (
        CLASSES | {"eel.zip": zipped(images("e.jpg"))},
        "other images",
        [PLAIN, "train: -", f"{PLAIN} eel"],
    ),
}


@pytest.mark.parametrize(("files", "words", "results"), STOPS.values(), ids=STOPS)
def test_each_option_that_a_stop_names_settles_it(tmp_path, files, words, results):
    source = written(tmp_path, files)
    with pytest.raises(AugpipeError, match=words) as stopped:
        summary(source)
    assert not isinstance(stopped.value, UsageError)
    assert [summary(source, flags) for flags in ways_on(stopped.value)] == results


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--exclude masks", "a b"),
        ("--exclude '*/masks/*'", "a b"),
        ("--exclude '**/masks/**'", "a b"),
        ("--exclude masks/ --exclude ./b", "a"),
        ("--include 'images/*'", "a b"),
        ("--include '*.jpg'", "a b"),
        ("--include '/a/**/images'", "-"),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_globs_as_people_type_them(tmp_path, flags, expected, packed):
    files = images("{a,b}/images/0.jpg", "{a,b}/masks/0.png")
    source = written(tmp_path, {"all-1.zip": zipped(files)} if packed else files)
    flags = flags.replace("./b", "b").replace("'/a", "'/all-1.zip/a") if packed else flags
    assert summary(source, flags) == f"train: {'-' if expected == 'a' else expected}"


def test_an_excluded_image_takes_its_label_with_it(tmp_path):
    assert summary(written(tmp_path, shard(jpg="%d", cls="%d")), "--exclude 0.jpg") == "train: 1"


@pytest.mark.parametrize(
    "flags",
    [
        "--exclude mask",
        "--include '*.png'",
        "--label-field kind",
        "--split-field fold",
        "--split-field extra=test",
        "--label-pattern '(x)'",
    ],
)
def test_an_option_that_would_do_nothing_is_an_error(tmp_path, flags):
    with pytest.raises(UsageError):
        summary(written(tmp_path, CLASSES), flags)


def test_a_stop_exits_with_1_before_any_shard_is_written(tmp_path):
    source = written(tmp_path, STOPS["floats"][0])
    assert "--target number" in cli("materialize", source, tmp_path / "out", status=1).stderr
    assert not list(tmp_path.rglob("*.tar"))
