"""Drawing what happens to a batch, and making it happen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from augpipe.augmenter.params import Pairs, Params
from augpipe.augmenter.table import PolicyTable
from augpipe.kernels.backend import Backend
from augpipe.kernels.dispatch import KIND, PARTNER, PARTNER_IMAGE
from augpipe.kernels.images import Images
from augpipe.kernels.portable import Array
from augpipe.policy import Policy
from augpipe.policy.crops import BLACK, USUAL_SCALE, Crop, Fill, Scale, draw_crops, fill_code
from augpipe.policy.pairing import draw_mixes, others

NO_POLICY = Policy.load(None)
_ANY_SUB_POLICY = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Augmenter:
    """A crop, then a policy, then SamplePairing. `make_params` draws and `apply` computes; neither keeps any state.

    Without a `size`, images keep their own and are not cropped or flipped.
    """

    policy: Policy = NO_POLICY
    size: tuple[int, int] | None = None
    crop: Crop = "none"
    crop_scale: Scale = USUAL_SCALE
    flip: bool = False
    fill: Fill = BLACK
    patch: float = 1.0

    @cached_property
    def table(self) -> PolicyTable:
        return PolicyTable(self.policy)

    def make_params(
        self,
        keys: np.ndarray,
        shapes: np.ndarray,
        *,
        partners: np.ndarray | None = None,
        own: np.ndarray | None = None,
        blends: np.ndarray | None = None,
        sub_policies: np.ndarray = _ANY_SUB_POLICY,
    ) -> Params:
        """A view for each of `keys`, from which all its randomness comes, and each source's (height, width).

        With `partners`, the outputs are the views `own` (ascending; by default all), each averaged with that view.
        `blends` are the images for the SamplePairing op, by default others of this batch. `sub_policies` names each
        view's, instead of drawing it.
        """
        crops = pairs = None
        if self.size:
            crops = draw_crops(self.crop, self.flip, keys, shapes, self.size, self.crop_scale, self.fill)
            shapes = np.full((len(keys), 2), self.size)
        if partners is not None:
            own = np.arange(len(keys)) if own is None else own
            pairs = Pairs(own, draw_mixes(keys[own], partners, self.patch, shapes[own]))
            pairs.mixes[partners == own, -2:] = 0
        if not self.table.needs_partner:
            blends = None
        elif blends is None:
            blends = others(keys)
        drawn = self.table.draw(keys, np.ascontiguousarray(shapes), sub_policies, fill_code(self.fill))
        return Params(shapes, crops, *drawn, blends, pairs)

    def apply(
        self, backend: Backend, images: Images, params: Params, *, blend_from: Images | None = None, out: Array = None
    ) -> Images:
        """The outputs, end to end in new memory. `images` holds each view's source.

        `params.blends` numbers this batch's views before their steps, unless there are other images to `blend_from`.
        The crops go into `out` if it is given.
        """
        if self.size and params.crops is not None:
            images = backend.crop(images, params.crops, self.size, out)
        if params.blends is not None:
            images, partners, numbers = _with_partners(backend, images, blend_from or images, params.blends)
            rows = params.rows.copy()
            np.copyto(rows[..., PARTNER_IMAGE], numbers[:, None], where=rows[..., KIND] == PARTNER)
            images = backend.apply(images, rows, partners)
        elif self.table.slots or not (self.size or params.pairs):  # with no steps, this copies
            images = backend.apply(images, params.rows)
        if params.pairs:
            own, mixes = params.pairs.own, params.pairs.mixes.copy()
            images, partners, mixes[:, 0] = _with_partners(backend, images.pick(own), images, mixes[:, 0])
            images = backend.mix(images, mixes, partners)
        return images


def _with_partners(
    backend: Backend, images: Images, candidates: Images, numbers: np.ndarray
) -> tuple[Images, Images, np.ndarray]:
    """`images` and their partners in one array, each partner at its image's size; and the partners' new numbers."""
    unequal = np.flatnonzero((images.shapes != candidates.shapes[numbers]).any(1))
    if not len(unequal) and images.data is candidates.data:
        return images, candidates, numbers
    resized = []
    for n in unequal:
        source, size = candidates.pick(numbers[n : n + 1]), tuple(images.shapes[n].tolist())
        resized.append(backend.crop(source, draw_crops("none", False, np.zeros(1), source.shapes, size), size))
    everything, count = backend.gather([images, candidates, *resized]), len(images.layout)
    numbers = numbers + count
    numbers[unequal] = count + len(candidates.layout) + np.arange(len(unequal))
    return everything.pick(slice(count)), everything, numbers
