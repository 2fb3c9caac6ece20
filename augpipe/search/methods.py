"""The two ways to search, from the same first look at the data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from augpipe.options import SearchOptions
from augpipe.options.search import USUAL_EPOCHS
from augpipe.policy import Op, Policy, Step, Training
from augpipe.progress import log, progress
from augpipe.search import matched
from augpipe.search.dose import PHOTO_CROP
from augpipe.search.guard import Guard, SwapFinder
from augpipe.search.intensity import Intensity, choose_intensity
from augpipe.search.matched import Candidates
from augpipe.search.probe import Probe, Score
from augpipe.search.sweeps import Sweep, sweep_ops
from augpipe.search.workbench import Workbench

_PROBE_IMAGES = 40
_SWEEP_PER_PROBE_IMAGE = 2.5


class FirstLook(NamedTuple):
    """A fitted model, and how it takes the plain images and each op alone."""

    bench: Workbench
    probe: Probe
    guard: Guard
    clean: Score
    sweeps: list[Sweep]

    @staticmethod
    def take(bench: Workbench, probe: Probe, ops: Sequence[Op], options: SearchOptions) -> "FirstLook":
        images = options.probe or _PROBE_IMAGES
        swept = round(min(images, _PROBE_IMAGES) * _SWEEP_PER_PROBE_IMAGE)
        guard = Guard(probe, max(images, swept))
        swaps = SwapFinder(Probe(probe.model, bench.data, options.seed), options.seed)
        with progress("Sweeping", len(ops), "ops") as advance:
            sweeps = sweep_ops(probe, guard, swaps, ops, swept, advance)
        return FirstLook(bench, probe, guard, probe.score(Policy.load(None)), sweeps)


class Found(NamedTuple):
    """What a method found."""

    candidates: Candidates
    unchosen: Policy  # drawn from the same space, to compare with
    training: Training
    chosen_settings: dict[str, Any]


def by_matching(look: FirstLook, options: SearchOptions) -> Found:
    """Draws no candidates where no policy is best. The horizontal flip goes with the crop, so it does not compete."""
    bench, probe, guard, clean, sweeps = look
    flip = next((bool(sweep.safe_range) for sweep in sweeps if sweep.op.name == "HorizontalFlip"), None)
    if bench.small:  # their pad-and-crop is better left to the loader
        training = Training(options.epochs, None, flip)
    else:
        training = Training(options.epochs or USUAL_EPOCHS, PHOTO_CROP, flip)
    dose = bench.dose_rule.dose(training.epochs)
    usable = [sweep for sweep in sweeps if sweep.safe_range and sweep.op.name != "HorizontalFlip"]
    if not (usable and (dose or options.probability or options.cutout)):
        if unused := sorted(options.model_fields_set & {"candidates", "keep", "length"}):
            log.warning("No policy is best here, so nothing is drawn with --%s.", ", --".join(unused))
        nothing = Candidates([], np.zeros(0), np.zeros(0), np.zeros(0, bool))
        return Found(nothing, Policy.load(None), training, Intensity(0, 0, 0)._asdict())

    pool = matched.draw_candidates(usable, options.candidates, options.length, np.random.default_rng(options.seed))
    images = options.probe or _PROBE_IMAGES
    with progress("Scoring", matched.passes_needed(len(pool), options.keep, images), "images") as advance:
        candidates = matched.select(probe, guard, pool, options.keep, images, not bench.small, advance)
    full = choose_intensity(probe, clean.loss, candidates.survivors, sweeps, options, bench.small)
    intensity = full.at_dose(dose, options)
    pool = intensity.applied_to(pool)
    return Found(candidates._replace(sub_policies=pool), Policy(tuple(pool)), training, intensity._asdict())


def by_paper(look: FirstLook, options: SearchOptions, path: Path | None, about: dict[str, Any]) -> Found:
    """`path` is the journal's."""
    from augpipe.search import folds, paper  # these need Optuna

    ops = [sweep.op for sweep in look.sweeps]
    journal = paper.Journal(
        path, {name: about[name] for name in ("generator", "seed", "data", "model")} | about["settings"]
    )
    folds.explore(look.bench, look.probe, ops, options, journal)
    best = {id(trial) for trial in paper.best_trials(journal, options)}
    trials = sorted(journal.trials, key=lambda trial: trial[:2])
    strength = [look.probe.change(trial.policy, np.arange(32)).mean() for trial in trials]
    columns = strength, [trial.cost for trial in trials], [id(trial) in best for trial in trials]
    sub_policies = [steps for trial in trials for steps in trial.policy.sub_policies]
    candidates = Candidates(sub_policies, *(np.repeat(column, options.sub_policies) for column in columns))
    return Found(candidates, _from_the_papers_space(ops, options), Training(), {})


def _from_the_papers_space(ops: Sequence[Op], options: SearchOptions) -> Policy:
    rng = np.random.default_rng(options.seed)
    rows = ([ops[n] for n in row] for row in rng.integers(len(ops), size=(500, options.length)))
    return Policy(tuple(tuple(Step(op.name, rng.random(), op.at_level(rng.random())) for op in row) for row in rows))
