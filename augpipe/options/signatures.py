"""Showing a class of options as a function's keywords, to `help`, notebooks and editors.

Editors read source, not objects. For them `python -m augpipe.options.signatures` writes keywords.py from the same
classes, and a test keeps it current.
"""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from augpipe.options.base import Accepts, Options

T = TypeVar("T")

_HEADER = '''"""The options as typed keywords. Written by `python -m augpipe.options.signatures`: do not edit."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from augpipe.policy import Policy, Schedule
'''


def takes(options: type[Options]) -> Callable[[T], T]:
    """For a function or class that passes `**options` to that class: lists them in its signature and docstring."""

    def describe(public: Any) -> Any:
        function = vars(public)["__init__"] if isinstance(public, type) else public
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        fields = {name: field for name, field in options.model_fields.items() if name not in signature.parameters}
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=_type_of(field))
            for name, field in fields.items()
        ]
        function.__signature__ = signature.replace(parameters=own + keywords)
        lines = "".join(f"\n    {name}: {field.description}" for name, field in fields.items())
        public.__doc__ = f"{inspect.cleandoc(public.__doc__ or '')}\n\nOptions:{lines}"
        return public

    return describe


def keywords_source() -> str:
    """The text of keywords.py: a TypedDict for each class of options, inheriting as they do."""
    return _HEADER + "".join(map(_declaration, sorted(_descendants(Options), key=_order)))


def _descendants(options: type[Options]) -> set[type[Options]]:
    return {found for child in options.__subclasses__() for found in (child, *_descendants(child))}


def _order(options: type[Options]) -> tuple[int, str]:
    return len(options.__mro__), options.__name__  # parents first


def _declaration(options: type[Options]) -> str:
    def keywords(kind: type) -> str:
        return "TypedDict" if kind is Options else kind.__name__.removesuffix("Options") + "Keywords"

    def fields(kind: Any) -> dict[str, FieldInfo]:
        return kind.model_fields | {alias: kind.model_fields[meant] for alias, meant in kind.aliases.items()}

    text = f"\n\nclass {keywords(options)}({', '.join(map(keywords, options.__bases__))}, total=False):\n"
    text += f'    """The keywords of `{options.__name__}`."""\n'
    new = fields(options).keys() - {name for parent in options.__bases__ for name in fields(parent)}
    for name in sorted(new):
        description = textwrap.fill(f'"""{fields(options)[name].description or name}"""', 116, subsequent_indent="    ")
        text += f"\n    {name}: {_type_of(fields(options)[name])}\n    {description}"
    return text + "\n" * bool(new)


def _type_of(field: FieldInfo) -> str:
    return " | ".join(sorted(dict.fromkeys(_accepted(field.annotation, field.metadata)), key="None".__eq__))


def _accepted(annotation: Any, metadata: Sequence[Any] = ()) -> list[str]:
    """The types that a caller may give, which are more than the one that validation leaves."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if stated := [item.types for item in metadata if isinstance(item, Accepts)]:
        return stated[0].split(" | ")
    if origin is Annotated:
        return _accepted(arguments[0], arguments[1:])
    if origin in (Union, UnionType):
        return [name for member in arguments for name in _accepted(member, metadata)]
    if origin is Literal:
        return [f"Literal[{', '.join(map(repr, arguments))}]".replace("'", '"')]
    if origin in (tuple, list):
        parsed = any(isinstance(item, BeforeValidator) for item in metadata)
        return [f"Sequence[{' | '.join(_accepted(arguments[0]))}]", *["str"] * parsed]
    return ["None" if annotation is NoneType else annotation.__name__]


if __name__ == "__main__":
    Path(__file__).with_name("keywords.py").write_text(keywords_source())
