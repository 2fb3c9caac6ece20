"""Options, declared once for the command line, TOML files and Python."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError, model_validator

from augpipe import limits
from augpipe.errors import UsageError, suggest
from augpipe.policy import Policy
from augpipe.text import read_text


def option(default: Any, metavar: str, description: str, **bounds: Any) -> Any:
    return Field(default, title=metavar, description=description, **bounds)


def _size(value: Any) -> Any:
    if isinstance(value, str):
        if not (match := re.fullmatch(r"(\d+)(?:\s*[x\u00d7,]\s*(\d+))?", value.strip().lower())):
            raise ValueError("give one number, or height and width as in 224x320")
        return match[1], match[2] or match[1]
    return (value, value) if isinstance(value, int | float) else value


def _colour(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    from PIL import ImageColor

    return value.split(",") if re.fullmatch(r"[\d, ]+", value) else ImageColor.getrgb(value)[:3]


def _path(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_path(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _word(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower().replace("_", "-")
    return {"jpeg": "jpg", "centre": "center"}.get(word, word)


Word = BeforeValidator(_word)
Side = Annotated[int, Field(ge=1, le=limits.OUTPUT_SIDE)]
Level = Annotated[int, Field(ge=0, le=255)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_size)]
PathText = Annotated[str, BeforeValidator(_path)]
Paths = Annotated[str | list[str], BeforeValidator(_path)]
PolicyOption = Annotated[InstanceOf[Policy] | str | None, BeforeValidator(_path)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, given: dict[str, Any], config: str | os.PathLike[str] | None = None) -> Self:
        """`given` overrides the TOML file `config`."""
        stored = _read_config(Path(config).expanduser()) if config else {}
        values = stored | given

        def spelled(name: Any) -> str:
            return f"{config}: {name}" if name not in given else f"--{name.replace('_', '-')}"

        for name in values.keys() - cls.model_fields.keys():
            raise UsageError(
                f"{spelled(name)} is not an option.{suggest(name, cls.model_fields)} "
                f"Options: {', '.join(cls.model_fields)}."
            )
        for name, value in values.items():
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise UsageError(f"{spelled(name)} takes a value, not {str(value).lower()}.")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            name = problem["loc"][0] if problem["loc"] else None
            raise UsageError(f"{spelled(name)} is {values[str(name)]!r}. {message}." if name else message) from None


class SourceOptions(Options):
    labels: PathText | None = option(None, "CSV", "A table of labels; one inside SOURCE is found by itself.")
    label_field: str | None = option(None, "NAME", "The column or JSON field that holds the label.")
    classes: Paths | None = option(None, "FILE", "Class names in order: one a line, or a manifest.json.")
    seed: int = option(0, "N", "Seed of everything random.", ge=0, lt=2**63)
    device: Annotated[str, Word] = option("auto", "auto|cpu|gpu", "auto takes the GPU when there is one.")


class ImageOptions(SourceOptions):
    policy: PolicyOption = option("default", "NAME|FILE|none", "A built-in (see `augpipe policies`) or a file.")
    size: Size | None = option(None, "N|HxW", "Output size. Default: the images' own if all share one, else 224.")
    crop: Annotated[Literal["random", "center", "pad", "none"], Word] | None = option(
        None, "random|center|pad|none", "Default: none if the images keep their size, else random."
    )
    flip: bool = option(False, "", "Store random horizontal flips.")
    partner: Annotated[Literal["any", "other-class", "next-class"], Word] = option(
        "any", "any|other-class|next-class", "Whom SamplePairing mixes in."
    )
    patch: float = option(1.0, "SHARE", "Side of the mixed region.", gt=0, le=1)
    grey: bool = option(False, "", "Store one channel.")
    background: Annotated[tuple[Level, Level, Level], BeforeValidator(_colour)] = option(
        (255, 255, 255), "COLOUR", "What shows through transparent pixels."
    )


class CopyOptions(ImageOptions):
    copies: int = option(16, "N", "Augmented copies of each image; a copy is one epoch.", ge=1, le=limits.COPIES)
    pairing: float = option(0.0, "SHARE", "Share of the copies made with SamplePairing.", ge=0, le=1)

    @property
    def paired_copies(self) -> int:
        return int(self.copies * self.pairing + 0.5)

    @model_validator(mode="after")
    def _pairing_takes_effect(self) -> Self:
        if self.pairing and not self.paired_copies:
            raise ValueError(f"--pairing {self.pairing} of {self.copies} copies rounds to none. Raise either.")
        return self


class JobOptions(CopyOptions):
    validation: Paths | None = option(None, "SOURCE", "A validation split, stored without augmentation.")
    test: Paths | None = option(None, "SOURCE", "A test split, likewise.")
    format: Annotated[Literal["jpg", "png"], Word] | None = option(None, "jpg|png", "Default: png up to 64 px, else jpg.")
    quality: int = option(90, "Q", "JPEG quality.", ge=1, le=100)
    subsampling: Annotated[Literal["420", "444"], BeforeValidator(lambda value: str(value).replace(":", ""))] = option(
        "420", "420|444", "JPEG chroma subsampling."
    )
    encoder: Annotated[Literal["libjpeg", "kernels"], Word] = option(
        "libjpeg", "libjpeg|kernels", "kernels encodes JPEG on the GPU; it has not yet run on one."
    )
    shards: int | None = option(None, "N", "Shards of each copy. Default: from the data's size.", ge=1)
    max_rejects: int | None = option(None, "N", "Stop past this many bad samples. Default: 1%, at least 10.", ge=0)
    batch_size: int | None = option(None, "N", "Source images a batch. Never changes the output.", ge=1)
    workers: int | None = option(None, "N", "Threads. Default: one a core. Never changes the output.", ge=1, le=1024)
    processes: int | None = option(None, "N", "Processes, or Ray actors. Default: one a GPU.", ge=1, le=4096)
    rank: int | None = option(None, "I", "This process's share of the job, from 0.", ge=0)
    world_size: int | None = option(None, "N", "How many share it. Default: what Slurm or torchrun says.", ge=1)
    executor: Annotated[Literal["local", "ray"], Word] = option("local", "local|ray", "Where the tasks run.")
    ray_address: str | None = option(None, "HOST:PORT", "Default: RAY_ADDRESS, else a new local Ray.")


_PATH_OPTIONS: Sequence[str] = ("policy", "labels", "classes", "validation", "test")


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
