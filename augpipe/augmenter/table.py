"""From a policy and keys to the steps that each image gets. The kernels themselves hold no randomness."""

import numpy as np

from augpipe.kernels import dispatch
from augpipe.kernels.dispatch import ARGUMENTS, BOX, CODE, FILL, KIND, PARTNER, ROW, SEED, VALUE, WARP
from augpipe.kernels.pixels import WARP_BITS
from augpipe.kernels.portable import Array, compiled, inlined, u64, with_callees
from augpipe.policy import OPS, Policy, randomness

_STEP = np.dtype([("p", "f8"), ("value", "f8"), ("kind", "i8"), ("code", "i8"), ("signed", "?")], align=True)
_POLICY = int(randomness.Purpose.POLICY)

_extended, _nth_uniform = with_callees(randomness.extended), with_callees(randomness.nth_uniform)
_affine = dispatch.switch("affine", dispatch.functions(WARP), "value, height, width", "1.0, 0.0, 0.0, 0.0, 1.0, 0.0")
_box = dispatch.switch("box", dispatch.functions(BOX), "value, height, width, x, y", "0.0, 0.0, -1.0, -1.0")


class PolicyTable:
    """A policy as arrays. Its steps are numbered through all sub-policies; a slot is a place in a sub-policy."""

    def __init__(self, policy: Policy) -> None:
        self.steps = [step for steps in policy.sub_policies for step in steps]
        lengths = np.array([len(steps) for steps in policy.sub_policies])
        self.slots = int(lengths.max())
        self._numbers = np.full((len(policy), self.slots), -1)
        self._numbers[np.arange(self.slots) < lengths[:, None]] = np.arange(len(self.steps))
        self._fields = np.array(
            [(p, value or 0, OPS[op].kind, dispatch.CODES[op], OPS[op].signed) for op, p, value in self.steps], _STEP
        )
        self.needs_partner = bool(self._fields["p"][self._fields["kind"] == PARTNER].any())

    def draw(
        self, keys: np.ndarray, shapes: np.ndarray, sub_policies: np.ndarray, fill: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`Params`' steps, mirrored and rows. Sub-policies are drawn uniformly if `sub_policies` is empty."""
        return _draw(keys, shapes, sub_policies, fill, self._numbers, self._fields)

    def describe(self, number: int, mirrored: bool) -> str:
        """A step as a sample's JSON spells it."""
        step = self.steps[number]
        return str(step._replace(value=-step.value) if mirrored and step.value else step)


@compiled
def _draw(
    keys: Array, shapes: Array, sub_policies: Array, fill: int, numbers: Array, fields: Array
) -> tuple[Array, Array, Array]:
    """A key gives one number for the sub-policy, then four a slot: whether it fires, its sign, and two for the op."""
    count, slots = len(keys), numbers.shape[1]
    steps, mirrored = np.empty((count, slots), np.int64), np.zeros((count, slots), np.bool_)
    rows = np.zeros((count, slots, ROW))
    for n in range(count):
        state = _extended(_extended(u64(0), u64(_POLICY)), keys[n])
        sub_policy = sub_policies[n] if len(sub_policies) else int(_nth_uniform(state, u64(0)) * len(numbers))
        for slot in range(slots):
            number, first = numbers[sub_policy, slot], 1 + 4 * slot
            fires = number >= 0 and _nth_uniform(state, u64(first)) < fields[number].p
            steps[n, slot] = number if fires else -1
            if fires:
                step, row = fields[number], rows[n, slot]
                mirrored[n, slot] = step.signed and _nth_uniform(state, u64(first + 1)) < 0.5
                row[KIND], row[CODE], row[FILL] = step.kind, step.code, fill
                x, y = _nth_uniform(state, u64(first + 2)), _nth_uniform(state, u64(first + 3))
                _set_arguments(row, -step.value if mirrored[n, slot] else step.value, shapes[n, 0], shapes[n, 1], x, y)
    return steps, mirrored, rows


@inlined
def _set_arguments(row: Array, value: float, height: int, width: int, x: float, y: float) -> None:
    if row[KIND] == WARP:
        xx, xy, x0, yx, yy, y0 = _affine(int(row[CODE]), value, height, width)
        # A pixel is sampled at its centre, half a step along both axes.
        for k, term in enumerate((xx, xy, x0 + (xx + xy) / 2, yx, yy, y0 + (yx + yy) / 2)):
            row[ARGUMENTS + k] = np.floor(term * 2**WARP_BITS + 0.5)
    elif row[KIND] == BOX:
        for k, edge in enumerate(_box(int(row[CODE]), value, height, width, x, y)):
            row[ARGUMENTS + k] = edge
    else:
        row[VALUE], row[SEED] = value, np.floor(x * 2**32)


def warp_matrices(rows: np.ndarray) -> np.ndarray:
    """For each step, the 3x3 matrix from its output's coordinates to its input's."""
    matrices = np.tile(np.eye(3), (*rows.shape[:-1], 1, 1))
    is_warp = rows[..., KIND] == WARP
    terms = rows[is_warp][:, ARGUMENTS : ARGUMENTS + 6].reshape(-1, 2, 3) / 2**WARP_BITS
    terms[..., 2] -= terms[..., :2].sum(-1) / 2
    matrices[is_warp, :2] = terms
    return matrices
