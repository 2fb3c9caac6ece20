"""Replacing a dataset. The new one is built in a folder inside it, and moved in once it is whole."""

from collections.abc import Mapping
from contextlib import suppress

from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError
from augpipe.shards.draft import SHARD_FILE
from augpipe.shards.manifest import SPLITS, Manifest
from augpipe.shards.publish import publish, require_shards
from augpipe.storage import Store
from augpipe.storage.store import OWN_FOLDER

STAGING = f"{OWN_FOLDER}/next"
RECEIPTS = f"{OWN_FOLDER}/receipts"


def record_name(split: str) -> str:
    """Where a job describes itself."""
    return f"{OWN_FOLDER}/{split}.json"


def holds_output(store: Store) -> bool:
    """Whether augpipe has finished or begun a dataset there."""
    begun = store.entry(record_name(SPLITS[0])) or any(store.walk(STAGING))
    return bool(begun or Manifest.find(store) or (any(store.walk(OWN_FOLDER)) and _shard_files(store)))


def require_empty(store: Store, overwrite_option: str) -> None:
    """Hidden files do not count."""
    visible = next((entry.name for entry in store.walk() if not entry.name.startswith(".")), None)
    if holds_output(store):
        raise AugpipeError(f"{store.location} is not empty: it holds a dataset. {overwrite_option} replaces that.")
    if visible:
        raise AugpipeError(
            f"{store.location} is not empty ({visible}), and holds no augpipe output. Choose a new or empty folder."
        )


def move_in(store: Store, manifest: Manifest, reports: Mapping[str, bytes], state: Mapping[str, bytes]) -> Manifest:
    """Publishes the staged shards and deletes the old ones. `state` is the new job's files, to write in order.

    The old manifest stays true until the new one replaces it. Two ranks may do this at once.
    """
    pool, wanted = ThreadPool(16 if store.remote else 1), {f.name for shard in manifest.shards for f in shard.files}

    def move(name: str) -> None:
        with suppress(FileNotFoundError):  # another rank has moved it, or else it is missed below
            store.move(f"{STAGING}/{name}", name)

    pool.map(move, sorted(wanted))
    require_shards(store, manifest)
    pool.map(store.delete, [name for name in _state_files(store) if not _holds(store, name, state.get(name))])
    manifest = publish(store, manifest, reports)
    pool.map(store.delete, [name for name in _shard_files(store) if name not in wanted])
    for name, data in state.items():
        store.write(name, data)
    return manifest


def discard(staging: Store) -> None:
    """Deletes an unfinished dataset, its records first so that no run takes up a part of it."""
    for name in (*_state_files(staging), *_shard_files(staging)):
        staging.delete(name)


def _state_files(store: Store) -> list[str]:
    return [*map(record_name, SPLITS), *(entry.name for entry in store.walk(RECEIPTS))]


def _shard_files(store: Store) -> list[str]:
    return [entry.name for entry in store.walk() if SHARD_FILE.fullmatch(entry.name)]


def _holds(store: Store, name: str, data: bytes | None) -> bool:
    with suppress(FileNotFoundError):
        return data is not None and store.read(name) == data
    return False
