"""The `doctor` command."""

from dataclasses import asdict

import click

from augpipe.cli.framework import json_option, say, say_json


@click.command()
@click.option("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="What to examine. Default: all there is.")
@json_option
def doctor(device: str, as_json: bool) -> None:
    """Check each GPU against the CPU; show versions and rates.

    The exit status is 1 if a GPU cannot be used or fails its check. Having none is no failure.
    """
    from augpipe.gpu.doctor import diagnose

    found = diagnose(device)
    ok = not any(gpu.problem for gpu in found.gpus)
    if as_json:
        say_json({"ok": ok, **asdict(found)})
    else:
        width = max(map(len, found.versions))
        for name, version in found.versions.items():
            say(f"{name:{width}}  {version}")
        for each in found.cpu, *found.gpus:
            rates = ", ".join(f"{stage} {rate:,}" for stage, rate in each.images_per_second.items())
            verdict = f"FAILED. {each.problem}" if each.problem else each is not found.cpu and "passed"
            rows = {"Hardware": each.hardware, "Check": verdict, "JPEG decoder": each.decoder}
            say(f"\n{each.name}")
            for label, text in (rows | {"Images/s": rates and f"{rates} (one thread feeding it)"}).items():
                if text:
                    say(f"  {label:12}  {text}")
        if not found.gpus and device != "cpu":
            say("\nNo NVIDIA GPU is visible, so jobs run on the CPU.")
    if not ok:
        raise click.exceptions.Exit(1)
