"""Where a job's tasks run: in this process, in others on this host, or on Ray. The same `Worker` does the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from augpipe import cluster
from augpipe.concurrency import StageClock
from augpipe.job.launch.local import LocalLauncher
from augpipe.job.launch.on_ray import RayLauncher
from augpipe.job.launch.worker_process import Assignment
from augpipe.job.ranks import Share
from augpipe.job.worker import Report, Todo
from augpipe.options import JobOptions

__all__ = ["Assignment", "Launcher", "open_launcher"]


class Launcher(Protocol):
    """Runs tasks, all on one kind of device."""

    device: str  # "cpu" or "gpu"; a GPU has passed its check

    def run(self, assignment: Assignment, todo: Todo, report: Report, clock: StageClock) -> None:
        """Returns when every task has its receipt, and no other process of this run writes any more."""


@contextmanager
def open_launcher(settings: JobOptions, share: Share) -> Iterator[Launcher]:
    if settings.executor == "ray":
        with cluster.connected(settings.ray_address) as ray:
            yield RayLauncher(ray, settings)
    else:
        with LocalLauncher(settings, share) as launcher:
            yield launcher
