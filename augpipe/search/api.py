"""`search_policy` and `score_policies`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from augpipe import __version__
from augpipe.errors import UsageError
from augpipe.options import ModelOptions, SearchOptions
from augpipe.options.keywords import ModelKeywords, SearchKeywords
from augpipe.options.search import PAPER_OPS
from augpipe.options.signatures import takes
from augpipe.outputs import MARK, claim
from augpipe.policy import Op, Policy, PolicyLike, Step
from augpipe.policy.steps import find_op
from augpipe.progress import log, progress
from augpipe.search import matched, safety
from augpipe.search.intensity import choose_intensity
from augpipe.search.models import model_name
from augpipe.search.page import search_page
from augpipe.search.probe import Probe, Score
from augpipe.search.workbench import Workbench, torch_backend
from augpipe.sources import Source

_PROBE_IMAGES = 40
_SWEEP_PER_PROBE_IMAGE = 2.5
_TOO_WEAK = 0.6  # of a random policy's strength

_SETTINGS = {
    "matched": {"length", "candidates", "keep", "probe"},
    "paper": {"length", "probe", "folds", "rounds", "trials", "top", "sub_policies", "objective"},
}


@takes(SearchOptions)
def search_policy(
    source: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    report: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Unpack[SearchKeywords],
) -> Policy:
    """Search a policy for the images of `source` by density matching, and return it.

    With `out` it is saved there, and an HTML report at `report` or else beside it. `config` is a TOML file of options,
    which keywords override.
    """
    settings = SearchOptions.parse(options, config)
    ops = [find_op(name, "--ops") for name in settings.ops or PAPER_OPS]
    out = claim(out) if out else None
    report = claim(report) if report else claim(out.with_suffix(".html")) if out else None
    if out and out == report:
        raise UsageError("The policy and the report need different names.")
    study = settings.study or (out and f"{out}.study")
    journal = claim(study) if study and settings.method == "paper" else None

    backend = torch_backend(settings.device)
    with backend.activate():
        bench = Workbench.load(source, settings, backend)
        about: dict[str, Any] = {
            "generator": f"{MARK} {__version__}",
            "method": settings.method,
            "seed": settings.seed,
            "data": bench.described,
            "model": {"name": model_name(settings), "input_size": _side_or_size(bench.network and bench.network.size)},
            "settings": {
                **settings.model_dump(include=_SETTINGS[settings.method] | {"fit_share", "fit_steps"}),
                "ops": [op.name for op in ops],
            },
        }
        probe, fitted = bench.probe()
        images = settings.probe or _PROBE_IMAGES
        swept = round(min(images, _PROBE_IMAGES) * _SWEEP_PER_PROBE_IMAGE)
        guard = safety.Guard(probe, max(images, swept))
        with progress(
            "Sweeping ops", swept * sum(len(values) for op in ops for values in safety.magnitudes_to_try(op)), "images"
        ) as advance:
            sweeps = safety.sweep(probe, guard, ops, swept, advance)
        clean = probe.score(Policy.load(None))
        if settings.method == "matched":
            rng = np.random.default_rng(settings.seed)
            pool = matched.draw_candidates(sweeps, settings.candidates, settings.length, rng)
            with progress("Scoring", matched.passes_needed(len(pool), settings.keep, images), "images") as advance:
                candidates = matched.select(probe, guard, pool, settings.keep, images, advance)
            intensity = choose_intensity(probe, clean.loss, candidates.survivors, sweeps, settings, bench.small)
            about["settings"] |= intensity._asdict()
            candidates = candidates._replace(sub_policies=intensity.applied_to(pool))
        else:
            candidates = _paper(bench, probe, ops, settings, journal, about)

        policy = Policy(candidates.survivors, out.name if out else "searched", about)
        chance = (
            _random_policy(ops, settings)
            if settings.method == "paper"
            else Policy(tuple(candidates.sub_policies), "all candidates")
        )
        scores = [clean, probe.score(chance, 500), probe.score(policy, 500)]
        about["model"]["fitted"] = fitted
        about["scores"] = {name: _without_name(score) for name, score in zip(("none", "random", "policy"), scores)}
        about["warnings"] = _warnings(guard, *scores)
        for warning in about["warnings"]:
            log.warning("%s", warning)
        if out:
            policy.save(out)
        if report:
            report.write_text(search_page(policy, probe, sweeps, candidates), "utf-8", "replace")
    if journal:
        journal.unlink()
    return policy


@takes(ModelOptions)
def score_policies(source: Source, policies: Sequence[PolicyLike], **options: Unpack[ModelKeywords]) -> list[Score]:
    """Each policy's density-matching loss, strength and share of untouched images, after those of no policy."""
    settings = ModelOptions.parse(options)
    policies = [policies] if isinstance(policies, str | os.PathLike | Policy) else policies
    for policy in policies:
        Policy.load(policy)  # a mistyped one fails before the model is fitted
    backend = torch_backend(settings.device)
    with backend.activate():
        probe, _ = Workbench.load(source, settings, backend).probe()
        loaded = [Policy.load(policy, max(probe.data.size)) for policy in policies]
        return [probe.score(policy) for policy in (Policy.load(None), *(p for p in loaded if p.name != "none"))]


def _paper(
    bench: Workbench, probe: Probe, ops: Sequence[Op], settings: SearchOptions, path: Path | None, about: dict[str, Any]
) -> matched.Candidates:
    from augpipe.search import folds, paper

    study = {name: about[name] for name in ("generator", "seed", "data", "model")} | about["settings"]
    journal = paper.Journal(path, study)
    folds.explore(bench, probe, ops, settings, journal)
    best = {id(trial) for trial in paper.best_trials(journal, settings)}
    trials = sorted(journal.trials, key=lambda trial: trial[:2])
    strength = [probe.change(trial.policy, np.arange(32)).mean() for trial in trials]
    columns = strength, [trial.cost for trial in trials], [id(trial) in best for trial in trials]
    sub_policies = [steps for trial in trials for steps in trial.policy.sub_policies]
    return matched.Candidates(sub_policies, *(np.repeat(column, settings.sub_policies) for column in columns))


def _random_policy(ops: Sequence[Op], settings: SearchOptions) -> Policy:
    """From the paper's search space."""
    rng = np.random.default_rng(settings.seed)
    rows = ([ops[n] for n in row] for row in rng.integers(len(ops), size=(500, settings.length)))
    return Policy(tuple(tuple(Step(op.name, rng.random(), op.at_level(rng.random())) for op in row) for row in rows))


def _side_or_size(size: Any) -> Any:
    return size and (size[0] if size[0] == size[1] else list(size))


def _without_name(score: Score) -> dict[str, float]:
    return {name: value for name, value in score._asdict().items() if name != "policy"}


def _warnings(guard: safety.Guard, clean: Score, chance: Score, found: Score) -> list[str]:
    warnings = []
    if not guard.informed:
        warnings.append(
            f"The model gets only {clean.accuracy:.0%} of the held-out images right, about chance, "
            "so this policy is no better than a random one. Check the labels, or try another --model."
        )
    if found.strength < _TOO_WEAK * chance.strength:
        warnings.append(
            f"This policy is close to doing nothing: it changes an image by {found.strength:.0f} levels where a "
            f"random one does by {chance.strength:.0f}, and leaves {found.untouched:.0%} untouched. "
            "The lowest loss always belongs to no augmentation; --method matched avoids that."
        )
    return warnings
