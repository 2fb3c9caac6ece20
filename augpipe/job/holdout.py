"""Choosing a stratified share of a dataset to hold out, with related images on one side."""

import numpy as np

from augpipe.policy.randomness import key
from augpipe.sources import Index

_QUANTILES = 10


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
    units, before = np.arange(len(first)), None
    while not np.array_equal(units, before):  # type: ignore[arg-type]
        before = units
        for numbering in numberings:
            lowest = np.full(len(units), len(units))
            np.minimum.at(lowest, numbering, units)
            lowest = lowest[numbering]
            units = units.copy()
            np.minimum.at(units, units.copy(), lowest)  # moving a unit's first sample moves all of it
            units = np.minimum(units[units], lowest)
    return units


def hold_out(strata: np.ndarray, units: np.ndarray, share: float, seed: np.ndarray) -> np.ndarray:
    """Whether each sample is held out. Those of a unit go together, and no stratum is held out whole."""
    strata, units = (np.unique(numbers, return_inverse=True)[1] for numbers in (strata, units))
    totals, together = np.bincount(strata), np.bincount(units)[units] > 1
    order = np.argsort(key(seed, units), kind="stable")
    held = np.zeros(len(units), bool)

    # Units of several samples give their own share; single samples then make each stratum's count exact.
    grouped, single = order[together[order]], order[~together[order]]
    wanted = share * np.bincount(strata[grouped], minlength=len(totals))
    held[_whole_units(grouped, strata, units, wanted, totals, at_least_one=not len(single))] = True
    taken = np.bincount(strata[held], minlength=len(totals))
    missing = np.minimum(_rounded(share * totals, seed), totals - 1) - taken
    single = single[np.argsort(strata[single], kind="stable")]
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
    samples: np.ndarray,
    strata: np.ndarray,
    units: np.ndarray,
    wanted: np.ndarray,
    totals: np.ndarray,
    at_least_one: bool,
) -> np.ndarray:
    """Takes each unit in turn if that brings the strata's counts nearer to `wanted`. A unit's samples are adjacent."""
    taken, chosen, nearest = np.zeros(len(totals)), [], (np.inf, samples[:0])
    for unit in np.split(samples, np.flatnonzero(np.diff(units[samples])) + 1) if len(samples) else ():
        kinds, counts = np.unique(strata[unit], return_counts=True)
        if (taken[kinds] + counts == totals[kinds]).any():
            continue
        # The change in the squared distance from `wanted`, in which small strata weigh more.
        change = (counts * (counts + 2 * (taken[kinds] - wanted[kinds])) / totals[kinds]).sum()
        if change < 0:
            taken[kinds] += counts
            chosen.append(unit)
        elif at_least_one and change < nearest[0]:
            nearest = change, unit
    return np.concatenate(chosen) if chosen else nearest[1]
