"""Options of `search`, `score` and `evaluate`."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from augpipe import limits
from augpipe.options.base import RAY_ADDRESS, Fill, Items, PathText, Shares, Size, Triple, Word, option
from augpipe.options.sources import SourceOptions
from augpipe.policy import Schedule
from augpipe.policy.crops import Crop
from augpipe.policy.schedule import paired_copies

# Fast AutoAugment's, without SamplePairing.
PAPER_OPS = (
    *("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "AutoContrast", "Invert", "Equalize"),
    *("Solarize", "Posterize", "Contrast", "Color", "Brightness", "Sharpness", "Cutout"),
)
MATCHED_OPS = (
    *PAPER_OPS,
    *("HorizontalFlip", "VerticalFlip", "Rotate90", "Hue", "Gamma", "GaussianBlur", "GaussianNoise"),
)
DEFAULT_MODEL = "timm/resnet18.a1_in1k"
USUAL_EPOCHS = 16  # a default job stores as many copies

_LARGEST_INPUT = 1024


class ModelChoiceOptions(SourceOptions):
    """A model, and what it takes."""

    model: Any = option(
        DEFAULT_MODEL, "NAME|PATH|scratch", "A timm or Hugging Face name, a checkpoint, or an .onnx file."
    )
    architecture: str | None = option(None, "NAME", "The timm architecture of a checkpoint that does not name it.")
    input_size: Size | None = option(None, "N|HxW", "The model's input. Default: its own; 128 for the default model.")
    mean: Triple | None = option(None, "R,G,B", "Normalisation of levels from 0 to 1. Default: the model's own.")
    std: Triple | None = option(None, "R,G,B", "The divisor of that normalisation.")

    @property
    def model_path(self) -> str:
        """The model's name or path; empty for a callable."""
        return "" if callable(self.model) else str(self.model)

    @model_validator(mode="after")
    def _fits_the_model(self) -> Self:
        name = self.model_path
        is_checkpoint = os.path.isfile(os.path.expanduser(name)) and not name.endswith(".onnx")
        self.only_with(is_checkpoint, "to a --model that is a file of weights", "architecture")
        self.only_with(name != "scratch", "to a pretrained model", "mean", "std")
        if self.input_size and not 8 <= min(self.input_size) <= max(self.input_size) <= _LARGEST_INPUT:
            raise ValueError(f"--input-size must be from 8 to {_LARGEST_INPUT}.")
        if self.std and min(self.std) <= 0:
            raise ValueError("--std must be above 0.")
        return self


class ModelOptions(ModelChoiceOptions):
    """The model that scores policies, and how it is fitted."""

    max_images: int = option(4000, "N", "Work on a stratified sample of at most this many.", ge=20)
    fit_share: float = option(0.6, "SHARE", "Share that fits the model; the rest scores.", gt=0, lt=1)
    fit_steps: int | None = option(None, "N", "Training steps. Default: from the data's size.", ge=0)

    @model_validator(mode="after")
    def _can_be_fitted(self) -> Self:
        trainable = self.model_path and not self.model_path.endswith(".onnx")
        self.only_with(trainable or not self.fit_steps, "to a model that augpipe can train", "fit_steps")
        return self


