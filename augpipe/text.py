"""Small text files that people write: policies, jobs, lists of classes."""

import json
import os
from pathlib import Path

from augpipe import limits
from augpipe.errors import UsageError


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limits.SETTINGS_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limits.SETTINGS_BYTES:
        raise UsageError(f"{path} is larger than the limit of {limits.SETTINGS_BYTES >> 20} MiB.")
    return decode_text(data, str(path))


def decode_text(data: bytes, name: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def readable(name: str) -> str:
    """A file name that is not UTF-8 keeps its bytes as escapes, since strict JSON readers refuse surrogates."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
