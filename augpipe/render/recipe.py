"""Everything that decides a sample's pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from augpipe.options import ImageOptions
from augpipe.policy import Policy
from augpipe.policy.crops import BLACK, USUAL_SCALE, Crop, Fill, Scale
from augpipe.policy.pairing import Partner
from augpipe.render.survey import Survey

USUAL_SIZE = (224, 224)
LARGEST_KEPT_SIDE = 512  # images that share a larger size are camera frames, not prepared inputs of a model
_WINDOW_BYTES = 5 << 20


class Copy(NamedTuple):
    """One augmented version of every sample."""

    number: int
    paired: bool = False


@dataclass(frozen=True)
class Recipe:
    """The image options, with every default settled."""

    policy: Policy
    size: tuple[int, int]
    crop: Crop
    flip: bool = False
    partner: Partner = "any"
    patch: float = 1.0
    grey: bool = False
    background: tuple[int, int, int] = (255, 255, 255)
    seed: int = 0
    fill: Fill = BLACK
    crop_scale: Scale = USUAL_SCALE
    levels: tuple[float, float] | None = None

    @classmethod
    def resolve(cls, options: ImageOptions, seen: Survey) -> "Recipe":
        """`seen` is of the training images."""
        native = seen.size
        size = options.size or (native if native and max(native) <= LARGEST_KEPT_SIDE else USUAL_SIZE)
        roomy = native and size[0] >= native[0] and size[1] >= native[1]
        policy = Policy.load(options.policy, max(size))
        scale = options.crop_scale or (policy.training.crop_scale if options.crop in (None, "random") else None)
        crop = options.crop or ("none" if roomy and not scale else "random")
        flip = options.flip if "flip" in options.model_fields_set else bool(policy.training.flip)
        shared = ("partner", "patch", "grey", "background", "seed", "fill")
        return cls(
            policy,
            size,
            crop,
            flip,
            crop_scale=scale or USUAL_SCALE,
            levels=seen.levels,
            **{name: getattr(options, name) for name in shared},
        )

    def for_evaluation(self) -> "Recipe":
        """The same framing with nothing random in it."""
        crop: Crop = "center" if self.crop in ("random", "center") else "none"
        return Recipe(
            Policy.load(None), self.size, crop, grey=self.grey, background=self.background, levels=self.levels
        )

    @property
    def image_bytes(self) -> int:
        return self.size[0] * self.size[1] * 3

    def window(self, pairing: bool) -> int:
        """How many neighbours in the shuffled order are rendered together, to be each other's partners."""
        if not (pairing or self.policy.uses("SamplePairing")):
            return 1
        return min(max(_WINDOW_BYTES // self.image_bytes, 10), 256)


def cut_windows(count: int, window: int) -> np.ndarray:
    """Each position's window: all nearly equal, and none larger than `window`."""
    return np.arange(count) * -(-count // window) // max(count, 1)
