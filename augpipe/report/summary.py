"""`inspect`: what a dataset holds, or what an unfinished one lacks."""

import io
import json
import os
from collections import Counter
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from augpipe.errors import AugpipeError
from augpipe.job.finish import REJECTS
from augpipe.job.state import State, tasks_of
from augpipe.outputs import claim
from augpipe.policy import Policy
from augpipe.report.html import figure, page, table, tag, tiles
from augpipe.shards.manifest import REPAIR, TRAIN, Manifest, NoDatasetError, Shard
from augpipe.shards.verify import file_fault, read_table
from augpipe.sources.tar import tar_members
from augpipe.spacing import evenly_spaced
from augpipe.storage import Location, Store, open_store
from augpipe.text import byte_size

_SAMPLED_SHARDS, _SAMPLED_EACH = 32, 300
_LISTED = 200
_PICTURES = 14


def inspect(out: Location, html: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Counts, classes, sizes, op frequencies and rejects. With `html`, also a page with pictures."""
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
    records = [
        record for shard in _spread(training, _SAMPLED_SHARDS) for record, _ in _samples(store, shard, _SAMPLED_EACH)
    ]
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
        "rejects": [json.loads(line) for line in store.read(REJECTS).splitlines()],
    }
    if path:
        path.write_text(_page(store, manifest, summary), "utf-8", "replace")
    return summary


def tables(summary: dict[str, Any], most: int) -> dict[str, tuple[list[str], list[list[Any]]]]:
    """The summary as titled tables, for the terminal and the page. Long ones stop after `most` rows."""
    splits, classes, rejects = summary["splits"], summary["classes"], summary["rejects"]

    def counted(title: str, items: list[Any]) -> str:
        return f"{title}: {len(items):,}" + (f", the first {most}" if len(items) > most else "")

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
        "Options": (["Option", "Value"], [[name, str(value)] for name, value in summary["options"].items()]),
    }


def _unfinished(store: Store, records: dict[str, dict[str, Any]]) -> dict[str, Any]:
    tasks = tasks_of(records)
    done = State(store).receipts(tasks)
    return {
        "complete": False,
        "source": records[TRAIN]["source"],
        "options": records[TRAIN]["options"],
        "tasks": len(tasks),
        "missing": [str(task) for task in tasks if task not in done],
    }


def _class_counts(store: Store, manifest: Manifest, split: str) -> np.ndarray:
    labels = (read_table(store, shard)["label"] for shard in next(iter(manifest.copies(split).values())))
    return np.sum([np.bincount(part[part >= 0], minlength=len(manifest.classes)) for part in labels], 0)


def _spread(shards: list[Shard], most: int) -> list[Shard]:
    return [shards[n] for n in evenly_spaced(len(shards), most)]


def _samples(store: Store, shard: Shard, most: int) -> list[tuple[dict[str, Any], int]]:
    """The first samples' JSON, each with its place in the shard."""
    with store.open(shard.name) as file:
        members = (member for member in tar_members(file, shard.size, shard.name) if member.name.endswith(".json"))
        return [(json.loads(file.read(m.size)), n) for n, m in enumerate(islice(members, most)) if file.seek(m.offset)]


def _page(store: Store, manifest: Manifest, summary: dict[str, Any]) -> str:
    body = []
    for split, shards in manifest.splits().items():
        chosen, figures = _spread(shards, _PICTURES), []
        for shard in chosen:
            rows = read_table(store, shard)
            for record, place in _samples(store, shard, _PICTURES // len(chosen)):
                store.read_ranges(
                    [(shard.name, int(rows[place]["offset"]), data := bytearray(int(rows[place]["size"])))]
                )
                name = manifest.classes[record["label"]] if record["label"] >= 0 else record["source"]
                lines = [name, *record["ops"].split(), *([f"+ {record['partner']}"] if record["partner"] else [])]
                figures.append(figure(np.asarray(Image.open(io.BytesIO(data))), "\n".join(lines)))
        body += [tag("h2", f"Samples of {split}"), tiles(figures)]
    titled = [
        [tag("h2", title), *([table(*content)] if content[1] else [])]
        for title, content in tables(summary, _LISTED).items()
    ]
    return page(
        f"{manifest.source}, augmented", *titled[0], *body, *(part for section in titled[1:] for part in section)
    )
