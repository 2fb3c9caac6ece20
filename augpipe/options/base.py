"""Parsing options from flags, TOML files and keywords, and the kinds of value that they take."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError

from augpipe import colours, limits
from augpipe.errors import UsageError, suggest
from augpipe.policy import Policy, crops
from augpipe.text import read_text


def option(default: Any, metavar: str, description: str, *, repeats: bool = False, **bounds: Any) -> Any:
    """A field that is also a flag. One that `repeats` may be given several times, and arrives as a tuple."""
    return Field(default, title=metavar, description=description, json_schema_extra={"repeats": repeats}, **bounds)


def _size(value: Any) -> Any:
    if isinstance(value, str):
        if not (match := re.fullmatch(r"(\d+)(?:\s*[x\u00d7,]\s*(\d+))?", value.strip().lower())):
            raise ValueError("give one number, or height and width as in 224x320")
        return match[1], match[2] or match[1]
    return (value, value) if isinstance(value, int | float) else value


def _span(value: Any) -> Any:
    return re.split(r"\s*[:,]\s*", value.strip()) if isinstance(value, str) else value


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _path(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_path(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _word(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower().replace("_", "-")
    return {"jpeg": "jpg", "centre": "center"}.get(word, word)


class Accepts(NamedTuple):
    """Marks a kind of value with the types that callers may give for it, as source text."""

    types: str


Word = BeforeValidator(_word)
Side = Annotated[int, Field(ge=1, le=limits.OUTPUT_SIDE)]
Share = Annotated[float, Field(gt=0, le=1)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_size), Accepts("int | Sequence[int] | str")]
Triple = Annotated[tuple[float, float, float], BeforeValidator(_items)]
Colour = Annotated[colours.Colour, BeforeValidator(colours.parse_colour), Accepts("str | int | Sequence[int]")]
Fill = Annotated[crops.Fill, BeforeValidator(colours.parse_fill), Accepts("str | int | Sequence[int]")]
Shares = Annotated[tuple[Share, Share], BeforeValidator(_span)]
Items = Annotated[list[str], BeforeValidator(_items)]
PathText = Annotated[str, BeforeValidator(_path), Accepts("str | PathLike[str]")]
Paths = Annotated[
    str | list[str], BeforeValidator(_path), Accepts("str | PathLike[str] | Sequence[str] | Sequence[PathLike[str]]")
]
PolicyOption = Annotated[
    InstanceOf[Policy] | str | None, BeforeValidator(_path), Accepts("Policy | str | PathLike[str] | None")
]

RAY_ADDRESS = option(None, "HOST:PORT", "Default: RAY_ADDRESS, else a new local Ray.")


class Options(BaseModel):
    """The checked settings of one command or call."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)
    aliases: ClassVar[dict[str, str]] = {}  # other spellings of an option, such as "gray"

    @classmethod
    def spelling(cls, name: str) -> str:
        """An option's name as messages give it."""
        return f"--{name.replace('_', '-')}"

    @classmethod
    def parse(cls, given: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> Self:
        """`given` overrides the TOML file `config`."""
        stored = cls._by_own_name(_read_config(Path(config).expanduser()) if config else {})
        given = cls._by_own_name(given)
        values = stored | given

        def spelled(name: Any) -> str:
            return f"{config}: {name}" if name not in given else cls.spelling(name)

        for name in values.keys() - cls.model_fields.keys():
            raise UsageError(
                f"{spelled(name)} is not an option.{suggest(name, cls.model_fields)} "
                f"Options: {', '.join(cls.model_fields)}."
            )
        for name, value in values.items():
            if isinstance(value, bool) and not _takes_bool(cls.model_fields[name].annotation):
                raise UsageError(f"{spelled(name)} takes a value, not {str(value).lower()}.")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            name = str(problem["loc"][0]) if problem["loc"] else ""
            raise UsageError(f"{spelled(name)} is {values[name]!r}. {message}." if name else message) from None

    def only_with(self, applies: object, condition: str, *names: str) -> None:
        """For validators: unless it `applies`, none of these options may be given. `condition` says when they do."""
        given = [name for name in names if name in self.model_fields_set and getattr(self, name) is not None]
        if given and not applies:
            verb = "apply" if len(given) > 1 else "applies"
            raise ValueError(f"{', '.join(map(self.spelling, given))} {verb} only {condition}.")

    @classmethod
    def _by_own_name(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        for alias, name in cls.aliases.items():
            if alias in values and name in values:
                raise UsageError(f"{alias} and {name} are one option. Give it once.")
        return {cls.aliases.get(name, name): value for name, value in values.items()}


_PATH_OPTIONS: Sequence[str] = ("policy", "labels", "classes", "validation", "test")


def _takes_bool(annotation: Any) -> bool:
    return annotation is bool or any(map(_takes_bool, get_args(annotation)))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(read_text(path).replace("\r\n", "\n").replace("\r", "\n"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f'{path} is not TOML: {error}. Text goes in straight quotes, as in crop = "pad".') from None
    values = {name.strip().lower().replace("-", "_"): value for name, value in document.items()}
    if len(values) < len(document):
        raise UsageError(f"{path} sets an option twice, under two spellings.")
    for name in _PATH_OPTIONS:  # a file named in a job is looked for beside the job first
        if isinstance(value := values.get(name), str) and value and (path.parent / value).exists():
            values[name] = str(path.parent / value)
    return values
