"""Finding each paired view a partner that can be decoded."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.policy.pairing import Partners, choose
from augpipe.policy.randomness import Purpose, key, uniform

# A sample with fewer allowed partners than this in its window gets this many from the whole source, and its copies
# take them in turn.
EXTRA_PARTNERS = 4
_ATTEMPTS = 64

# Crops a view for each key, of the sample at that position. Returns each view's number, or -1 if its sample is bad.
Load = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def window_partners(
    partners: Partners, samples: np.ndarray, windows: np.ndarray, copies: np.ndarray, seed: int
) -> np.ndarray:
    """For each copy and sample, the position of a partner in its own window, which is decoded anyway; else -1."""
    numbers = uniform(key(seed, samples[:, None], copies), Purpose.PARTNER, 1)[..., 0]
    chosen = np.empty(numbers.shape, np.int64)
    edges = [0, *(np.flatnonzero(np.diff(windows)) + 1).tolist(), len(samples)]
    for start, stop in pairwise(edges):
        allowed = partners.allowed(samples[start:stop, None], samples[start:stop])
        enough = allowed.sum(1, keepdims=True) >= EXTRA_PARTNERS
        chosen[start:stop] = np.where(enough, start + choose(allowed, numbers[start:stop]), -1)
    return chosen.T


def extra_partners(
    partners: Partners, samples: np.ndarray, copies: np.ndarray, keys: np.ndarray, seed: int, load: Load
) -> np.ndarray:
    """For each of these samples in that copy, the number of a partner's view, cropped by that key."""
    slots, slot_of = np.unique(samples * EXTRA_PARTNERS + copies % EXTRA_PARTNERS, return_inverse=True)
    owners, turns = np.divmod(slots, EXTRA_PARTNERS)
    slot_keys, seekers = key(seed, owners, turns), owners.copy()
    views = np.full(len(samples), -1)
    for attempt in range(_ATTEMPTS):
        waiting = np.unique(slot_of[views < 0])
        if not len(waiting):
            return views
        numbers = uniform(key(slot_keys[waiting], attempt), Purpose.EXTRA_PARTNER, 1)[:, 0]
        candidates = partners.anywhere(seekers[waiting], numbers)
        allowed = partners.differ(owners[waiting], candidates)
        wanted = np.flatnonzero(np.isin(slot_of, waiting[allowed]))
        if len(wanted := wanted[np.argsort(slot_of[wanted], kind="stable")]):
            views[wanted] = load(candidates[allowed], np.searchsorted(waiting[allowed], slot_of[wanted]), keys[wanted])
        if attempt % 16 == 15:  # the whole next class may be damaged: go on to the one after it
            seekers[waiting] = candidates
    raise AugpipeError("SamplePairing finds no readable partner: too few of the source's images can be decoded.")
