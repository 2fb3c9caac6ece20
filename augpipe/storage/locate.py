"""From what a user typed to a store, and to the files in it that were meant."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from typing import TypeAlias
from urllib.parse import unquote

from braceexpand import UnbalancedBracesError, braceexpand

from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError, UsageError
from augpipe.storage.folder import Folder
from augpipe.storage.store import Entry, Store

Location: TypeAlias = str | os.PathLike[str]
Listing: TypeAlias = tuple[Store, Iterable[Entry]]

_BUCKETS = ("s3://", "gs://", "az://")
_WEB = ("https://", "http://")
_MOST_NAMES = 1_000_000


def is_url(location: Location) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", str(location)))


def redact(text: str) -> str:
    """Without the passwords and query strings of any URLs in it."""
    return re.sub(r"(://[^\s?]*)\?[^\s\"')]*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


def open_store(location: Location) -> Store:
    if not is_url(location):
        return Folder(location)
    if not str(location).startswith(_BUCKETS + _WEB):
        raise UsageError(f"{redact(str(location))}: addresses start with one of {', '.join(_BUCKETS + _WEB)}.")
    from augpipe.storage.bucket import Bucket, Web

    return Web(str(location), {}) if str(location).startswith(_WEB) else Bucket(str(location))


def find(source: Location | Sequence[Location]) -> Listing:
    """For a folder, a file, a glob, a brace pattern, or a list of files, globs and patterns."""
    given = [str(source)] if isinstance(source, str | os.PathLike) else [str(item) for item in source]
    names = list(dict.fromkeys(name for item in given for name in _expand(item)))
    if not names or len({name.partition("://")[0] if is_url(name) else "" for name in names}) > 1:
        raise UsageError("SOURCE must name at least one place, and all of one kind.")
    if names[0].startswith(_WEB):
        return _find_on_web(names)
    if not is_url(names[0]):
        names = [os.path.abspath(name) for name in names]
    if len(names) == 1 and _is_folder(names[0]):
        store = open_store(names[0])
        return store, store.walk()
    root = _common_folder([_before_wildcards(name) for name in names])
    store = open_store(root or "/")
    found = {entry for name in names for entry in _matches(store, name[len(root) + 1 :])}
    return store, sorted(found)


def _expand(item: str) -> list[str]:
    item = os.path.expanduser(item)
    if not item:
        raise UsageError("SOURCE is empty.")
    if os.path.exists(item):
        return [item]
    try:
        names = list(islice(braceexpand(item, escape=False), _MOST_NAMES + 1))
    except UnbalancedBracesError:
        raise UsageError(f"{redact(item)}: a brace is not closed.") from None
    if len(names) > _MOST_NAMES:
        raise UsageError(f"{redact(item)} names more than the limit of {_MOST_NAMES:,} files.")
    return names


def _is_folder(name: str) -> bool:
    if not is_url(name):
        return os.path.isdir(name)
    folder, _, last = name.rpartition("/")
    if re.search(r"[*?[]", name):
        return False
    return not last or folder.endswith(":/") or not open_store(folder).entry(last)


def _before_wildcards(name: str) -> str:
    """Brackets in the names of folders that exist are not wildcards."""
    wildcards = (match.start() for match in re.finditer(r"[*?[]", name))
    return name[: next((at for at in wildcards if not os.path.exists(name[:at] + name[at:].split("/")[0])), None)]


def _common_folder(names: list[str]) -> str:
    steps = zip(*(name.split("/")[:-1] for name in names))
    root = "/".join(step[0] for step in takewhile(lambda step: len(set(step)) == 1, steps))
    if root.endswith(":/"):
        raise UsageError("The files of one SOURCE must be in one bucket, or on one server.")
    return root


def _matches(store: Store, pattern: str) -> Iterator[Entry]:
    entries: Iterable[Entry]
    if not re.search(r"[*?[]", pattern) or (isinstance(store, Folder) and (store.path / pattern).exists()):
        entries = list(_file_or_folder(store, pattern))
    elif isinstance(store, Folder):
        names = glob.glob(pattern, root_dir=store.path, recursive=True)
        entries = [entry for name in names for entry in _file_or_folder(store, name)]
    else:
        entries = [entry for entry in store.walk() if fnmatchcase(entry.name, pattern.replace("**/", "*"))]
    if not entries:
        raise UsageError(f"Nothing found at {store.location}/{pattern}.")
    return iter(entries)


def _file_or_folder(store: Store, name: str) -> Iterable[Entry]:
    return [entry] if (entry := store.entry(name)) else store.walk(name.rstrip("/"))


def _find_on_web(urls: list[str]) -> tuple[Store, list[Entry]]:
    from augpipe.storage.bucket import Web

    root = _common_folder([redact(url) for url in urls])
    by_name = {unquote(redact(url)[len(root) + 1 :]): url for url in urls}
    store = Web(root, by_name)

    def entry(name: str) -> Entry:
        if found := store.entry(name):
            return found
        raise AugpipeError(f"Nothing found at {root}/{name}.")

    return store, ThreadPool(16).map(entry, sorted(by_name))
