"""Everything that decides a sample's pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from augpipe import limits
from augpipe.codecs.host_decode import upright_shape
from augpipe.errors import UsageError
from augpipe.options import ImageOptions
from augpipe.policy import Policy
from augpipe.policy.crops import Crop
from augpipe.policy.pairing import Partner
from augpipe.sources import Index
from augpipe.spacing import evenly_spaced

_USUAL_SIZE = (224, 224)
_FEWEST_PROBES, _PROBES = 64, 2048
_PROBE_BYTES = 2 << 30
_WINDOW_BYTES = 5 << 20


class Copy(NamedTuple):
    number: int
    paired: bool = False


@dataclass(frozen=True)
class Recipe:
    policy: Policy
    size: tuple[int, int]
    crop: Crop
    flip: bool = False
    partner: Partner = "any"
    patch: float = 1.0
    grey: bool = False
    background: tuple[int, int, int] = (255, 255, 255)
    seed: int = 0

    @classmethod
    def resolve(cls, options: ImageOptions, native: tuple[int, int] | None) -> "Recipe":
        """`native` is from `native_size`."""
        size = options.size or native or _USUAL_SIZE
        if max(size) > limits.OUTPUT_SIDE:
            raise UsageError(f"The images are {size[0]}x{size[1]}; the limit is {limits.OUTPUT_SIDE}. Give --size.")
        roomy = native and size[0] >= native[0] and size[1] >= native[1]
        crop = options.crop or ("none" if roomy else "random")
        shared = ("flip", "partner", "patch", "grey", "background", "seed")
        return cls(
            Policy.load(options.policy, max(size)), size, crop, **{name: getattr(options, name) for name in shared}
        )

    def for_evaluation(self) -> "Recipe":
        """The same framing with nothing random in it."""
        crop: Crop = "center" if self.crop in ("random", "center") else "none"
        return Recipe(Policy.load(None), self.size, crop, grey=self.grey, background=self.background)

    @property
    def image_bytes(self) -> int:
        return self.size[0] * self.size[1] * 3

    def window(self, pairing: bool) -> int:
        """How many neighbours in the shuffled order are rendered together, to be each other's partners."""
        if not (pairing or self.policy.uses("SamplePairing")):
            return 1
        return min(max(_WINDOW_BYTES // self.image_bytes, 10), 256)


def native_size(index: Index) -> tuple[int, int] | None:
    """The size that all images share, going by up to 2,048 spread over the source."""
    # Inside a remote archive, each costs a whole block.
    each = _PROBE_BYTES if index.bytes_fetched() else max(index.images["size"].mean(), 1)
    samples = evenly_spaced(len(index), min(_PROBES, max(_FEWEST_PROBES, int(_PROBE_BYTES / each))))
    shapes = set()
    for start in range(0, len(samples), 16):
        blobs, _ = index.read(index.images[samples[start : start + 16]])
        shapes |= {shape for data in blobs.each() if (shape := upright_shape(data))}
        if len(shapes) > 1:
            return None
    return next(iter(shapes), None)


def cut_windows(count: int, window: int) -> np.ndarray:
    """Each position's window: all nearly equal, and none larger than `window`."""
    return np.arange(count) * -(-count // window) // max(count, 1)
