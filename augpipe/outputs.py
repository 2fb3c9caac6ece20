"""Single files that commands write: policies, pages, pictures."""

import os
from pathlib import Path

from augpipe.errors import UsageError

MARK = "made by augpipe"


def claim(path: str | os.PathLike[str]) -> Path:
    """Check, before any long work, that `path` can be written without losing someone's file."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give a file's name.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if MARK.encode() not in file.read(4096):
                raise UsageError(f"{path} exists and augpipe did not write it. Choose another name, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{path} is not writable.")
    return path
