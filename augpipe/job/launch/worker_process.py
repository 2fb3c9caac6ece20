"""The side of a launcher that runs in the process that does the work."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from augpipe.concurrency import StageClock
from augpipe.gpu import choose_backend
from augpipe.job.spec import SplitJob, Task
from augpipe.job.worker import Worker
from augpipe.kernels.devices import GpuError
from augpipe.shards.manifest import FileRecord
from augpipe.sources import Reject
from augpipe.storage import Store

_CORES_A_GPU_PROCESS = 8  # with more, its threads queue for the GIL


@dataclass(frozen=True)
class Assignment:
    """What every worker of a run needs to know."""

    jobs: Mapping[str, SplitJob]
    store: Store
    batch_size: int | None

    def worker(self, device: str, threads: int, clock: StageClock | None = None) -> Worker:
        return Worker(self.jobs, self.store, choose_backend(device), threads, self.batch_size, clock)


class TaskResult(NamedTuple):
    """What a worker process sends back; the shards and the receipt are in the store."""

    images: int
    rejects: list[Reject]
    stages: dict[str, float]


class WorkerProcess:
    """A `Worker` that lives as long as its process, and takes one task at a time."""

    def __init__(self, assignment: Assignment, device: str, threads: int) -> None:
        self._assignment, self._device, self._threads = assignment, device, threads
        self._writing = ExitStack()
        self._worker: Worker | None = None

    def start(self) -> Worker:
        """Not in the constructor, whose failure Ray would report as a lost actor and not by its cause."""
        if not self._worker:
            self._worker = self._assignment.worker(self._device, self._threads)
            self._writing.enter_context(self._assignment.store.writing())
        return self._worker

    def get_ready(self) -> None:
        self.start()

    def run(self, task: Task, healthy: set[FileRecord]) -> TaskResult:
        worker = self.start()  # an actor that Ray has restarted begins here
        reports: list[tuple[int, list[Reject]]] = []
        worker.run({task: healthy}, lambda *report: reports.append(report))
        rejects = [reject for _, rejects in reports for reject in rejects]
        return TaskResult(sum(images for images, _ in reports), rejects, worker.clock.take())

    def ping(self) -> None:
        """Answers as soon as the process exists."""

    def stop(self) -> None:
        self._writing.close()


def check_gpu(device: str, optional: bool) -> tuple[bool, str]:
    """Whether the GPU is usable, with its description or else the cause. Raises instead unless it is `optional`."""
    try:
        return True, choose_backend(device).description
    except GpuError as error:
        if not optional:
            raise
        return False, str(error.__cause__ or error)  # without the advice to use the CPU


def processes_for_a_gpu(cores: int) -> int:
    """Given the cores that there are for each GPU. Each process costs a context, so there are four at most."""
    return next(count for count in (4, 2, 1) if count == 1 or cores >= count * _CORES_A_GPU_PROCESS)
