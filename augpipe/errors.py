"""Failures whose message is meant for the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AugpipeError(Exception):
    """The work failed; the command exits with status 1."""


class UsageError(AugpipeError, ValueError):
    """An option or a file of settings is wrong; the command exits with status 2."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise AugpipeError(
            f"{error.name} is not installed. In augpipe's folder, run: pip install '.[{extra}]'"
        ) from None


def suggest(word: str, allowed: Iterable[str]) -> str:
    """' Did you mean X?' when one of `allowed` is close."""
    by_lower = {name.lower(): name for name in allowed}
    close = get_close_matches(word.lower(), by_lower, 1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
