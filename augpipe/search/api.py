"""`search_policy` and `score_policies`."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from augpipe import __version__
from augpipe.errors import UsageError
from augpipe.options import ModelOptions, SearchOptions
from augpipe.options.keywords import ModelKeywords, SearchKeywords
from augpipe.options.search import MATCHED_OPS, PAPER_OPS
from augpipe.options.signatures import takes
from augpipe.outputs import MARK, claim
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.steps import find_op
from augpipe.progress import log
from augpipe.search import advice
from augpipe.search.methods import FirstLook, by_matching, by_paper
from augpipe.search.models import model_name
from augpipe.search.page import search_page
from augpipe.search.probe import Score
from augpipe.search.workbench import Workbench, torch_backend
from augpipe.sources import Source

_USUAL_OPS = {"matched": MATCHED_OPS, "paper": PAPER_OPS}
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
    """Search a policy for the images of `source` and a training of `epochs`, and return it.

    Density matching chooses the ops, and the length how often they fire: in a short training, never. The result's
    `training` holds the crop and flips that go with it, and `about["recommendation"]` says it all in words.
    With `out` it is saved there, and an HTML report at `report` or else beside it. `config` is a TOML file of options,
    which keywords override.
    """
    settings = SearchOptions.parse(options, config)
    ops = [find_op(name, "--ops") for name in settings.ops or _USUAL_OPS[settings.method]]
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
        look = FirstLook.take(bench, probe, ops, settings)
        found = (
            by_matching(look, settings) if settings.method == "matched" else by_paper(look, settings, journal, about)
        )

        policy = Policy(found.candidates.survivors or ((),), out.name if out else "searched", about, found.training)
        scores = [look.clean, probe.score(found.unchosen, 500), probe.score(policy, 500)]
        about["model"]["fitted"] = fitted
        about["settings"] |= found.chosen_settings
        about["scores"] = {name: _without_name(score) for name, score in zip(("none", "random", "policy"), scores)}
        about["recommendation"] = advice.recommend(policy, look.sweeps, bench.dose_rule, settings)._asdict()
        about["warnings"] = advice.warnings(look.guard, *scores)
        for warning in about["warnings"]:
            log.warning("%s", warning)
        if out:
            policy.save(out)
        if report:
            report.write_text(search_page(policy, probe, look.sweeps, found.candidates), "utf-8", "replace")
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


def _side_or_size(size: Any) -> Any:
    return size and (size[0] if size[0] == size[1] else list(size))


def _without_name(score: Score) -> dict[str, float]:
    return {name: value for name, value in score._asdict().items() if name != "policy"}
