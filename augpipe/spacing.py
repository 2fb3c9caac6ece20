"""Picking a few of many."""

import numpy as np


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` positions among `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)
