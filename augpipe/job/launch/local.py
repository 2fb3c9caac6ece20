"""Running tasks on this host: in this process, unless there are several GPUs or very many cores."""

import os
import signal
import threading
import time
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

from augpipe import cluster
from augpipe.concurrency import StageClock
from augpipe.cores import cores
from augpipe.errors import AugpipeError
from augpipe.gpu import choose_backend
from augpipe.job.launch.scheduling import Scheduler
from augpipe.job.launch.worker_process import Assignment, TaskResult, WorkerProcess, check_gpu, processes_for_a_gpu
from augpipe.job.ranks import Share
from augpipe.job.spec import Task
from augpipe.job.worker import Report, Todo
from augpipe.kernels import devices
from augpipe.options import JobOptions
from augpipe.progress import log
from augpipe.shards.manifest import FileRecord

_CORES_A_PROCESS = 16  # without a GPU; past this, threads queue for the GIL


class LocalLauncher:
    """Chooses this host's devices, and runs tasks on them.

    A GPU is only ever touched by a process that will work on it. So where there are to be several, each checks its
    own, and this one makes no context.
    """

    def __init__(self, settings: JobOptions, share: Share) -> None:
        self._settings, self._share = settings, share
        self._threads = settings.threads or max(1, cores() // cluster.processes_sharing_cores())
        self._children: list[Any] = []
        self._devices: list[str] = []  # of each process
        self.device = "cpu"

    def __enter__(self) -> "LocalLauncher":
        try:
            self._devices = self._usable_gpus()
        except BaseException:
            self._end_children()
            raise
        if self._devices:
            self.device = "gpu"
        else:
            self._end_children()
            self._devices = ["cpu"] * (self._settings.processes or -(-self._threads // _CORES_A_PROCESS))
            log.info("Using the %s.", devices.CPU.description)
        return self

    def __exit__(self, *_: object) -> None:
        self._end_children()

    def _usable_gpus(self) -> list[str]:
        """The GPU of each process to run, or none for the CPU."""
        asked = self._settings.device
        try:
            gpus = self._gpus()
        except devices.GpuError:
            gpus = []
        if not gpus:
            choose_backend(asked)  # says or raises whatever is wrong
            return []
        causes: list[str] = []
        while gpus:
            count = self._settings.processes or len(gpus) * processes_for_a_gpu(self._threads // len(gpus))
            chosen = [gpus[n % len(gpus)] for n in range(count)]
            usable, text = self._check(chosen, asked == "auto")
            if usable:
                for cause in causes:
                    log.warning("Leaving out a GPU. %s", cause)
                log.info("Using %s%s.", text, f" and {len(gpus) - 1} more" if count > 1 and len(gpus) > 1 else "")
                return chosen
            self._end_children()
            causes.append(text)
            del gpus[0]
        log.warning("Using the CPU, not the GPU. %s", causes[0])
        return []

    def _gpus(self) -> list[str]:
        asked = self._settings.device
        if asked.startswith("gpu:"):
            return [asked]
        if asked not in ("auto", "gpu") or not devices.gpu_present() or not (count := devices.gpu_count()):
            return []
        if not self._share.owns_node:
            return [f"gpu:{(cluster.local_rank() or 0) % count}"]
        # Ranks that were started by hand may share a host, so each begins at another GPU.
        return [f"gpu:{(self._share.rank + n) % count}" for n in range(count)]

    def _check(self, gpus: list[str], optional: bool) -> tuple[bool, str]:
        """The verdict on the first process's GPU. The others check theirs meanwhile, since starting takes seconds."""
        if len(gpus) == 1:
            return check_gpu(gpus[0], optional)
        try:
            first, *_ = (self._child(number).submit(check_gpu, gpu, optional) for number, gpu in enumerate(gpus))
            return first.result()
        except BrokenProcessPool as error:
            cause = f"The process that checked {gpus[0]} died ({_last_line(error)})."
            if optional:
                return False, cause
            raise devices.GpuError(cause) from None

    def run(self, assignment: Assignment, todo: Todo, report: Report, clock: StageClock) -> None:
        chosen = self._devices[: len(todo)]
        threads = max(1, self._threads // len(chosen))
        if len(chosen) == 1 and not self._children:
            return assignment.worker(chosen[0], threads, clock).run(todo, report)
        if len(chosen) > 1:
            log.info("Running %d processes of %d threads.", len(chosen), threads)
        try:
            children = [self._child(number) for number in range(len(chosen))]
            starting = {
                child.submit(_start, assignment, device, threads): partial(child.submit, _run)
                for child, device in zip(children, chosen)
            }
            Scheduler(todo, report, clock).run(starting, spare_gpus=self._settings.device == "auto")
        except BrokenProcessPool as error:
            raise AugpipeError(
                f"A worker process died ({_last_line(error)}). Finished shards are kept: run the command again."
            ) from None
        finally:
            self._end_children()

    def _child(self, number: int) -> Any:
        """A pool of one process, so that each keeps to its device."""
        if number == len(self._children):
            from loky import ProcessPoolExecutor  # most jobs need no other process

            self._children.append(ProcessPoolExecutor(1, initializer=_follow_parent, initargs=(os.getpid(),)))
        return self._children[number]

    def _end_children(self) -> None:
        while self._children:
            self._children.pop().shutdown(kill_workers=True)


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]


# What follows runs in the children.

_this_process: WorkerProcess


def _follow_parent(parent: int) -> None:
    """The parent decides what Ctrl-C means, and no child outlives it."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _start(assignment: Assignment, device: str, threads: int) -> None:
    global _this_process
    _this_process = WorkerProcess(assignment, device, threads)
    _this_process.get_ready()


def _run(task: Task, healthy: set[FileRecord]) -> TaskResult:
    return _this_process.run(task, healthy)
