"""Options of `materialize`, `preview` and `bench`."""

import os
import re
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from augpipe import limits
from augpipe.errors import UsageError
from augpipe.options.base import RAY_ADDRESS, Accepts, Options, Size, Word, option
from augpipe.options.images import ImageOptions
from augpipe.policy.schedule import PAPER_SHARE, paired_copies


def _share_or_source(value: Any) -> Any:
    """A share may be typed as 0.2, 0,2 or 20%."""
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(-?\d*[.,]?\d+)\s*(%?)\s*", value)):
        number = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
        if os.path.exists(value) and number < 1:
            raise ValueError(f"That is both a share and a path. Write {number:.0%} or ./{value}")
        value = value if os.path.exists(value) else number
    if isinstance(value, Real):
        if not 0 < float(value) < 1:
            raise ValueError("A share lies between 0 and 1, as 0.2 or 20% do")
        return float(value)
    return None if isinstance(value, str | list | tuple) and not value else value


def _pairing_share(value: Any) -> float:
    share = PAPER_SHARE if value is True else float(str(value or 0))
    if not 0 <= share <= 1:
        raise ValueError("Give a share from 0 to 1")
    return share


HeldOut = Annotated[Any, BeforeValidator(_share_or_source), Accepts("Any")]  # a float, or a source of any kind
Subsampling = Annotated[
    Literal["420", "444"], BeforeValidator(lambda value: str(value).replace(":", "")), Accepts("str | int")
]


class CopyOptions(ImageOptions):
    """How many copies there are, and how many of them are paired."""

    copies: int = option(16, "N", "Augmented copies of each image; a copy is one epoch.", ge=1, le=limits.COPIES)
    pairing: Annotated[float | bool, BeforeValidator(_pairing_share)] = option(
        0.0, "SHARE", "Share of the copies made with SamplePairing."
    )

    @property
    def paired_copies(self) -> int:
        return paired_copies(self.copies, self.pairing)

    @model_validator(mode="after")
    def _pairing_takes_effect(self) -> Self:
        if self.pairing and not self.paired_copies:
            raise ValueError(f"--pairing {self.pairing} of {self.copies} copies rounds to none. Raise either.")
        self.only_with(self.pairing, "with --pairing", "partner", "patch")
        return self


class EncodingOptions(Options):
    """How images are stored."""

    format: Annotated[Literal["jpg", "png"], Word] | None = option(
        None, "jpg|png", "Default: png up to 64 px, else jpg."
    )
    quality: int = option(90, "Q", "JPEG quality.", ge=1, le=100)
    subsampling: Subsampling = option("420", "420|444", "JPEG chroma subsampling.")
    encoder: Annotated[Literal["libjpeg", "kernels"], Word] | None = option(
        None, "libjpeg|kernels", "What encodes JPEG. Default: kernels on a GPU, else libjpeg."
    )

    def require_none_for_jpeg(self) -> None:
        """Once the format is known to be PNG."""
        why = "" if self.format else f". Images this small are stored as PNG unless {self.spelling('format')} is jpg"
        try:
            self.only_with(False, f"to JPEG{why}", "quality", "subsampling", "encoder")
        except ValueError as error:
            raise UsageError(str(error)) from None


class WriterOptions(EncodingOptions):
    """Those of `ShardWriter`, which has no command."""

    size: Size | None = option(None, "N|HxW", "Resize every image to this. Default: all must have the same size.")
    grey: bool = option(False, "", "Store one channel.")
    threads: int | None = option(None, "N", "Threads that encode. Default: one a core.", ge=1, le=1024)

    @classmethod
    def spelling(cls, name: str) -> str:
        return name


class JobOptions(EncodingOptions, CopyOptions):
    """Everything that a job file can hold."""

    aliases: ClassVar[dict[str, str]] = {**CopyOptions.aliases, "val": "validation", "workers": "threads"}

    validation: HeldOut = option(None, "SOURCE|SHARE", "A validation split, or the share to hold out as one.")
    test: HeldOut = option(None, "SOURCE|SHARE", "A test split, likewise.")
    balance: bool = option(False, "", "Give rare classes more views, so that each copy is balanced.")
    allow_leaks: bool = option(False, "", "Go on although over a tenth of a held-out split is in training too.")
    shards: int | None = option(None, "N", "Shards of each copy. Default: from the data's size.", ge=1)
    max_rejects: int | None = option(None, "N", "Stop past this many bad samples. Default: 1%, at least 10.", ge=0)
    batch_size: int | None = option(None, "N", "Source images a batch. Never changes the output.", ge=1)
    threads: int | None = option(None, "N", "Threads. Default: one a core. Never changes the output.", ge=1, le=1024)
    processes: int | None = option(None, "N", "Processes, or Ray actors. Default: one to four a GPU.", ge=1, le=4096)
    rank: int | None = option(None, "I", "This process's share of the job, from 0.", ge=0)
    world_size: int | None = option(
        None, "N", "How many share it. Default: what Slurm or torchrun says. In Kubernetes, the completions.", ge=1
    )
    executor: Annotated[Literal["local", "ray"], Word] = option("local", "local|ray", "Where the tasks run.")
    ray_address: str | None = RAY_ADDRESS

    @property
    def shares(self) -> dict[str, float]:
        """The splits that are to be held out of the training images."""
        given = {"validation": self.validation, "test": self.test}
        return {split: share for split, share in given.items() if isinstance(share, float)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(self.shares.values()) >= 1:
            raise ValueError("The shares of --validation and --test leave nothing to train on.")
        self.only_with(self.executor == "ray", "with --executor ray", "ray_address")
        if self.target != "class" and (self.balance or self.partner != "any"):
            wanted = "--balance" if self.balance else f"--partner {self.partner}"
            raise ValueError(f"{wanted} needs one class for each image, which --target {self.target} does not give.")
        return self
