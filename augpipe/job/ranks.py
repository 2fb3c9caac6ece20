"""This process's share of a job."""

import os
from typing import NamedTuple

from augpipe.errors import UsageError
from augpipe.progress import log


class Share(NamedTuple):
    rank: int = 0
    world_size: int = 1
    owns_node: bool = True  # False where a launcher has started a process for each GPU

    def __str__(self) -> str:
        return f"rank-{self.rank}-of-{self.world_size}"


def find_share(rank: int | None, world_size: int | None) -> Share:
    """From the options, or else from what torchrun, srun or a Slurm array has set."""
    if rank is None and world_size is None:
        return _from_environment()
    if world_size is None or (rank is None and world_size > 1) or (rank or 0) >= world_size:
        raise UsageError("Give both --rank and --world-size, with the rank from 0 to one less than the world size.")
    return Share(rank or 0, world_size, not {"LOCAL_RANK", "SLURM_LOCALID"} & os.environ.keys() or world_size == 1)


def _from_environment() -> Share:
    found: list[tuple[str, int, int]] = []
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        first, last, step = (
            _number("SLURM_ARRAY_TASK_MIN"),
            _number("SLURM_ARRAY_TASK_MAX"),
            _number("SLURM_ARRAY_TASK_STEP", 1),
        )
        count = _number("SLURM_ARRAY_TASK_COUNT", 1)
        if "SLURM_ARRAY_TASK_MAX" in os.environ and (last - first) // step + 1 != count:
            raise UsageError(
                "This Slurm array's indices have gaps. Use a plain range, or give --rank and --world-size."
            )
        found.append(("a Slurm array", (_number("SLURM_ARRAY_TASK_ID") - first) // step, count))
    owns_node = True
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        found.append(("torchrun", _number("RANK"), _number("WORLD_SIZE")))
        owns_node = _number("LOCAL_WORLD_SIZE", 1) == 1
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is one process. Only srun sets a step's.
    elif {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"} <= os.environ.keys():
        found.append(("srun", _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")))
        owns_node = _number("SLURM_STEP_NUM_TASKS") <= _number("SLURM_STEP_NUM_NODES", 1)
    rank, world_size = 0, 1
    for launcher, own, count in found:
        if not 0 <= own < count:
            raise UsageError(f"{launcher} gives rank {own} of {count}. Give --rank and --world-size.")
        rank, world_size = rank * count + own, world_size * count
    if world_size > 1:
        log.warning("Rank %d of %d, as set by %s.", rank, world_size, " and ".join(launcher for launcher, *_ in found))
    return Share(rank, world_size, owns_node)


def _number(variable: str, default: int = 0) -> int:
    try:
        return int(os.environ.get(variable, default))
    except ValueError:
        raise UsageError(f"{variable} is {os.environ[variable]!r}, not a number.") from None
