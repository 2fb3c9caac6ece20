"""How many cores this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def cores() -> int:
    """The cores that it may run on, or its cgroup's quota if that is less, as in most containers."""
    return math.ceil(min([len(os.sched_getaffinity(0)), *_quotas(Path("/proc/self"))]))


@cache
def _quotas(process: Path) -> list[float]:
    """In cores. A cgroup is also bound by the quota of each one above it."""
    quotas = []
    with suppress(OSError):  # no /proc
        for folder in _cgroup_folders(process):
            for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # version 2, version 1
                with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
                    quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                    quotas.append(quota / period)
    return [quota for quota in quotas if quota > 0]


def _cgroup_folders(process: Path) -> Iterator[Path]:
    """The process's cgroup and those above it, as far up as they are mounted."""
    cgroups: dict[str, Path] = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        cgroups |= dict.fromkeys(controllers.split(","), Path(path))  # version 2 names no controller
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            cgroup = cgroups.get("" if kind == "cgroup2" else "cpu", Path(root))
            inside = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
            yield from (mount_point / step for step in (inside, *inside.parents))
