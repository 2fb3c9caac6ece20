"""Files on a web server."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from augpipe.addresses import redact
from augpipe.errors import AugpipeError
from augpipe.storage.remote import DOWNLOAD_LIMITS, RETRIES, Remote
from augpipe.storage.runtime import obstore
from augpipe.storage.store import Draft, Entry

_MOST_CLIENTS = 32  # each keeps connections open


class Web(Remote):
    """Files below a URL. Those in `urls` have an address of their own, as signed ones do."""

    def __init__(self, root: str, urls: dict[str, str]) -> None:
        self._root, self._urls, self.location = root, urls, redact(root).rstrip("/")
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Web, (self._root, self._urls)

    def _object(self, name: str, options: dict[str, Any] = DOWNLOAD_LIMITS) -> tuple[Any, str]:
        root, mark, query = self._root.partition("?")
        url = self._urls.get(name) or f"{root.rstrip('/')}/{quote(name)}{mark}{query}"
        address, mark, query = url.partition("?")
        folder, _, last = address.rpartition("/")
        # obstore escapes a path in its own way, but sends a client's base as it is. Plain names can share a client.
        base, path = (folder + mark + query, last) if re.fullmatch(r"\w[\w.-]*", last, re.ASCII) else (url, "")
        with self._connecting:
            key = base, *options.items()
            self._clients[key] = client = self._clients.pop(key, None) or obstore().store.HTTPStore.from_url(
                base, client_options=options | {"allow_http": True}, retry_config=RETRIES
            )
            if len(self._clients) > _MOST_CLIENTS:
                del self._clients[next(iter(self._clients))]  # the least recently used
        return client, path

    def draft(self, name: str) -> Draft:
        raise AugpipeError(f"{self.location}: augpipe writes to folders and buckets, not to web servers.")

    def walk(self, folder: str = "") -> Iterator[Entry]:
        raise AugpipeError(f"{self.location}: a web server lists no files. Name them, as in shard-{{000..099}}.tar.")
