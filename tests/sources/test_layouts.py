import io
import json
import os
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from helpers import decoded, encoded, picture, tar_bytes, write_tree
from hypothesis import given
from hypothesis import strategies as st

from augpipe import AugpipeError, UsageError
from augpipe.sources import ReadOptions, temporary_dataset
from augpipe.sources.tar import tar_members

A, B, C, D = (encoded(picture(n, 16, 16)) for n in range(4))
LETTERS = {A: "A", B: "B", C: "C", D: "D"}


def read(source, **labelling):
    """For each split, which image has which class; then the training index."""
    with temporary_dataset(source, ReadOptions(**labelling)) as dataset:
        found = {}
        for split, index in dataset.splits.items():
            images = [LETTERS[data.tobytes()] for data in index.read(index.images)[0].each()]
            found[split] = sorted(
                f"{image}:{index.classes[label] if label >= 0 else ''}" for image, label in zip(images, index.labels)
            )
        return found, dataset.train


def zip_bytes(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


FOLDERS = {"cat/a.jpg": A, "cat/b.JPEG": B, "dog/deep/c.png": C}
JUNK = {
    "cat/._a.jpg": "x",
    ".DS_Store": "x",
    "__MACOSX/cat/a.jpg": "x",
    ".ipynb_checkpoints/a.jpg": A,
    "docs/notes.txt": "x",
    "dog/Thumbs.db": "x",
}
CATS_AND_DOG = {"train": ["A:cat", "B:cat", "C:dog"]}
SHARD = {"0.jpg": A, "0.cls": "0", "1.jpg": B, "1.cls": "0\n", "2.jpg": C, "2.cls": "1"}
NUMBERED = {"train": ["A:0", "B:0", "C:1"]}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


LAYOUTS = {
    "class folders with junk": (FOLDERS | JUNK, CATS_AND_DOG),
    "wrapped": (under("export/v2", FOLDERS), CATS_AND_DOG),
    "beside its own zip": (FOLDERS | {"all.zip": zip_bytes(FOLDERS)}, CATS_AND_DOG),
    "no extensions": ({"cat/a": A, "cat/b.php?w=3": B, "dog/c": C, "dog/LICENSE": "x"}, CATS_AND_DOG),
    "one class": ({"cat/a.jpg": A}, {"train": ["A:cat"]}),
    "a class called train": ({"train/a.jpg": A, "car/b.jpg": B}, {"train": ["A:train", "B:car"]}),
    "splits": (
        under("train", FOLDERS) | {"val/dog/d.jpg": D, "test/x.jpg": A},
        CATS_AND_DOG | {"validation": ["D:dog"], "test": ["A:"]},
    ),
    "splits spelled otherwise": (
        under("seg_train/seg_train", FOLDERS) | {"Testing/dog/d.jpg": D},
        CATS_AND_DOG | {"test": ["D:dog"]},
    ),
    "zip": ({"pets.zip": zip_bytes(under("pets", FOLDERS) | JUNK)}, CATS_AND_DOG),
    "zip from Windows": (
        {"pets.zip": zip_bytes({name.replace("/", "\\"): data for name, data in FOLDERS.items()})},
        CATS_AND_DOG,
    ),
    "zips in parts": (
        {
            "left.zip": zip_bytes({"cat/a.jpg": A, "dog/c.jpg": C}),
            "right.zip": zip_bytes({"cat/b.jpg": B, "dog/d.jpg": D}),
        },
        {"train": ["A:cat", "B:cat", "C:dog", "D:dog"]},
    ),
    **{
        f"tar.{kind}": ({f"pets.tar.{kind}": tar_bytes(under(".", FOLDERS), f"w:{kind}")}, CATS_AND_DOG)
        for kind in ("gz", "bz2", "xz")
    },
    "ImageNet's tar of tars": (
        {
            "ILSVRC2012_img_train.tar": tar_bytes(
                {
                    "n01440764.tar": tar_bytes({"n01440764_1.JPEG": A}),
                    "n01443537.tar": tar_bytes({"n01443537_1.JPEG": B}),
                }
            )
        },
        {"train": ["A:n01440764", "B:n01443537"]},
    ),
    "shards beside a preview": ({"s-0.tar": tar_bytes(SHARD), "preview.png": D}, NUMBERED),
    "members apart": ({"s.tar": tar_bytes(sorted(SHARD.items(), key=lambda item: item[0][::-1]))}, NUMBERED),
    "dots in keys": ({"s.tar": tar_bytes({f"img.v{name}": data for name, data in SHARD.items()})}, NUMBERED),
    "long extensions": (
        {"s.tar": tar_bytes({name.replace(".jpg", ".rgb.JPG"): data for name, data in SHARD.items()})},
        NUMBERED,
    ),
    "tars joined with cat": (
        {"s.tar": tar_bytes(list(SHARD.items())[:2]) + tar_bytes(list(SHARD.items())[2:])},
        NUMBERED,
    ),
    "timm": (
        {
            "imagenet1k-train-0000.tar": tar_bytes(SHARD),
            "imagenet1k-test-00.tar": tar_bytes({"0.jpg": D, "0.cls": "-1"}),
        },
        NUMBERED | {"test": ["D:"]},
    ),
    "clip-benchmark": (
        {
            "train/0.tar": tar_bytes(SHARD),
            "test/0.tar": tar_bytes({"0.webp": D, "0.cls": "1"}),
            "classnames.txt": "cat\ndog\n",
        },
        CATS_AND_DOG | {"test": ["D:dog"]},
    ),
    "img2dataset": (
        {
            "00000.tar": tar_bytes({"7.jpg": A, "7.txt": "x", "7.json": "{}"}),
            "00001.tar": tar_bytes({"9.jpg": B}),
            "00000.parquet": "x",
        },
        {"train": ["A:", "B:"]},
    ),
    "labels in JSON": (
        {"s.tar": tar_bytes({"0.jpg": A, "0.json": '{"label": "cat"}', "1.jpg": C, "1.json": '{"label": "dog"}'})},
        {"train": ["A:cat", "C:dog"]},
    ),
    "Kaggle": (
        {
            "train/1.png": A,
            "train/2.png": B,
            "train/3.png": C,
            "test/1.png": D,
            "labels.csv": "id,breed\n1,cat\n2,cat\n3,dog",
            "sample_submission.csv": "id,breed\n1,x",
        },
        CATS_AND_DOG | {"test": ["D:"]},
    ),
    "download parts and a table": (
        {
            "images_part_1/a.jpg": A,
            "images_part_1/b.jpg": B,
            "images_part_2/c.jpg": C,
            "meta.csv": "image_id,label\na,cat\nb,cat\nc,dog",
        },
        CATS_AND_DOG,
    ),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout(tmp_path, files, expected):
    assert read(write_tree(tmp_path, files))[0] == expected


def test_paths_globs_braces_and_lists_name_the_same_shards(tmp_path):
    root = write_tree(
        tmp_path / "a [1]",
        {f"s-0{n}.tar": tar_bytes({"0.jpg": image, "0.cls": str(n)}) for n, image in enumerate([A, B, C])},
    )
    for source in f"{root}/s-{{00..01}}.tar", [root / "s-01.tar", root / "s-00.tar"], f"{root}/s-0[01].tar":
        assert read(source)[0] == {"train": ["A:0", "B:1"]}
    with pytest.raises(UsageError, match=r"s-03\.tar"):
        read(f"{root}/s-{{00..03}}.tar")


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["0", "1", "2", "10", "100"], [0, 1, 2, 10, 100]),
        (["001", "102"], [1, 102]),
        (["1990", "20000"], [0, 1]),
        (["Z", "a10", "a2"], [0, 1, 2]),
    ],
)
def test_class_numbering(tmp_path, folders, labels):
    index = read(write_tree(tmp_path, {f"{folder}/a.jpg": A for folder in folders}))[1]
    assert {index.name(n): label for n, label in enumerate(index.labels)} == {
        f"{f}/a.jpg": n for f, n in zip(folders, labels)
    }


