"""Options that decide the pixels of an augmented image."""

from typing import Annotated, ClassVar, Literal

from augpipe.options.base import (
    Colour,
    PolicyOption,
    Size,
    Word,
    option,
)
from augpipe.options.sources import SourceOptions


class ImageOptions(SourceOptions):
    aliases: ClassVar[dict[str, str]] = {"gray": "grey"}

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
    background: Colour = option((255, 255, 255), "COLOUR", "What shows through transparent pixels.")
