"""A shard's table: where each sample's image lies, so that `stream` can take samples in any order."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.errors import AugpipeError
from augpipe.shards.manifest import REPAIR, TRAIN, TRAIN_PAIRED, Manifest, Shard
from augpipe.shards.tar import HEADER_BYTES, member_sizes, padded
from augpipe.storage import ChangedError, Store

_NPY_PREFIX = 10  # bytes before the header's text


def table_bytes(
    offsets: np.ndarray, sizes: np.ndarray, labels: np.ndarray, crcs: np.ndarray, partner_labels: np.ndarray
) -> bytes:
    """An .npy file. The partners' labels follow as a second array, unless all equal the samples' own."""
    label_type = "<f8" if labels.dtype.kind == "f" else "<i4"
    columns = [("offset", "<i8"), ("size", "<i4"), ("label", label_type, labels.shape[1:]), ("crc32", "<u4")]
    table = np.empty(len(labels), columns)
    table["offset"], table["size"], table["label"], table["crc32"] = offsets, sizes, labels, crcs
    np.save(file := io.BytesIO(), table)
    if not np.array_equal(partner_labels, labels, equal_nan=True):
        np.save(file, partner_labels.astype(label_type))
    return file.getvalue()


def read_table(store: Store, shard: Shard) -> np.ndarray:
    """A row for each sample: its image's `offset`, `size` and `crc32`, and its `label`."""
    return _arrays(store, shard)[0]


def _arrays(store: Store, shard: Shard) -> list[np.ndarray]:
    try:
        data = store.read(shard.table.name)
    except FileNotFoundError:
        data = b""
    if hashlib.sha256(data).hexdigest() != shard.table.sha256:
        raise AugpipeError(f"{store.location}/{shard.table.name} is missing or damaged. {REPAIR}")
    return list(_saved_arrays(data))


def _saved_arrays(data: bytes) -> Iterator[np.ndarray]:
    """What `np.load` would give. That parses with `ast`, which fails on two threads at once before Python 3.11.8."""
    end = 0
    while end < len(data):
        start = data.index(b"\n", end + _NPY_PREFIX) + 1
        as_json = data[end + _NPY_PREFIX : start].translate(bytes.maketrans(b"'()F", b'"[]f'))
        header = json.loads(re.sub(rb", ?([]}])", rb"\1", as_json))  # without trailing commas
        columns = header["descr"] if isinstance(header["descr"], str) else list(map(tuple, header["descr"]))
        yield (array := np.ndarray(header["shape"], columns, data, start))
        end = start + array.nbytes


def read_records(store: Store, manifest: Manifest, shards: Sequence[str], rows: np.ndarray) -> list[dict[str, Any]]:
    """The JSON of some samples, each given by its shard's name and its row of that shard's table."""

    names, files = np.unique(shards, return_inverse=True)

    def read(starts: np.ndarray, sizes: np.ndarray) -> Blobs:
        blobs = Blobs(np.empty(sizes.sum(), np.uint8), offsets(sizes))
        store.read_spans(Blobs.of([name.encode() for name in names]), files, starts, blobs)
        return blobs

    class_member = 2 * HEADER_BYTES if "cls" in manifest.members else 0
    headers = rows["offset"] + padded(rows["size"]) + class_member
    try:
        sizes = member_sizes(read(headers, np.full(len(rows), HEADER_BYTES)).data)
        return [json.loads(text.tobytes()) for text in read(headers + HEADER_BYTES, sizes).each()]
    except (ChangedError, ValueError) as error:
        raise AugpipeError(f"A shard of {store.location} is damaged or missing ({error}). {REPAIR}") from None


class PartnerLabels:
    """Gives, for a shard, the label of the image mixed into each sample; its own where none was."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest

    def __call__(self, shard: Shard) -> np.ndarray:
        table, *stored = _arrays(self._store, shard)
        if stored or self._manifest.versions["augpipe"] != "0.1.0":
            return stored[0] if stored else table["label"]
        # That version's tables have no second array: its samples only name their partners.
        labels = [self._by_name[r["partner"]] if r["partner"] else r["label"] for r in self._records(shard)]
        return np.array(labels, np.int32)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        one_copy = next(iter((self._manifest.copies(TRAIN) or self._manifest.copies(TRAIN_PAIRED)).values()))
        return {record["source"]: record["label"] for shard in one_copy for record in self._records(shard)}

    def _records(self, shard: Shard) -> list[dict[str, Any]]:
        return read_records(self._store, self._manifest, [shard.name] * shard.count, read_table(self._store, shard))
