"""Object storage and web servers, through obstore, which pages listings and retries with backoff."""

import io
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from augpipe.errors import AugpipeError, needs_extra
from augpipe.storage.blocks import BLOCK, BlockCache
from augpipe.storage.locate import redact
from augpipe.storage.store import Buffer, Draft, Entry, RangeFile, Store

with needs_extra("cloud"):
    import obstore
    from obstore import exceptions
    from obstore.store import from_url

_CONNECTIONS = 16
_READ_AHEAD = 4
_RETRIES: Any = {"max_retries": 12, "retry_timeout": timedelta(minutes=4)}


class _Session(NamedTuple):
    client: Any
    pool: ThreadPoolExecutor
    cache: BlockCache


class Bucket(Store):
    remote = True

    def __init__(self, url: str) -> None:
        self._url, self.location = url.rstrip("/"), redact(url).rstrip("/")
        self._sessions: dict[int, _Session] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self._url,)

    @property
    def _session(self) -> _Session:
        """By process, since threads and connections do not survive a fork."""
        with self._lock:
            if os.getpid() not in self._sessions:
                pool = ThreadPoolExecutor(_CONNECTIONS, "augpipe-fetch")
                self._sessions[os.getpid()] = _Session(self._connect(), pool, BlockCache(self._range, pool))
            return self._sessions[os.getpid()]

    def _connect(self) -> Any:
        settings: dict[str, Any] = {"retry_config": _RETRIES}
        if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://") and "AWS_ALLOW_HTTP" not in os.environ:
            settings["client_options"] = {"allow_http": True}
        if self._url.startswith("s3://") and _uses_aws_profile():
            from obstore.auth.boto3 import Boto3CredentialProvider

            settings["credential_provider"] = Boto3CredentialProvider()
        return from_url(self._url, **settings)

    def _object(self, name: str) -> tuple[Any, str]:
        return self._session.client, name

    @contextmanager
    def _plain_errors(self, name: str) -> Iterator[None]:
        """obstore's messages quote whole requests, signatures included; so do their chained tracebacks."""
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such object", f"{self.location}/{name}") from None
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError(name) from None
        except exceptions.BaseError as error:
            cause = redact(str(error).split("\n\nDebug source")[0]).split("<?xml")[0]
            raise AugpipeError(f"{self.location}/{name}: {cause}") from None

    def walk(self, folder: str = "") -> Iterator[Entry]:
        with self._plain_errors(folder):
            pages = obstore.list(self._session.client, folder or None, chunk_size=1000)
            entries = sorted(_entry(item["path"], item) for page in pages for item in page)
        yield from entries

    def entry(self, name: str) -> Entry | None:
        with suppress(FileNotFoundError), self._plain_errors(name):
            return _entry(name, obstore.head(*self._object(name)))
        return None

    def read(self, name: str) -> bytes:
        with self._plain_errors(name):
            return bytes(obstore.get(*self._object(name)).bytes())

    def _range(self, name: str, start: int, length: int) -> Buffer:
        with self._plain_errors(name):
            return memoryview(obstore.get_range(*self._object(name), start=start, length=length))

    def open(self, name: str) -> IO[bytes]:
        if not (entry := self.entry(name)):
            raise FileNotFoundError(2, "No such object", f"{self.location}/{name}")
        cache, blocks, last = self._session.cache, -(-entry.size // BLOCK), -1

        def fill(offset: int, buffer: Buffer) -> None:
            nonlocal last
            cache.read([(name, offset, buffer)])
            if offset // BLOCK == last + 1:  # reading forwards
                for ahead in range(last + 2, min(last + 2 + _READ_AHEAD, blocks)):
                    cache.request((name, ahead))
            last = offset // BLOCK

        return io.BufferedReader(RangeFile(fill, entry.size))

    def read_files(self, requests: Sequence[tuple[str, Buffer]]) -> dict[int, OSError]:
        for (name, buffer), data in zip(requests, self._session.pool.map(self.read, [r[0] for r in requests])):
            if len(data) != len(buffer):
                raise EOFError(name)
            memoryview(buffer)[:] = data
        return {}

    def read_ranges(self, requests: Sequence[tuple[str, int, Buffer]]) -> None:
        self._session.cache.read(requests)

    def draft(self, name: str) -> Draft:
        return _Upload(self, name)

    def upload(self, name: str, file: IO[bytes], replace: bool) -> None:
        """Large files go in parts; the service shows the object only once the last has arrived."""
        with self._plain_errors(name):
            obstore.put(*self._object(name), file, mode="overwrite" if replace else "create")

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._plain_errors(name):
            obstore.delete(*self._object(name))


class Web(Bucket):
    """Files at given addresses, each with its own query string, as signed URLs have."""

    def __init__(self, root: str, urls: dict[str, str]) -> None:
        super().__init__(root)
        self._urls = urls
        self._clients: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Web, (self._url, self._urls)

    def _connect(self) -> None:
        self._clients = {}

    def _object(self, name: str) -> tuple[Any, str]:
        address, mark, query = self._urls.get(name, f"{self._url}/{name}").partition("?")
        folder, _, last = address.rpartition("/")
        base = folder + mark + query
        if base not in self._clients:
            options: Any = {"allow_http": True}
            self._clients[base] = obstore.store.HTTPStore.from_url(base, client_options=options, retry_config=_RETRIES)
        return self._clients[base], unquote(last)

    def entry(self, name: str) -> Entry | None:
        """By a one-byte GET: a URL signed for GET refuses HEAD."""
        with suppress(FileNotFoundError), self._plain_errors(name):
            return _entry(name, obstore.get(*self._object(name), options={"range": (0, 1)}).meta)
        return None

    def walk(self, folder: str = "") -> Iterator[Entry]:
        raise AugpipeError(f"{self.location}: a web server lists no files. Name them, as in shard-{{000..099}}.tar.")


class _Upload(Draft):
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket, self._name = bucket, name
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def publish(self, replace: bool = True) -> None:
        self.file.seek(0)
        self._bucket.upload(self._name, self.file, replace)
        self.file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()


def _entry(name: str, meta: Any) -> Entry:
    return Entry(name, meta["size"], str(meta["e_tag"] or meta["last_modified"]))


def _uses_aws_profile() -> bool:
    """obstore reads the environment and instance roles itself, but not ~/.aws."""
    if "AWS_ACCESS_KEY_ID" in os.environ or "AWS_SKIP_SIGNATURE" in os.environ:
        return False
    return bool({"AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"} & os.environ.keys()) or (Path.home() / ".aws").is_dir()
