"""Paths and URLs as text."""

import os
import re
from typing import TypeAlias

Location: TypeAlias = str | os.PathLike[str]

BUCKET_SCHEMES = ("s3://", "gs://", "az://")
WEB_SCHEMES = ("https://", "http://")

# An unescaped secret key may hold a slash; digits and a slash after the colon are a port.
_USER_AND_PASSWORD = re.compile(r"://(?:[^/\s:?@\[]*:(?!\d*[/?])\S*|[^/\s?]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*?(?=[.,:;)\"']*(?:\s|$))", re.IGNORECASE)
_PARAMETERS = re.compile(r"\?[\w.-]+=\S*?(?=[.,:;)\"']*(?:\s|$))")


def is_url(location: Location) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", str(location)))


def redact(text: str) -> str:
    """Without the passwords and query strings of any URLs in it, even of those cut down to their last step."""
    return _PARAMETERS.sub("", _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("://", text)))


def to_bytes(name: str) -> bytes:
    """Names in a store are UTF-8 whatever the locale, so that every host writes the same output."""
    return name.encode(errors="surrogateescape")


def from_bytes(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def native(name: str) -> str:
    """A store's name as `os` and `pathlib` need it in this locale."""
    return os.fsdecode(to_bytes(name))


def as_name(location: Location) -> str:
    """The reverse of `native`, for a path that the user or the system gave."""
    try:
        return from_bytes(os.fsencode(location))
    except UnicodeEncodeError:  # it was written in a program, which the locale does not bind
        return os.fspath(location)
