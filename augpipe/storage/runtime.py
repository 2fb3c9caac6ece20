"""obstore, made to work after a fork.

Its requests are driven by threads that its extension module starts once. A forked child, such as a DataLoader's
worker, inherits the belief that they run but not the threads, and would wait for ever. obstore offers no way to start
them again, so the child loads a second copy of the extension, which begins afresh.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import shutil
import sys
import threading
from typing import Any

from augpipe.errors import needs_extra

_EXTENSION = "obstore._obstore"

with needs_extra("cloud"):
    _package: Any = importlib.import_module("obstore")

_extension_path = sys.modules[_EXTENSION].__file__ or ""
_forked, _lock = False, threading.Lock()


def obstore() -> Any:
    """The obstore package for this process. Its stores and exceptions must not be mixed with another copy's."""
    global _package, _forked
    with _lock:
        if _forked:
            _package, _forked = _load_again(), False
        return _package


def _load_again() -> Any:
    copy = os.memfd_create("obstore")  # never closed: the system would take a later copy of that path for this one
    with open(_extension_path, "rb") as original, open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(original, target)
    for name in [name for name in sys.modules if name.partition(".")[0] == "obstore"]:
        del sys.modules[name]
    loader = importlib.machinery.ExtensionFileLoader(_EXTENSION, f"/proc/self/fd/{copy}")
    spec = importlib.machinery.ModuleSpec(_EXTENSION, loader, origin=loader.path)
    sys.modules[_EXTENSION] = extension = importlib.util.module_from_spec(spec)
    loader.exec_module(extension)
    return importlib.import_module("obstore")


def _after_fork() -> None:
    global _forked, _lock
    _forked, _lock = True, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
