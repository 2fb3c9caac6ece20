"""Functions in the subset of Python that both Numba and `cupyx.jit` compile.

The subset: scalars, tuples and array elements; `for` over `range`; no `break` or `continue`;
a variable keeps its first type.

A grid kernel has two loops. The outer one is over items, such as images, from `first_item()` by `item_step()`. The
inner one is over an item's lanes (its parallel parts, such as pixels), from `first_lane()` by `lane_step()`. On the CPU
they visit every index; on CUDA, one thread's share.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from augpipe.kernels.cache import KernelCache

Array: TypeAlias = Any  # NumPy's or CuPy's
F = TypeVar("F", bound=Callable[..., Any])

f32: Any = np.float32
f64: Any = np.float64
i16: Any = np.int16
i32: Any = np.int32
i64: Any = np.int64
u8: Any = np.uint8
u16: Any = np.uint16
u32: Any = np.uint32
u64: Any = np.uint64

PORTABLE: set[Callable[..., Any]] = set()


def inlined(function: F) -> F:
    """A helper of compiled loops. It allocates nothing, so it needs no reference counting."""
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)


def portable(function: F) -> F:
    """A helper for both devices."""
    PORTABLE.add(function)
    return inlined(function)


def with_callees(function: F) -> F:
    """`portable`, for a plain function and those that it calls. Ops are plain, so that policies load without Numba."""
    if function not in PORTABLE:
        portable(function)
        for name in function.__code__.co_names:
            if isinstance(callee := function.__globals__.get(name), FunctionType):
                with_callees(callee)
    return function


def compiled(function: F) -> F:
    """A CPU loop that runs without the GIL and is cached between runs."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


@inlined
def first_item() -> int:
    return 0


@inlined
def item_step() -> int:
    return 1


@inlined
def first_lane() -> int:
    return 0


@inlined
def lane_step() -> int:
    return 1


@inlined
def add_at(array: Array, index: int, value: int) -> None:
    """Atomic on CUDA."""
    array[index] += value
