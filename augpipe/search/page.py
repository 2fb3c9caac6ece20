"""The search's report."""

import shlex
from collections.abc import Iterator

import numpy as np

from augpipe.policy import Policy
from augpipe.report.charts import DROPPED, KEPT, UNSAFE, Axes
from augpipe.report.html import Markup, figure, page, table, tag, tiles
from augpipe.search.matched import Candidates
from augpipe.search.probe import Probe
from augpipe.search.sweeps import Sweep
from augpipe.spacing import evenly_spaced

_EXAMPLES = 14
_MOST_DOTS = 4000


def search_page(policy: Policy, probe: Probe, sweeps: list[Sweep], candidates: Candidates) -> str:
    """The recommendation first, then its evidence."""
    about = policy.about
    data, model, recommendation = about["data"], about["model"], about["recommendation"]
    file = shlex.quote(policy.name if policy.name.endswith(".json") else "policy.json")
    return page(
        f"Augmentation for {data['name']}",
        *(tag("p", warning, class_="warning") for warning in about["warnings"]),
        tag("h2", recommendation["action"]),
        *(tag("p", reason) for reason in recommendation["reasons"]),
        tag("p", "The policy file holds all of this. The second command tests it, by training with it and without:"),
        tag("pre", f"augpipe materialize SOURCE OUT --policy {file}\naugpipe evaluate TRAIN TEST --policy {file}"),
        tag("h2", "What each op does to your classes"),
        tag(
            "p",
            f"Judged by {model['name']}, {model['fitted']} without augmentation, on {data['images_used']:,} images "
            f"in {data['classes']} classes, with seed {about['seed']}."
            + " The paper's method does not keep to these limits."
            * (about["method"] == "paper"),
        ),
        table(("Op", "Safe", "Times an image", "Limit"), _op_rows(policy, sweeps)),
        tag(
            "p", "The model's loss against each op's value. Red is unsafe, and the dashed line is the loss with no op."
        ),
        _curves(sweeps, about["scores"]["none"]["loss"]),
        *(_selection(policy, probe, candidates) if candidates.sub_policies else ()),
    )


def _op_rows(policy: Policy, sweeps: list[Sweep]) -> Iterator[tuple[str, str, float, str]]:
    frequencies = policy.frequencies() | ({"HorizontalFlip": 0.5} if policy.training.flip else {})
    for sweep in sweeps:
        op, span = sweep.op, sweep.safe_range
        if not (span and op.unit):
            safe = "yes" if span else "no" if sweep.points else ""
        elif op.name == "Rotate90":
            safe = f"{', '.join(f'{turns:g}' for turns in sweep.safe_values)} {op.unit}"
        else:
            safe = f"{-span[1] if op.signed else span[0]:.3g} to {span[1]:.3g} ({op.unit})"
        name, safe = (tag("span", text, style="white-space: nowrap") for text in (op.name, safe))
        yield name, safe, frequencies.get(op.name, 0.0), sweep.limit


def _selection(policy: Policy, probe: Probe, candidates: Candidates) -> Iterator[Markup]:
    about, names = policy.about, {"none": "No policy", "random": "Candidates at random", "policy": "This policy"}
    yield tag("h2", "Kept, from weak to strong")
    yield _examples(probe, candidates, candidates.kept)
    yield tag("h2", "Dropped, from weak to strong")
    yield _examples(probe, candidates, ~candidates.kept)
    yield tag("h2", f"How the {len(policy)} sub-policies were chosen")
    yield tag(
        "p",
        "The model below never trained on augmented images, so any policy raises its loss. That is no forecast of "
        "your accuracy. It shows how much the images still look like your data: of two policies of like strength, "
        "the one with the lower loss keeps closer to it.",
    )
    yield table(
        ("", "Held-out loss", "Strength (RMS levels)", "Share untouched"),
        ((names[name], it["loss"], it["strength"], it["untouched"]) for name, it in about["scores"].items()),
    )
    yield _scatter(candidates, about["settings"].get("objective") == "reward")


def _curves(sweeps: list[Sweep], clean: float) -> Markup:
    top = max((point.loss for sweep in sweeps for point in sweep.points), default=clean)
    return tiles(_curve(sweep, clean, top) for sweep in sweeps if sweep.points)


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
