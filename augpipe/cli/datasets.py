"""Commands that make and examine datasets."""

from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

import augpipe
from augpipe.cli.framework import command_with, config_option, json_option, say, say_json, say_table, sources_argument
from augpipe.concurrency import START_UP
from augpipe.text import byte_size

if TYPE_CHECKING:
    from augpipe.job.result import Result

_LISTED = 40  # rows of a long table


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--device", default="auto", metavar="auto|cpu|gpu")
@json_option
def demo(folder: str, device: str, as_json: bool) -> None:
    """Run the whole job on a small sample, with no download."""
    from augpipe.report.demo import demo

    _say_result(demo(folder, device), as_json)
    if not as_json:
        say(f"Look at {folder}/preview.png, or run: augpipe inspect {folder}/shards")


@command_with("JobOptions")
@sources_argument
@click.argument("out")
@click.option("--dry-run", is_flag=True, help="Say how the source is read and what would be written; write nothing.")
@click.option("--overwrite", is_flag=True, help="Replace another augpipe output in OUT, once the new one is whole.")
@config_option
@json_option
def materialize(source: tuple[str, ...], out: str, as_json: bool, **options: Any) -> None:
    """Write augmented WebDataset shards. Run again to resume, repair, or add copies.

    SOURCE is a folder, a file, a glob or a brace pattern, here or in a bucket.
    """
    _say_result(augpipe.materialize(source, out, **options), as_json)


def _say_result(result: "Result", as_json: bool) -> None:
    if as_json:
        return say_json(asdict(result))
    if result.dry_run:
        return _say_plan(result)
    if result.images:
        say(f"Wrote {result.images:,} images in {result.seconds:.1f} s ({result.images_per_second:,.0f} a second).")
        busy = {stage: seconds for stage, seconds in result.stages.items() if stage != START_UP}
        shares = ", ".join(f"{stage} {seconds / sum(busy.values()):.0%}" for stage, seconds in list(busy.items())[:4])
        say(f"Bottleneck: {result.bottleneck}. Busy time: {shares}.")
    else:
        say("Nothing was left to write.")
    if result.complete:
        size = byte_size(result.bytes)
        say(f"{result.out} is complete: {result.samples:,} samples in {result.shards:,} shards, {size}.")
        say(f"Its images are {_framing(result)}.")
    else:
        say(f"This run's share of {result.out} is done; `augpipe inspect` shows what is left.")
    if result.rejects:
        say(f"Rejected {result.rejects:,} samples; rejects.jsonl {'lists' if result.complete else 'will list'} them.")
    if result.leaks and result.complete:
        say(f"leaks.jsonl lists {len(result.leaks):,} held-out images that are in training too.")


def _say_plan(result: "Result") -> None:
    splits, classes = result.splits, result.classes
    columns = "images", "samples_a_copy", "split_from", "labels_from"
    say_table(
        ("Split", "Images", "Samples a copy", "Why this split", "Labels from"),
        [(name, *(split[column] for column in columns)) for name, split in splits.items()],
    )
    if classes:
        say(f"\n{len(classes):,} classes{_cut_short(classes)}")
        counts = [(n, name, *(split["by_class"][name] for split in splits.values())) for n, name in enumerate(classes)]
        say_table(("Label", "Name", *splits), counts[:_LISTED])
    if result.leaks:
        say(f"\n{len(result.leaks):,} held-out images are in training too{_cut_short(result.leaks)}")
        leaks = [list(map(str, leak.values())) for leak in result.leaks[:_LISTED]]
        say_table(("Split", "Source", "Label", "In training", "Its label"), leaks)
    say(f"\nIgnored: {', '.join(f'{count:,} {what}' for what, count in result.ignored.items()) or 'nothing'}.")
    if result.rejects:
        say(f"Rejected before decoding: {result.rejects:,} samples.")
    say(f"Would write {result.copies} copies under the policy {result.policy}: {_framing(result)}.")
    say(f"That is about {byte_size(result.estimated_bytes)} in {result.out}. Nothing was written.")


def _framing(result: "Result") -> str:
    return f"{result.size[0]}x{result.size[1]} {result.format}, crop {result.crop}"


def _cut_short(items: list[Any]) -> str:
    return f" (the first {_LISTED}; --json has all):" if len(items) > _LISTED else ":"


@command_with("JobOptions")
@sources_argument
@click.option("--out", default="preview.png", metavar="PNG", show_default=True)
@click.option("--rows", default=6, metavar="N", show_default=True, help="Images.")
@click.option("--columns", default=6, metavar="N", show_default=True, help="Copies of each.")
@click.option("--op", metavar="NAME", help="Show one op across its range instead.")
@config_option
@json_option
def preview(source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Draw what materialize would write."""
    path = augpipe.preview(source, **options)
    say_json({"out": str(path)}) if as_json else say(f"Wrote {path}.")


@click.command()
@click.argument("out")
@click.option("--html", metavar="FILE", help="Also write a page with pictures.")
@json_option
def inspect(out: str, html: str | None, as_json: bool) -> None:
    """Show what a dataset holds, or what it still lacks."""
    from augpipe.report.summary import tables

    summary = augpipe.inspect(out, html)
    if as_json:
        return say_json(summary)
    if not summary["complete"]:
        missing = summary["missing"]
        say(f"Unfinished: {len(missing):,} of {summary['tasks']:,} tasks are missing. {' '.join(missing[:50])}")
        return say("Run the materialize command again, under any world size, to finish it.")
    for title, (header, rows) in tables(summary, 20).items():
        say(f"\n{title}")
        if rows:
            say_table(header, rows)
    if summary["missing"]:
        say(f"\nAn addition to it is unfinished: {len(summary['missing']):,} tasks are missing. Run its command again.")


@click.command()
@click.argument("out")
@click.option("--decode", is_flag=True, help="Also decode every image.")
@json_option
def verify(out: str, decode: bool, as_json: bool) -> None:
    """Check a dataset's checksums, counts and structure."""
    from augpipe.shards.manifest import REPAIR

    result = augpipe.verify(out, decode)
    if as_json:
        say_json({"ok": result.ok, **asdict(result)})
    elif result.ok:
        say(f"Sound: {result.samples:,} samples in {result.shards:,} shards.")
    else:
        say("".join(f"{name}: {fault}\n" for name, fault in result.problems.items()) + REPAIR)
    raise SystemExit(0 if result.ok else 1)


@command_with("JobOptions")
@sources_argument
@click.option("--folder", default=".", metavar="DIR", show_default=True, help="Where the output would go.")
@click.option("--seconds", default=4.0, metavar="S", show_default=True, help="How long to measure.")
@config_option
@json_option
def bench(source: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure each stage's ceiling on this machine and data."""
    from augpipe.job.bench import bench

    result = bench(source, **options)
    if as_json:
        return say_json(asdict(result))
    say_table(("Stage", "Images/s alone"), [*result.ceilings.items(), ("end to end", result.images_per_second)])
    whole = timedelta(seconds=round(result.whole_job_seconds))
    say(f"\nOn the {result.device}, the whole job would take {whole} and {byte_size(result.whole_job_bytes)}.")
    say(result.advice)


COMMANDS = demo, materialize, preview, inspect, verify, bench
