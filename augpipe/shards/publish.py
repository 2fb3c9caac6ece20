"""Making published shards a dataset: the readers' files, and last the manifest."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from augpipe.errors import AugpipeError
from augpipe.progress import log
from augpipe.shards.manifest import NAME, PENDING, REPAIR, FileRecord, Manifest
from augpipe.shards.readers import CARD, dataset_card, reader_files
from augpipe.storage import Store
from augpipe.storage.store import OWN_FOLDER

_MARKS = f"{OWN_FOLDER}/written"  # for each file, the checksums of all that augpipe wrote under its name


def publish(store: Store, manifest: Manifest, reports: Mapping[str, bytes]) -> Manifest:
    """`reports` are further files, such as the rejects. A dataset that is already there stays sound throughout."""
    require_shards(store, manifest)
    files = reader_files(manifest) | dict(reports)
    manifest = replace(manifest, files=[FileRecord.of(name, data) for name, data in files.items()])
    earlier, document = Manifest.find(store), manifest.to_bytes()
    own = _OwnFiles(store, earlier)
    if earlier and earlier.files != manifest.files:
        store.write(PENDING, document)
    for name, data in (files | {CARD: dataset_card(manifest)}).items():
        own.write(name, data)
    store.settle()
    own.write(NAME, document)
    store.settle()
    own.delete_all_but({*files, CARD, NAME})
    store.delete(PENDING)
    store.drop_abandoned_drafts()
    return manifest


def require_shards(store: Store, manifest: Manifest) -> None:
    """Two hosts that did the same task may have left one's shard beside the other's receipt."""
    sizes = {entry.name: entry.size for entry in store.walk()}
    for file in (file for shard in manifest.shards for file in shard.files):
        if sizes.get(file.name) != file.size:
            raise AugpipeError(f"{store.location}/{file.name} is missing or has changed since it was written. {REPAIR}")


class _OwnFiles:
    """Replaces and deletes only what augpipe put there. A mark, made before a file, says which that is."""

    def __init__(self, store: Store, earlier: Manifest | None) -> None:
        self._store = store
        marks = [entry.name for entry in store.walk(_MARKS)]
        self._written = {name.removeprefix(f"{_MARKS}/"): store.read(name).decode().split() for name in marks}
        if earlier:  # which still speaks for its files if it was copied without the marks
            described = FileRecord.of(CARD, dataset_card(earlier)), FileRecord.of(NAME, earlier.to_bytes())
            for file in (*earlier.files, *described):
                self._written.setdefault(file.name, [file.sha256])

    def write(self, name: str, data: bytes) -> None:
        present, written = self._checksum(name), self._written.get(name, [])
        if present == (checksum := hashlib.sha256(data).hexdigest()):
            return
        if name == CARD and present and present not in written:
            return log.warning("Kept your own %s. Hugging Face needs its header to list each split's files.", CARD)
        if present and not written and not self._store.entry(f"{_MARKS}/{name}"):  # another rank may just have
            raise AugpipeError(
                f"{self._store.location}/{name} is in the way, and augpipe did not write it. Move it and run again."
            )
        self._store.write(f"{_MARKS}/{name}", " ".join(dict.fromkeys([*written, checksum])).encode())
        self._store.write(name, data)

    def delete_all_but(self, names: set[str]) -> None:
        for name in self._written.keys() - names:
            if self._checksum(name) in self._written[name]:
                self._store.delete(name)
            self._store.delete(f"{_MARKS}/{name}")

    def _checksum(self, name: str) -> str | None:
        try:
            return hashlib.sha256(self._store.read(name)).hexdigest()
        except FileNotFoundError:
            return None
