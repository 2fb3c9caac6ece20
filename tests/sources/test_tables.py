import pytest
from helpers import encoded, picture, write_tree

from augpipe import AugpipeError, UsageError
from augpipe.sources import ReadOptions, temporary_dataset

IMAGES = {f"train/{name}": encoded(picture(0, 8, 8)) for name in ("007.jpg", "cat.0.jpg", "x y.PNG")}
EXPECTED = {"train/007.jpg": "café", "train/cat.0.jpg": "dog", "train/x y.PNG": "dog"}
CLEAN = "id,label\n007,café\ncat.0,dog\nx y,dog\n"

SAME = {
    "clean": CLEAN,
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title and gaps": "My labels,,\n,,\n\n" + CLEAN.replace("\n", ",\n\n") + ",,\n",
    "spaces and quotes": ' ID , Label \n"007", "café" \n cat.0 , dog\n"x y","dog"',
    "pasted spaces": CLEAN.replace("y,dog", "y,dog\u00a0\u200b"),
    "no header": CLEAN.partition("\n")[2],
    "zeros dropped": CLEAN.replace("007", "7"),
    "full paths": "file,class\nC:\\data\\train\\007.jpg,café\n./train/cat.0.jpg,dog\nx y.png,dog",
    "columns swapped": "breed,image\ncafé,007\ndog,cat.0\ndog,x y",
    "pandas' index": ",id,breed\n5,007,café\n6,cat.0,dog\n7,x y,dog",
    "more columns": 'id,note,label\n007,"a, b",café\ncat.0,,dog\nx y,c,dog',
    "joined exports": CLEAN + CLEAN,
    "rows of missing images": "id,breed\ngone,dog\n" + CLEAN.partition("\n")[2],
}


def labels(root, table, **labelling):
    with temporary_dataset(write_tree(root, IMAGES | {"labels.csv": table}), ReadOptions(**labelling)) as dataset:
        index = dataset.train
        return {index.name(n): index.classes[label] for n, label in enumerate(index.labels)}, index.rejects


@pytest.mark.parametrize("table", SAME.values(), ids=SAME)
def test_tables_as_people_save_them(tmp_path, table):
    assert labels(tmp_path, table) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.encode("cp1252"), "line 2.*UTF-8"),
        (CLEAN.replace("y,dog", "y,Dog"), "'dog'.*line 3.*'Dog'.*line 4"),
        (CLEAN.replace("y,dog", "y,dog."), "one class"),
        ("id,label\n007,\ncat.0,\n", "no column with labels"),
        ("id,age,kind\n007,1,a\ncat.0,2,b\n", "(?s)--label-field age.*--label-field kind"),
        (CLEAN.replace("0,dog", "0,dog, big"), "line 3: more cells"),
        (CLEAN.replace("0,dog", '0,"dog'), "quote"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, table, message):
    with pytest.raises(AugpipeError, match=message) as refusal:
        labels(tmp_path, table)
    assert not isinstance(refusal.value, UsageError)


def test_an_image_with_no_label_or_two_is_rejected(tmp_path):
    found, rejects = labels(tmp_path, "id,label\n007,a\ncat.0,a\ncat.0,b\nx y,\n")
    assert found == {"train/007.jpg": "a"}
    assert "lines 3 and 4" in rejects[0].reason and "no label" in rejects[1].reason


def test_a_named_table_and_column_override_folders(tmp_path):
    root = write_tree(tmp_path / "in", {f"{folder}/{n}.jpg": encoded(picture(0)) for n, folder in enumerate("aab")})
    (tmp_path / "t.csv").write_text("id,label,age\n0,x,3.0\n1,x,1.0\n")
    with temporary_dataset(root, ReadOptions(tmp_path / "t.csv", "Age")) as dataset:
        assert (dataset.train.labels.tolist(), dataset.train.rejects[0].source) == ([3, 1], "b/2.jpg")
