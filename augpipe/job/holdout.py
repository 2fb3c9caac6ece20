"""Choosing a stratified share of a dataset to hold out, with related images on one side."""

from itertools import groupby
from operator import itemgetter

import numpy as np

from augpipe.policy.randomness import key
from augpipe.sources import Index

_QUANTILES = 10
_OVERSHOOT_WEIGHT = 5  # else groups that mix classes are taken for one's sake long after the whole share is reached


def strata(index: Index) -> np.ndarray:
    """What a share is taken evenly of: each sample's class, its rarest label, or its first number's decile."""
    targets = index.targets
    if not targets.size:
        return index.labels
    if index.target == "number":
        return np.searchsorted(np.quantile(targets[:, 0], np.arange(1, _QUANTILES) / _QUANTILES), targets[:, 0])
    counts = np.append(np.bincount(targets[targets >= 0]), len(targets) + 1)  # the last is for the padding, -1
    return np.take_along_axis(targets, counts[targets].argmin(1)[:, None], 1)[:, 0]


def connect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each sample, shared by all that either numbering links, directly or through others."""
    numberings = [np.unique(numbering, return_inverse=True)[1] for numbering in (first, second)]
    units = np.arange(len(first))  # each sample points at a lower one of its unit, in the end at the lowest
    while True:
        before = units
        for numbering in numberings:
            lowest = np.full(len(units), len(units))
            np.minimum.at(lowest, numbering, units)
            # Moving the sample that is pointed at moves all who point at it, so long chains close quickly.
            moved = units.copy()
            np.minimum.at(moved, units, lowest[numbering])
            units = moved[units]
        if np.array_equal(units, before):
            return units


def hold_out(strata: np.ndarray, units: np.ndarray, share: float, seed: np.ndarray) -> np.ndarray:
    """Whether each sample is held out. Those of a unit go together, and no stratum is held out whole."""
    # Numbering the units by a hash shuffles them.
    strata, units = (np.unique(numbers, return_inverse=True)[1] for numbers in (strata, key(seed, units)))
    totals, together = np.bincount(strata), np.bincount(units)[units] > 1

    # Units of several samples give their own share; single samples then make each stratum's count exact.
    held = np.isin(
        units, _whole_units(strata[together], units[together], share, totals, at_least_one=bool(together.all()))
    )
    taken = np.bincount(strata[held], minlength=len(totals))
    missing = np.minimum(_rounded(share * totals, seed), totals - 1) - taken
    single = np.flatnonzero(~together)
    single = single[np.lexsort((units[single], strata[single]))]
    place_in_stratum = np.arange(len(single)) - np.searchsorted(strata[single], strata[single])
    held[single[place_in_stratum < missing[strata[single]]]] = True
    return held


def _rounded(amounts: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Each rounded up or down, so that their sum is rounded only once: many small strata still give their share."""
    counts = np.floor(amounts + 1e-9).astype(np.int64)
    by_claim = np.lexsort((key(seed, np.arange(len(counts))), np.round(counts - amounts, 9)))
    counts[by_claim[: max(round(amounts.sum()), 1) - counts.sum()]] += 1
    return counts


def _whole_units(
    strata: np.ndarray, units: np.ndarray, share: float, totals: np.ndarray, at_least_one: bool
) -> list[int]:
    """Takes each unit in turn if that brings the strata nearer to their share of these samples."""
    lacking, left = (share * np.bincount(strata, minlength=len(totals))).tolist(), totals.tolist()
    pairs, counts = np.unique(units * len(totals) + strata, return_counts=True)
    rows = zip((pairs // len(totals)).tolist(), (pairs % len(totals)).tolist(), counts.tolist())
    weights, chosen, passed_over = (1 / totals).tolist(), [], []  # small strata weigh more
    lacking_in_all = share * len(strata)
    for unit, its_rows in groupby(rows, itemgetter(0)):
        parts = list(its_rows)
        if any(count == left[stratum] for _, stratum, count in parts):
            continue
        # How the squared distance from the share would change, with a penalty for going past it in all.
        size = sum(count for _, _, count in parts)
        change = sum(count * (count - 2 * lacking[stratum]) * weights[stratum] for _, stratum, count in parts)
        change += _OVERSHOOT_WEIGHT * max(0, size * (size - 2 * lacking_in_all) / len(strata))
        if change >= 0:
            passed_over.append((change, unit))
            continue
        chosen.append(unit)
        lacking_in_all -= size
        for _, stratum, count in parts:
            lacking[stratum] -= count
            left[stratum] -= count
    return [min(passed_over)[1]] if at_least_one and passed_over and not chosen else chosen
