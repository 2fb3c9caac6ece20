"""SamplePairing's three phases."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from augpipe.errors import UsageError

PAPER_SHARE = 0.8  # of the epochs or copies that are paired; what `pairing=True` stands for
_LONGEST_CYCLE = 10  # epochs; a longer one would leave a short training with one kind only


@dataclass(frozen=True)
class Schedule:
    """When SamplePairing is on: not at first, then for `paired` units in turn with `plain` ones, and not at the end.

    `warmup` and `finetune` are the lengths of the two plain ends; under 1 they are shares of the whole training.
    Lengths count `unit`s.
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

    def with_share(self, share: float) -> "Schedule":
        """With a cycle of which that share is paired. True keeps this one's cycle, as the share that it has does."""
        if isinstance(share, bool) or share in (0, self.paired / (self.paired + self.plain)):
            return self
        if (self.paired, self.plain, self.unit) != (Schedule.paired, Schedule.plain, Schedule.unit):
            raise UsageError(f"pairing={share} contradicts the schedule's own cycle. Give pairing=True.")
        if not (cycle := Fraction(share).limit_denominator(_LONGEST_CYCLE)):
            raise UsageError(f"A pairing share of {share} rounds to no epoch in {_LONGEST_CYCLE}. Raise it.")
        return replace(self, paired=cycle.numerator, plain=cycle.denominator - cycle.numerator)

    def is_paired(self, position: int, total: int) -> bool:
        """Whether pairing is on at the epoch or image `position` of `total`."""
        start, stop = _length(self.warmup, total), total - _length(self.finetune, total)
        return start <= position < stop and (position - start) % (self.paired + self.plain) < self.paired

    def turn(self, epoch: int, epochs: int) -> int:
        """How many earlier epochs were paired, if this one is, or else plain. It picks the next stored copy."""
        if self.unit == "images":
            return epoch
        kind = self.is_paired(epoch, epochs)
        return sum(self.is_paired(earlier, epochs) == kind for earlier in range(epoch))


def paired_copies(copies: int, share: float) -> int:
    """How many of the stored copies are paired. Halves round up."""
    return int(copies * (PAPER_SHARE if share is True else share) + 0.5)


def _length(length: float, total: int) -> int:
    # At least one, so that a short training still ends on plain images.
    return max(1, round(length * total)) if 0 < length < 1 else int(length)
