"""Every source layout, format, policy and command, on a small and a large input."""

import shutil
import tarfile
import zipfile

import numpy as np
from harness import OURS, Row, main, repeat_photos, seconds
from throughput import materialize

import augpipe


def layouts(folders):
    """The same files in each layout."""
    import pyarrow
    import pyarrow.parquet

    files, root = sorted(folders.glob("*/*")), folders.with_name(f"{folders.name}-layouts")
    (flat := root / "flat").mkdir(parents=True)
    for file in files:
        (flat / file.name).symlink_to(file.resolve())
    (flat / "labels.csv").write_text("id,label\n" + "".join(f"{file.stem},{file.parent.name}\n" for file in files))
    for name, settings in ("all.tar", {"mode": "w"}), ("all.tar.gz", {"mode": "w:gz", "compresslevel": 1}):
        with tarfile.open(root / name, dereference=True, **settings) as archive:
            archive.add(folders, "all")
    with zipfile.ZipFile(root / "all.zip", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(folders))
    columns = {"image": [{"bytes": file.read_bytes()} for file in files], "label": np.arange(len(files)) % 10}
    pyarrow.parquet.write_table(pyarrow.table(columns), root / "all.parquet", row_group_size=100)
    return {"folders": folders, "CSV": flat, **{path.name[4:]: path for path in sorted(root.glob("all.*"))}}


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
        for name, source in layouts(photos).items():
            yield Row(f"{count:,} photos, 4 copies, from {name}", OURS, materialize(args, source, copies=4))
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
        spent = seconds(augpipe.search_policy, args.data / name, args.folder / "policy.json", device=args.device)
        yield Row(f"search, {name}", OURS, spent, "s")


if __name__ == "__main__":
    main(__doc__, features, search)
