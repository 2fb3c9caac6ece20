"""The failure budget."""

from augpipe.errors import AugpipeError
from augpipe.sources import Reject
from augpipe.text import readable


class Budget:
    """How many bad samples a job may pass over before it stops."""

    def __init__(self, limit: int | None, samples: int, remedy: str) -> None:
        self._remedy = remedy
        self._limit = max(10, samples // 100) if limit is None else limit
        self.rejects: dict[Reject, None] = {}

    def spend(self, rejects: list[Reject]) -> None:
        self.rejects |= dict.fromkeys(rejects)
        if len(self.rejects) > self._limit:
            listed = "".join(f"\n  {readable(source)}: {reason}" for source, reason in list(self.rejects)[:20])
            raise AugpipeError(
                f"Stopped after {len(self.rejects):,} bad samples, more than the {self._limit:,} allowed:"
                f"{listed}\n{self._remedy}"
            )
