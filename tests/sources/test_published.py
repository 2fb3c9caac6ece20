"""The kinds of layout in which datasets are published, and ordinary ones with clutter. None needs an option."""

import json

import numpy as np
import pytest
from helpers import tar_bytes
from sources.reading import images, json_lines, npz, opened, parquet, pixels, summary, written, zipped

FLAT = images("images/p{0..3}.jpg")
CLASSES = images("cat/c{0,1}.jpg", "dog/d{0,1}.jpg")
WRAPPED = {f"images/{name}": data for name, data in CLASSES.items()}
NUMBERED = images("{cat,dog}/{0..3}.jpg")
PLAIN, HELD_OUT = "train: cat cat dog dog", "train: cat dog; test: cat dog"
EIGHT = "train: cat cat cat cat dog dog dog dog"
SHARD = tar_bytes({"0.jpg": "x", "0.cls": "0", "1.jpg": "y", "1.cls": "1"})
BOX = "Filename;Width;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"


def rows(header, *cells):
    return "\n".join([header, *(f"p{n}.jpg,{cell}" for n, cell in enumerate(cells))])


SPLITS = {
    "a column": (
        FLAT | {"m.csv": rows("name,label,split", "a,train", "b,train", "a,val", "b,test")},
        "train: a b; validation: a; test: b",
    ),
    "a column known by its values": (
        FLAT | {"m.csv": rows("f,label,x", "a,Training", "b,Training", "a,PublicTest", "b,PrivateTest")},
        "train: a b; test: a b",
    ),
    "a flag": (
        FLAT | {"m.csv": rows("f,label,is_valid", "a,False", "b,False", "a,True", "b,False")},
        "train: a b b; validation: a",
    ),
    "a column beside the only other": (
        FLAT | {"m.csv": rows("f,kind,split", "a,train", "b,train", "a,test", "b,test")},
        "train: a b; test: a b",
    ),
    "a column over class folders that reuse names": (
        images("{cat,dog}/{0,1}.jpg")
        | {"m.csv": "file,label,split\n0.jpg,cat,train\n1.jpg,cat,test\n0.jpg,dog,test\n1.jpg,dog,train"},
        HELD_OUT,
    ),
    "a column that divides the training folder": (
        images("train/p{0..2}.jpg", "test/q.jpg")
        | {"train.csv": rows("f,label,split", "a,train", "b,train", "a,valid")},
        "train: a b; validation: a; test: -",
    ),
    "a column in parquet": (
        {"a.parquet": parquet(3, label=[0, 1, 1], split=["train", "train", "test"])},
        "train: 0 1; test: 1",
    ),
    "a field in JSON": (
        images("{0,1}.jpg")
        | {"0.json": '{"label": "a", "split": "test"}', "1.json": '{"label": "a", "split": "train"}'},
        "train: a; test: a",
    ),
    "a table each": (
        FLAT | {"train.csv": rows("f,label", "a", "b"), "test.csv": "f,label\np2,b\np3,a"},
        "train: a b; test: b a",
    ),
    "a table each, the test's with no labels": (
        FLAT | {"train.csv": rows("f,age,target", "50,0", "60,1"), "test.csv": "f,age\np2,1\np3,70"},
        "train: 0 1; test: - -",
    ),
    "a sample submission": (
        FLAT | {"train.csv": rows("f,label", "a", "b"), "sample_submission.csv": "f,label\np2,a\np3,a"},
        "train: a b; test: - -",
    ),
    "lists of names": (WRAPPED | {"meta/train.txt": "cat/c0\ndog/d0\n", "meta/test.txt": "cat/c1\ndog/d1\n"}, HELD_OUT),
    "lists and their JSON twins": (
        WRAPPED
        | {
            "train.txt": "cat/c0\ndog/d0",
            "test.txt": "cat/c1\ndog/d1",
            "test.json": '{"cat": ["cat/c1"], "dog": ["dog/d1"]}',
        },
        HELD_OUT,
    ),
    "a held-out list alone": (WRAPPED | {"TestImages.txt": "cat/c1.jpg\r\ndog/d1.jpg\r\n"}, HELD_OUT),
    "lists that leave images out": (
        WRAPPED | {"train.txt": "c0\nd0", "test.txt": "c1", "holdout.txt": "d1"},
        "train: cat dog; test: cat",
    ),
    "lists with class numbers": (
        WRAPPED | {"train.txt": "cat/c0.jpg 1\ndog/d0.jpg 0", "test.txt": "cat/c1.jpg 1\ndog/d1.jpg 0"},
        HELD_OUT,
    ),
    "lists with their union": (
        FLAT | {"train.txt": "p0 a\np1 b", "val.txt": "p2 a", "trainval.txt": "p0 a\np1 b\np2 a", "test.txt": "p3 b"},
        "train: a b; validation: a; test: b",
    ),
    "lists beside a table of labels": (
        FLAT
        | {
            "all.csv": rows("f,label", "a", "b", "a", "b"),
            "train_val_list.txt": "p0.jpg\np1.jpg",
            "test_list.txt": "p2.jpg\np3.jpg",
        },
        "train: a b; test: a b",
    ),
    "lists of names with spaces": (
        images("{a b,c d}/x {0,1}.jpg")
        | {"train.txt": "a b/x 0.jpg\nc d/x 0.jpg", "val.txt": "a b/x 1.jpg\nc d/x 1.jpg"},
        "train: a b c d; validation: a b c d",
    ),
    "lists in JSON": (
        WRAPPED
        | {"split.json": json.dumps({"train": ["cat/c0.jpg", "dog/d0.jpg"], "test": ["cat/c1.jpg", "dog/d1.jpg"]})},
        HELD_OUT,
    ),
    "ids from another list": (
        WRAPPED
        | {
            "images.txt": "1 cat/c0.jpg\n2 cat/c1.jpg\n3 dog/d0.jpg\n4 dog/d1.jpg\n",
            "image_class_labels.txt": "1 1\n2 1\n3 2\n4 2\n",
            "train_test_split.txt": "1 1\n2 1\n3 1\n4 0\n",
            "bounding_boxes.txt": "1 6.0 2.0 3.0 3.0\n2 1.0 2.0 3.0 4.0\n3 1.0 2.0 3.0 4.0\n4 1.0 2.0 3.0 4.0\n",
            "classes.txt": "1 cat\n2 dog\n",
        },
        "train: cat cat dog; test: dog",
    ),
    "ids that are the numbers in names": (
        images("cat/image_000{1,2}.jpg", "dog/image_000{3,4}.jpg") | {"train.txt": "1\n3\n", "test.txt": "2\n4\n"},
        HELD_OUT,
    ),
    "a partition in numbers": (
        images("{a,b}/x.jpg", "a/{y,z,w}.jpg")
        | {"list_partition.txt": "a/x.jpg 0\nb/x.jpg 0\na/y.jpg 0\na/z.jpg 1\na/w.jpg 2"},
        "train: a a b; validation: a; test: a",
    ),
    "MedMNIST's arrays": (
        {
            "a.npz": npz(
                train_images=pixels(2),
                train_labels=[[0], [1]],
                val_images=pixels(1),
                val_labels=[[1]],
                test_images=pixels(1),
                test_labels=[[0]],
            )
        },
        "train: 0 1; validation: 1; test: 0",
    ),
    "Keras's arrays": (
        {"a.npz": npz(x_test=pixels(1), y_test=[1], x_train=pixels(2), y_train=np.eye(2))},
        "train: 0 1; test: 1",
    ),
    "folders run together": (images("{TrainSet,testset}/{cat,dog}/0.jpg"), HELD_OUT),
    "folders, and an archive": (
        images("train/{cat,dog}/0.jpg") | {"test.zip": zipped(images("{cat,dog}/1.jpg"))},
        HELD_OUT,
    ),
    "shards, and parquet": ({"train-0.tar": SHARD, "test-0.parquet": parquet(1, label=[1])}, "train: 0 1; test: 1"),
    "inside numbered archives": (
        {f"part{n}.zip": zipped(images(f"{{train,test}}/{name}/0.jpg")) for n, name in enumerate(["cat", "dog"])},
        HELD_OUT,
    ),
    "beside a README's pictures": (
        images("data/{train,test}/{cat,dog}/0.jpg", "assets/banner.png", "logo.png"),
        HELD_OUT,
    ),
}

