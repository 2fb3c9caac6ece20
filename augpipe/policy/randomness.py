"""Counter-based randomness: a value depends on what it is for, never on when it was asked for."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 8


class Purpose(IntEnum):
    """What a number is drawn for, so that one key gives unrelated numbers to each use."""

    ORDER = 1
    CROP = 2
    POLICY = 3
    PARTNER = 4
    EXTRA_PARTNER = 5
    PATCH = 6
    BLEND = 7
    EPOCH = 8


def _scramble(x: Any) -> Any:
    """SplitMix64's output function."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def key(*parts: ArrayLike) -> np.ndarray:
    """One 64-bit key for each combination of the parts, which broadcast."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = extended(state, np.asarray(part).astype(np.uint64))
    return state


def extended(state: Any, part: Any) -> Any:
    """A key with one more part."""
    return _scramble((state ^ part) + _GOLDEN)


def uniform(keys: np.ndarray, purpose: Purpose, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each key, along a new last axis."""
    return nth_uniform(key(purpose, keys)[..., None], np.arange(count, dtype=np.uint64))


def nth_uniform(state: Any, number: Any) -> Any:
    """That one of the numbers that `uniform` takes from `key(purpose, keys)`. Compiled loops call it on scalars."""
    return (_scramble(state + _GOLDEN * (number + np.uint64(1))) >> np.uint64(11)) * 2.0**-53


def below(draw: np.ndarray, bound: ArrayLike) -> np.ndarray:
    """Uniform numbers as integers under `bound`."""
    return (draw * np.asarray(bound)).astype(np.int64)


def shuffled(positions: np.ndarray, size: int, shuffle_key: np.ndarray) -> np.ndarray:
    """What stands at `positions` in a shuffle of `range(size)`, without building the shuffle.

    A Feistel network permutes the next power of four; values past `size` go through it again.
    """
    half = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    round_keys = key(shuffle_key, np.arange(_FEISTEL_ROUNDS))
    values = positions.astype(np.uint64)
    walking = np.arange(len(values))
    while len(walking):
        left, right = values[walking] >> half, values[walking] & mask
        for round_key in round_keys:
            left, right = right, left ^ (_scramble(right + round_key) & mask)
        values[walking] = left << half | right
        walking = walking[values[walking] >= size]
    return values.astype(np.int64)
