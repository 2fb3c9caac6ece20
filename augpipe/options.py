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
from augpipe.policy import Policy, Schedule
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


Word = BeforeValidator(_word)
Side = Annotated[int, Field(ge=1, le=limits.OUTPUT_SIDE)]
Level = Annotated[int, Field(ge=0, le=255)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_size)]
Triple = Annotated[tuple[float, float, float], BeforeValidator(_items)]
PathText = Annotated[str, BeforeValidator(_path)]
Paths = Annotated[str | list[str], BeforeValidator(_path)]
PolicyOption = Annotated[InstanceOf[Policy] | str | None, BeforeValidator(_path)]

_RAY_ADDRESS = option(None, "HOST:PORT", "Default: RAY_ADDRESS, else a new local Ray.")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @classmethod
    def spelling(cls, name: str) -> str:
        return f"--{name.replace('_', '-')}"

    @classmethod
    def parse(cls, given: dict[str, Any], config: str | os.PathLike[str] | None = None) -> Self:
        """`given` overrides the TOML file `config`."""
        stored = _read_config(Path(config).expanduser()) if config else {}
        values = stored | given

        def spelled(name: Any) -> str:
            return f"{config}: {name}" if name not in given else cls.spelling(name)

        for name in values.keys() - cls.model_fields.keys():
            raise UsageError(
                f"{spelled(name)} is not an option.{suggest(name, cls.model_fields)} "
                f"Options: {', '.join(cls.model_fields)}."
            )
        for name, value in values.items():
            if isinstance(value, bool) and cls.model_fields[name].annotation not in (bool, bool | None):
                raise UsageError(f"{spelled(name)} takes a value, not {str(value).lower()}.")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            name = str(problem["loc"][0]) if problem["loc"] else ""
            raise UsageError(f"{spelled(name)} is {values[name]!r}. {message}." if name else message) from None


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
        None, "random|center|pad|none", "Default: none if images of one size fit, else random."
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
    format: Annotated[Literal["jpg", "png"], Word] | None = option(
        None, "jpg|png", "Default: png up to 64 px, else jpg."
    )
    quality: int = option(90, "Q", "JPEG quality.", ge=1, le=100)
    subsampling: Annotated[Literal["420", "444"], BeforeValidator(lambda value: str(value).replace(":", ""))] = option(
        "420", "420|444", "JPEG chroma subsampling."
    )
    encoder: Annotated[Literal["libjpeg", "kernels"], Word] = option(
        "libjpeg", "libjpeg|kernels", "kernels encodes JPEG on the GPU; it is untried on a real one."
    )
    shards: int | None = option(None, "N", "Shards of each copy. Default: from the data's size.", ge=1)
    max_rejects: int | None = option(None, "N", "Stop past this many bad samples. Default: 1%, at least 10.", ge=0)
    batch_size: int | None = option(None, "N", "Source images a batch. Never changes the output.", ge=1)
    workers: int | None = option(None, "N", "Threads. Default: one a core. Never changes the output.", ge=1, le=1024)
    processes: int | None = option(None, "N", "Processes, or Ray actors. Default: one a GPU.", ge=1, le=4096)
    rank: int | None = option(None, "I", "This process's share of the job, from 0.", ge=0)
    world_size: int | None = option(None, "N", "How many share it. Default: what Slurm or torchrun says.", ge=1)
    executor: Annotated[Literal["local", "ray"], Word] = option("local", "local|ray", "Where the tasks run.")
    ray_address: str | None = _RAY_ADDRESS


class StreamOptions(ImageOptions):
    """`size`, `crop` and `flip` act online. With a `policy`, so does everything else."""

    policy: PolicyOption = None
    device: Annotated[str, Word] = "cpu"
    pairing: bool = False
    split: Annotated[str, BeforeValidator(lambda name: "validation" if name == "val" else name)] = "train"
    epochs: int | None = Field(None, ge=1)
    schedule: InstanceOf[Schedule] = Schedule()
    stored_copy: int | None = Field(None, ge=0)
    batch_size: int = Field(256, ge=1)
    drop_last: bool = False
    shuffle: bool | None = None
    rank: int = Field(0, ge=0)
    world_size: int = Field(1, ge=1)
    worker: int = Field(0, ge=0)
    num_workers: int = Field(1, ge=1)
    threads: int | None = Field(None, ge=1)
    mean: tuple[float, ...] | None = Field(None, min_length=1, max_length=3)
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = Field(None, min_length=1, max_length=3)
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    max_rejects: int | None = Field(None, ge=0)

    @classmethod
    def spelling(cls, name: str) -> str:
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.rank >= self.world_size or self.worker >= self.num_workers:
            raise ValueError("rank must be less than world_size, and worker less than num_workers.")
        if self.policy is None and (online := self.model_fields_set & _ONLINE_ONLY):
            raise ValueError(f"{', '.join(sorted(online))}: only for streaming from a source, with policy=.")
        return self


