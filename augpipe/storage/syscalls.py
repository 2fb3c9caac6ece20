"""Reading and examining a batch of local files in one compiled loop.

Through `os`, every small file hands the GIL over four times, which stalls all other threads at these rates.
"""

import errno
import os
import stat

import numpy as np
from numba import types

from augpipe.kernels.portable import Array, compiled, inlined
from augpipe.storage.store import WHOLE

CHANGED = -1  # an outcome beside 0 and the values of errno

_int, _word = types.int32, types.int64
_open = types.ExternalFunction("open", _int(types.uintp, _int, _int))
_close = types.ExternalFunction("close", _int(_int))
_pread = types.ExternalFunction("pread", _word(_int, _word, _word, _word))
_errno = types.ExternalFunction("__errno_location", types.CPointer(_int)())
# Unlike stat's, the structure that statx fills is the same on every architecture.
_statx = types.ExternalFunction("statx", _int(_int, types.uintp, _int, _int, types.uintp))

_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_PATH_MAX = 4096
_AT_EMPTY_PATH = 0x1000
_STATX_WORDS = 32
_MODE, _SIZE, _CTIME, _MTIME = 3, 5, 12, 14  # in words of 64 bits; the mode is in the upper half of its word
_TYPE_BITS = 0o170000
_WANTED = 0x1 | 0x40 | 0x80 | 0x200  # STATX_TYPE, STATX_MTIME, STATX_CTIME and STATX_SIZE


@inlined
def stamp_of(size: int, mtime_ns: int, ctime_ns: int) -> int:
    """Programs such as rsync put the mtime back, but none can set the ctime."""
    return (size ^ (mtime_ns >> 1) ^ ctime_ns) & ((1 << 62) - 1)


@compiled
def read_spans(
    root: Array,
    names: Array,
    name_starts: Array,
    stamps: Array,
    files: Array,
    offsets: Array,
    order: Array,
    data: Array,
    starts: Array,
) -> Array:
    """Each span's outcome. `order` brings the spans of one file together; `stamps` may be empty."""
    outcomes = np.zeros(len(files), np.int64)
    path, status = np.empty(len(root) + _PATH_MAX, np.uint8), np.empty(_STATX_WORDS, np.int64)
    _set_text(path, 0, root, 0, len(root))
    descriptor = -1
    for step, span in enumerate(order):
        file, size = files[span], starts[span + 1] - starts[span]
        if file < 0:
            continue
        while size and descriptor < 0 and not outcomes[span]:
            _set_text(path, len(root), names, name_starts[file], name_starts[file + 1])
            descriptor = _open(path.ctypes.data, _READ_ONLY, 0)
            outcomes[span] = _failure(descriptor)
        if descriptor < 0:
            continue
        outcomes[span] = _fill(descriptor, np.int64(data.ctypes.data) + starts[span], size, max(offsets[span], 0))
        if step + 1 == len(order) or files[order[step + 1]] != file:
            # After reading, since a write moves the times before it changes any byte.
            path[-1] = 0
            if _statx(descriptor, path[-1:].ctypes.data, _AT_EMPTY_PATH, _WANTED, status.ctypes.data):
                outcomes[span] = _errno()[0]
            elif (len(stamps) and _stamp(status) != stamps[file]) or (offsets[span] == WHOLE and status[_SIZE] != size):
                outcomes[span] = CHANGED
            _close(descriptor)
            descriptor = -1
    return outcomes


@compiled
def examine(folder: int, names: Array, count: int) -> Array:
    """Rows of sizes, stamps and outcomes, for names in an open folder that each end with a zero byte.

    Whatever is not a regular file has the size 0.
    """
    found, status, at = np.zeros((3, count), np.int64), np.empty(_STATX_WORDS, np.int64), 0
    for n in range(count):
        while _statx(folder, names[at:].ctypes.data, 0, _WANTED, status.ctypes.data):
            found[2, n] = _failure(-1)
            if found[2, n]:
                break
        if not found[2, n] and (status[_MODE] >> 32) & _TYPE_BITS == stat.S_IFREG:
            found[0, n], found[1, n] = status[_SIZE], _stamp(status)
        while names[at]:
            at += 1
        at += 1
    return found


@inlined
def _set_text(path: Array, at: int, text: Array, start: int, stop: int) -> None:
    size = min(stop - start, len(path) - at - 1)  # what is cut is too long for the system either way
    for n in range(size):
        path[at + n] = text[start + n]
    path[at + size] = 0


@inlined
def _failure(result: int) -> int:
    """0 for a call that succeeded, or that a signal interrupted and is to be made again."""
    return 0 if result >= 0 or _errno()[0] == errno.EINTR else _errno()[0]


@inlined
def _fill(descriptor: int, address: int, size: int, offset: int) -> int:
    done = 0
    while done < size:
        count = _pread(descriptor, address + done, size - done, offset + done)
        if not count or _failure(count):
            return _failure(count) or CHANGED
        done += max(count, 0)
    return 0


@inlined
def _stamp(status: Array) -> int:
    """A time is a word of seconds, and then half a word of nanoseconds."""
    mtime_ns = status[_MTIME] * 1_000_000_000 + (status[_MTIME + 1] & 0xFFFFFFFF)
    return stamp_of(status[_SIZE], mtime_ns, status[_CTIME] * 1_000_000_000 + (status[_CTIME + 1] & 0xFFFFFFFF))