def test_classes_can_be_supplied_and_match_across_unicode_forms(tmp_path):
    root = write_tree(tmp_path / "in", {unicodedata.normalize("NFD", "café/a.jpg"): A, "ant/b.jpg": B})
    (tmp_path / "classes.txt").write_bytes("\ufeffzebra\r\ncafé \r\nant\r\n\r\n".encode())
    index = read(root, classes=tmp_path / "classes.txt")[1]
    assert (index.labels.tolist(), index.classes) == ([2, 1], ["zebra", "café", "ant"])
    with pytest.raises(AugpipeError, match="--classes lacks 'new'"):
        read(write_tree(root, {"new/c.jpg": C}), classes=tmp_path / "classes.txt")


def test_a_nested_json_field_can_hold_the_label(tmp_path):
    files = {
        "0.jpg": A,
        "0.cls": "5",
        "0.json": '{"a": {"b": "x"}}',
        "1.jpg": B,
        "1.json": "{",
        "2.jpg": C,
        "2.json": '{"a": 1}',
    }
    found, index = read(write_tree(tmp_path, {"s.tar": tar_bytes(files)}), label_field="a.b")
    assert (found, [reject.source for reject in index.rejects]) == ({"train": ["A:x"]}, ["s.tar/1.jpg", "s.tar/2.jpg"])
    with pytest.raises(UsageError, match="'typo'"):
        read(tmp_path, label_field="typo")


