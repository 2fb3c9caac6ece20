"""Options of `stream`, `Loader` and the PyTorch datasets."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from augpipe.options.base import (
    PolicyOption,
    Word,
)
from augpipe.options.images import ImageOptions
from augpipe.policy import Schedule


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
