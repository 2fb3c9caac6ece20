"""Running the paper method's folds, one after another here or side by side on Ray."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from augpipe import cluster
from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError
from augpipe.kernels.devices import CPU
from augpipe.options import SearchOptions
from augpipe.policy import Op, Policy
from augpipe.progress import progress
from augpipe.search import paper
from augpipe.search.probe import Probe
from augpipe.search.workbench import Workbench, torch_backend

_TRIES = 4


class Fold:
    """One split of the data with its model. That is fitted on first use, so a finished fold costs nothing."""

    def __init__(self, bench: Workbench, number: int, options: SearchOptions, probe: Probe | None = None) -> None:
        self._bench, self._number, self._options, self._probe = bench, number, options, probe

    def judge(self, policy: Policy) -> float:
        if not self._probe:
            with (backend := torch_backend(self._options.device)).activate():
                self._probe = self._bench.on(backend).probe(self._number)[0]
        with self._probe.data.backend.activate():
            return paper.cost(self._probe, policy, self._options)


def explore(bench: Workbench, first: Probe, ops: Sequence[Op], options: SearchOptions, journal: paper.Journal) -> None:
    total = options.folds * options.rounds * options.trials
    with progress("Trials", total, "trials", len(journal.trials)) as advance:
        explore_fold = partial(paper.explore_fold, ops=ops, options=options, journal=journal, advance=advance)
        if options.executor == "ray":
            return _on_ray(bench, options, explore_fold)
        for number in range(options.folds):
            explore_fold(number, Fold(bench, number, options, None if number else first).judge)


def _on_ray(bench: Workbench, options: SearchOptions, explore_fold: Callable[..., None]) -> None:
    with cluster.connected(options.ray_address) as ray:
        resources, shared, stopping = ray.cluster_resources(), ray.put(bench.on(CPU)), threading.Event()
        gpus = resources.get("GPU", 0) if options.device != "cpu" else 0
        if not (at_once := min(options.folds, int(gpus or resources.get("CPU", 0)))):
            raise AugpipeError("This Ray cluster has no CPU or GPU for a fold. See `ray status`.")
        cores = min(int(node["Resources"].get("CPU", 0)) or 1 << 20 for node in ray.nodes() if node["Alive"])
        needs = {"num_gpus": 1} if gpus else {"num_cpus": min(cores, int(resources["CPU"]) // at_once)}
        actors = ray.remote(**needs)(Fold)
        readiness: list[Any] = []

        def judge(actor: Any, policy: Policy) -> float:
            if stopping.is_set():
                raise InterruptedError
            return ray.get(actor.judge.remote(policy))

        def run(number: int) -> None:
            """A lost actor's successor goes on from the journal: Ray's own retries end before it misses a node."""
            for tries_left in reversed(range(_TRIES)):
                actor = actors.remote(shared, number, options.model_copy(update={"model": ""}))
                try:
                    # Once any actor has started, the others may queue behind it for as long as it takes.
                    readiness.append(actor.__ray_ready__.remote())
                    cluster.wait_for_a_worker(ray, list(readiness), needs)
                    return explore_fold(number, partial(judge, actor))
                except ray.exceptions.RayActorError:
                    if not tries_left:
                        raise
                finally:
                    ray.kill(actor)

        try:
            ThreadPool(at_once).map(run, range(options.folds))
        finally:
            stopping.set()
