"""Commands that find, judge and describe policies."""

from typing import Any

import click

import augpipe
from augpipe.cli.framework import command_with, config_option, json_option, say, say_json, say_table, sources_argument

_policy_option = click.option(
    "--policy", "policies", multiple=True, metavar="NAME|FILE", help="Repeat to compare several."
)


@command_with("SearchOptions")
@sources_argument
@click.option("--out", default="policy.json", metavar="FILE", show_default=True)
@click.option("--report", metavar="FILE", help="The HTML report. Default: beside --out.")
@config_option
@json_option
def search(source: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
    """Find a policy, crop and flips for your images and training length."""
    from pathlib import Path

    policy, report = (
        augpipe.search_policy(source, out, **options),
        options["report"] or Path(out).with_suffix(".html"),
    )
    if as_json:
        return say_json(
            {
                "out": out,
                "report": str(report),
                "sub_policies": len(policy),
                "training": policy.training.to_json(),
                **policy.about,
            }
        )
    recommendation = policy.about["recommendation"]
    say("\n".join([recommendation["action"], *recommendation["reasons"]]))
    say(f"\nWrote that to {out}, and a report to {report}.")


@command_with("ModelOptions")
@sources_argument
@_policy_option
@json_option
def score(source: tuple[str, ...], policies: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Give policies' density-matching loss and strength."""
    if not policies:
        raise click.UsageError("Give at least one --policy.")
    scores = augpipe.score_policies(source, policies, **options)
    if as_json:
        return say_json([item._asdict() for item in scores])
    say_table(("Policy", "Loss", "Accuracy", "Strength", "Untouched"), scores)


@command_with("EvaluateOptions")
@click.argument("train")
@click.argument("test")
@_policy_option
@click.option("--dataset", "datasets", multiple=True, metavar="OUT", help="Also train from shards made of TRAIN.")
@json_option
def evaluate(train: str, test: str, as_json: bool, **options: Any) -> None:
    """Train with each policy and without, and compare test errors."""
    outcomes = augpipe.evaluate(train, test, **options)
    if as_json:
        derived = "mean", "spread", "verdict"
        return say_json([item._asdict() | {name: getattr(item, name) for name in derived} for item in outcomes])
    say_table(
        ("Policy", "Crop", "Test error, %", "Each seed", "Gain on no policy", ""),
        [
            (item.arm, item.crop, _give_or_take(f"{item.mean:.2f}", item.spread), item.errors, gain, item.verdict or "")
            for item in outcomes
            for gain in ["" if item is outcomes[0] else _give_or_take(f"{item.gain:+.2f}", item.noise)]
        ],
    )
    if outcomes[-1].noise is not None:
        say("\nAn error is +/- its standard deviation over seeds. A gain is +/- its noise: a 95% interval.")
    elif len(outcomes) > 1:
        say("\nOne seed cannot tell a gain from noise. Give --seeds 3.")


def _give_or_take(value: str, amount: float | None) -> str:
    return value if amount is None else f"{value} +/- {amount:.2f}"


@click.command()
@click.argument("policy", required=False)
@json_option
def policies(policy: str | None, as_json: bool) -> None:
    """List the built-in policies, or describe one or a file."""
    from augpipe.policy import OPS, Policy
    from augpipe.policy.files import BUILT_IN

    if policy is None:
        return say_json(BUILT_IN) if as_json else say_table(("Name", "What it is"), BUILT_IN.items())
    loaded = Policy.load(policy)
    if as_json:
        return say_json(loaded.to_json())
    say(f"{loaded.name}: {len(loaded)} sub-policies")
    for name, value in (loaded.training.to_json() | loaded.about).items():
        say(f"  {name}: {value}")
    rows = []
    for op, frequency in loaded.frequencies().items():
        values = [
            step.value for steps in loaded.sub_policies for step in steps if step.op == op and step.value is not None
        ]
        rows.append((op, frequency, f"{min(values):.3g} to {max(values):.3g}" if values else "", OPS[op].unit))
    say_table(("Op", "Times an image", "Values", "Unit"), rows)


COMMANDS = search, score, evaluate, policies
