"""Options of `stream`, `Loader` and the PyTorch datasets."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from augpipe.options.base import Accepts, PolicyOption, Size, Word, option
from augpipe.options.images import ImageOptions
from augpipe.policy import Schedule
from augpipe.policy.crops import Crop

Split = Annotated[str, BeforeValidator(lambda name: "validation" if name == "val" else name)]
_OneOrEach = BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value)
_Numbers = Accepts("float | Sequence[float]")
Mean = Annotated[tuple[float, ...], Field(min_length=1, max_length=3), _OneOrEach, _Numbers]
Std = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1, max_length=3), _OneOrEach, _Numbers]
Layout = Literal["NHWC", "NCHW"]


class SampleOptions(ImageOptions):
    """What each sample of an epoch looks like, whoever puts the samples in order."""

    policy: PolicyOption = option(None, "NAME|FILE|none", "Augment online. Needed to stream from a source.")
    size: Size | None = option(None, "N|HxW", "Output size. Default: the stored size, or what materialize would take.")
    crop: Annotated[Crop, Word] | None = option(
        None, "random|center|pad|none", "Crop online. Outside training, random becomes center and pad none."
    )
    flip: bool = option(False, "", "Flip half of the training images horizontally.")
    device: Annotated[str, Word] = option("cpu", "cpu|gpu|gpu:N|auto", "Where images are decoded and delivered.")
    pairing: bool | float = option(
        0.0, "SHARE", "From a source: the share of the middle epochs that use SamplePairing. True is 0.8."
    )
    split: Split = option("train", "NAME", "train, validation, test, or train_paired alone.")
    epochs: int | None = option(None, "N", "The training's length. Required with SamplePairing.", ge=1)
    schedule: InstanceOf[Schedule] = option(Schedule(), "SCHEDULE", "SamplePairing's phases.")
    stored_copy: int | None = option(None, "N", "Read this copy, whatever the epoch.", ge=0)
    threads: int | None = option(None, "N", "Threads. Default: this process's share of the cores.", ge=1, le=1024)
    mean: Mean | None = option(None, "VALUES", "Give float32 (level / 255 - mean) / std: one value, or one a channel.")
    std: Std | None = option(None, "VALUES", "See mean.")
    layout: Layout = option("NHWC", "NHWC|NCHW", "The order of the images' axes.")
    details: bool = option(False, "", "Also give each sample's name, and its partner's name and label.")
    max_rejects: int | None = option(None, "N", "From a source: stop past this many bad samples. Default: 1%.", ge=0)

    @classmethod
    def spelling(cls, name: str) -> str:
        return name

    @property
    def training(self) -> bool:
        return self.split.startswith("train")

    def source_only(self) -> list[str]:
        """The options given that mean nothing for a stored dataset."""
        names = ImageOptions.model_fields.keys() - _ALSO_FOR_STORED | {"max_rejects"}
        return sorted(self.given(*names) + ["pairing"] * bool(self.pairing))

    def given(self, *names: str) -> list[str]:
        """Those of `names` that the caller set."""
        return [name for name in names if name in self.model_fields_set and getattr(self, name) is not None]

    @model_validator(mode="after")
    def _pairing_is_consistent(self) -> Self:
        if not 0 <= self.pairing <= 1:
            raise ValueError(f"pairing is {self.pairing}. Give a share from 0 to 1, or True for 0.8.")
        self.only_with(self.pairing or self.policy is None, "with pairing=", "partner", "patch")
        return self


_ALSO_FOR_STORED = {"policy", "size", "crop", "crop_scale", "fill", "flip", "seed", "device"}


class BatchOptions(SampleOptions):
    """How a rank's samples are ordered and batched."""

    batch_size: int = option(256, "N", "Samples a batch.", ge=1)
    drop_last: bool = option(False, "", "Leave out the samples that do not fill a batch.")
    shuffle: bool | None = option(None, "", "A new order each epoch. Default: for training only.")
    rank: int = option(0, "I", "This process's place among those that share an epoch, from 0.", ge=0)
    world_size: int = option(1, "N", "How many ranks share an epoch.", ge=1)
    num_workers: int = option(1, "N", "How many readers share a rank's batches. Each gets as many.", ge=1)


class StreamOptions(BatchOptions):
    """Options of `stream` and `Loader`."""

    worker: int = option(0, "I", "This reader's place among its rank's, from 0.", ge=0)

    @model_validator(mode="after")
    def _worker_exists(self) -> Self:
        if self.rank >= self.world_size or self.worker >= self.num_workers:
            raise ValueError("rank must be less than world_size, and worker less than num_workers.")
        return self


class TorchOptions(BatchOptions):
    """Options of `TorchDataset`."""

    rank: int = option(0, "I", "This process's rank. Default: torch.distributed's when a pass starts.", ge=0)
    world_size: int = option(1, "N", "How many ranks share an epoch. Default: torch.distributed's.", ge=1)
    num_workers: int = option(0, "N", "The DataLoader's, if its workers must all get as many batches.", ge=0)


class TorchMapOptions(SampleOptions):
    """Options of `TorchMapDataset`, whose defaults give what torchvision's `ToTensor` gives."""

    mean: Mean | None = option((0.0,), "VALUES", "Give float32 (level / 255 - mean) / std. None gives uint8.")
    layout: Layout = option("NCHW", "NHWC|NCHW", "The order of the images' axes.")