TABLES = {
    "a list with a label each": (FLAT | {"labels.txt": "p0.jpg 0\np1.jpg 1\np2.jpg 0\np3.jpg 1"}, "train: 0 1 0 1"),
    "a list of names with spaces": (
        images("my pic {0,1}.jpg") | {"labels.txt": "my pic 0.jpg 4\nmy pic 1.jpg 2"},
        "train: 4 2",
    ),
    "one in each split, with the same names": (
        images("{train,test}/{0,1}.png")
        | {"train/m.csv": "f,label\n0.png,a\n1.png,b", "test/m.csv": "f,label\n0.png,b\n1.png,a"},
        "train: a b; test: b a",
    ),
    "JSON Lines": (
        images("{0,1}.png")
        | {"metadata.jsonl": json_lines({"file_name": "0.png", "label": "a"}, {"file_name": "1.png", "label": "b"})},
        "train: a b",
    ),
    "JSON from names to labels": (images("{x,y}.png") | {"labels.json": '{"x.png": "a", "y.png": "b"}'}, "train: a b"),
    "JSON of pairs": (images("{x,y}.png") | {"dataset.json": '{"labels": [["x.png", 1], ["y.png", 0]]}'}, "train: 1 0"),
    "COCO's JSON without boxes": (
        images("{x,y}.png")
        | {
            "a.json": json.dumps(
                {
                    "images": [{"id": 7, "file_name": "x.png"}, {"id": 8, "file_name": "y.png"}],
                    "categories": [{"id": 0, "name": "b"}, {"id": 1, "name": "a"}],
                    "annotations": [{"image_id": 7, "category_id": 1}, {"image_id": 8, "category_id": 0}],
                }
            )
        },
        "train: a b",
    ),
    "parquet": (
        images("{x,y}.png") | {"metadata.parquet": parquet(file_name=["x.png", "y.png"], label=["a", "b"])},
        "train: a b",
    ),
    "one-hot": (
        FLAT | {"gt.csv": rows("image, MEL, NV, UNK", "1.0,0.0,0.0", "0.0,1.0,0.0", "0.0,1.0,0.0", "1.0,0.0,0.0")},
        "train: MEL NV NV MEL",
    ),
    "one-hot in another order for a split": (
        images("{train,valid}/{x,y}.png")
        | {"train/_classes.csv": "f,a,b\nx,1,0\ny,0,1", "valid/_classes.csv": "f,b,a\nx,1,0\ny,0,1"},
        "train: a b; validation: b a",
    ),
    "one-hot beside a table of other facts": (
        FLAT
        | {
            "gt.csv": rows("image,a,b", "1,0", "0,1", "0,1", "1,0"),
            "meta.csv": rows("image,age,sex", "3,m", "4,f", "4,f", "3,f"),
        },
        "train: a b b a",
    ),
    "escaped paths": (
        images("photos/a {0,1}.jpg") | {"t.csv": "image,label\n/files/?d=photos/a%200.jpg,x\nhttp://h/a%201.jpg?v=2,y"},
        "train: x y",
    ),
    "-1 for no label": (FLAT | {"t.csv": rows("f,label", -1, 0, 10, 2)}, "train: 0 10 2 !"),
    "-1 and 1 for two classes": (FLAT | {"t.csv": rows("f,label", -1, 1, 1, -1)}, "train: -1 1 1 -1"),
    "paths of images that are not here": (
        images("part1/0.png", "part2/1.png") | {"t.csv": "f,label\npart1/0.png,a\npart2/1.png,b\npart3/0.png,b"},
        "train: a b",
    ),
    "for validation, among boxes": (
        images("train/{n01,n02}/images/x.JPEG", "val/images/v{0,1}.JPEG", "test/images/t.JPEG")
        | {
            "val/val_annotations.txt": "v0.JPEG\tn02\t0\t1\t9\t9\nv1.JPEG\tn01\t1\t1\t9\t8",
            "train/n01/n01_boxes.txt": "x.JPEG\t0\t1\t9\t9",
        },
        "train: n01 n02; validation: n02 n01; test: -",
    ),
    "for validation, numbered as the training list is": (
        images("train/{cat,dog}/0.jpg", "val/{x,y}.jpg")
        | {"train.txt": "cat/0.jpg 1\ndog/0.jpg 0", "val.txt": "x.jpg 0\ny.jpg 1"},
        "train: cat dog; validation: dog cat",
    ),
    "one in each class folder": (
        images("Final_Training/Images/0000{0,1}/00000_00000.ppm", "Final_Test/Images/0000{0,1}.ppm")
        | {f"Final_Training/Images/0000{k}/GT.csv": BOX + f"00000_00000.ppm;30;5;6;25;26;{k}" for k in (0, 1)}
        | {"GT-final_test.csv": BOX + "00000.ppm;30;5;6;25;26;1\n00001.ppm;30;5;6;25;26;0"},
        "train: 0 1; test: 1 0",
    ),
    "a list of labels with spaces": (
        FLAT | {"labels.txt": "p0 DC-3\np1 Boeing 707\np2 DC-3\np3 DC-3"},
        "train: DC-3 Boeing 707 DC-3 DC-3",
    ),
    "a table beside one of boxes": (
        FLAT | {"all.csv": rows("f,label", *"abab"), "a_few.csv": rows("f,label,x,y,w,h", "spot,1,2,3,4")},
        "train: a b a b",
    ),
    ".class for .cls": (
        {"s.tar": tar_bytes({"0.png": "x", "0.class": "1", "1.png": "y", "1.class": "0"})},
        "train: 1 0",
    ),
}

