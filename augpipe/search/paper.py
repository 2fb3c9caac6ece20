"""Fast AutoAugment's Algorithm 1 (Lim et al. 2019)."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augpipe.errors import UsageError, needs_extra
from augpipe.options import SearchOptions
from augpipe.policy import OPS, Op, Policy, Step
from augpipe.policy.randomness import key
from augpipe.progress import Advance
from augpipe.search.probe import Probe

with needs_extra("search"):
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

_REWARD_DRAWS = 5


class Trial(NamedTuple):
    """One policy that the optimiser proposed, and its cost."""

    fold: int
    round: int
    parameters: dict[str, Any]
    cost: float

    @property
    def policy(self) -> Policy:
        return policy_of(self.parameters)


def space(ops: Sequence[Op], options: SearchOptions) -> dict[str, BaseDistribution]:
    kinds = {
        "op": CategoricalDistribution([op.name for op in ops]),
        "p": FloatDistribution(0, 1),
        "level": FloatDistribution(0, 1),
    }
    places = np.ndindex(options.sub_policies, options.length)
    return {f"{sub} {slot} {name}": kind for sub, slot in places for name, kind in kinds.items()}


def policy_of(parameters: dict[str, Any]) -> Policy:
    sub_policies: dict[str, list[Step]] = defaultdict(list)
    for place in (name.removesuffix(" op") for name in parameters if name.endswith(" op")):
        op = OPS[parameters[f"{place} op"]]
        step = Step(op.name, parameters[f"{place} p"], op.at_level(parameters[f"{place} level"]))
        sub_policies[place.split()[0]].append(step)
    return Policy(tuple(map(tuple, sub_policies.values())))


def cost(probe: Probe, policy: Policy, options: SearchOptions) -> float:
    images = np.arange(min(options.probe or len(probe.data), len(probe.data)))
    if options.objective == "loss":
        return float(probe.judge(policy, images).loss.mean())
    draws = images + len(probe.data) * np.arange(_REWARD_DRAWS)[:, None]
    return 1 - float(probe.judge(policy, draws.ravel()).right.reshape(draws.shape).any(0).mean())


class Journal:
    """Finished trials, a line each, after a line that says which study they belong to."""

    def __init__(self, path: Path | None, study: dict[str, Any]) -> None:
        self.trials: list[Trial] = []
        self._path, self._lock = path, threading.Lock()
        if not path:
            return
        *lines, torn = path.read_bytes().split(b"\n") if path.exists() else [b""]
        if not lines:
            path.write_text(json.dumps(study) + "\n")
            return
        before, now = json.loads(lines[0]), json.loads(json.dumps(study))
        if changes := [
            f"{name} was {before.get(name)}, is {now[name]}" for name in now if before.get(name) != now[name]
        ]:
            raise UsageError(f"{path} belongs to another search ({'; '.join(changes)}). Remove it to start again.")
        self.trials = [Trial(*json.loads(line)) for line in lines[1:]]
        with path.open("r+b") as file:
            file.truncate(path.stat().st_size - len(torn))

    def add(self, trial: Trial) -> None:
        with self._lock:
            self.trials.append(trial)
            if self._path:
                with self._path.open("a") as file:
                    file.write(json.dumps(trial) + "\n")

    def of(self, fold: int, round: int) -> list[Trial]:
        with self._lock:
            return [trial for trial in self.trials if (trial.fold, trial.round) == (fold, round)]


def explore_fold(
    fold: int,
    judge: Callable[[Policy], float],
    ops: Sequence[Op],
    options: SearchOptions,
    journal: Journal,
    advance: Advance,
) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = space(ops, options)
    for round in range(options.rounds):
        study, done = optuna.create_study(), journal.of(fold, round)
        study.add_trials(
            optuna.create_trial(params=t.parameters, distributions=distributions, value=t.cost) for t in done
        )
        for number in range(len(done), options.trials):
            # Seeded by trial, so that a resumed study goes on exactly as an unbroken one.
            study.sampler = optuna.samplers.TPESampler(seed=int(key(options.seed, fold, round, number)[0]) >> 32)
            asked = study.ask(distributions)
            trial = Trial(fold, round, asked.params, judge(policy_of(asked.params)))
            study.tell(asked, trial.cost)
            journal.add(trial)
            advance(1)


def best_trials(journal: Journal, options: SearchOptions) -> list[Trial]:
    rounds = (journal.of(fold, round) for fold, round in np.ndindex(options.folds, options.rounds))
    return [trial for trials in rounds for trial in sorted(trials, key=lambda trial: trial.cost)[: options.top]]
