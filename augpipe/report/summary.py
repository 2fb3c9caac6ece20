"""`inspect`: what a dataset holds, or what an unfinished one lacks."""

import io
import json
import os
from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from augpipe.errors import AugpipeError
from augpipe.job.state import State, recorded_tasks
from augpipe.outputs import claim
from augpipe.policy import Policy
from augpipe.report.html import figure, page, table, tag, tiles
from augpipe.shards.manifest import LEAKS, REJECTS, REPAIR, TRAIN, Manifest, NoDatasetError, Shard
from augpipe.shards.tables import read_records, read_table
from augpipe.shards.verify import file_fault
from augpipe.spacing import evenly_spaced
from augpipe.storage import Location, Store, open_store
from augpipe.text import byte_size

_SAMPLED_SHARDS, _SAMPLED_EACH = 32, 300
_LISTED = 200
_PICTURES = 14


def inspect(out: Location, html: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """A dataset's counts, classes, sizes, op frequencies, rejects and leaks; or an unfinished job's missing tasks.

    With `html`, also writes a page with pictures there.
    """
    store, path = open_store(out), claim(html) if html else None
    try:
        manifest = Manifest.read(store)
    except NoDatasetError:
        if path or not (begun := State(store).records()):
            raise
        return _unfinished(store, begun)
    splits = manifest.splits()
    damaged = [shard.name for shard in manifest.shards if file_fault(store, shard.files[0], checksum=False)]
    if damaged:
        raise AugpipeError(f"{len(damaged)} shards are missing or of the wrong size, such as {damaged[0]}. {REPAIR}")
    training = [shard for shard in manifest.shards if shard.split.startswith(TRAIN)]
    sampled = _spread(training, _SAMPLED_SHARDS)
    records = [record for shard in sampled for record, _ in _samples(store, manifest, shard, _SAMPLED_EACH)]
    seen = Counter(step.partition("(")[0] for record in records for step in record["ops"].split())
    expected = Policy.from_json(manifest.policy).frequencies()
    counts = {split: _class_counts(store, manifest, split) for split in splits}
    summary = {
        "complete": True,
        "source": manifest.source,
        "options": manifest.options,
        "splits": {
            split: {
                "copies": len(manifest.copies(split)),
                "shards": len(shards),
                "samples": sum(shard.count for shard in shards),
                "bytes": sum(shard.size for shard in shards),
            }
            for split, shards in splits.items()
        },
        "classes": [
            {"label": label, "name": name, "images": {split: int(count[label]) for split, count in counts.items()}}
            for label, name in enumerate(manifest.classes)
        ],
        "ops": {
            op: {"seen": round(seen[op] / len(records), 4), "expected": round(share, 4)}
            for op, share in expected.items()
        },
        "ops_sampled": len(records),
        "rejects": _lines(store, manifest, REJECTS),
        "leaks": _lines(store, manifest, LEAKS),
        "missing": _missing_additions(store),
    }
    if path:
        path.write_text(_page(store, manifest, summary), "utf-8", "replace")
    return summary


def tables(summary: dict[str, Any], most: int) -> dict[str, tuple[list[str], list[list[Any]]]]:
    """The summary as titled tables, for the terminal and the page. Long ones stop after `most` rows."""
    splits, classes, rejects = summary["splits"], summary["classes"], summary["rejects"]

    def counted(title: str, items: list[Any]) -> str:
        return f"{title}: {len(items):,}" + (f", the first {most}" if len(items) > most else "")

    leaks = summary["leaks"]
    leaked = {
        counted("Held-out images that are in training too", leaks): (
            ["Split", "Source", "Label", "In training", "Its label"],
            [list(map(str, leak.values())) for leak in leaks[:most]],
        )
    }
    return {
        "Splits": (
            ["Split", "Copies", "Shards", "Samples", "Size"],
            [[name, s["copies"], s["shards"], s["samples"], byte_size(s["bytes"])] for name, s in splits.items()],
        ),
        counted("Classes", classes): (
            ["Label", "Name", *(f"In a copy of {split}" for split in splits)],
            [[item["label"], item["name"], *item["images"].values()] for item in classes[:most]],
        ),
        f"Ops, in {summary['ops_sampled']:,} samples": (
            ["Op", "Times an image", "By the policy"],
            [[op, *shares.values()] for op, shares in summary["ops"].items()],
        ),
        counted("Rejects", rejects): (["Split", "Source", "Reason"], [list(item.values()) for item in rejects[:most]]),
        **(leaked if leaks else {}),  # a count of 0 would mislead where none were looked for
        "Options": (["Option", "Value"], [[name, str(value)] for name, value in summary["options"].items()]),
    }


def _unfinished(store: Store, records: dict[str, dict[str, Any]]) -> dict[str, Any]:
    tasks = recorded_tasks(records)
    done = State(store).receipts(tasks)
    return {
        "complete": False,
        "source": records[TRAIN]["source"],
        "options": records[TRAIN]["options"],
        "tasks": len(tasks),
        "missing": [str(task) for task in tasks if task not in done],
    }


def _missing_additions(store: Store) -> list[str]:
    """The tasks that are left of copies or a split being added."""
    state = State(store)
    return list(map(str, state.unreceipted(state.records())))


def _lines(store: Store, manifest: Manifest, name: str) -> list[dict[str, Any]]:
    listed = any(file.name == name for file in manifest.files)
    return [json.loads(line) for line in store.read(name).splitlines()] if listed else []


def _class_counts(store: Store, manifest: Manifest, split: str) -> np.ndarray:
    if not manifest.classes:
        return np.zeros(0, np.int64)
    labels = (read_table(store, shard)["label"] for shard in next(iter(manifest.copies(split).values())))
    return np.sum([np.bincount(part[part >= 0], minlength=len(manifest.classes)) for part in labels], 0)


def _spread(shards: list[Shard], most: int) -> list[Shard]:
    return [shards[n] for n in evenly_spaced(len(shards), most)]


def _samples(store: Store, manifest: Manifest, shard: Shard, most: int) -> list[tuple[dict[str, Any], np.void]]:
    """The first samples' JSON, each with its row of the shard's table."""
    rows = read_table(store, shard)[:most]
    return list(zip(read_records(store, manifest, [shard.name] * len(rows), rows), rows))


def _figure(store: Store, manifest: Manifest, shard: Shard, record: dict[str, Any], row: np.void) -> Any:
    with store.open(shard.name) as file:
        file.seek(row["offset"])
        pixels = np.asarray(Image.open(io.BytesIO(file.read(row["size"]))))
    if manifest.target == "number":
        title = "" if record["label"] is None else str(record["label"])
    else:
        title = ", ".join(manifest.classes[label] for label in np.ravel(row["label"]) if label >= 0)
    partner = [f"+ {record['partner']}"] if record["partner"] else []
    return figure(pixels, "\n".join([title or record["source"], *record["ops"].split(), *partner]))


def _page(store: Store, manifest: Manifest, summary: dict[str, Any]) -> str:
    body = []
    for split, shards in manifest.splits().items():
        chosen = _spread(shards, _PICTURES)
        figures = [
            _figure(store, manifest, shard, *sample)
            for shard in chosen
            for sample in _samples(store, manifest, shard, _PICTURES // len(chosen))
        ]
        body += [tag("h2", f"Samples of {split}"), tiles(figures)]
    titled = [
        [tag("h2", title), *([table(*content)] if content[1] else [])]
        for title, content in tables(summary, _LISTED).items()
    ]
    return page(
        f"{manifest.source}, augmented", *titled[0], *body, *(part for section in titled[1:] for part in section)
    )
