"""What was drawn for a batch, as plain arrays."""

from typing import NamedTuple

import numpy as np

from augpipe.augmenter.table import warp_matrices
from augpipe.kernels.dispatch import KIND, PARTNER
from augpipe.policy.crops import FLIP, HEIGHT, LEFT, SHIFT_X, SHIFT_Y, TOP, WIDTH


class Pairs(NamedTuple):
    """SamplePairing's outputs: each is a view averaged with another."""

    own: np.ndarray  # the view that gives each output its label
    mixes: np.ndarray  # rows from `draw_mixes`; a view that is its own partner stays as it is


class Params(NamedTuple):
    """All that is random about some views. A view is one image after one crop and one sub-policy."""

    shapes: np.ndarray  # each view's height and width
    crops: np.ndarray | None  # rows from `draw_crops`; None if the images are taken as they are
    steps: np.ndarray  # (views, slots): the number in `PolicyTable.steps` of the step that fires, or -1
    mirrored: np.ndarray  # (views, slots): whether that step's value is negated
    rows: np.ndarray  # (views, slots, ROW): the same steps as the kernels take them
    blends: np.ndarray | None  # the image that the SamplePairing op blends into each view; None without that op
    pairs: Pairs | None  # None if the views themselves are the outputs

    def matrices(self) -> np.ndarray:
        """For each view, the 3x3 affine matrix that takes (x, y, 1) in its source image to the view.

        It covers the crop, the flip and every warp, so masks and boxes can follow the pixels. Coordinates are
        continuous: the first pixel spans 0 to 1.
        """
        to_source = np.tile(np.eye(3), (len(self.shapes), 1, 1))
        if (crops := self.crops) is not None:
            scale = crops[:, [WIDTH, HEIGHT]] / self.shapes[:, ::-1]
            to_source[:, :2, 2] = crops[:, [LEFT, TOP]] + crops[:, [SHIFT_X, SHIFT_Y]] * scale
            to_source[:, 0, 2] += crops[:, FLIP] * crops[:, WIDTH]
            to_source[:, 0, 0], to_source[:, 1, 1] = (1 - 2 * crops[:, FLIP]) * scale[:, 0], scale[:, 1]
        for warps in warp_matrices(self.rows).swapaxes(0, 1):
            to_source = to_source @ warps
        return np.linalg.inv(to_source)

    def blended(self) -> np.ndarray:
        """Whether the SamplePairing op fires on each view."""
        return (self.rows[..., KIND] == PARTNER).any(-1)

    def section(self, start: int, stop: int) -> "Params":
        """Those views alone. Their partners must be among them; `blends` keep their numbers."""
        part, pairs = slice(start, stop), self.pairs
        if pairs:
            first, end = np.searchsorted(pairs.own, (start, stop))
            pairs = Pairs(pairs.own[first:end] - start, pairs.mixes[first:end].copy())
            pairs.mixes[:, 0] -= start
            if len(pairs.own) == stop - start and (pairs.mixes[:, 0] == pairs.own).all():
                pairs = None
        crops = None if self.crops is None else self.crops[part]
        blends = None if self.blends is None else self.blends[part]
        return Params(self.shapes[part], crops, self.steps[part], self.mirrored[part], self.rows[part], blends, pairs)
