"""SamplePairing's three phases."""

from dataclasses import dataclass
from typing import Literal

from augpipe.errors import UsageError


@dataclass(frozen=True)
class Schedule:
    """Plain, then `paired` on and `plain` off in turn, then plain again to fine-tune.

    Lengths count `unit`s. `warmup` and `finetune` under 1 are shares of the whole training.
    """

    warmup: float = 0.1
    finetune: float = 0.2
    paired: int = 8
    plain: int = 2
    unit: Literal["epochs", "images"] = "epochs"

    def __post_init__(self) -> None:
        if min(self.warmup, self.finetune, self.plain) < 0 or self.paired < 1:
            raise UsageError("A schedule's lengths cannot be negative, and `paired` must be at least 1.")
        if self.unit not in ("epochs", "images"):
            raise UsageError(f"A schedule's unit is 'epochs' or 'images', not {self.unit!r}.")

    def is_paired(self, position: int, total: int) -> bool:
        """Whether pairing is on at the epoch or image `position` of `total`."""
        start, stop = _length(self.warmup, total), total - _length(self.finetune, total)
        return start <= position < stop and (position - start) % (self.paired + self.plain) < self.paired

    def turn(self, epoch: int, epochs: int) -> int:
        """How many earlier epochs were of this one's kind, so that every stored copy gets used in turn."""
        if self.unit == "images":
            return epoch
        kind = self.is_paired(epoch, epochs)
        return sum(self.is_paired(earlier, epochs) == kind for earlier in range(epoch))


def paired_copies(copies: int, share: float) -> int:
    """How many of the stored copies are paired. Halves round up."""
    return int(copies * share + 0.5)


def _length(length: float, total: int) -> int:
    # At least one, so that a short training still ends on plain images.
    return max(1, round(length * total)) if 0 < length < 1 else int(length)
