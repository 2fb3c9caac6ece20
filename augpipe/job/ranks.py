"""This process's share of a job."""

import os
from typing import NamedTuple

from augpipe import cluster
from augpipe.cluster import number_in
from augpipe.errors import UsageError
from augpipe.progress import log

_KUBERNETES_INDEX = "JOB_COMPLETION_INDEX"


class Share(NamedTuple):
    """A rank does every `world_size`-th task."""

    rank: int = 0
    world_size: int = 1
    owns_node: bool = True  # False where a launcher has started a process for each GPU

    def __str__(self) -> str:
        return f"rank-{self.rank}-of-{self.world_size}"


class _Level(NamedTuple):
    """What one launcher says. They nest, as srun does in a Slurm array."""

    launcher: str
    rank: int
    size: int


def find_share(rank: int | None, world_size: int | None) -> Share:
    """From the options, or else from what torchrun, srun, a Slurm array or a Kubernetes Job has set."""
    if rank is None and world_size is None:
        return _combined(_levels())
    if rank is None and world_size and world_size > 1 and _KUBERNETES_INDEX in os.environ:
        return _combined([_Level("Kubernetes", number_in(_KUBERNETES_INDEX), world_size)])
    if world_size is None or (rank is None and world_size > 1) or (rank or 0) >= world_size:
        raise UsageError("Give both --rank and --world-size, with the rank from 0 to one less than the world size.")
    return Share(rank or 0, world_size, world_size == 1 or not cluster.shares_host())


def _levels() -> list[_Level]:
    levels = [_slurm_array()] if "SLURM_ARRAY_TASK_ID" in os.environ else []
    if cluster.under_torchrun():
        levels.append(_Level("torchrun", number_in("RANK"), number_in("WORLD_SIZE")))
    elif cluster.under_srun():
        levels.append(_Level("srun", number_in("SLURM_PROCID"), number_in("SLURM_STEP_NUM_TASKS")))
    elif _KUBERNETES_INDEX in os.environ:  # Kubernetes does not tell a pod how many completions there are
        if "WORLD_SIZE" in os.environ:
            levels.append(_Level("Kubernetes", number_in(_KUBERNETES_INDEX), number_in("WORLD_SIZE")))
        else:
            log.warning("Doing the whole job. To share it among this Job's pods, give its completions as --world-size.")
    return levels


def _slurm_array() -> _Level:
    first, last = number_in("SLURM_ARRAY_TASK_MIN"), number_in("SLURM_ARRAY_TASK_MAX")
    step, count = number_in("SLURM_ARRAY_TASK_STEP", 1) or 1, number_in("SLURM_ARRAY_TASK_COUNT", 1)
    if "SLURM_ARRAY_TASK_MAX" in os.environ and (last - first) // step + 1 != count:
        raise UsageError("This Slurm array's indices have gaps. Use a plain range, or give --rank and --world-size.")
    return _Level("a Slurm array", (number_in("SLURM_ARRAY_TASK_ID") - first) // step, count)


def _combined(levels: list[_Level]) -> Share:
    rank, world_size = 0, 1
    for launcher, own, count in levels:
        if not 0 <= own < count:
            raise UsageError(f"{launcher} gives rank {own} of {count}. Give --rank and --world-size.")
        rank, world_size = rank * count + own, world_size * count
    if world_size > 1:
        log.warning("Rank %d of %d, as set by %s.", rank, world_size, " and ".join(level.launcher for level in levels))
    return Share(rank, world_size, not cluster.shares_host())
