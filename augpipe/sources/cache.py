"""Keeping a source's index, so that other ranks and resumed runs need not unpack it again."""

import json
import zipfile
from typing import Any

import numpy as np

from augpipe.blobs import Blobs
from augpipe.sources.index import COLUMNS, Index, Reject
from augpipe.storage import Store

_SMALL_FIELDS = ("classes", "rejects", "target", "target_names", "content")

Saved = tuple[dict[str, Index], dict[str, Any]]  # the splits, and what else is known of the dataset


def save(cache: Store, name: str, splits: dict[str, Index], facts: dict[str, Any]) -> None:
    small = {split: {field: getattr(index, field) for field in _SMALL_FIELDS} for split, index in splits.items()}
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps([small, facts]).encode(), np.uint8)}
    for split, index in splits.items():
        arrays |= {f"{split}.{column}": getattr(index, column) for column in COLUMNS}
        arrays |= {f"{split}.{field}": getattr(index.members, field) for field in Blobs._fields}
    with cache.draft(name) as draft:
        np.savez(draft.file, **arrays)
        draft.publish()


def load(name: str, store: Store, files: Blobs, stamps: np.ndarray, spool: tuple[Store, str]) -> Saved | None:
    """`name` is in the same store as the spool."""
    cache = spool[0]
    if not (cache.entry(name) and cache.entry(spool[1])):
        return None
    try:
        with cache.open(name) as file, np.load(file) as arrays:
            small, facts = json.loads(arrays["header"].tobytes())
            splits = {}
            for split, fields in small.items():
                fields |= {column: arrays[f"{split}.{column}"] for column in COLUMNS}
                fields["members"] = Blobs(*(arrays[f"{split}.{field}"] for field in Blobs._fields))
                fields["rejects"] = [Reject(*reject) for reject in fields["rejects"]]
                splits[split] = Index(store, files, spool, stamps=stamps, **fields)
    except (FileNotFoundError, zipfile.BadZipFile):  # a finishing rank has just cleared it
        return None
    return splits, facts