def test_a_sample_without_its_label_or_image_is_rejected_by_name(tmp_path):
    files = {name: data for name, data in SHARD.items() if name not in ("1.cls", "2.jpg")}
    found, index = read(write_tree(tmp_path, {"s.tar": tar_bytes(files)}))
    assert (found, [reject.source for reject in index.rejects]) == ({"train": ["A:0"]}, ["s.tar/1.jpg", "s.tar/2.cls"])


def test_links_are_followed_and_loops_are_not(tmp_path):
    root = write_tree(tmp_path / "in", FOLDERS)
    os.symlink(root, root / "cat/loop")
    os.symlink(tmp_path / "gone", root / "dog/broken.jpg")
    os.link(root / "cat/a.jpg", root / "dog/again.jpg")
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        archive.add(root, "in")
    for source in root, tmp_path / "links.tar":
        found, index = read(source)
        assert (found, len(index.rejects)) == ({"train": ["A:cat", "A:dog", "B:cat", "C:dog"]}, 1)


def nested(depth):
    return tar_bytes({"inner.tar": nested(depth - 1)} if depth else FOLDERS)


REFUSED = {
    "cut inside a member": ({"s.tar": tar_bytes(SHARD)[:1000]}, "s.tar is truncated"),
    "cut between samples": (
        {"s.tar": tar_bytes(SHARD, format=tarfile.USTAR_FORMAT)[: 1536 + -(-len(A) // 512) * 512]},
        "s.tar is truncated",
    ),
    "cut gzip": ({"s.tgz": tar_bytes(SHARD, "w:gz")[:-30]}, "s.tgz is truncated"),
    "cut zip": ({"s.zip": zip_bytes(FOLDERS)[:-30]}, "s.zip is truncated"),
    "a web page": ({"s.tar": "<html>" * 200}, "not a tar"),
    "a key twice": ({"s.tar": tar_bytes([*SHARD.items(), ("2.jpg", D), ("2.cls", "0")])}, "key 2"),
    "too deep": ({"s.tar": nested(3)}, "limit of 3"),
    "no images": ({"notes.txt": "x"}, "No images"),
    "splits or classes": (under("train", FOLDERS) | {"pred/a.jpg": A}, "splits or classes"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_cause(tmp_path, files, message):
    with pytest.raises(AugpipeError, match=message):
        read(write_tree(tmp_path, files))


def test_an_archive_that_unpacks_to_far_more_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.limits.UNPACKED_BYTES", 1 << 20)
    with pytest.raises(AugpipeError, match="200 times"):
        read(write_tree(tmp_path, {"s.tgz": tar_bytes({"0.jpg": bytes(40 << 20)}, "w:gz")}))


def test_a_caption_may_fill_its_limit_and_no_more(tmp_path):
    members = {"0.jpg": A, "0.txt": "a" * (1 << 20), "1.jpg": B, "1.txt": "b" * ((1 << 20) + 1)}
    found, index = read(write_tree(tmp_path, {"s.tar": tar_bytes(members)}))
    assert found == {"train": ["A:"]} and "limit of 1 MiB" in index.rejects[0].reason


def test_a_million_classes_are_taken_and_no_more(tmp_path):
    source, classes = write_tree(tmp_path, FOLDERS), ["cat", "dog", *(f"c{n}" for n in range(999_998))]
    assert read(source, classes=classes)[0] == CATS_AND_DOG
    with pytest.raises(UsageError, match="the limit is 1,000,000"):
        read(source, classes=[*classes, "one more"])


def test_an_oversized_file_is_rejected_unread(tmp_path):
    os.truncate(write_tree(tmp_path, FOLDERS | {"dog/huge.jpg": A}) / "dog/huge.jpg", 5 << 30)
    found, index = read(tmp_path)
    assert found == CATS_AND_DOG and "512 MiB" in index.rejects[0].reason


def test_names_in_archives_never_become_paths(tmp_path):
    escape = {"../../cat/a.jpg": A, f"{tmp_path}/dog/b.jpg": B}
    root = write_tree(tmp_path / "a/b", {"s-0.tgz": tar_bytes(escape, "w:gz"), "s-1.zip": zip_bytes(escape)})
    assert len(read(root)[1]) == 4
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "s-0.tgz", "s-1.zip"]


path_steps = st.lists(st.text("abcé字 _-", min_size=1, max_size=30), min_size=1, max_size=6).map("/".join)


@given(
    st.dictionaries(path_steps, st.binary(max_size=1500), max_size=8),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]),
)
def test_the_tar_index_agrees_with_tarfile(files, format):
    if format == tarfile.USTAR_FORMAT:
        files = {name: data for name, data in files.items() if len(name.encode()) < 156}
    data = tar_bytes(files, format=format)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        expected = [(member.name, member.offset_data, member.size) for member in archive]
    assert [member[:3] for member in tar_members(io.BytesIO(data), len(data), "t")] == expected


def test_hugging_face_parquet(tmp_path):
    import pyarrow
    import pyarrow.parquet

    def write(name, images, labels, names):
        table = pyarrow.table({"img": [{"bytes": image, "path": None} for image in images], "label": labels})
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        pyarrow.parquet.write_table(
            table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / name
        )

    write("train-00000-of-00001.parquet", [A, B, C, None], [1, 1, 0, 0], ["dog", "cat"])
    write("validation-00000-of-00001.parquet", [D], [1], ["cat", "dog"])
    write("test-00000-of-00001.parquet", [D], [-1], ["dog", "cat"])
    found, index = read(tmp_path)
    assert found == CATS_AND_DOG | {"validation": ["D:dog"], "test": ["D:"]}
    assert (index.classes, len(index.rejects)) == (["dog", "cat"], 1)


PIXELS = np.stack([picture(n, 6, 9) for n in range(4)])
FORMS = {
    "plain": PIXELS,
    "planar": PIXELS.transpose(0, 3, 1, 2),
    "wide": PIXELS.astype(">i4"),
    "fortran": np.asfortranarray(PIXELS),
    "grey": PIXELS[..., 0],
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays(tmp_path, form):
    np.savez_compressed(tmp_path / "a.npz", images=FORMS[form], labels=[[1], [0], [1], [2]], classes=["z", "y", "x"])
    with temporary_dataset(tmp_path / "a.npz", ReadOptions()) as dataset:
        index = dataset.train
        pixels = [decoded(data.tobytes()) for data in index.read(index.images)[0].each()]
    assert np.array_equal(pixels, PIXELS[..., [0, 0, 0]] if form == "grey" else PIXELS)
    assert (index.labels.tolist(), index.classes) == ([1, 0, 1, 2], ["z", "y", "x"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS / 255}, "float64"),
        ({"images": PIXELS, "labels": [0, 1]}, "each of 4"),
        ({"images": PIXELS, "labels": np.ones((4, 4))}, "exactly one class"),
        ({"images": PIXELS, "kind": [0, 1, 0, 1]}, "--label-field kind"),
        ({"images": PIXELS, "labels": np.array([0, 1, 0, None])}, "[Oo]bject"),
    ],
)
def test_ambiguous_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(AugpipeError, match=message):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "name",
    [
        "ustar.tar",
        "pax_long.tar",
        "gnu_long.tar",
        "gzip.tar.gz",
        "upper.tar",
        "apple_dir.tar",
        "nonadjacent.tar",
        "dots.tar",
    ],
)
def test_the_odd_tars(data, name):
    with temporary_dataset(data / "odd-files/tars" / name, ReadOptions()) as dataset:
        assert dataset.train.labels.tolist() == [0, 1, 2, 3]