class SearchOptions(ModelOptions):
    """Options of `search`."""

    method: Annotated[Literal["matched", "paper"], Word] = option("matched", "matched|paper", "See docs/search.md.")
    ops: Items | None = option(
        None, "A,B,...", "Ops to search. Default: the paper's; matched adds flips, blur and more."
    )
    epochs: int | None = option(
        None, "N", f"matched: the length of your training. Default: {USUAL_EPOCHS}; up to 64 px, a long one.", ge=1
    )
    length: int = option(2, "N", "Ops in a sub-policy.", ge=1, le=8)
    candidates: int = option(1500, "N", "matched: sub-policies tried.", ge=10, le=limits.SUB_POLICIES)
    keep: float = option(0.3, "SHARE", "matched: share kept at each strength.", gt=0, le=1)
    probability: float | None = option(
        None, "P", "matched: chance that each searched op fires. Default: by --epochs and the loss.", gt=0, le=1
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
    ray_address: str | None = RAY_ADDRESS

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        paper = "folds", "rounds", "trials", "top", "sub_policies", "objective", "study", "ray_address"
        matched = "epochs", "candidates", "keep", "probability", "cutout"
        self.only_with(self.method == "matched", "with --method matched", *matched)
        self.only_with(self.method == "paper", "with --method paper", *paper)
        self.only_with(self.method == "paper" or self.executor == "local", "with --method paper", "executor")
        self.only_with(self.executor == "ray", "with --executor ray", "ray_address")
        has_cutout = "cutout" in [op.lower() for op in self.ops or PAPER_OPS]
        self.only_with(has_cutout or not self.cutout, "if --ops holds Cutout", "cutout")
        return self


class EvaluateOptions(ModelChoiceOptions):
    """Options of `evaluate`."""

    model: Any = option(
        None, "NAME|PATH|scratch", f"The model to fine-tune. Default: {DEFAULT_MODEL}; scratch up to 64 px."
    )
    input_size: Size | None = option(None, "N|HxW", "Scale the stored images to this for the model.")
    seeds: int = option(3, "N", "Trainings of each arm.", ge=1)
    epochs: int | None = option(
        None, "N", f"Length of a training. Default: the policies' own, else {USUAL_EPOCHS}; scratch: 60.", ge=1
    )
    steps: int | None = option(None, "N", "Length of a training in steps, instead of --epochs.", ge=1)
    batch_size: int | None = option(None, "N", "Images a step. Default: 32; scratch: 125.", ge=2)
    learning_rate: float | None = option(
        None, "RATE", "AdamW's peak. Default: 0.001 for a model with batch norm, else 0.00005.", gt=0
    )
    copies: int | None = option(None, "N", "Train as if from this many stored copies. Default: online.", ge=1)
    pairing: bool | float = option(0.0, "SHARE", "Add arms with SamplePairing in this share of the copies or epochs.")
    size: Size | None = option(
        None, "N|HxW", "Training size. Default: what materialize would store; scratch: up to 64."
    )
    crop: Annotated[Crop, Word] | None = option(None, "random|center|pad|none", "As for materialize, in every arm.")
    crop_scale: Shares | None = option(None, "LOW:HIGH", "As for materialize, in every arm.")
    fill: Fill = option((0, 0, 0), "COLOUR|reflect", "What warps uncover.")
    flip: bool = option(False, "", "Flip at random while training, in every arm. Default: where a policy names flips.")
    width: int | None = option(None, "N", "scratch: network width. Default: 64 on a GPU, 16 on the CPU.", ge=2)
    max_images: int = option(60_000, "N", "Use a stratified sample of at most this many of each set.", ge=20)

    @property
    def schedule(self) -> Schedule:
        """As `stream` would follow it: online the share sets the cycle, and stored it divides the copies."""
        return Schedule() if self.copies else Schedule().with_share(self.pairing)

    def with_model(self, small: bool) -> Self:
        """With the model settled, now that the images are known to be `small` or not."""
        default = "scratch" if small or self.width else DEFAULT_MODEL
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return self.parse(given | {"model": default if self.model is None else self.model})

    @model_validator(mode="after")
    def _fits_the_trainer(self) -> Self:
        self.only_with(not self.epochs, "without --epochs", "steps")
        self.only_with(self.model in (None, "scratch"), "with --model scratch", "width")
        pretrained = "input_size", "learning_rate", "crop", "crop_scale"
        self.only_with(self.model != "scratch", "to a pretrained --model", *pretrained)
        if self.model_path.endswith(".onnx"):
            raise ValueError("An ONNX model cannot be fine-tuned. Give --model its name, or a checkpoint.")
        return self

    @model_validator(mode="after")
    def _pairing_takes_effect(self) -> Self:
        if not 0 <= self.pairing <= 1:
            raise ValueError(f"--pairing is {self.pairing}. Give a share from 0 to 1.")
        if self.pairing and self.copies and not 0 < paired_copies(self.copies, self.pairing) < self.copies:
            raise ValueError(f"--pairing {self.pairing} of {self.copies} copies must leave some paired and some plain.")
        return self