_ONLINE_ONLY = {"pairing", "partner", "patch", "grey", "background", "labels", "label_field", "classes", "max_rejects"}


class ModelOptions(SourceOptions):
    model: Any = option(
        "timm/resnet18.a1_in1k", "NAME|PATH|scratch", "A timm or Hugging Face name, a checkpoint, or an .onnx file."
    )
    architecture: str | None = option(None, "NAME", "The timm architecture of a checkpoint.")
    input_size: int | None = option(
        None, "N", "Side of the model's input. Default: its own; 128 for the default model.", ge=8, le=1024
    )
    mean: Triple | None = option(None, "R,G,B", "Normalisation of levels from 0 to 1. Default: the model's own.")
    std: Triple | None = option(None, "R,G,B", "Likewise.")
    max_images: int = option(4000, "N", "Work on a stratified sample of at most this many.", ge=20)
    fit_share: float = option(0.6, "SHARE", "Share that fits the model; the rest scores.", gt=0, lt=1)
    fit_steps: int | None = option(None, "N", "Training steps. Default: from the data's size.", ge=0)


class SearchOptions(ModelOptions):
    method: Annotated[Literal["matched", "paper"], Word] = option("matched", "matched|paper", "See docs/search.md.")
    ops: Annotated[list[str], BeforeValidator(_items)] | None = option(
        None, "A,B,...", "Ops to search. Default: all but SamplePairing."
    )
    length: int = option(2, "N", "Ops in a sub-policy.", ge=1, le=8)
    candidates: int = option(1500, "N", "matched: sub-policies tried.", ge=10, le=limits.SUB_POLICIES)
    keep: float = option(0.3, "SHARE", "matched: share kept at each strength.", gt=0, le=1)
    probability: float | None = option(
        None, "P", "matched: chance that each searched op fires. Default: 0.6 to 1, by the loss.", gt=0, le=1
    )
    cutout: float | None = option(
        None, "P", "matched: chance of a closing Cutout. Default: 0.8 to 1 up to 64 px, else 0.", ge=0, le=1
    )
    probe: int | None = option(None, "N", "Images that score a candidate. Default: 40; paper: all held out.", ge=4)
    folds: int = option(5, "K", "paper: splits.", ge=1)
    rounds: int = option(2, "T", "paper: rounds a split.", ge=1)
    trials: int = option(200, "B", "paper: trials a round.", ge=1)
    top: int = option(10, "N", "paper: trials kept a round.", ge=1)
    sub_policies: int = option(5, "N", "paper: sub-policies a trial.", ge=1, le=100)
    objective: Annotated[Literal["loss", "reward"], Word] = option(
        "loss", "loss|reward", "paper: its mean loss, or its code's share right under any of 5 draws."
    )
    study: PathText | None = option(None, "FILE", "paper: the journal to resume from. Default: beside --out.")
    executor: Annotated[Literal["local", "ray"], Word] = option("local", "local|ray", "paper: where folds run.")
    ray_address: str | None = _RAY_ADDRESS


class EvaluateOptions(SourceOptions):
    seeds: int = option(3, "N", "Trainings of each arm.", ge=1)
    epochs: int = option(60, "N", "Length of a training.", ge=1)
    copies: int | None = option(None, "N", "Train as if from this many stored copies. Default: online.", ge=1)
    pairing: float = option(0.0, "SHARE", "Add arms with SamplePairing in this share of the copies.", ge=0, lt=1)
    size: Size | None = option(None, "N|HxW", "Training size. Default: the images' own up to 64, else 64.")
    flip: bool = option(False, "", "Flip at random while training.")
    width: int | None = option(None, "N", "Network width. Default: 64 on a GPU, 16 on the CPU.", ge=2)
    batch_size: int = option(125, "N", "Images a step.", ge=2)
    max_images: int = option(60_000, "N", "Use a stratified sample of at most this many of each set.", ge=20)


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
