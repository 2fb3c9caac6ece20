"""From a policy and keys to what the kernels do to each image. The kernels hold no randomness."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from augpipe.policy import ops
from augpipe.policy.policy import Policy, Step
from augpipe.policy.randomness import Purpose, below, uniform

ROW = 7  # a kernel code and up to six arguments
WARP_BITS = 16  # Pillow warps in 16.16 fixed point; the same arithmetic picks the same pixels


class Draw(NamedTuple):
    """Arrays of (images, slots)."""

    steps: np.ndarray  # the number in `PolicyTable.steps` of the step that fires, or -1
    mirrored: np.ndarray  # whether a geometric value is negated
    places: np.ndarray  # two uniform numbers: where Cutout falls


class PolicyTable:
    """A policy as arrays."""

    def __init__(self, policy: Policy) -> None:
        self.steps = [step for steps in policy.sub_policies for step in steps]
        lengths = np.array([len(steps) for steps in policy.sub_policies])
        self.slots = int(lengths.max())
        self._numbers = np.full((len(policy), self.slots), -1)
        self._numbers[np.arange(self.slots) < lengths[:, None]] = np.arange(len(self.steps))
        self.needs_partner = policy.uses("SamplePairing")

        # Step number -1 reads the last entry of each array, which does nothing.
        padded = [*self.steps, Step("", 0.0)]
        self._p = np.array([step.p for step in padded])
        self._values = np.array([step.value or 0.0 for step in padded])
        self._codes = np.array([ops.KERNEL_CODES.get(step.op, ops.SKIP) for step in padded])
        self._terms = np.array([[step.op == name for name in _WARP_TERMS] for step in padded])

    def draw(self, keys: np.ndarray, sub_policies: np.ndarray | None = None) -> Draw:
        """One sub-policy a key, uniformly unless `sub_policies` names it."""
        numbers = uniform(keys, Purpose.POLICY, 1 + 4 * self.slots)
        if sub_policies is None:
            sub_policies = below(numbers[:, 0], len(self._numbers))
        per_slot = numbers[:, 1:].reshape(len(keys), self.slots, 4)
        steps = self._numbers[sub_policies]
        steps = np.where(per_slot[..., 0] < self._p[steps], steps, -1)
        return Draw(steps, (per_slot[..., 1] < 0.5) & (self._codes[steps] == ops.WARP), per_slot[..., 2:])

    def describe(self, number: int, mirrored: bool) -> str:
        step = self.steps[number]
        return str(step._replace(value=-step.value) if mirrored and step.value else step)

    def blends(self, steps: np.ndarray) -> np.ndarray:
        return self._codes[steps] == ops.SAMPLEPAIRING

    def rows(self, draw: Draw, height: ArrayLike, width: ArrayLike, partners: ArrayLike = 0) -> np.ndarray:
        """Kernel rows, (images, slots, ROW). `partners` is the image that the SamplePairing op blends in."""
        codes = self._codes[draw.steps]
        values = np.where(draw.mirrored, -1, 1) * self._values[draw.steps]
        h, w, partner = (np.broadcast_to(np.reshape(x, (-1, 1)), codes.shape) for x in (height, width, partners))
        rows = np.zeros((*codes.shape, ROW))
        rows[..., 0], rows[..., 1], rows[..., 2] = codes, values, partner
        at = codes == ops.SOLARIZE
        rows[at, 1] = np.ceil(values[at])
        at = codes == ops.WARP
        rows[at, 1:] = _warps(self._terms[draw.steps[at]] * values[at, None], h[at], w[at])
        at = codes == ops.CUTOUT
        rows[at, 1:5] = _cutouts(values[at], draw.places[at], h[at], w[at])
        return rows


_WARP_TERMS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "TranslateXAbs", "TranslateYAbs", "Rotate")


def _warps(terms: np.ndarray, h: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The affine map from an output pixel's column and row to its source's."""
    shear_x, shear_y, share_x, share_y, pixels_x, pixels_y, degrees = terms.T
    cos, sin = np.cos(np.radians(-degrees)), np.sin(np.radians(-degrees))
    xx, xy, yx, yy = cos, sin + shear_x, shear_y - sin, cos
    x0 = (w - cos * w - sin * h) / 2 + np.floor(share_x * w + pixels_x + 0.5) + (xx + xy) / 2
    y0 = (h + sin * w - cos * h) / 2 + np.floor(share_y * h + pixels_y + 0.5) + (yx + yy) / 2
    return np.floor(np.stack([xx, xy, x0, yx, yy, y0], -1) * 2**WARP_BITS + 0.5)


def _cutouts(shares: np.ndarray, places: np.ndarray, h: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom, inclusive, as the official code hands them to Pillow's `rectangle`."""
    side = (shares * w)[:, None]
    near = np.floor(np.maximum(places * np.stack([w, h], -1) - side / 2, 0))
    return np.concatenate([near, np.where(side > 0, np.floor(near + side), -1)], -1)
