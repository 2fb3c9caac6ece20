"""`bench`: what limits a job on this machine and this data."""

import itertools
import os
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from augpipe.cores import cores
from augpipe.errors import AugpipeError, UsageError
from augpipe.gpu import choose_backend
from augpipe.job.spec import train_job
from augpipe.job.worker import Worker
from augpipe.options import JobOptions
from augpipe.options.keywords import JobKeywords
from augpipe.options.signatures import takes
from augpipe.sources import ReadOptions, Source, temporary_dataset
from augpipe.storage import open_store

_TASK_BYTES = 128 << 20
_DISK_PROBE_BYTES = 256 << 20
# A job file that is shared with materialize may hold these.
_NOT_MEASURED = (
    *("validation", "val", "test", "allow_leaks", "shards", "max_rejects"),
    *("processes", "rank", "world_size", "executor", "ray_address"),
)

ADVICE = {
    "read": "Keep the source on a local SSD, or raise --threads to have more reads in flight.",
    "check": "More --copies share the check of each file; so would more cores.",
    "decode": "More --copies share each decode. On the CPU, a GPU or smaller source files help.",
    "crop": "Lower --size, or use a GPU.",
    "augment": "Use a GPU, or more cores.",
    "encode": "Use more cores, a lower --size, or --format jpg.",
    "frame": "Use more --processes.",
    "write": "Write to a faster disk, or use more --processes.",
    "publish": "Write to a faster disk or a nearer bucket, or use fewer --shards.",
    "disk": "Write to a faster disk, or lower --quality or --size.",
}


@dataclass(frozen=True)
class Benchmark:
    """What `bench` measured, and what that means for the whole job."""

    device: str
    images_per_second: float
    ceilings: dict[str, float]  # images a second if the stage had all its threads to itself, lowest first
    disk_bytes_per_second: float
    whole_job_seconds: float
    whole_job_bytes: int
    advice: str


@takes(JobOptions)
def bench(
    source: Source,
    *,
    folder: str | os.PathLike[str] = ".",
    seconds: float = 4,
    config: str | os.PathLike[str] | None = None,
    **options: Unpack[JobKeywords],
) -> Benchmark:
    """Runs parts of the real job into a temporary folder inside `folder`, and removes it."""
    settings = JobOptions.parse(options, config)
    if unused := [JobOptions.spelling(name) for name in _NOT_MEASURED if name in options]:
        raise UsageError(f"bench runs the training images in one process, so it takes no {', '.join(unused)}.")
    backend, threads = choose_backend(settings.device), settings.threads or cores()
    with (
        temporary_dataset(source, ReadOptions.of(settings)) as dataset,
        tempfile.TemporaryDirectory(prefix=".augpipe-bench-", dir=folder) as scratch,
        (store := open_store(scratch)).writing("bench"),
    ):
        job = train_job(dataset.train, settings, backend.name, dataset.name, dataset.stamp)
        samples = len(job.index)
        tasks_of_round = min(samples, -(-samples * job.round_copies * job.sample_bytes // _TASK_BYTES))
        job = replace(job, plan=replace(job.plan, tasks=tasks_of_round))
        worker, tasks = (
            Worker({job.name: job}, store, backend, threads, settings.batch_size),
            itertools.cycle(job.tasks),
        )

        def run_one() -> tuple[int, int]:
            counts: list[int] = []
            worker.run({next(tasks): set()}, lambda images, _: counts.append(images))
            shards = [entry for entry in store.walk() if entry.name.endswith(".tar")]
            for entry in shards:
                store.delete(entry.name)
            return sum(counts), sum(entry.size for entry in shards)

        run_one()  # compiles kernels and builds graphs
        worker.clock.take()
        started, images, written = time.perf_counter(), 0, 0
        while True:
            made, size = run_one()
            images, written, spent = images + made, written + size, time.perf_counter() - started
            if spent >= seconds:
                break
        disk = _disk_rate(Path(scratch) / "probe")
    if not images:
        raise AugpipeError(f"None of the images of {dataset.name} can be read.")
    ceilings = {"disk": disk * images / written}
    for stage, busy in worker.clock.take().items():
        if stage in ADVICE and busy > 0:
            ceilings[stage] = images / busy * (1 if stage in ("write", "publish") else worker.batch_threads)
    ceilings = {stage: round(rate) for stage, rate in sorted(ceilings.items(), key=lambda item: item[1])}
    total, slowest = samples * len(job.copies), next(iter(ceilings))
    advice = f"The slowest stage is {slowest}. {ADVICE[slowest]}"
    return Benchmark(
        backend.description,
        round(images / spent),
        ceilings,
        round(disk),
        total * spent / images,
        total * written // images,
        advice,
    )


def _disk_rate(path: Path) -> float:
    chunk, started = os.urandom(1 << 20), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(_DISK_PROBE_BYTES // len(chunk)):
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    return _DISK_PROBE_BYTES / (time.perf_counter() - started)
