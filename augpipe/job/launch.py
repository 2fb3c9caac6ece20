"""Running tasks in other processes, on loky or on Ray. Both schedule; the same `Worker` does the work."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from augpipe import cluster
from augpipe.concurrency import StageClock, cores
from augpipe.errors import AugpipeError
from augpipe.job.ranks import Share
from augpipe.job.spec import SplitJob, Task
from augpipe.job.worker import Report, Todo, Worker
from augpipe.kernels.devices import backend_for, gpu_count
from augpipe.options import JobOptions
from augpipe.progress import log
from augpipe.shards.manifest import TRAIN, FileRecord
from augpipe.sources import Reject
from augpipe.storage import Store

_RAY_RESTARTS = 3
_TRIES_A_LOST_WORKER = 40  # a second apart: longer than Ray takes to notice a dead node
_CORES_AN_ACTOR = 8
_CORES_A_PROCESS = 16  # past this, threads queue for the GIL
_PATIENCE_S = 60


@dataclass(frozen=True)
class Assignment:
    jobs: Mapping[str, SplitJob]
    store: Store
    writer: str
    batch_size: int | None


class TaskResult(NamedTuple):
    images: int
    rejects: list[Reject]
    stages: dict[str, float]


Start = Callable[[Task, set[FileRecord]], Future[TaskResult]]


class RemoteWorker:
    """A `Worker` that lives as long as its process."""

    def __init__(self, assignment: Assignment, device: str, threads: int) -> None:
        self._assignment, self._device, self._threads = assignment, device, threads
        self._writing = ExitStack()
        self._worker: Worker | None = None

    def run(self, task: Task, healthy: set[FileRecord]) -> TaskResult:
        if not self._worker:  # here, so that a failure is this task's, with its cause
            given = self._assignment
            self._writing.enter_context(given.store.writing(f"{given.writer}-{os.uname().nodename}-{os.getpid()}"))
            self._worker = Worker(given.jobs, given.store, backend_for(self._device), self._threads, given.batch_size)
        reports: list[tuple[int, list[Reject]]] = []
        self._worker.run({task: healthy}, lambda *report: reports.append(report))
        rejects = [reject for _, rejects in reports for reject in rejects]
        return TaskResult(sum(images for images, _ in reports), rejects, self._worker.clock.take())


@contextmanager
def prepared(settings: JobOptions) -> Iterator[str]:
    """Connects to Ray if asked to, and yields the kind of device that the tasks will run on."""
    if settings.executor == "local":
        backend = backend_for(settings.device)
        log.info("Using the %s.", backend.description)
        yield backend.name
        return
    with cluster.connected(settings.ray_address) as ray:
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1  # the driver often has none itself
        if settings.device.startswith("gpu") and not has_gpus:
            raise AugpipeError("This Ray cluster has no GPU. Use --device cpu.")
        device = "gpu" if has_gpus and settings.device != "cpu" else "cpu"
        log.info("Using the %ss of a Ray cluster.", device.upper())
        yield device


def run(
    assignment: Assignment, settings: JobOptions, share: Share, todo: Todo, report: Report, clock: StageClock
) -> None:
    """In this process, unless there are several GPUs, very many cores, or a Ray cluster."""
    device = assignment.jobs[TRAIN].device
    if settings.executor == "ray":
        return run_on_ray(assignment, device, settings.processes, settings.threads, todo, report, clock)
    devices = [settings.device] * -(-(settings.threads or cores()) // _CORES_A_PROCESS)
    if device == "gpu":
        every_gpu = share.owns_node and ":" not in settings.device
        devices = [f"gpu:{number}" for number in range(gpu_count())] if every_gpu else [settings.device]
    devices = [devices[n % len(devices)] for n in range(min(settings.processes or len(devices), len(todo)))]
    threads = max(1, (settings.threads or cores()) // len(devices))
    if len(devices) > 1:
        log.info("Running %d processes of %d threads.", len(devices), threads)
        return run_on_processes(assignment, devices, threads, todo, report, clock)
    Worker(assignment.jobs, assignment.store, backend_for(devices[0]), threads, settings.batch_size, clock).run(
        todo, report
    )


def run_on_processes(
    assignment: Assignment, devices: list[str], threads: int, todo: Todo, report: Report, clock: StageClock
) -> None:
    """One process for each of `devices`."""
    from loky import ProcessPoolExecutor
    from loky.process_executor import BrokenProcessPool

    pools = [
        ProcessPoolExecutor(1, initializer=_start, initargs=(assignment, device, threads, os.getpid()))
        for device in devices
    ]
    try:
        _deal([partial(pool.submit, _run) for pool in pools], todo, report, clock)
    except BrokenProcessPool as error:
        cause = str(error).strip().splitlines()[-1]
        raise AugpipeError(
            f"A worker process died ({cause}). Finished shards are kept: run the command again."
        ) from None
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def run_on_ray(
    assignment: Assignment,
    device: str,
    actors: int | None,
    threads: int | None,
    todo: Todo,
    report: Report,
    clock: StageClock,
) -> None:
    """An actor for each GPU, or for each share of cores. Ray restarts a lost one."""
    with cluster.connected(None) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if device == "gpu":
            nodes = [node for node in nodes if node.get("GPU")]
            share = min(max(1, int(node.get("CPU", 0) // node["GPU"])) for node in nodes)
            needs, room = {"num_gpus": 1, "num_cpus": 0}, int(sum(node["GPU"] for node in nodes))
        else:
            counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
            share = max(1, min(threads or _CORES_AN_ACTOR, sum(counts) // (actors or 1), *counts))
            needs, room = {"num_cpus": share}, sum(count // share for count in counts)
        kind = ray.remote(max_restarts=_RAY_RESTARTS, **needs)(RemoteWorker)
        shared = ray.put(assignment)
        handles = [kind.remote(shared, device, threads or share) for _ in range(min(actors or room, room, len(todo)))]

        def start(handle: Any, task: Task, healthy: set[FileRecord]) -> Future[TaskResult]:
            return handle.run.remote(task, healthy).future()

        try:
            _deal([partial(start, handle) for handle in handles], todo, report, clock, (ray.exceptions.RayActorError,))
        finally:
            for handle in handles:
                ray.kill(handle)


def _deal(
    idle: list[Start], todo: Todo, report: Report, clock: StageClock, lost: tuple[type[Exception], ...] = ()
) -> None:
    """Give each free worker the next task. One that is `lost` hands its task back, and is tried again later.

    A Ray actor with nowhere to run holds its task without failing. So where workers can be lost and nothing
    else is left, an idle one runs a slow task too; both would write the same bytes.
    """
    waiting, unfinished = deque(todo), set(todo)
    running: dict[Future[TaskResult], tuple[Start, Task]] = {}
    losses: Counter[Start] = Counter()
    while unfinished:
        while idle and waiting:
            start, task = idle.pop(), waiting.popleft()
            running[start(task, todo[task])] = start, task
        ready, _ = wait(running, _PATIENCE_S if lost else None, FIRST_COMPLETED)
        if not ready and idle:
            waiting.extend(sorted(unfinished)[: len(idle)])
        for future in ready:
            start, task = running.pop(future)
            try:
                done = future.result()
            except lost:
                waiting.appendleft(task)
                losses[start] += 1
                if losses[start] < _TRIES_A_LOST_WORKER:
                    idle.insert(0, start)
                    time.sleep(1)
                elif not idle and not running:
                    raise
                continue
            idle.append(start)
            if task in unfinished:
                unfinished.remove(task)
                for stage, seconds in done.stages.items():
                    clock.add(stage, seconds)
                report(done.images, done.rejects)


_this_process: RemoteWorker


def _start(assignment: Assignment, device: str, threads: int, parent: int) -> None:
    global _this_process
    _this_process = RemoteWorker(assignment, device, threads)

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(task: Task, healthy: set[FileRecord]) -> TaskResult:
    return _this_process.run(task, healthy)
