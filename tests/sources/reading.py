"""Sources written in a few words, and what augpipe makes of them.

Indexing decodes nothing, so an image's bytes are its name unless a test gives it others.
"""

import io
import json
import re
import shlex
import zipfile

import numpy as np
import pyarrow
import pyarrow.parquet
from braceexpand import braceexpand
from helpers import write_tree

from augpipe.options import SourceOptions
from augpipe.sources import ReadOptions, temporary_dataset


def images(*patterns):
    return {name: name for pattern in patterns for name in braceexpand(pattern)}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def parquet(count=0, features=None, **columns):
    pictures = {"image": [{"bytes": b"%d" % n, "path": None} for n in range(count)]} if count else {}
    table = pyarrow.table(pictures | columns)
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features or {}}})})
    pyarrow.parquet.write_table(table, data := io.BytesIO())
    return data.getvalue()


def npz(**arrays):
    np.savez(data := io.BytesIO(), **arrays)
    return data.getvalue()


def pixels(count):
    return np.zeros((count, 4, 4), np.uint8)


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_options(flags):
    options = {}
    words = shlex.split(flags)
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name = flag.removeprefix("--").replace("-", "_")
        options[name] = [*options.get(name, []), value] if name in ("include", "exclude") else value
    return ReadOptions.of(SourceOptions.parse(options))


def opened(source, flags=""):
    return temporary_dataset(source, as_options(flags))


def target_of(index, sample):
    if index.target == "class":
        return index.classes[label] if (label := index.labels[sample]) >= 0 else "-"
    if not index.labelled:
        return "-"
    if index.target == "number":
        return "+".join(f"{number:g}" for number in index.targets[sample])
    return "+".join(index.classes[label] for label in index.targets[sample] if label >= 0) or "none"


def summary(source, flags=""):
    """Each split's targets in order, then a mark for each reject, as in "train: a a b !; test: b"."""
    with opened(source, flags) as dataset:
        return "; ".join(
            " ".join([f"{split}:", *(target_of(index, n) for n in range(len(index))), *"!" * len(index.rejects)])
            for split, index in dataset.splits.items()
        )


def written(root, files):
    return write_tree(root / "source", files)


def ways_on(error):
    """The options on each line of a stop."""
    return re.findall(r"^  .*?: (--.*)$", str(error), re.MULTILINE)
