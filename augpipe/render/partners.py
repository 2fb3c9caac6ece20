"""Finding each paired view a partner that can be decoded."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from augpipe.errors import AugpipeError
from augpipe.policy.pairing import Partners, choose
from augpipe.policy.randomness import Purpose, key, uniform
from augpipe.render.pictures import Picture

# With fewer candidates than this in its window, a sample gets as many guests from the whole source.
VARIETY = 4
_ATTEMPTS = 64


class Matches(NamedTuple):
    partners: np.ndarray  # (copies, members): a member's position, or past those a guest's
    guests: list[Picture]
    hosts: np.ndarray  # for each guest, the member that it is for


def match(
    partners: Partners,
    samples: np.ndarray,
    windows: np.ndarray,
    copies: np.ndarray,
    seed: int,
    load: Callable[[np.ndarray], list[Picture | str]],
) -> Matches:
    """Partners from a sample's own window cost no decoding; guests do."""
    numbers = uniform(key(seed, samples[:, None], copies), Purpose.PARTNER, 1)[..., 0]
    chosen, lonely = np.empty(numbers.shape, np.int64), np.empty(len(samples), bool)
    edges = [0, *(np.flatnonzero(np.diff(windows)) + 1).tolist(), len(samples)]
    for start, stop in pairwise(edges):
        allowed = partners.allowed(samples[start:stop, None], samples[start:stop])
        chosen[start:stop] = start + choose(allowed, numbers[start:stop])
        lonely[start:stop] = allowed.sum(1) < VARIETY
    seats, seat_of_copy = np.unique(copies % VARIETY, return_inverse=True)
    hosts = np.repeat(np.flatnonzero(lonely), len(seats))
    chosen[lonely] = len(samples) + np.arange(len(hosts)).reshape(-1, len(seats))[:, seat_of_copy]
    keys = key(seed, samples[hosts], np.tile(seats, lonely.sum()))
    return Matches(chosen.T, _invite(partners, samples[hosts], keys, load), hosts)


def _invite(
    partners: Partners, hosts: np.ndarray, keys: np.ndarray, load: Callable[[np.ndarray], list[Picture | str]]
) -> list[Picture]:
    guests: dict[int, Picture] = {}
    waiting, seekers = np.arange(len(hosts)), hosts.copy()
    for attempt in range(_ATTEMPTS):
        if not len(waiting):
            return [guests[seat] for seat in range(len(hosts))]
        invited = partners.anywhere(seekers[waiting], uniform(key(keys[waiting], attempt), Purpose.GUEST, 1)[:, 0])
        for seat, picture in zip(waiting.tolist(), load(invited)):
            if isinstance(picture, Picture) and partners.differ(hosts[seat], picture.sample):
                guests[seat] = picture
        if attempt % 16 == 15:  # the whole next class may be damaged: go on to the one after it
            seekers[waiting] = invited
        waiting = np.array([seat for seat in waiting.tolist() if seat not in guests], np.int64)
    raise AugpipeError("SamplePairing finds no readable partner: too few of the source's images can be decoded.")
