"""Options that decide the pixels of an augmented image."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from augpipe.options.base import (
    Colour,
    Fill,
    PolicyOption,
    Shares,
    Size,
    Word,
    option,
)
from augpipe.options.sources import SourceOptions


class ImageOptions(SourceOptions):
    """What is done to each image."""

    aliases: ClassVar[dict[str, str]] = {"gray": "grey"}

    policy: PolicyOption = option("default", "NAME|FILE|none", "A built-in (see `augpipe policies`) or a file.")
    size: Size | None = option(
        None, "N|HxW", "Output size. Default: the images' own if all share one up to 512, else 224."
    )
    crop: Annotated[Literal["random", "center", "pad", "none"], Word] | None = option(
        None, "random|center|pad|none", "Default: random; none if images of one size fit and no scale is named."
    )
    crop_scale: Shares | None = option(
        None, "LOW:HIGH", "Share of the area that a random crop shows. Default: the policy's, else 0.08:1."
    )
    flip: bool = option(False, "", "Store random horizontal flips. Default: if the policy names them.")
    partner: Annotated[Literal["any", "other-class", "next-class"], Word] = option(
        "any", "any|other-class|next-class", "Whom SamplePairing mixes in."
    )
    patch: float = option(1.0, "SHARE", "Side of the mixed region.", gt=0, le=1)
    grey: bool = option(False, "", "Store one channel.")
    background: Colour = option((255, 255, 255), "COLOUR", "What shows through transparent pixels.")
    fill: Fill = option((0, 0, 0), "COLOUR|reflect", "What warps and the pad crop uncover.")

    @model_validator(mode="after")
    def _crop_scale_applies(self) -> Self:
        name = self.spelling("crop_scale")
        if self.crop_scale and self.crop not in (None, "random"):
            raise ValueError(f"{name} is for the random crop, not for {self.crop!r}.")
        if self.crop_scale and self.crop_scale[0] > self.crop_scale[1]:
            raise ValueError(f"{name} is LOW:HIGH, with the smaller share first.")
        return self
