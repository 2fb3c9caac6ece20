"""What all commands share: options made from `augpipe.options`, messages, exit statuses, tables."""

import atexit
import gc
import io
import json
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from click.core import ParameterSource

from augpipe.addresses import redact
from augpipe.errors import AugpipeError, UsageError
from augpipe.text import readable

_ALLOCATIONS_A_COLLECTION = 200_000

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
config_option = click.option("--config", metavar="FILE", help="A TOML file of options; flags override it.")
sources_argument = click.argument("source", nargs=-1, required=True)


class Program(click.Group):
    """The group of commands. It sends the log to stderr, and turns failures into messages and exit statuses."""

    def main(self, args: Sequence[str] | None = None, *rest: Any, **settings: Any) -> Any:
        if args is None:  # the process is ours
            _leave_ascii()
            sys.excepthook = _show_crash
            # Imports leave little garbage but many objects, and the collector would walk them over and over: as they
            # are made, and again on the way out.
            gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
            atexit.register(gc.freeze)
        return super().main(args, *rest, **settings)

    def invoke(self, context: click.Context) -> Any:
        log = logging.getLogger("augpipe")
        log.handlers, log.propagate = [_ToStderr()], False
        log.setLevel(logging.INFO)
        previous = signal.signal(signal.SIGTERM, _stop)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except click.UsageError as error:  # it may quote an argument
            error.message = printable(error.message)  # type: ignore[misc]
            raise
        except (AugpipeError, OSError, MemoryError) as error:
            failure = click.ClickException(printable(str(error)) or "Out of memory. Lower --threads or --batch-size.")
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from None
        finally:
            signal.signal(signal.SIGTERM, previous)
            log.handlers, log.propagate = [], True
            log.setLevel(logging.NOTSET)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


def _stop(*_: object) -> None:
    """A scheduler's stop is a Ctrl-C. It often comes twice, and the second must not cut the cleaning up short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _leave_ascii() -> None:
    """Where Python was made to take names and arguments for ASCII, start again in its UTF-8 mode."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for any other narrow encoding


def _show_crash(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """People paste tracebacks into bug reports."""
    print(printable("".join(traceback.format_exception(kind, error, trace))), end="", file=sys.stderr)


class _ToStderr(logging.Handler):
    """Prints log messages as they are."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)  # as it is now: a progress bar replaces it


class _WithOptions(click.Command):
    """Its flags are made when it is chosen, so that `augpipe --help` does not load pydantic."""

    options_class = ""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        from augpipe import options

        known, flags = {parameter.name for parameter in self.params}, []
        declared = getattr(options, self.options_class)
        for name, field in declared.model_fields.items():
            if name in known:
                continue
            flag, default = f"--{name.replace('_', '-')}", field.default
            aliases = [f"--{alias}" for alias, meant in declared.aliases.items() if meant == name]
            if field.annotation in (bool, bool | None):
                flags.append(click.Option([f"{flag}/--no-{flag[2:]}", *aliases, name], help=field.description))
                continue
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            help = field.description + ("" if default in (None, ()) else f" Default: {shown}.")
            repeats = bool((field.json_schema_extra or {}).get("repeats"))
            flags.append(click.Option([flag, *aliases, name], metavar=field.title, help=help, multiple=repeats))
        self.params += flags
        rest = super().parse_args(context, args)
        for name in declared.model_fields:
            if context.get_parameter_source(name) is ParameterSource.DEFAULT:
                del context.params[name]  # so that a TOML file's value stands
        return rest


def command_with(options_class: str, name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """A command that also takes every field of that class in `augpipe.options`."""
    return click.command(name, cls=type("Command", (_WithOptions,), {"options_class": options_class}))


def printable(text: str) -> str:
    """File names may hold a terminal's escape codes, and URLs may hold credentials."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], redact(readable(text)))


def say(text: str) -> None:
    click.echo(printable(text))


def say_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    rows = list(rows)
    numeric = [all(isinstance(row[n], int | float) for row in rows) for n in range(len(header))]

    def shown(cell: object) -> str:
        return (
            f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}" if isinstance(cell, float) else printable(str(cell))
        )

    cells = [list(header), *([shown(cell) for cell in row] for row in rows)]
    widths = [max(len(row[n]) for row in cells) for n in range(len(header))]
    for row in cells:
        say("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric)).rstrip())
