"""Time and memory against the size of the job, and the cost of bad files."""

import multiprocessing
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import OURS, Row, main, repeat_photos, side_by_side
from throughput import materialize

import augpipe
from augpipe.job.plan import Plan
from augpipe.shards.sizing import default_shards
from augpipe.sources import ReadOptions, temporary_dataset
from augpipe.sources.index import SPAN


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def _measured(function, *args):
    started = time.perf_counter()
    return function(*args), time.perf_counter() - started, megabytes("VmHWM")


def alone(function, *args):
    """Its result, seconds and peak memory, in a new process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measured, (function, *args))


def job(source, out, device):
    augpipe.materialize(source, out / "warm-up", copies=2, device=device, shards=200, rank=0, world_size=200)
    return augpipe.materialize(source, out / "job", copies=2, device=device).seconds


def index(source):
    before = megabytes("VmRSS")
    with temporary_dataset(source, ReadOptions()) as dataset:
        assert len(dataset.train) >= 1_300_000
    return before


def plan(samples):
    """The index's columns as a tar source fills them, hashed, then cut into tasks, and every task listed."""
    from augpipe.blobs import Blobs
    from augpipe.sources import Index

    names, empty = Blobs(np.full(samples * 14, 48, np.uint8), np.arange(samples + 1) * 14), np.zeros(0, SPAN)
    origins, labels, spans = np.full(samples, 0, np.int32), np.full(samples, 1, np.int32), np.ones(samples, SPAN)
    made = Index(None, Blobs.of([b"0.tar"]), None, origins, names, labels, spans, empty, empty, np.zeros(0), [], [])
    started = time.perf_counter()
    made.fingerprint()
    planned = Plan(samples, default_shards(samples, 22_000), 0)
    planned.samples_of(0)
    ready = time.perf_counter() - started
    assert sum(len(planned.samples_of(task)) for task in range(planned.tasks)) == samples
    return ready


def scaling(args):
    for count in 2000 * args.scale, 20_000 * args.scale:
        spent, _, peak = alone(job, repeat_photos(args.data, args.folder, count), args.folder / "scale", args.device)
        shutil.rmtree(args.folder / "scale")
        yield Row(f"{count:,} photos, 2 copies", OURS, spent, "s")
        yield Row(f"{count:,} photos, 2 copies: peak memory", OURS, peak, "MB")

    clean, spoiled = repeat_photos(args.data, args.folder, 2000 * args.scale), args.folder / "spoiled"
    for path in sorted(shutil.copytree(clean, spoiled, symlinks=True).glob("*/*"))[::100]:
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(data[: len(data) // 2])
    for case, source in ("Photos, 1 copy, no bad files", clean), ("Photos, 1 copy, 1% truncated", spoiled):
        yield from side_by_side(case, {OURS: partial(materialize, args, source, copies=1)}, args.rounds)

    # ImageNet's names and counts, as links to one folder of 1,300 files.
    (folder := args.folder / "class").mkdir(), (root := args.folder / "imagenet").mkdir()
    for n in range(1300):
        (folder / f"n01440764_{n + 10_000}.JPEG").write_bytes(b"x")
    for n in range(1000):
        (root / f"n{n:08d}").symlink_to(folder)
    before, spent, peak = alone(index, root)
    yield Row("Indexing 1.3 million files", OURS, spent, "s")
    yield Row("Indexing 1.3 million files: peak memory added", OURS, peak - before, "MB")

    ready, spent, peak = alone(plan, 100_000_000)
    yield Row("100 million samples: from index to first task", OURS, ready, "s")
    yield Row("100 million samples: building it, listing all tasks", OURS, spent, "s")
    yield Row("100 million samples: peak memory", OURS, peak, "MB")


if __name__ == "__main__":
    main(__doc__, scaling)
