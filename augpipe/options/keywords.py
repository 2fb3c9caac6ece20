"""The options as typed keywords. Written by `python -m augpipe.options.signatures`: do not edit."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from augpipe.policy import Policy, Schedule


class EncodingKeywords(TypedDict, total=False):
    """The keywords of `EncodingOptions`."""

    encoder: Literal["libjpeg", "kernels"] | None
    """What encodes JPEG. Default: kernels on a GPU, else libjpeg."""
    format: Literal["jpg", "png"] | None
    """Default: png up to 64 px, else jpg."""
    quality: int
    """JPEG quality."""
    subsampling: str | int
    """JPEG chroma subsampling."""


class SourceKeywords(TypedDict, total=False):
    """The keywords of `SourceOptions`."""

    classes: str | PathLike[str] | Sequence[str] | Sequence[PathLike[str]] | None
    """Class names in order: one a line, or a manifest.json."""
    device: str
    """auto takes the GPU when there is one."""
    exclude: Sequence[str] | str
    """Leave out the files, folders and columns that match."""
    include: Sequence[str] | str
    """Read only the images and archives that match."""
    label_field: str | None
    """The column (name or position) or JSON field that holds the label."""
    label_pattern: str | None
    """Take labels from file names: what the brackets match."""
    labels: str | PathLike[str] | None
    """A table or list of labels; one inside SOURCE is found by itself."""
    levels: Sequence[float] | str | None
    """The levels of deep images that become 0 and 255."""
    seed: int
    """Seed of everything random."""
    split_field: str | None
    """The column or JSON field that holds the split, or none."""
    target: Literal["class", "labels", "number"]
    """What an image has: one class, several labels, or numbers."""


class ImageKeywords(SourceKeywords, total=False):
    """The keywords of `ImageOptions`."""

    background: str | int | Sequence[int]
    """What shows through transparent pixels."""
    crop: Literal["random", "center", "pad", "none"] | None
    """Default: random; none if images of one size fit and no scale is named."""
    crop_scale: Sequence[float] | str | None
    """Share of the area that a random crop shows. Default: the policy's, else 0.08:1."""
    fill: str | int | Sequence[int]
    """What warps and the pad crop uncover."""
    flip: bool
    """Store random horizontal flips. Default: if the policy names them."""
    gray: bool
    """Store one channel."""
    grey: bool
    """Store one channel."""
    partner: Literal["any", "other-class", "next-class"]
    """Whom SamplePairing mixes in."""
    patch: float
    """Side of the mixed region."""
    policy: Policy | str | PathLike[str] | None
    """A built-in (see `augpipe policies`) or a file."""
    size: int | Sequence[int] | str | None
    """Output size. Default: the images' own if all share one up to 512, else 224."""


class ModelChoiceKeywords(SourceKeywords, total=False):
    """The keywords of `ModelChoiceOptions`."""

    architecture: str | None
    """The timm architecture of a checkpoint that does not name it."""
    input_size: int | Sequence[int] | str | None
    """The model's input. Default: its own; 128 for the default model."""
    mean: Sequence[float] | str | None
    """Normalisation of levels from 0 to 1. Default: the model's own."""
    model: Any
    """A timm or Hugging Face name, a checkpoint, or an .onnx file."""
    std: Sequence[float] | str | None
    """The divisor of that normalisation."""


class WriterKeywords(EncodingKeywords, total=False):
    """The keywords of `WriterOptions`."""

    grey: bool
    """Store one channel."""
    size: int | Sequence[int] | str | None
    """Resize every image to this. Default: all must have the same size."""
    threads: int | None
    """Threads that encode. Default: one a core."""


class CopyKeywords(ImageKeywords, total=False):
    """The keywords of `CopyOptions`."""

    copies: int
    """Augmented copies of each image; a copy is one epoch."""
    pairing: float | bool
    """Share of the copies made with SamplePairing."""


class EvaluateKeywords(ModelChoiceKeywords, total=False):
    """The keywords of `EvaluateOptions`."""

    batch_size: int | None
    """Images a step. Default: 32; scratch: 125."""
    copies: int | None
    """Train as if from this many stored copies. Default: online."""
    crop: Literal["random", "center", "pad", "none"] | None
    """As for materialize, in every arm."""
    crop_scale: Sequence[float] | str | None
    """As for materialize, in every arm."""
    epochs: int | None
    """Length of a training. Default: the policies' own, else 16; scratch: 60."""
    fill: str | int | Sequence[int]
    """What warps uncover."""
    flip: bool
    """Flip at random while training, in every arm. Default: where a policy names flips."""
    learning_rate: float | None
    """AdamW's peak. Default: 0.001 for a model with batch norm, else 0.00005."""
    max_images: int
    """Use a stratified sample of at most this many of each set."""
    pairing: bool | float
    """Add arms with SamplePairing in this share of the copies or epochs."""
    seeds: int
    """Trainings of each arm."""
    size: int | Sequence[int] | str | None
    """Training size. Default: what materialize would store; scratch: up to 64."""
    steps: int | None
    """Length of a training in steps, instead of --epochs."""
    width: int | None
    """scratch: network width. Default: 64 on a GPU, 16 on the CPU."""


