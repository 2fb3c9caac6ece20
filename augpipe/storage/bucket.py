"""Buckets of Google Cloud Storage and Azure, and what those of S3 share with them."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import accumulate
from typing import Any

from augpipe.errors import AugpipeError
from augpipe.storage.failures import ForbiddenError
from augpipe.storage.remote import DOWNLOAD_LIMITS, RETRIES, Remote, entry_of
from augpipe.storage.runtime import obstore
from augpipe.storage.store import Entry, Store

# obstore refuses such keys, or silently takes another.
_ODD_KEY = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]|(^|/)\.{0,2}(/|$)")

_VARIABLE_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
_NETWORK_SETTINGS = ("allow_http", "allow_invalid_certificates", "proxy_url", "proxy_ca_certificate", "proxy_excludes")


class Bucket(Remote):
    """The objects below a prefix. All that follows the bucket's name is taken literally, as `aws s3` takes it."""

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self._scheme, _, path = f"{self.location}/".partition("://")
        self._bucket, _, self._prefix = path.partition("/")
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location,)

    def _connect(self, options: dict[str, Any]) -> Any:
        url = f"{self._scheme}://{self._bucket}"
        return obstore().store.from_url(url, client_options=options, retry_config=RETRIES)

    def _network_settings(self) -> dict[str, Any]:
        """From variables such as AZURE_ALLOW_HTTP, which obstore ignores once it is given any client option."""
        variables = {name: f"{_VARIABLE_PREFIXES[self._scheme]}_{name.upper()}" for name in _NETWORK_SETTINGS}
        return {name: os.environ[variable] for name, variable in variables.items() if variable in os.environ}

    def _client(self, options: dict[str, Any]) -> Any:
        with self._connecting:
            if (key := tuple(options.items())) not in self._clients:
                self._clients[key] = self._connect(self._network_settings() | options)
            return self._clients[key]

    def _object(self, name: str, options: dict[str, Any] = DOWNLOAD_LIMITS) -> tuple[Any, str]:
        if _ODD_KEY.search(key := self._prefix + name):
            reason = "its name has a control character, or an empty, . or .. step"
            raise ForbiddenError(errno.EACCES, reason, f"{self.location}/{name}")
        return self._client(options), key

    def entry(self, name: str) -> Entry | None:
        with suppress(FileNotFoundError), self._plain_errors(name):
            try:
                return entry_of(name, obstore().head(*self._object(name)))
            except obstore().exceptions.PermissionDeniedError:
                return super().entry(name)  # only the answer to a GET says why
        return None

    def move(self, name: str, new_name: str) -> None:
        with self._plain_errors(name):
            self._copy(self._prefix + name, self._prefix + new_name)
        self.delete(name)

    def _copy(self, key: str, new_key: str) -> None:
        obstore().copy(self._client({"timeout": timedelta(hours=1)}), key, new_key)

    def inside(self, folder: str) -> Store:
        return type(self)(f"{self.location}/{folder}")

    def walk(self, folder: str = "") -> Iterator[Entry]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        with self._plain_errors(folder):
            entries = sorted(entry_of(item["path"][len(self._prefix) :], item) for item in self._list(prefix))
        yield from entries

    def _list(self, prefix: str) -> Iterable[Any]:
        try:
            return self._list_plain_keys(prefix)
        except obstore().exceptions.InvalidPathError as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise AugpipeError(f"{self.location} cannot be listed. Rename the object meant here: {cause}") from None

    def _list_plain_keys(self, prefix: str) -> list[Any]:
        """Without the empty objects by which consoles mark folders. obstore cuts off the slash that shows them."""
        items = obstore().list(self._client(DOWNLOAD_LIMITS), prefix or None).collect()
        parents = {item["path"].rpartition("/")[0] for item in items}
        folders = {prefix[:-1]}.union(*(accumulate(parent.split("/"), "{}/{}".format) for parent in parents))

        def is_marker(key: str) -> bool:
            """An empty folder's is told from an empty file by asking, unless it has an extension."""
            return key in folders or ("." not in key.rpartition("/")[2] and not self.entry(key[len(self._prefix) :]))

        return [item for item in items if item["size"] or not is_marker(item["path"])]
