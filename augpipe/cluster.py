"""What torchrun and Slurm say about this process, and connecting to Ray."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from augpipe.errors import AugpipeError, UsageError, needs_extra
from augpipe.progress import log

_SPECIAL_STEPS = 0xFFFFFFF0  # from here on, Slurm's step ids mean the batch script, salloc's shell and the like
_PROC = Path("/proc")
_QUIET_WAIT_S, _LONGEST_WAIT_S = 15, 120


def number_in(variable: str, default: int = 0) -> int:
    try:
        return int(os.environ.get(variable, default))
    except ValueError:
        raise UsageError(f"{variable} is {os.environ[variable]!r}, not a number.") from None


def under_torchrun() -> bool:
    """Or under any launcher that sets RANK and WORLD_SIZE. Slurm scripts often export those two by hand."""
    if not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return False
    in_slurm = {"SLURM_JOB_ID", "SLURM_PROCID"} & os.environ.keys()
    return not in_slurm or bool({"LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"} & os.environ.keys())


def under_srun() -> bool:
    """Whether srun runs this same command as each of its tasks.

    A batch script and the shell of `srun --pty` are both task 0 of many, yet what they run is run once. Variables
    cannot settle it, since sbatch and srun hand on those of the shell that they are called from. In doubt the answer
    is no: a whole job done twice is still right.
    """
    if not {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"} <= os.environ.keys():
        return False
    if number_in("SLURM_PROCID") > 0:
        return True
    with suppress(OSError):
        status = (_PROC / f"{number_in('SLURM_TASK_PID')}/stat").read_bytes()
        _, parent, _, _, terminal, *_ = status.rpartition(b")")[2].split()
        if step := re.match(rb"slurmstepd: \[.*\.(\w+)", (_PROC / f"{int(parent)}/cmdline").read_bytes()):
            return step[1].isdigit() and not int(terminal)
    # The daemon that started the task is out of sight, as it is from some containers.
    if "SLURM_PTY_PORT" in os.environ or not 0 <= number_in("SLURM_STEP_ID") < _SPECIAL_STEPS:
        return False
    # Slurm sets SLURM_GTIDS afresh for a batch script, which is alone on its node.
    on_first_node = re.match(r"\d*", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return not (os.environ.get("SLURM_GTIDS") == "0" and on_first_node and on_first_node[0] not in ("", "1"))


def local_rank() -> int | None:
    """This process's number on its host, if a launcher has given it one."""
    if os.environ.get("LOCAL_RANK"):
        return number_in("LOCAL_RANK")
    return number_in("SLURM_LOCALID") if under_srun() else None


def shares_host() -> bool:
    """Whether a launcher has started several of these processes on this host."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return number_in("LOCAL_WORLD_SIZE") > 1
    if under_srun():
        return number_in("SLURM_STEP_NUM_TASKS") > number_in("SLURM_STEP_NUM_NODES", 1)
    return bool(os.environ.get("LOCAL_RANK"))


def processes_sharing_cores() -> int:
    """torchrun leaves every core to each of its processes, whereas srun binds each task to its own."""
    return max(1, number_in("LOCAL_WORLD_SIZE", 1))


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module: the caller's own session if it has one, else the cluster at `address` or a new one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    address = address or os.environ.get("RAY_ADDRESS")
    if not address and "ray" not in sys.modules:
        # Despite its name, this keeps a Ray of our own on loopback. Whoever reaches its ports can run code.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needs_extra("ray"):
        import ray
    ours = not ray.is_initialized()
    if ours:
        settings = {} if address else {"include_dashboard": False}
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **settings)
        except ConnectionError as error:
            raise AugpipeError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        yield ray
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, AugpipeError | OSError) else error) from None
    except ray.exceptions.RayActorError as error:
        raise AugpipeError(f"A Ray worker keeps failing: {error}") from None
    finally:
        if ours:
            ray.shutdown()


def wait_for_a_worker(ray: Any, calls: list[Any], needs: Mapping[str, float]) -> None:
    """Until one of these quick remote calls has ended. Ray itself would wait for ever, and say nothing."""
    if ray.wait(calls, timeout=_QUIET_WAIT_S)[0]:
        return
    free = ray.available_resources()
    wanted = " and ".join(f"{amount:g} {kind[4:-1].upper()}" for kind, amount in needs.items() if amount)
    state = f"it needs {wanted} on one node, and {free.get('CPU', 0):g} CPU and {free.get('GPU', 0):g} GPU are free"
    log.warning("Waiting up to %d s for Ray to start a worker: %s.", _LONGEST_WAIT_S, state)
    if not ray.wait(calls, timeout=_LONGEST_WAIT_S)[0]:
        raise AugpipeError(f"Ray has started no worker: {state}. See `ray status`, make room, and run again.")
