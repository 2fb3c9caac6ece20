"""On copies of what the kernel shows under /proc and /sys/fs/cgroup."""

import os

import pytest
from helpers import write_tree

from augpipe import cores

V2 = "30 24 0:26 {root} {folder} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "37 36 0:33 {root} {folder} rw,relatime - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "39 36 0:35 {root} {folder} rw,relatime - cgroup cgroup rw,cpuset"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("mount", "root", "cgroup", "files", "expected"),
    [
        (V2, "/", "0::/", {"cpu.max": "400000 100000\n"}, 4),  # a pod with a cgroup namespace
        (V2, "/", "0::/", {"cpu.max": "max 100000\n"}, 128),
        (V2, "/", "0::/", {"cpu.max": "10000 100000\n"}, 1),
        (V2, "/", "0::/", {"cpu.max": "20000000 100000\n"}, 128),
        (V2, "/", "0::/job/step", {"job/cpu.max": "125000 50000\n", "job/step/cpu.max": "800000 100000\n"}, 3),
        (V2, "/", "0::/job/step", {"other/cpu.max": "100000 100000\n", "job/step/cpu.max": "800000 100000\n"}, 8),
        (V1, "/docker/a", "5:cpuset:/\n4:cpu,cpuacct:/docker/a", v1(".", 200000), 2),  # Docker mounts its part alone
        (V1, "/", "4:cpu,cpuacct:/pod/a\n0::/", v1("pod", 600000) | v1("pod/a", -1), 6),
        (CPUSET, "/", "5:cpuset:/", v1(".", 200000), 128),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, mount, root, cgroup, files, expected):
    mounts = "22 1 8:1 / / rw - ext4 /dev/vda rw\n" + mount.format(root=root, folder=write_tree(tmp_path / "fs", files))
    process, quotas = write_tree(tmp_path / "proc", {"cgroup": cgroup, "mountinfo": mounts}), cores._quotas
    monkeypatch.setattr(cores, "_quotas", lambda _: quotas(process))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(128)))
    assert cores.cores() == expected
