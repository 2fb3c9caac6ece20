"""Options of `materialize`, `preview` and `bench`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from augpipe import limits
from augpipe.options.base import RAY_ADDRESS, Paths, Word, option
from augpipe.options.images import ImageOptions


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
    aliases: ClassVar[dict[str, str]] = {**CopyOptions.aliases, "val": "validation", "workers": "threads"}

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
    threads: int | None = option(None, "N", "Threads. Default: one a core. Never changes the output.", ge=1, le=1024)
    processes: int | None = option(None, "N", "Processes, or Ray actors. Default: one a GPU.", ge=1, le=4096)
    rank: int | None = option(None, "I", "This process's share of the job, from 0.", ge=0)
    world_size: int | None = option(None, "N", "How many share it. Default: what Slurm or torchrun says.", ge=1)
    executor: Annotated[Literal["local", "ray"], Word] = option("local", "local|ray", "Where the tasks run.")
    ray_address: str | None = RAY_ADDRESS
