"""The last step, taken by whichever run finds every task done: the manifest and the readers' files."""

import hashlib
from dataclasses import replace

from augpipe.errors import AugpipeError
from augpipe.job.records import reject_line
from augpipe.job.state import SPLITS, State, tasks_of
from augpipe.progress import log
from augpipe.shards import manifest as manifests
from augpipe.shards.manifest import Manifest
from augpipe.shards.readers import CARD, dataset_card, reader_files
from augpipe.shards.writer import stored
from augpipe.sources import Reject
from augpipe.sources.dataset import CACHE_FOLDER
from augpipe.storage import Store
from augpipe.storage.folder import Folder
from augpipe.storage.store import OWN_FOLDER

REJECTS = "rejects.jsonl"


def assemble(state: State) -> tuple[Manifest, list[tuple[str, Reject]]] | None:
    """From the receipts; None while any is missing."""
    records = state.records()
    tasks = tasks_of(records)
    if not state.finished() >= set(map(str, tasks)) or len(receipts := state.receipts(tasks)) < len(tasks):
        return None
    rejects = [(split, Reject(*reject)) for split, record in records.items() for reject in record["rejects"]]
    rejects += [(task.split, reject) for task, receipt in receipts.items() for reject in receipt.rejects]
    shards = [(SPLITS.index(task.split), shard) for task, receipt in receipts.items() for shard in receipt.shards]
    ordered = [shard for _, shard in sorted(shards, key=lambda pair: (pair[0], pair[1].copy))]
    train = records["train"]
    options = {"policy": train["policy"]["name"], **train["options"]}
    described = train["versions"], train["source"], options, train["policy"], train["classes"]
    return Manifest(*described, len(rejects), ordered, []), sorted(rejects)


def publish(store: Store, manifest: Manifest, rejects: list[tuple[str, Reject]]) -> Manifest:
    files = reader_files(manifest) | {
        REJECTS: "".join(reject_line(split, *reject) for split, reject in rejects).encode()
    }
    manifest = replace(manifest, files=[stored(name, data) for name, data in files.items()])
    for name, data in (files | {CARD: dataset_card(manifest), manifests.NAME: manifest.to_bytes()}).items():
        if name == manifests.NAME:
            store.settle()
        _write_own(store, name, data)
    store.settle()
    clear_cache(store)
    if isinstance(store, Folder):
        store.drop_abandoned_drafts()
    return manifest


def clear_cache(store: Store) -> None:
    for entry in list(store.walk(CACHE_FOLDER)):
        store.delete(entry.name)


def _write_own(store: Store, name: str, data: bytes) -> None:
    """Write over only what augpipe put there. A mark, made first, says which names those are."""
    mark = f"{OWN_FOLDER}/written/{name}"
    present = store.read(name) if store.entry(name) else None
    if present == data:
        return
    written = store.read(mark).decode().split() if store.entry(mark) else []
    if name == CARD and present is not None and hashlib.sha256(present).hexdigest() not in written:
        return log.warning("Kept your own %s. Hugging Face needs its header to list each split's files.", CARD)
    if present is not None and not written:
        raise AugpipeError(
            f"{store.location}/{name} is in the way, and augpipe did not write it. Move it and run again."
        )
    store.write(mark, " ".join(dict.fromkeys([*written, hashlib.sha256(data).hexdigest()])).encode())
    store.write(name, data)
