"""The training that a policy was made for."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from augpipe.errors import UsageError
from augpipe.policy.crops import Scale
from augpipe.policy.steps import shown


@dataclass(frozen=True)
class Training:
    """The length that a policy was made for, and the crop and flips that go with it. None says nothing.

    A job that reads a source follows `crop_scale` and `flip`, unless its own options say otherwise.
    """

    epochs: int | None = None
    crop_scale: Scale | None = None
    flip: bool | None = None

    @staticmethod
    def from_json(document: Any, place: str) -> "Training":
        """`place` begins an error's message."""
        names = [field.name for field in fields(Training)]
        if not isinstance(document, dict) or document.keys() - names:
            raise UsageError(f"{place} must be an object with any of {', '.join(names)}, not {shown(document)}.")
        epochs, scale, flip = map(document.get, names)
        if epochs is not None and not (type(epochs) is int and epochs > 0):
            raise UsageError(f"{place}: epochs must be a whole number from 1, not {shown(epochs)}.")
        if scale is not None and not _is_scale(scale):
            raise UsageError(f"{place}: crop_scale must be [LOW, HIGH] with 0 < LOW <= HIGH <= 1, not {shown(scale)}.")
        if flip is not None and not isinstance(flip, bool):
            raise UsageError(f"{place}: flip must be true or false, not {shown(flip)}.")
        return Training(epochs, scale and (float(scale[0]), float(scale[1])), flip)

    def to_json(self) -> dict[str, Any]:
        """Only what is said."""
        said = {name: value for name, value in asdict(self).items() if value is not None}
        return said | ({"crop_scale": list(self.crop_scale)} if self.crop_scale else {})


def _is_scale(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2 and {*map(type, value)} <= {int, float}
    return is_pair and 0 < value[0] <= value[1] <= 1
