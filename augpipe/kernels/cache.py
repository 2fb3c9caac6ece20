"""Compiled CPU kernels on disk.

Numba's own cache raises where neither the install nor the home is writable, trusts a damaged file, and misses a
change to a helper in another file. Here a kernel's file is named for all the source that went into it and carries a
checksum, and whatever cannot be read or written only costs compiling again.
"""

import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OWN_IMPORT = re.compile(rb"^from (augpipe[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(NullCache):
    """Stands in for the cache of one Numba function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache loads the whole compiler here, which takes longer than a small job.
        rtsys.initialize(context)
        name = self._file_name(signature, context.codegen())
        for folder in folders():
            with suppress(OSError):
                saved = (folder / name).read_bytes()
                checksum, payload = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        # An environment holds the Python objects that a function uses. Most are empty, and loading one imports its
        # module, which for Numba's own functions means much of Numba and SciPy.
        *parts, environments = result._reduce()
        payload = dumps((*parts, tuple(environment for environment in environments if environment.consts)))
        for folder in folders():
            with suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as scratch:
                (draft := Path(scratch, "kernel")).write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / self._file_name(signature, result.codegen))
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK
        identity = function.__module__, _source_digest(function.__module__), str(signature), versions, target
        return f"{function.__qualname__}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"


@cache
def folders() -> list[Path]:
    """Where kernels may lie, best first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        usual = Path(chosen, "augpipe")
    else:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "augpipe")
    if usual.is_absolute() or chosen:  # without a home, "~" stays as it is
        with suppress(OSError):
            usual.mkdir(parents=True, exist_ok=True)
        if os.access(usual, os.W_OK):
            return [usual]
    return [usual, *_private_temporary_folder()] if usual.is_absolute() else _private_temporary_folder()


def _private_temporary_folder() -> list[Path]:
    """None where another user got there first: a kernel is code."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"augpipe-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return [folder]
    return []


@cache
def _source_digest(module: str) -> str:
    """Of a module, and of every module of this package that it imports at any remove."""
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += _imports(name)
    return hashlib.sha256(b"".join(_source(name) for name in sorted(seen))).hexdigest()


@cache
def _imports(module: str) -> list[str]:
    found = []
    for origin, names in _OWN_IMPORT.findall(_source(module)):
        # `from package import name` may name a module.
        found += [origin.decode(), *(f"{origin.decode()}.{name.decode()}" for name in re.findall(rb"\w+", names))]
    return [name for name in found if name in sys.modules]


@cache
def _source(module: str) -> bytes:
    path = getattr(sys.modules[module], "__file__", None)
    return Path(path).read_bytes() if path else b""
