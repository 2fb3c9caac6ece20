"""manifest.json: what a finished dataset holds. docs/output.md describes the format."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from augpipe.errors import AugpipeError
from augpipe.storage import Store
from augpipe.storage.store import OWN_FOLDER

FORMATS = 1, 2
NAME = "manifest.json"
PENDING = f"{OWN_FOLDER}/pending-manifest.json"  # the next manifest, while the files that it lists are replaced
REJECTS, LEAKS = "rejects.jsonl", "leaks.jsonl"
TRAIN, TRAIN_PAIRED = "train", "train_paired"
SPLITS = TRAIN, "validation", "test"
REPAIR = "Run the same materialize command again to repair it."


class NoDatasetError(AugpipeError):
    """The place has no manifest."""


@dataclass(frozen=True)
class FileRecord:
    """A file of the dataset, as it should be."""

    name: str
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, data: bytes) -> "FileRecord":
        return cls(name, len(data), hashlib.sha256(data).hexdigest())


@dataclass(frozen=True)
class Shard:
    """A tar of samples of one copy, and the two files that index it."""

    name: str
    split: str
    copy: int
    count: int
    size: int
    sha256: str
    idx: FileRecord  # DALI's index
    table: FileRecord

    @property
    def files(self) -> tuple[FileRecord, FileRecord, FileRecord]:
        return FileRecord(self.name, self.size, self.sha256), self.idx, self.table

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Shard":
        files: dict[str, Any] = {name: FileRecord(**fields[name]) for name in ("idx", "table")}
        return cls(**fields | files)


@dataclass(frozen=True)
class Manifest:
    """A finished dataset: how it was made, and every file in it."""

    versions: dict[str, str]
    source: str
    options: dict[str, Any]
    policy: dict[str, Any]
    classes: list[str]
    rejects: int
    shards: list[Shard]
    files: list[FileRecord]  # the rejects, the leaks and the outside readers' files

    @property
    def target(self) -> str:
        """What a label is: "class", "labels" or "number"."""
        return self.options.get("target", "class")

    @property
    def members(self) -> list[str]:
        """The extensions of the members that every sample begins with."""
        return [self.options["format"], *(["cls"] if self.target == "class" else []), "json"]

    def splits(self) -> dict[str, list[Shard]]:
        splits: dict[str, list[Shard]] = {}
        for shard in self.shards:
            splits.setdefault(shard.split, []).append(shard)
        return splits

    def copies(self, split: str) -> dict[int, list[Shard]]:
        copies: dict[int, list[Shard]] = {}
        for shard in self.splits().get(split, []):
            copies.setdefault(shard.copy, []).append(shard)
        return copies

    def to_bytes(self) -> bytes:
        """A line for each entry and each shard."""
        document = {"format": 1 if self.target == "class" else 2, **vars(self)}
        shards = ",\n".join(f"  {json.dumps(shard, default=vars)}" for shard in document.pop("shards"))
        head = "".join(f" {json.dumps(key)}: {json.dumps(value, default=vars)},\n" for key, value in document.items())
        return f'{{\n{head} "shards": [\n{shards}\n ]\n}}\n'.encode()

    @classmethod
    def find(cls, store: Store, name: str = NAME) -> "Manifest | None":
        """None if it is missing, damaged, or some other program's."""
        try:
            return cls.read(store, name)
        except AugpipeError:
            return None

    @classmethod
    def read(cls, store: Store, name: str = NAME) -> "Manifest":
        try:
            document = json.loads(store.read(name))
            if (version := document.pop("format")) not in FORMATS:
                raise AugpipeError(
                    f"{store.location} is in format {version}; this version of augpipe reads up to {FORMATS[-1]}."
                )
            shards, files = map(Shard.from_json, document.pop("shards")), document.pop("files")
            manifest = cls(**document, shards=list(shards), files=[FileRecord(**file) for file in files])
        except (FileNotFoundError, NotADirectoryError):
            if not store.remote and not any(store.walk(OWN_FOLDER)):
                raise NoDatasetError(f"{store.location} is not an augpipe dataset: it has no {NAME}.") from None
            raise NoDatasetError(
                f"{store.location} has no {NAME}, so it is unfinished. Run its materialize command again to finish it."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise AugpipeError(f"{store.location}/{NAME} is damaged ({error!r}). {REPAIR}") from None
        for file in (*manifest.files, *(file for shard in manifest.shards for file in shard.files)):
            if file.name.startswith("/") or ".." in file.name.split("/"):
                raise AugpipeError(f"{store.location}/{NAME} names a file outside the dataset: {file.name}")
        return manifest
