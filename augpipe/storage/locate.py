"""From what a user typed to a store, and to the files in it that were meant."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice, takewhile
from typing import TypeAlias
from urllib.parse import unquote

from braceexpand import UnbalancedBracesError, braceexpand

from augpipe.addresses import BUCKET_SCHEMES, WEB_SCHEMES, Location, as_name, is_url, native, redact
from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError, UsageError
from augpipe.storage.folder import Folder
from augpipe.storage.patterns import WILDCARD, selects
from augpipe.storage.store import Entry, Store

Listing: TypeAlias = tuple[Store, Iterable[Entry]]

_MOST_NAMES = 1_000_000


def open_store(location: Location) -> Store:
    """The remote kinds are imported here because they need the extra `cloud`."""
    if not is_url(location):
        return Folder(location)
    url = _checked(as_name(location))
    if url.startswith(WEB_SCHEMES):
        from augpipe.storage.web import Web

        return Web(url, {})
    if url.startswith("s3://"):
        from augpipe.storage.s3 import S3Bucket

        return S3Bucket(url)
    from augpipe.storage.bucket import Bucket

    return Bucket(url)


def locate_file(location: Location) -> tuple[Store, str]:
    """The store that one file is in, and its name there, which is safe to show."""
    name = _checked(as_name(location))
    if name.startswith(WEB_SCHEMES):
        store, [name] = _on_web([name])
        return store, name
    folder, name = os.path.split(name)
    return open_store(folder or "."), name


def find(source: Location | Sequence[Location]) -> Listing:
    """For a folder, a file, a glob, a brace pattern, or a list of files, globs and patterns."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    names = list(dict.fromkeys(name for item in given for name in _expand(_checked(as_name(item)))))
    if not names or len({name.partition("://")[0] if is_url(name) else "" for name in names}) > 1:
        raise UsageError("SOURCE must name at least one place, and all of one kind.")
    if names[0].startswith(WEB_SCHEMES):
        return _find_on_web(names)
    if not is_url(names[0]):
        names = [as_name(os.path.abspath(native(name))) for name in names]
    if len(names) == 1 and _is_folder(names[0]):
        store = open_store(names[0])
        return store, store.walk()
    root = _common_folder([_before_wildcards(name) for name in names])
    store = open_store(root or "/")
    everything = cache(lambda: list(store.walk()))
    found = {entry for name in names for entry in _matches(store, name[len(root) + 1 :], everything)}
    return store, sorted(found)


def _checked(name: str) -> str:
    if is_url(name) and not name.startswith(BUCKET_SCHEMES + WEB_SCHEMES):
        raise UsageError(f"{redact(name)}: addresses start with one of {', '.join(BUCKET_SCHEMES + WEB_SCHEMES)}.")
    if name.startswith(BUCKET_SCHEMES) and redact(name) != name:
        raise UsageError(f"{redact(name)}: a bucket's address takes no password or query. See docs/scaling.md.")
    return name


def _expand(item: str) -> list[str]:
    item = as_name(os.path.expanduser(native(item)))
    if not item:
        raise UsageError("SOURCE is empty.")
    if os.path.exists(native(item)):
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
        return os.path.isdir(native(name))
    folder, _, last = name.rpartition("/")
    if WILDCARD.search(name):
        return False
    try:
        return not last or folder.endswith(":/") or not open_store(folder).entry(last)
    except PermissionError:  # what S3 says of a missing object to one who may list only a prefix
        return True


def _before_wildcards(name: str) -> str:
    """Brackets in the names of local folders that exist are not wildcards."""
    for wildcard in WILDCARD.finditer(name):
        at = wildcard.start()
        if not os.path.exists(native(name[:at] + name[at:].split("/")[0])):
            return name[:at]
    return name


def _common_folder(names: list[str]) -> str:
    steps = zip(*(name.split("/")[:-1] for name in names))
    root = "/".join(step[0] for step in takewhile(lambda step: len(set(step)) == 1, steps))
    if root.endswith(":/"):
        raise UsageError("The files of one SOURCE must be in one bucket, or on one server.")
    return root


def _matches(store: Store, pattern: str, everything: Callable[[], list[Entry]]) -> list[Entry]:
    if not WILDCARD.search(pattern) or (isinstance(store, Folder) and (store.path / native(pattern)).exists()):
        entries = list(_file_or_folder(store, pattern))
    elif isinstance(store, Folder):
        paths = glob.glob(native(pattern), root_dir=store.path, recursive=True)
        entries = [entry for path in paths for entry in _file_or_folder(store, as_name(path))]
    else:
        parts = pattern.rstrip("/").split("/")
        entries = [entry for entry in everything() if selects(parts, entry.name.split("/"))]
    if not entries:
        raise UsageError(f"Nothing found at {store.location}/{pattern}.")
    return entries


def _file_or_folder(store: Store, name: str) -> Iterable[Entry]:
    entry = None if name.endswith("/") else store.entry(name)
    return [entry] if entry else store.walk(name.rstrip("/"))


def _on_web(urls: list[str]) -> tuple[Store, list[str]]:
    from augpipe.storage.web import Web

    addresses = [redact(url.partition("?")[0].partition("#")[0]) for url in urls]
    root = _common_folder(addresses)
    by_name = {unquote(address[len(root) + 1 :]): url.partition("#")[0] for address, url in zip(addresses, urls)}
    if len(by_name) < len(urls):
        raise UsageError(f"Several addresses below {root} differ only in their queries, so they name the same file.")
    return Web(root, by_name), sorted(by_name)


def _find_on_web(urls: list[str]) -> Listing:
    store, names = _on_web(urls)

    def entry(name: str) -> Entry:
        if found := store.entry(name):
            return found
        raise AugpipeError(f"Nothing found at {store.location}/{name}.")

    return store, ThreadPool(16).map(entry, names)
