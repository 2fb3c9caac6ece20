"""Running tasks on a Ray cluster: on actors that each hold a GPU, a part of one, or a share of the cores."""

from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from augpipe import cluster
from augpipe.concurrency import StageClock
from augpipe.errors import AugpipeError, UsageError
from augpipe.job.launch.scheduling import Losses, Scheduler
from augpipe.job.launch.worker_process import Assignment, TaskResult, WorkerProcess, check_gpu, processes_for_a_gpu
from augpipe.job.spec import Task
from augpipe.job.worker import Report, Todo
from augpipe.kernels.devices import GpuError
from augpipe.options import JobOptions
from augpipe.progress import log
from augpipe.shards.manifest import FileRecord

_RESTARTS = 3
_CORES_AN_ACTOR = 8  # without a GPU
_STOPPING_S = 5
_OWN_GPU = "gpu:0"  # Ray shows a worker only the GPU that it holds


class _Actors(NamedTuple):
    """The actors that fit a cluster."""

    total: int
    threads: int
    needs: dict[str, float]  # of each


class _Checker:
    """Holds a GPU to check it. It is an actor so that a long check cannot pass for a cluster with no room."""

    def ping(self) -> None:
        """Answers as soon as the process exists."""

    def check(self, optional: bool) -> tuple[bool, str]:
        return check_gpu(_OWN_GPU, optional)


class RayLauncher:
    """Chooses one kind of device for the whole cluster, and runs tasks there. The driver touches no GPU."""

    def __init__(self, ray: Any, settings: JobOptions) -> None:
        if settings.device not in ("auto", "cpu", "gpu"):
            raise UsageError(f"On Ray, device must be auto, cpu or gpu, not {settings.device!r}: Ray assigns the GPUs.")
        self._ray, self._settings = ray, settings
        self.device = "gpu" if settings.device != "cpu" and self._has_usable_gpu() else "cpu"
        self._fit()  # so that a cluster with no room is refused before any indexing
        log.info("Using the %ss of a Ray cluster.", self.device.upper())

    def _nodes_with(self, resource: str) -> list[dict[str, float]]:
        nodes = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
        return [node for node in nodes if node.get(resource, 0) >= 1]

    def _has_usable_gpu(self) -> bool:
        optional = self._settings.device == "auto"
        if not self._nodes_with("GPU"):
            if optional:
                return False
            raise AugpipeError("This Ray cluster has no GPU. Use --device cpu.")
        checker = self._ray.remote(num_gpus=1, num_cpus=0)(_Checker).remote()
        try:
            cluster.wait_for_a_worker(self._ray, [checker.ping.remote()], {"num_gpus": 1})
            usable, cause = self._ray.get(checker.check.remote(optional))
        except self._ray.exceptions.RayActorError:
            usable, cause = False, "The process that checked one died."
            if not optional:
                raise AugpipeError(f"The cluster's GPUs cannot be used. {cause}") from None
        finally:
            self._ray.kill(checker)
        if not usable:
            log.warning("Using the CPUs, not the GPUs. %s", cause)
        return usable

    def _fit(self) -> _Actors:
        wanted, threads = self._settings.processes, self._settings.threads
        if not (nodes := self._nodes_with(self.device.upper())):
            raise AugpipeError(f"No node of this Ray cluster has a {self.device.upper()} to run a worker on. Add one.")
        if self.device == "gpu":
            gpus, cores = sum(int(node["GPU"]) for node in nodes), min(n.get("CPU", 0) // n["GPU"] for n in nodes)
            each = -(-wanted // gpus) if wanted else processes_for_a_gpu(int(cores))
            needs = {"num_gpus": 1 / each, "num_cpus": 0}
            return _Actors(wanted or gpus * each, threads or max(1, int(cores // each)), needs)
        counts = [int(node["CPU"]) for node in nodes]
        share = max(1, min(threads or _CORES_AN_ACTOR, sum(counts) // (wanted or 1), *counts))
        room = sum(count // share for count in counts)
        return _Actors(min(wanted or room, room), threads or share, {"num_cpus": share})

    def run(self, assignment: Assignment, todo: Todo, report: Report, clock: StageClock) -> None:
        ray, (count, threads, needs) = self._ray, self._fit()
        # The second thread answers pings while the first works.
        kind = ray.remote(max_restarts=_RESTARTS, max_concurrency=2, **needs)(WorkerProcess)
        shared, device = ray.put(assignment), _OWN_GPU if self.device == "gpu" else "cpu"
        actors = [kind.remote(shared, device, threads) for _ in range(min(count, len(todo)))]
        starting = {actor.get_ready.remote().future(): actor for actor in actors}

        def require_a_worker() -> None:
            in_use = [actor for ready, actor in starting.items() if not _was_left_out(ready)]
            cluster.wait_for_a_worker(ray, [actor.ping.remote() for actor in in_use or actors], needs)

        try:
            require_a_worker()
            Scheduler(todo, report, clock, Losses(ray.exceptions.RayActorError, require_a_worker)).run(
                {ready: partial(_submit, actor) for ready, actor in starting.items()}, self._settings.device == "auto"
            )
        finally:
            # A killed actor's drafts would look alive from other hosts for minutes.
            if stopping := [actor.stop.remote() for ready, actor in starting.items() if ready.done()]:
                ray.wait(stopping, num_returns=len(stopping), timeout=_STOPPING_S)
            for actor in actors:
                ray.kill(actor)


def _was_left_out(ready: Future[None]) -> bool:
    return ready.done() and isinstance(ready.exception(), GpuError)


def _submit(actor: Any, task: Task, healthy: set[FileRecord]) -> Future[TaskResult]:
    return actor.run.remote(task, healthy).future()
