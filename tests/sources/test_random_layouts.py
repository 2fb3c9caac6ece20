"""A dataset is drawn, and written in a random layout with random clutter. augpipe gives the truth, or stops."""

import json
import random
from collections import Counter
from typing import NamedTuple

from helpers import tar_bytes
from sources.reading import json_lines, opened, parquet, target_of, written, zipped

from augpipe import AugpipeError, UsageError

CLASSES = [["cat", "dog", "eel"], ["0", "1", "2"], ["with_mask", "without_mask"], ["red apple", "pear"], ["n01", "n02"]]
SPELLINGS = {"train": ["train", "Training"], "validation": ["val", "valid"], "test": ["test", "Testing"]}


class Sample(NamedTuple):
    number: int  # which its bytes spell
    name: str
    label: str
    split: str


def draw_samples(rng):
    classes = rng.choice(CLASSES)
    splits = ["train", *rng.sample(["validation", "test"], rng.randrange(3))]
    cells = [
        (label, split) for label in classes for split in splits for _ in range(rng.randint(1, 3) + (split == "train"))
    ]
    rng.shuffle(cells)
    name = rng.choice(["{}", "{:05}", "img_{}", "my shot {}", "a.{}"])
    return [Sample(n, name.format(n + 1), *cell) for n, cell in enumerate(cells)]


def draw_table(rng, stem, rows, fields):
    """`rows` are the cells of the image's name and of `fields`."""
    form = rng.choice(["csv", "tsv", "jsonl", "json", "txt"] if len(fields) < 2 else ["csv", "tsv", "jsonl", "json"])
    header = [rng.choice(["file_name", "image", "id"]), *fields]
    rng.shuffle(rows)
    if form in ("json", "jsonl"):
        records = [dict(zip(header, row)) for row in rows]
        return {f"{stem}.{form}": json.dumps(records) if form == "json" else json_lines(*records)}
    mark = rng.choice(",;") if form == "csv" else "\t"
    lines = rows if form == "txt" else [header, *rows]
    return {f"{stem}.{form}": rng.choice(["\n", "\r\n"]).join(mark.join(line) for line in lines)}


def draw_layout(rng, samples):
    spelled = {split: rng.choice(SPELLINGS[split]) for split in sorted({sample.split for sample in samples})}
    splits_by = rng.choice(["folders", "column", "lists"])
    labels_by = rng.choice(["folders", "table", "both", "beside", "parquet"])
    if labels_by == "parquet":
        files = {}
        for split, word in spelled.items():
            own = [sample for sample in samples if sample.split == split]
            pictures = [b"%d" % sample.number for sample in own]
            files[f"data/{word}-00000-of-00001.parquet"] = parquet(img=pictures, label=[sample.label for sample in own])
        return files
    inner, cell = rng.choice(["", "images/"]), rng.choice(["{path}.jpg", "{path}", "{name}.jpg", "{name}"])
    paths = {
        sample: f"{spelled[sample.split]}/" * (splits_by == "folders")
        + inner
        + f"{sample.label}/" * (labels_by in ("folders", "both"))
        + sample.name
        for sample in samples
    }
    files = {f"{path}.jpg": str(sample.number) for sample, path in paths.items()}
    if labels_by == "beside":
        files |= {f"{path}.json": json.dumps({"label": sample.label}) for sample, path in paths.items()}
    fields = ["label"] * (labels_by in ("table", "both")) + ["split"] * (splits_by == "column")

    def table(stem, splits):
        own = [sample for sample in samples if sample.split in splits]
        values = [{"label": sample.label, "split": spelled[sample.split]} for sample in own]
        rows = [
            [cell.format(path=paths[sample], name=sample.name), *map(each.get, fields)]
            for sample, each in zip(own, values)
        ]
        return draw_table(rng, stem, rows, fields)

    if splits_by == "lists" or (splits_by == "folders" and fields and rng.random() < 0.5):
        folder = rng.choice(["", "meta/"])
        for split, word in spelled.items():
            files |= table(f"{word}/metadata" if splits_by == "folders" and not folder else folder + word, [split])
    elif fields:
        files |= table(rng.choice(["labels", "data", "meta/all"]), spelled)
    return files


def draw_clutter(rng, files):
    photos = [name for name in files if name.endswith(".jpg")]
    harmless = [
        {"README.md": "x", "LICENSE": "x", "notes.txt": "Taken in 2 days, 1 of them wet."},
        {"assets/banner.png": "clutter"},
        {".cache/0.jpg": "clutter", "__MACOSX/a/._1.jpg": "clutter"},
        {"counts.csv": "class,count\n0,3\n1,2"},
        {"sizes.csv": "path,width,height\n" + "".join(f"{name},32,{n}\n" for n, name in enumerate(photos))},
        {"config.json": '{"epochs": 3, "train": true}'},
    ]
    harmful = [
        {name.replace(".jpg", "_mask.png"): "clutter" for name in photos},
        {f"masks/{name.rpartition('/')[2][:-3]}png": "clutter" for name in photos},
        {name.replace(".jpg", ".txt"): "0 0.5 0.5 0.1 0.1" for name in photos},
        {f"{copy}/{name}": data for name, data in files.items() for copy in ("full", "small")},
    ]
    for clutter in rng.sample(harmless, rng.randrange(4)):
        files = files | clutter
    harm = rng.choice(harmful) if rng.random() < 0.2 else {}
    return files | harm, bool(harm)


def draw_packing(rng, files):
    wrapper = rng.choice(["", "", "export/", "my set/v2/"])
    files = {wrapper + name: data for name, data in files.items()}
    return rng.choice([files, {"set.zip": zipped(files)}, {"set.tar": tar_bytes(files)}])


def outcome(seed, root):
    rng = random.Random(seed)
    samples = draw_samples(rng)
    files, is_harmful = draw_clutter(rng, draw_layout(rng, samples))
    try:
        with opened(written(root, draw_packing(rng, files))) as dataset:
            found = [
                (data.tobytes().decode(), target_of(index, n), split)
                for split, index in dataset.splits.items()
                for n, data in enumerate(index.read(index.images)[0].each())
            ]
    except AugpipeError as error:
        assert not isinstance(error, UsageError), seed
        return "stopped" if is_harmful else f"stopped needlessly: {seed} {error}"
    assert sorted(found) == sorted((str(sample.number), sample.label, sample.split) for sample in samples), seed
    return "read"


def test_the_truth_or_a_stop_and_never_anything_else(tmp_path):
    outcomes = Counter(outcome(seed, tmp_path / str(seed)) for seed in range(200))
    assert outcomes.keys() == {"read", "stopped"}