class ModelKeywords(ModelChoiceKeywords, total=False):
    """The keywords of `ModelOptions`."""

    fit_share: float
    """Share that fits the model; the rest scores."""
    fit_steps: int | None
    """Training steps. Default: from the data's size."""
    max_images: int
    """Work on a stratified sample of at most this many."""


class SampleKeywords(ImageKeywords, total=False):
    """The keywords of `SampleOptions`."""

    details: bool
    """Also give each sample's name, and its partner's name and label."""
    epochs: int | None
    """The training's length. Required with SamplePairing."""
    layout: Literal["NHWC", "NCHW"]
    """The order of the images' axes."""
    max_rejects: int | None
    """From a source: stop past this many bad samples. Default: 1%."""
    mean: float | Sequence[float] | None
    """Give float32 (level / 255 - mean) / std: one value, or one a channel."""
    pairing: bool | float
    """From a source: the share of the middle epochs that use SamplePairing. True is 0.8."""
    schedule: Schedule
    """SamplePairing's phases."""
    split: str
    """train, validation, test, or train_paired alone."""
    std: float | Sequence[float] | None
    """See mean."""
    stored_copy: int | None
    """Read this copy, whatever the epoch."""
    threads: int | None
    """Threads. Default: this process's share of the cores."""


class BatchKeywords(SampleKeywords, total=False):
    """The keywords of `BatchOptions`."""

    batch_size: int
    """Samples a batch."""
    drop_last: bool
    """Leave out the samples that do not fill a batch."""
    num_workers: int
    """How many readers share a rank's batches. Each gets as many."""
    rank: int
    """This process's place among those that share an epoch, from 0."""
    shuffle: bool | None
    """A new order each epoch. Default: for training only."""
    world_size: int
    """How many ranks share an epoch."""


class SearchKeywords(ModelKeywords, total=False):
    """The keywords of `SearchOptions`."""

    candidates: int
    """matched: sub-policies tried."""
    cutout: float | None
    """matched: chance of a closing Cutout. Default: 0.8 to 1 up to 64 px, else 0."""
    epochs: int | None
    """matched: the length of your training. Default: 16; up to 64 px, a long one."""
    executor: Literal["local", "ray"]
    """paper: where folds run."""
    folds: int
    """paper: splits."""
    keep: float
    """matched: share kept at each strength."""
    length: int
    """Ops in a sub-policy."""
    method: Literal["matched", "paper"]
    """See docs/search.md."""
    objective: Literal["loss", "reward"]
    """paper: its mean loss, or its code's share right under any of 5 draws."""
    ops: Sequence[str] | str | None
    """Ops to search. Default: the paper's; matched adds flips, blur and more."""
    probability: float | None
    """matched: chance that each searched op fires. Default: by --epochs and the loss."""
    probe: int | None
    """Images that score a candidate. Default: 40; paper: all held out."""
    ray_address: str | None
    """Default: RAY_ADDRESS, else a new local Ray."""
    rounds: int
    """paper: rounds a split."""
    study: str | PathLike[str] | None
    """paper: the journal to resume from. Default: beside --out."""
    sub_policies: int
    """paper: sub-policies a trial."""
    top: int
    """paper: trials kept a round."""
    trials: int
    """paper: trials a round."""


class TorchMapKeywords(SampleKeywords, total=False):
    """The keywords of `TorchMapOptions`."""


class JobKeywords(EncodingKeywords, CopyKeywords, total=False):
    """The keywords of `JobOptions`."""

    allow_leaks: bool
    """Go on although over a tenth of a held-out split is in training too."""
    balance: bool
    """Give rare classes more views, so that each copy is balanced."""
    batch_size: int | None
    """Source images a batch. Never changes the output."""
    executor: Literal["local", "ray"]
    """Where the tasks run."""
    max_rejects: int | None
    """Stop past this many bad samples. Default: 1%, at least 10."""
    processes: int | None
    """Processes, or Ray actors. Default: one to four a GPU."""
    rank: int | None
    """This process's share of the job, from 0."""
    ray_address: str | None
    """Default: RAY_ADDRESS, else a new local Ray."""
    shards: int | None
    """Shards of each copy. Default: from the data's size."""
    test: Any
    """A test split, likewise."""
    threads: int | None
    """Threads. Default: one a core. Never changes the output."""
    val: Any
    """A validation split, or the share to hold out as one."""
    validation: Any
    """A validation split, or the share to hold out as one."""
    workers: int | None
    """Threads. Default: one a core. Never changes the output."""
    world_size: int | None
    """How many share it. Default: what Slurm or torchrun says. In Kubernetes, the completions."""


class StreamKeywords(BatchKeywords, total=False):
    """The keywords of `StreamOptions`."""

    worker: int
    """This reader's place among its rank's, from 0."""


class TorchKeywords(BatchKeywords, total=False):
    """The keywords of `TorchOptions`."""
