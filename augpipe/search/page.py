"""The search's report."""

import numpy as np

from augpipe.policy import Policy
from augpipe.report.charts import DROPPED, KEPT, UNSAFE, Axes
from augpipe.report.html import Markup, figure, page, table, tag, tiles
from augpipe.search.matched import Candidates
from augpipe.search.probe import Probe
from augpipe.search.safety import Sweep
from augpipe.spacing import evenly_spaced

_EXAMPLES = 14
_MOST_DOTS = 4000


def search_page(policy: Policy, probe: Probe, sweeps: list[Sweep], candidates: Candidates) -> str:
    about, frequencies = policy.about, policy.frequencies()
    data, model, scores = about["data"], about["model"], about["scores"]
    names = {"none": "No policy", "random": "A random one from the same space", "policy": "This policy"}
    top = max(point.loss for sweep in sweeps for point in sweep.points)
    used = (
        "The search stayed within the blue part."
        if about["method"] == "matched"
        else "The paper's method does not use this."
    )
    return page(
        f"A policy for {data['name']}",
        *(tag("p", warning, class_="warning") for warning in about["warnings"]),
        tag(
            "p",
            f"{len(policy)} sub-policies by the {about['method']} method with seed {about['seed']}, from "
            f"{data['images_used']:,} images in {data['classes']} classes. Model: {model['name']}, {model['fitted']}.",
        ),
        table(
            ("", "Held-out loss", "Accuracy", "Strength (RMS levels)", "Untouched"),
            ((names[name], *score.values()) for name, score in scores.items()),
        ),
        tag("h2", "Loss against magnitude"),
        tag("p", f"The dashed line is the loss with no op. Red marks where an op changes or erases the class. {used}"),
        tiles(_curve(sweep, scores["none"]["loss"], top) for sweep in sweeps),
        tag("h2", "Kept and dropped candidates"),
        _scatter(candidates, about["settings"].get("objective") == "reward"),
        tag("h2", "Ops in the policy"),
        table(("Op", "Times an image"), frequencies.items()),
        tag("h2", "Kept, from weak to strong"),
        _examples(probe, candidates, candidates.kept),
        tag("h2", "Dropped, from weak to strong"),
        _examples(probe, candidates, ~candidates.kept),
    )


def _curve(sweep: Sweep, clean: float, top: float) -> Markup:
    op, points = sweep.op, [(point.value or 0, point.loss) for point in sweep.points]
    axes = Axes(
        200, 150, ((0 if op.signed else op.wide[0]), op.wide[1]) if op.unit else (-1, 1), (0, max(top, clean) * 1.05)
    )
    marks = [axes.line([(x, clean) for x in axes.x], DROPPED, "4 3"), axes.line(points, DROPPED)]
    marks += [axes.dot(*place, KEPT if point.safe else UNSAFE) for place, point in zip(points, sweep.points)]
    return axes.draw(op.name, op.unit, marks)


def _scatter(candidates: Candidates, reward: bool) -> Markup:
    _, strength, loss, kept = candidates
    axes = Axes(900, 340, (0, max(float(strength.max()), 1)), (0, max(float(loss.max()), 1e-3)))
    shown = np.argsort(kept, kind="stable")[:: max(1, len(kept) // _MOST_DOTS)]
    dots = (axes.dot(strength[n], loss[n], KEPT if kept[n] else DROPPED, 2) for n in shown)
    title = f"{'Share wrong under all draws' if reward else 'Held-out loss'}: blue was kept, grey dropped"
    return axes.draw(title, "strength (RMS change in levels)", dots)


def _examples(probe: Probe, candidates: Candidates, among: np.ndarray) -> Markup:
    ranked = np.flatnonzero(among)[np.argsort(candidates.strength[among])]
    chosen = ranked[evenly_spaced(len(ranked), _EXAMPLES)]
    sub_policies = [tuple(step._replace(p=1.0) for step in candidates.sub_policies[n]) for n in chosen]
    if not sub_policies:
        return tag("p", "None.")
    pixels = probe.examples(sub_policies, len(sub_policies))
    return tiles(figure(pixels[n, n], "\n".join(map(str, steps))) for n, steps in enumerate(sub_policies))
