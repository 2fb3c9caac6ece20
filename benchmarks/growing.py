"""What each way of making or changing a dataset costs, on a small and a large input.

The images are 8 px, so that the bookkeeping shows rather than the pixels.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import augpipe

PLAIN = {"policy": None, "copies": 1, "device": "cpu"}


def measure(count, folder):
    """By name, the CPU's microseconds for each of `count` images. Balancing about doubles the outputs."""
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (count, 8, 8, 3), np.uint8), np.minimum(rng.geometric(0.4, count), 5) - 1
    np.savez(source := folder / "train.npz", images=images, labels=labels)
    np.savez(test := folder / "test.npz", images=255 - images[::10], labels=labels[::10])

    def write():
        with augpipe.ShardWriter(folder / "written") as writer:
            for start in range(0, count, 256):
                writer.write(images[start : start + 256], labels[start : start + 256])

    def job(out, **options):
        return lambda: augpipe.materialize(source, folder / out, **PLAIN | options)

    steps = {
        "ShardWriter": write,
        "one copy": job("plain"),
        "adding a second": job("plain", copies=2),
        "--overwrite": job("plain", seed=1, overwrite=True),
        "--dry-run": job("unwritten", dry_run=True),
        "--test SOURCE": job("tested", test=test),
        "--validation 0.2": job("held out", validation=0.2),
        "--balance": job("balanced", balance=True),
    }
    costs = {}
    for name, step in steps.items():
        started = time.process_time()
        step()
        costs[name] = 1e6 * (time.process_time() - started) / count
    return costs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 200_000])
    counts, columns = parser.parse_args().images, []
    for count in [100, *counts]:  # the first only loads the kernels
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(count, Path(folder)))
    print(f"{'µs of CPU an image':20}" + "".join(f"{count:>12,}" for count in counts))
    for name in columns[0]:
        print(f"{name:20}" + "".join(f"{column[name]:12.1f}" for column in columns[1:]))
