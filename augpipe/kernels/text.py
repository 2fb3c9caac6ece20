"""Writing many short texts at once. Formatting each in Python would be the slowest step of a job."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from augpipe.blobs import Blobs
from augpipe.kernels.portable import Array, compiled
from augpipe.kernels.simd import copy_bytes

Pick = tuple[Blobs, ArrayLike]  # a table of strings, and which of them each text takes
Field = bytes | np.ndarray | Pick  # the same in every text, an integer for each, or a pick


def compose(shape: tuple[int, ...], fields: Sequence[Field]) -> Blobs:
    """One text for each element of `shape`, to which the fields broadcast. A pick may have one more axis."""
    tables, columns, known = [], [], 0
    for field in fields:
        if isinstance(field, np.ndarray):
            columns.append((field.astype(np.int64) * 2 + 1)[..., None])
            continue
        table, picks = (Blobs.of([field]), 0) if isinstance(field, bytes) else field
        column = (np.asarray(picks) + known) * 2
        columns.append(column if column.ndim > len(shape) else column[..., None])
        tables.append(table)
        known += table.total
    # An even code is twice a string's number; an odd one holds an integer.
    codes = np.concatenate(
        [np.broadcast_to(column, (*shape, column.shape[-1])) for column in columns], -1, dtype=np.int64
    )
    return Blobs(
        *_compose(*Blobs.join(tables or [Blobs.of([])]), np.ascontiguousarray(codes).reshape(-1, codes.shape[-1]))
    )


@compiled
def _compose(strings: Array, bounds: Array, codes: Array) -> tuple[Array, Array]:
    size = 0
    for code in codes.ravel():
        size += 20 if code & 1 else bounds[code // 2 + 1] - bounds[code // 2]
    out, starts, at = np.empty(size, np.uint8), np.zeros(len(codes) + 1, np.int64), 0
    for n in range(len(codes)):
        for column in range(codes.shape[1]):
            value = codes[n, column] >> 1
            if not codes[n, column] & 1:
                copy_bytes(out, at, strings, bounds[value], bounds[value + 1] - bounds[value])
                at += bounds[value + 1] - bounds[value]
                continue
            if value < 0:
                out[at], at, value = ord("-"), at + 1, -value
            digits, rest = 1, value // 10
            while rest:
                digits, rest = digits + 1, rest // 10
            for place in range(digits - 1, -1, -1):
                out[at + place], value = ord("0") + value % 10, value // 10
            at += digits
        starts[n + 1] = at
    return out[:at], starts
