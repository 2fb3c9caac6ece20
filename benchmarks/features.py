"""Every source layout, format, policy and command, on a small and a large input."""

import json
import shutil
import tarfile
import zipfile
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from harness import OURS, Row, main, repeat_photos, seconds, side_by_side
from PIL import Image
from throughput import materialize

import augpipe


def layouts(folders):
    """The same files in each layout."""
    import pyarrow
    import pyarrow.parquet

    files, root = sorted(folders.glob("*/*")), folders.with_name(f"{folders.name}-layouts")
    root.mkdir()
    for name, settings in ("all.tar", {"mode": "w"}), ("all.tar.gz", {"mode": "w:gz", "compresslevel": 1}):
        with tarfile.open(root / name, dereference=True, **settings) as archive:
            archive.add(folders, "all")
    with zipfile.ZipFile(root / "all.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(folders))
    columns = {"image": [{"bytes": file.read_bytes()} for file in files], "label": np.arange(len(files)) % 10}
    pyarrow.parquet.write_table(pyarrow.table(columns), root / "all.parquet", row_group_size=100)
    return {"folders": folders, **{path.name[4:]: path for path in sorted(root.glob("all.*"))}}


def tables(folders):
    """The same files with each kind of table, and the options that it needs."""
    files = sorted(folders.glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    labels = {file.name: file.parent.name for file in files}
    splits = {name: "test" if n % 8 == 0 else "train" for n, name in enumerate(labels)}

    def csv(header, cells):
        return {"labels.csv": f"file,{header}\n" + "".join(f"{name},{cells(name)}\n" for name in labels)}

    records = "".join(json.dumps({"file_name": name, "label": label}) + "\n" for name, label in labels.items())
    lists = {
        f"{split}.txt": "".join(f"{name} {labels[name]}\n" for name in labels if splits[name] == split)
        for split in ("train", "test")
    }
    held_out = {"allow_leaks": True}  # the photos repeat
    kinds = {
        "CSV": (csv("label", labels.get), {}),
        "JSON Lines": ({"metadata.jsonl": records}, {}),
        "one-hot columns": (
            csv(",".join(classes), lambda name: ",".join("01"[labels[name] == each] for each in classes)),
            {},
        ),
        "a split column": (csv("label,split", lambda name: f"{labels[name]},{splits[name]}"), held_out),
        "a list for each split": (lists, held_out),
        "several labels": (csv("label", lambda name: f"{labels[name]}|{splits[name]}"), {"target": "labels"}),
        "numbers": (csv("target", lambda name: len(name) / 3), {"target": "number"}),
        "labels in file names": ({}, {"label_pattern": r"(\d)\.jpg"}),
    }
    for kind, (texts, options) in kinds.items():
        (flat := folders.with_name(f"{folders.name}-{kind}")).mkdir()
        for file in files:
            (flat / file.name).symlink_to(file.resolve())
        for name, text in texts.items():
            (flat / name).write_text(text)
        yield kind, flat, options


def in_memory(folders):
    """The same photos as each kind of source in memory. The arrays are 224x224."""
    import datasets
    from torchvision.datasets import ImageFolder

    folder = ImageFolder(folders)
    columns = {"image": [Path(path).read_bytes() for path, _ in folder.samples], "label": folder.targets}
    yield "ImageFolder", folder
    yield "a Hugging Face Dataset", datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    pictures = [(picture.resize((224, 224)), label) for picture, label in folder]
    yield "PIL images", pictures
    yield "arrays", (np.stack([picture for picture, _ in pictures]), folder.targets)


def other_files(args):
    """Some of the photos as PNGs, and enlarged to a camera's 12 megapixels."""
    kinds = {"PNG files": ("png", None, 1200), "12-megapixel photos": ("jpg", (4000, 3000), 120)}
    for kind, (extension, size, count) in kinds.items():
        (made := args.folder / kind / "photos/all").mkdir(parents=True)
        for n, path in enumerate(sorted(args.data.glob("photos/*/*"))[: count // 10]):
            photo = Image.open(path).convert("RGB")
            photo.resize(size or photo.size).save(made / f"{n}.{extension}", quality=90, compress_level=3)
        for some in count // 10, count * args.scale:
            source = repeat_photos(args.folder / kind, args.folder / kind, some)
            yield from side_by_side(
                f"{some:,} {kind}, 4 copies", {OURS: partial(materialize, args, source, copies=4)}, 3
            )


VARIANTS = {
    "PNG": {"format": "png"},
    "JPEG 4:4:4": {"subsampling": "444"},
    "no policy": {"policy": None},
    "RandAugment": {"policy": "randaugment"},
    "TrivialAugment": {"policy": "trivialaugment"},
    "pairing": {"pairing": 0.75},
    "pairing with the next class": {"pairing": 0.75, "partner": "next-class", "patch": 0.875},
}


def features(args):
    for options in VARIANTS.values():
        materialize(args, repeat_photos(args.data, args.folder, 120), copies=4, **options)
    for count in 120, 1200 * args.scale:
        photos, out = repeat_photos(args.data, args.folder, count), args.folder / "kept"
        for name, source in chain(layouts(photos).items(), in_memory(photos)):
            yield Row(f"{count:,} photos, 4 copies, from {name}", OURS, materialize(args, source, copies=4))
        for name, source, options in tables(photos):
            yield Row(f"{count:,} photos, 4 copies, from {name}", OURS, materialize(args, source, copies=4, **options))
        for name, options in VARIANTS.items():
            yield Row(f"{count:,} photos, 4 copies, {name}", OURS, materialize(args, photos, copies=4, **options))
        materialize(args, photos, keep=out, copies=4)
        for decode in False, True:
            yield Row(
                f"{count:,} photos, 4 copies, verify{' --decode' * decode}",
                OURS,
                4 * count / seconds(augpipe.verify, out, decode),
            )
        yield Row(f"{count:,} photos, 4 copies, inspect", OURS, seconds(augpipe.inspect, out), "s")
        yield Row(
            f"{count:,} photos, preview", OURS, seconds(augpipe.preview, photos, args.folder / "preview.png"), "s"
        )
        shutil.rmtree(out)


def search(args):
    for name in "flowers", "cifar10/train.npz":
        spent = seconds(
            augpipe.search_policy, args.data / name, args.folder / "policy.json", epochs=100, device=args.device
        )
        yield Row(f"search, {name}", OURS, spent, "s")


def evaluating(args):
    """Beside a plain torch loop that fine-tunes and tests the same model twice, as `evaluate` does here."""
    import finetune
    import finetune_trainer as plain

    def by_hand(steps):
        train, test = plain.read(args.data / "finetune/trash.tar")
        for policy in "none", "trivialaugment":
            plain.judge(plain.fine_tune(train, policy, 0.5, True, steps, 0), test)

    with finetune.unpacked(args.data, "trash") as folder:
        evaluate = partial(
            augpipe.evaluate, folder / "train", folder / "test", "trivialaugment", size=plain.SIDE, seeds=1
        )
        evaluate(steps=2, device="cpu")
        for steps in 20, 80:
            systems = {
                OURS: partial(seconds, evaluate, steps=steps, device="cpu"),
                "a plain torch loop": partial(seconds, by_hand, steps),
            }
            yield from side_by_side(f"evaluate, two arms of {steps} steps", systems, 1, "s")


if __name__ == "__main__":
    main(__doc__, features, other_files, search, evaluating)
