"""Giving each free worker the next task."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from augpipe.concurrency import StageClock
from augpipe.job.launch.worker_process import TaskResult
from augpipe.job.spec import Task
from augpipe.job.worker import Report, Todo
from augpipe.kernels.devices import GpuError
from augpipe.progress import log
from augpipe.shards.manifest import FileRecord

Submit = Callable[[Task, set[FileRecord]], Future[TaskResult]]  # stands for one worker

_TRIES_A_LOST_WORKER = 40  # a second apart: longer than Ray takes to notice a dead node
_PATIENCE_S = 60


@dataclass(frozen=True)
class Losses:
    """How workers can go missing on a cluster."""

    error: type[Exception]  # of a task whose worker was lost, and may come back
    require_a_worker: Callable[[], None]  # raises if none is running, and none turns up


class Scheduler:
    """Runs tasks on workers as they become ready.

    A lost worker hands its task back, and is tried again later. But a Ray actor with nowhere to restart holds its task
    without failing; so where workers can be lost and nothing else is left, an idle one runs a slow task too. Both
    would write the same bytes.
    """

    def __init__(self, todo: Todo, report: Report, clock: StageClock, losses: Losses | None = None) -> None:
        self._todo, self._report, self._clock, self._losses = todo, report, clock, losses
        self._lost = losses.error if losses else ()
        self._waiting, self._unfinished = deque(todo), set(todo)
        self._idle: list[Submit] = []
        self._busy: dict[Future[Any], tuple[Submit, Task | None]] = {}  # with no task, a worker is starting
        self._times_lost: Counter[Submit] = Counter()

    def run(self, starting: Mapping[Future[None], Submit], spare_gpus: bool) -> None:
        """With `spare_gpus`, a worker whose GPU is unusable is left out, as long as there are others."""
        self._busy = {ready: (worker, None) for ready, worker in starting.items()}
        while self._unfinished:
            while self._idle and self._waiting:
                if (task := self._waiting.popleft()) in self._unfinished:
                    worker = self._idle.pop()
                    self._busy[worker(task, self._todo[task])] = worker, task
            ended, _ = wait(self._busy, _PATIENCE_S if self._losses else None, FIRST_COMPLETED)
            if not ended and self._losses:
                self._losses.require_a_worker()
                self._waiting.extend(sorted(self._unfinished)[: len(self._idle)])
            for future in ended:
                self._collect(future, spare_gpus)

    def _collect(self, future: Future[Any], spare_gpus: bool) -> None:
        worker, task = self._busy.pop(future)
        try:
            result = future.result()
        except GpuError as error:
            if task is not None or not spare_gpus or not (self._idle or self._busy):
                raise
            log.warning("Leaving out a GPU. %s", getattr(error, "cause", error))  # Ray wraps it in a traceback
        except self._lost:
            if task is not None:
                self._waiting.appendleft(task)
            self._times_lost[worker] += 1
            if self._times_lost[worker] < _TRIES_A_LOST_WORKER:
                self._idle.insert(0, worker)
                time.sleep(1)
            elif not self._idle and not self._busy:
                raise
        else:
            self._idle.append(worker)
            if task in self._unfinished:
                self._unfinished.remove(task)
                for stage, seconds in result.stages.items():
                    self._clock.add(stage, seconds)
                self._report(result.images, result.rejects)
