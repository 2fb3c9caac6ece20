"""The files through which outside readers open the shards unchanged."""

import json
import re
from typing import Any

from augpipe.outputs import MARK
from augpipe.shards.manifest import TRAIN, TRAIN_PAIRED, Manifest

CARD = "README.md"


def reader_files(manifest: Manifest) -> dict[str, bytes]:
    splits = manifest.splits()
    timm = {
        split: {
            "name": split,
            "num_samples": sum(shard.count for shard in shards),
            "filenames": [shard.name for shard in shards],
            "shard_lengths": [shard.count for shard in shards],
        }
        for split, shards in splits.items()
    }
    documents: dict[str, Any] = {
        "_info.json": {"splits": timm},
        "sizes.json": {shard.name: shard.count for shard in manifest.shards},  # open_clip
    }
    for split, shards in splits.items():
        listed = [{"url": shard.name, "nsamples": shard.count, "filesize": shard.size} for shard in shards]
        documents[f"{split}.wids.json"] = {"wids_version": 1, "name": split, "shardlist": listed}
    files = {name: f"{json.dumps(document)}\n".encode() for name, document in documents.items()}
    names = "".join(f"{' '.join(name.split())}\n" for name in manifest.classes)
    return files | ({"classnames.txt": names.encode(errors="replace")} if names else {})


def dataset_card(manifest: Manifest) -> bytes:
    """Its YAML header tells Hugging Face which files are which split."""
    splits, options = manifest.splits(), manifest.options
    data_files = "".join(f'  - split: {split}\n    path: "{split}-*.tar"\n' for split in splits)
    rows = "".join(
        f"| {split} | {len(manifest.copies(split))} | {len(shards):,} | {sum(shard.count for shard in shards):,} |\n"
        for split, shards in splits.items()
    )
    settings = "".join(f"| {name} | {_plain(value)} |\n" for name, value in options.items())
    label = "cls" if "cls" in manifest.members else "json"
    holds = "each class equally often" if options.get("balance") else "every image once"
    first = TRAIN if TRAIN in splits else next(iter(splits))
    warning = f"\n`{TRAIN_PAIRED}` holds averages of two images (SamplePairing). End training on `{TRAIN}`.\n"
    return f"""\
---
configs:
- config_name: default
  data_files:
{data_files}---

# {_plain(manifest.source)}, augmented

WebDataset shards {MARK} {manifest.versions["augpipe"]}, with {len(manifest.classes):,} classes.
A copy holds {holds} and is meant for one epoch. Samples left out: {manifest.rejects:,} (see `rejects.jsonl`).

| Split | Copies | Shards | Samples |
| --- | --- | --- | --- |
{rows}{warning * (TRAIN_PAIRED in splits)}
## Loading it

```python
import augpipe
for images, labels in augpipe.stream(PATH, epoch=0, epochs=100, batch_size=256): ...

import glob, webdataset
samples = webdataset.WebDataset(sorted(glob.glob(f"{{PATH}}/{first}-*.tar")), shardshuffle=100)
pairs = samples.decode("pil").to_tuple("{options["format"]}", "{label}")

import datasets
splits = datasets.load_dataset(PATH)
```

## How it was made

`manifest.json` holds the policy, the classes and every shard's checksum.

| Option | Value |
| --- | --- |
{settings}""".encode(errors="replace")


def _plain(value: object) -> str:
    """Names stay text: nothing in them is taken for Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|#&!~:@$])", r"\\\1", " ".join(str(value).split()))