ORDINARY = {
    "a README and a licence": (
        CLASSES | {"README.txt": "See cat/c0.jpg", "LICENSE.txt": "cat/c0.jpg CC-BY\ndog/d0.jpg CC0"},
        PLAIN,
    ),
    "counts of numbered images": (NUMBERED | {"stats.csv": "class,count\ncat,3\ndog,2"}, EIGHT),
    "class numbers of numbered images": (NUMBERED | {"map.csv": "id,class\n0,cat\n1,dog"}, EIGHT),
    "facts about numbered classes": (
        images("{0,1,2}/x.jpg")
        | {"labels.csv": "class,category\n0,a\n1,a\n2,b", "sizes.csv": "digit,n\n0,9\n1,9\n2,9"},
        "train: 0 1 2",
    ),
    "sizes of the images": (
        CLASSES | {"stats.csv": "file,width,height\nc0.jpg,3,4\nc1.jpg,3,4\nd0.jpg,3,4\nd1.jpg,5,4"},
        PLAIN,
    ),
    "one measurement": (
        images("{0,1}/{x,y}.jpg") | {"q.csv": "file,sharpness\n0/x.jpg,0.5\n0/y.jpg,0.5\n1/x.jpg,0.7"},
        "train: 0 0 1 1",
    ),
    "who took them": (
        CLASSES | {"credits.csv": "file,by\nc0.jpg,José\nc1.jpg,Ann\nd0.jpg,Ann".encode("cp1252")},
        PLAIN,
    ),
    "a table that agrees": (CLASSES | {"t.csv": "file,label\nc0.jpg,1\nc1.jpg,1\nd0.jpg,0\nd1.jpg,0"}, PLAIN),
    "a trainer's leavings": (
        CLASSES
        | {
            "test_results.csv": "file,score\nc0.jpg,0.9",
            "train_log.txt": "1 0.5",
            "features.npz": npz(f=np.eye(3)),
            "test.py": "",
            "stats.xlsx": "x",
        },
        PLAIN,
    ),
    "boxes beside class folders": (CLASSES | {f"Annotations/{name[4:-4]}.xml": "<bndbox/>" for name in CLASSES}, PLAIN),
    "with and without masks": (
        images("{with_mask,without_mask}/{0,1}.jpg"),
        "train: with_mask with_mask without_mask without_mask",
    ),
    "mask and no mask": (images("{mask,no_mask}/{0,1}.jpg"), "train: mask mask no_mask no_mask"),
    "masks among other things worn": (images("{helmet,mask}/0.jpg", "mask/mask_1.jpg"), "train: helmet mask mask"),
    "a source that is called masks": (images("face_masks/{cloth,none}/0.jpg"), "train: cloth none"),
    "valid and invalid": (images("{valid,invalid}/0.jpg"), "train: invalid valid"),
    "trains and test tubes": (
        images("{bullet train,test tube,cat,dog,eel}/0.jpg"),
        "train: bullet train cat dog eel test tube",
    ),
    "a list for each class, one called train": (
        images("{car,train}/{x,y}.jpg") | {"train.txt": "train/x.jpg", "car.txt": "car/x.jpg"},
        "train: car car train train",
    ),
    "subfolders that differ": (images("cat/{2019,2020}/0.jpg", "dog/{2020,pups}/0.jpg"), PLAIN),
    "captions": (CLASSES | {name[:-3] + "txt": "2 cats, 1 dog" for name in CLASSES}, PLAIN),
    "a name in two formats": (CLASSES | images("cat/c0.png"), "train: cat cat cat dog dog"),
    "names with commas and spaces": (
        FLAT | {"t.csv": rows("f,label", '"tench, Tinca tinca"', "red apple", "red pepper", "green apple")},
        "train: tench, Tinca tinca red apple red pepper green apple",
    ),
    "a flag called mask": (FLAT | {"t.csv": rows("f,label,mask", "a,1", "b,0", "a,0", "b,1")}, "train: a b a b"),
    "shards beside a banner": ({"train-000.tar": SHARD} | images("assets/banner.png"), "train: 0 1"),
    "shards beside many figures": ({"train-000.tar": SHARD} | images("docs/{0..20}.png"), "train: 0 1"),
    "shards in a folder for each year": ({"2023/0.tar": SHARD, "2024/0.tar": SHARD}, "train: 0 1 0 1"),
    "beside its own tar and a kit": (
        CLASSES | {"all.tgz": tar_bytes(CLASSES, "w:gz"), "devkit.tar": tar_bytes({"a.m": "x"})},
        PLAIN,
    ),
    "as a zip and as a tar": ({"all.zip": zipped(CLASSES), "all.tar": tar_bytes(CLASSES)}, PLAIN),
    "as shards and as parquet": ({"wds/0.tar": SHARD, "data/all.parquet": parquet(2, label=[0, 1])}, "train: 0 1"),
    "a list of images that were not downloaded": (NUMBERED | {"train.txt": "x.jpg 1\ny.jpg 2"}, EIGHT),
    "a test table whose images were not downloaded": (
        images("train/{1,2}.png") | {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id\n1\n2"},
        "train: a b",
    ),
}


@pytest.mark.parametrize(("files", "expected"), SPLITS.values(), ids=SPLITS)
def test_splits_from(tmp_path, files, expected):
    assert summary(written(tmp_path, files)) == expected


@pytest.mark.parametrize(("files", "expected"), TABLES.values(), ids=TABLES)
def test_labels_from(tmp_path, files, expected):
    assert summary(written(tmp_path, files)) == expected


@pytest.mark.parametrize(("files", "expected"), ORDINARY.values(), ids=ORDINARY)
def test_stopping_does_not_spread_to(tmp_path, files, expected):
    assert summary(written(tmp_path, files)) == expected


@pytest.mark.parametrize("name", ["lists of names", "ids from another list", "a table each", "a column"])
def test_an_archive_reads_as_its_folder_does(tmp_path, name):
    files, expected = SPLITS[name]
    assert (
        summary(written(tmp_path, {"all.zip": zipped({f"set/{path}": data for path, data in files.items()})}))
        == expected
    )


def texts(index, spans):
    return [data.tobytes().decode() for data in index.read(spans)[0].each()]


def test_a_tables_captions_and_other_columns_are_carried_but_not_its_boxes(tmp_path):
    record = {"file_name": "0.png", "label": "a", "text": "a pet", "age": 3, "bbox": [1, 2, 3, 4]}
    with opened(
        written(tmp_path, images("0.png") | {"metadata.jsonl": json_lines(record)}), "--exclude bbox"
    ) as dataset:
        index = dataset.train
        assert (texts(index, index.captions), texts(index, index.metadata)) == (["a pet"], ['{"age": 3}'])


def test_boxes_in_json_beside_class_folders_are_left_out_and_that_is_said(tmp_path):
    files = CLASSES | {name[:-3] + "json": '{"by": "x", "found": [{"bbox": [1, 2, 3, 4]}]}' for name in CLASSES}
    with opened(written(tmp_path, files)) as dataset:
        assert set(texts(dataset.train, dataset.train.metadata)) == {'{"by": "x"}'}
        assert "boxes or masks in cat/c0.json are left out" in dataset.notes[0]


def test_the_dataset_says_how_it_was_read(tmp_path):
    with opened(written(tmp_path, SPLITS["ids from another list"][0])) as dataset:
        assert dataset.labels_from == {"train": "folder names", "test": "folder names"}
        assert "train_test_split.txt" in dataset.splits_from["test"]
        assert "1 is read as train and 0 is read as test" in dataset.notes[0]
    with opened(written(tmp_path / "b", SPLITS["lists that leave images out"][0])) as dataset:
        assert dataset.skipped["images in no split's list"] == 1
    with opened(written(tmp_path / "c", TABLES["for validation, among boxes"][0])) as dataset:
        assert "The test split has no labels." in dataset.notes


@pytest.mark.parametrize(
    "names", ["{cat,dog}.{0,1}.jpg", "{cat,dog}_{10,9}.jpg", "{cat,dog} ({1,2}).png", "{0,1}_{cat,dog}.jpg"]
)
def test_the_suggested_pattern_gives_the_labels_in_file_names(tmp_path, names):
    source = written(tmp_path, images(f"train/{names}", "test1/1.jpg"))
    with opened(source) as dataset:
        assert dataset.notes[0] == "No labels were found."
        flags = dataset.notes[1].partition(" use ")[2]
    train, test = summary(source, flags).split("; ")
    assert (sorted(train.split()[1:]), test) == (["cat", "cat", "dog", "dog"], "test: -")
