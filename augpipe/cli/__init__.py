"""The command line. Commands only parse, call and print, and import what they need when they run."""

import click

from augpipe import __version__
from augpipe.cli import datasets, doctor, policies
from augpipe.cli.framework import Program


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="augpipe")
def main() -> None:
    """Search an augmentation policy, apply it with DALI, write WebDataset shards."""


for _command in (*datasets.COMMANDS, *policies.COMMANDS, doctor.doctor):
    main.add_command(_command)
