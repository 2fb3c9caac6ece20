"""Running the paper method's folds, one after another here or side by side on Ray."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from augpipe import cluster
from augpipe.concurrency import ThreadPool
from augpipe.kernels.devices import CPU, backend_for
from augpipe.options import SearchOptions
from augpipe.policy import Op, Policy
from augpipe.progress import progress
from augpipe.search import paper
from augpipe.search.probe import Probe
from augpipe.search.workbench import Workbench

_TRIES = 4


class Fold:
    """Fits its model on first use, so that a fold finished in an earlier run costs nothing."""

    def __init__(self, bench: Workbench, number: int, options: SearchOptions, probe: Probe | None = None) -> None:
        self._bench, self._number, self._options, self._probe = bench, number, options, probe

    def judge(self, policy: Policy) -> float:
        backend = backend_for(self._options.device)
        with backend.activate():
            self._probe = self._probe or self._bench.on(backend).probe(self._number)[0]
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
        at_once = min(options.folds, int(gpus or resources["CPU"]))
        cores = min(int(node["Resources"].get("CPU", 0)) or 1 << 20 for node in ray.nodes() if node["Alive"])
        needs = {"num_gpus": 1} if gpus else {"num_cpus": min(cores, int(resources["CPU"]) // at_once)}
        actors = ray.remote(**needs)(Fold)

        def judge(actor: Any, policy: Policy) -> float:
            if stopping.is_set():
                raise InterruptedError
            return ray.get(actor.judge.remote(policy))

        def run(number: int) -> None:
            """A lost actor's successor goes on from the journal: Ray's own retries end before it misses a node."""
            for tries_left in reversed(range(_TRIES)):
                actor = actors.remote(shared, number, options.model_copy(update={"model": ""}))
                try:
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
