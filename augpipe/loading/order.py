"""Which samples each rank sees in an epoch, and in which batches."""

import numpy as np

from augpipe.blobs import offsets
from augpipe.policy.randomness import key, shuffled


def batch_bounds(samples: int, world_size: int, workers: int, batch_size: int, drop_last: bool) -> np.ndarray:
    """Where each of a rank's batches starts, and then where the last ends.

    Every rank and worker gets the same number of batches, for which a few samples may have to be read twice.
    """
    share = samples // world_size if drop_last else -(-samples // world_size)
    full = share // (batch_size * workers) * workers
    bounds = np.arange(full + 1) * batch_size
    if drop_last or bounds[-1] == share:
        return bounds
    rest = max(share - bounds[-1], workers)  # divided among one last batch for each worker
    return np.append(bounds, bounds[-1] + rest * np.arange(1, workers + 1) // workers)


def epoch_order(positions: np.ndarray, counts: np.ndarray, window: int, epoch_key: np.ndarray) -> np.ndarray:
    """The samples that stand at these positions of an epoch.

    The shards, of `counts` samples each, are put in a new order. Then samples are shuffled within stretches of at most
    `window`, so that a reader needs only a few shards at a time.
    """
    total = int(counts.sum())
    windows = -(-total // window)
    edges = np.arange(windows + 1) * total // windows
    mixed = positions % total  # positions past the end pad the last rank, and start again from the beginning
    which = np.searchsorted(edges, mixed, "right") - 1
    for number in np.unique(which).tolist():
        start, stop, inside = int(edges[number]), int(edges[number + 1]), which == number
        mixed[inside] = start + shuffled(mixed[inside] - start, stop - start, key(epoch_key, number))
    shards = shuffled(np.arange(len(counts)), len(counts), epoch_key)
    starts = offsets(counts[shards])
    place = np.searchsorted(starts, mixed, "right") - 1
    return offsets(counts)[shards[place]] + mixed - starts[place]
