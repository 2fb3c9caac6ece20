"""The members of a sample beside its image: key, label and JSON, composed for whole batches."""

import json
from collections.abc import Callable, Sequence
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.text import Field, compose
from augpipe.shards.manifest import TRAIN

Text = Sequence[Field]  # pieces that are written one after another

# Every JSON has the same keys and types, and no null or empty list: Hugging Face needs that. These are the
# keys after `source`, `label` and `copy`, with the value that each has if nothing was done to the image.
_UNCHANGED: dict[str, Text] = {
    "crop": [],
    "flip": [b"false"],
    "ops": [b'""'],
    "partner": [b'""'],
    "partner_ops": [b'""'],
    "metadata": [b'""'],
}
_NEEDS_ESCAPE = np.array([encode_basestring_ascii(chr(code)) != f'"{chr(code)}"' for code in range(256)])


def sample_keys(split: str, copies: np.ndarray, positions: np.ndarray) -> Blobs:
    """For each of `copies` in turn, the keys of the samples at `positions`."""
    prefix: Text = [b"c", copies[:, None]] if split.startswith(TRAIN) else [split.encode()]
    return compose((len(copies), len(positions)), [*prefix, b"_", positions])


def label_members(labels: np.ndarray, copies: np.ndarray, source: Text, **values: Text) -> dict[str, list[Blobs]]:
    """For each of `copies` in turn, each sample's `json`, and its `cls` if it has one class.

    `source` and `values` are JSON, and broadcast to (copies, samples). `crop` must be among them.
    """
    shape = len(copies), len(labels)
    label: Field = labels
    if labels.ndim > 1:
        texts = [json.dumps(label_value(row), separators=(",", ":")).encode() for row in labels]
        label = Blobs.of(texts), np.arange(len(labels))
    record: list[Field] = [b'{"source":', *source, b',"label":', label, b',"copy":', copies[:, None]]
    for name, value in (_UNCHANGED | values).items():
        record += [f',"{name}":'.encode(), *value]
    members = {"cls": [compose(shape, [labels])]} if labels.ndim == 1 else {}
    return members | {"json": [compose(shape, [*record, b"}"])]}


def label_value(row: np.ndarray) -> Any:
    """A table's label as the JSON has it: a class, a number, a list of either that is never empty, or None."""
    if row.dtype.kind == "f":
        return None if np.isnan(row).all() else row.item() if row.size == 1 else row.tolist()
    return (row[row >= 0].tolist() or [-1]) if row.ndim else row.item()


def json_escaped(texts: Blobs, decode: Callable[[bytes], str]) -> Blobs:
    """As they stand between a JSON string's quotes. Most batches of file names need no change."""
    if not _NEEDS_ESCAPE[texts.data[texts.starts[0] : texts.starts[-1]]].any():
        return texts
    return Blobs.of([encode_basestring_ascii(decode(text.tobytes()))[1:-1].encode() for text in texts.each()])
