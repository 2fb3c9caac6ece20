import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from helpers import AUGPIPE, ROOT, as_flags, cli, fingerprint, wait_for

import augpipe
from augpipe.job.ranks import Share, find_share

OPTIONS = {"copies": 8, "pairing": 0.5, "size": 640, "shards": 10}
FLAGS = as_flags(OPTIONS)


@pytest.fixture(scope="module")
def expected(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("one process")
    augpipe.materialize(photos, out, **OPTIONS)
    return fingerprint(out)


def busy_workers(out):
    """Process ids, from the names of the folders that they have drafts in."""
    return [int(draft.parent.name.rpartition("-")[2]) for draft in out.glob(".augpipe/drafts/*-of-*-*/*")]


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_three_slurm_ranks_write_the_same_bytes(photos, expected, tmp_path):
    array = {"SLURM_ARRAY_TASK_MIN": "1", "SLURM_ARRAY_TASK_MAX": "3", "SLURM_ARRAY_TASK_COUNT": "3"}
    path = f"{Path(AUGPIPE[0]).parent}:{os.environ['PATH']}"
    command = ["bash", ROOT / "pipelines/slurm-array.sbatch", photos, tmp_path, *FLAGS]
    ranks = [
        subprocess.Popen(
            command,
            env=os.environ | array | {"SLURM_ARRAY_TASK_ID": n, "PATH": path},
            stderr=subprocess.PIPE,
            text=True,
        )
        for n in "123"
    ]
    for number, rank in enumerate(ranks):
        assert (
            f"Rank {number} of 3, as set by a Slurm array" in rank.communicate(timeout=120)[1] and rank.returncode == 0
        )
    assert fingerprint(tmp_path) == expected


def test_a_job_resumes_under_another_world_size(photos, expected, tmp_path):
    assert not augpipe.materialize(photos, tmp_path, rank=1, world_size=3, **OPTIONS).complete
    assert augpipe.inspect(tmp_path)["missing"] == [f"train-{n:05d}" for n in (0, 2, 3, 5, 6, 8, 9)]
    assert "7 of 10 tasks are missing" in cli("inspect", tmp_path).stdout
    results = [augpipe.materialize(photos, tmp_path, rank=rank, world_size=2, **OPTIONS) for rank in (0, 1)]
    assert [(result.images, result.complete) for result in results] == [(4 * 48, False), (3 * 48, True)]
    assert fingerprint(tmp_path) == expected


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({"RANK": 5, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}, Share(5, 8, False)),
        ({"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 2}, Share(1, 2, True)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, Share()),  # a batch script without srun
        (
            {
                "SLURM_ARRAY_TASK_ID": 2,
                "SLURM_ARRAY_TASK_MAX": 2,
                "SLURM_ARRAY_TASK_COUNT": 3,
                "SLURM_PROCID": 1,
                "SLURM_STEP_NUM_TASKS": 2,
            },
            Share(5, 6, False),
        ),
    ],
)
def test_launchers_variables_are_picked_up(monkeypatch, variables, share):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert find_share(None, None) == share
    assert find_share(None, 1) == Share()


@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_several_processes_write_the_same_bytes_after_one_is_killed(photos, expected, tmp_path, victim):
    command = [*AUGPIPE, "materialize", photos, tmp_path, *FLAGS, "--processes", "2"]
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    worker = wait_for(lambda: busy_workers(tmp_path))[0]
    os.kill(worker if victim == "worker" else job.pid, signal.SIGKILL)
    stderr = job.communicate(timeout=60)[1]
    assert victim == "parent" or (job.returncode == 1 and "A worker process died" in stderr)
    wait_for(lambda: not is_alive(worker), 10)
    augpipe.materialize(photos, tmp_path, processes=2, **OPTIONS)
    assert fingerprint(tmp_path) == expected
    assert not busy_workers(tmp_path)


@pytest.mark.parametrize("lost", ["worker", "node"])
def test_a_ray_cluster_writes_the_same_bytes_despite_a_loss(photos, expected, tmp_path, two_nodes, monkeypatch, lost):
    monkeypatch.setattr("augpipe.job.launch._PATIENCE_S", 3)
    seen, killed = set(), threading.Event()

    def kill():
        wait_for(lambda: seen.update(busy_workers(tmp_path)) or len(seen) == 2)
        if lost == "worker":
            os.kill(wait_for(lambda: busy_workers(tmp_path))[0], signal.SIGKILL)
        else:
            two_nodes.remove_node(next(iter(two_nodes.worker_nodes)), allow_graceful=False)
        killed.set()

    threading.Thread(target=kill, daemon=True).start()
    augpipe.materialize(photos, tmp_path, executor="ray", ray_address=two_nodes.address, **OPTIONS)
    assert killed.wait(10) and fingerprint(tmp_path) == expected


def test_a_failing_task_fails_a_local_ray_job_with_its_cause(photos, tmp_path, monkeypatch, ray):
    from augpipe.job import launch

    source, run = tmp_path / "in", launch.run
    source.symlink_to(photos)
    monkeypatch.setattr(launch, "run", lambda *args: (source.unlink(), run(*args)))
    with pytest.raises(augpipe.AugpipeError, match=r"\.jpg changed or went missing"):
        augpipe.materialize(source, tmp_path / "out", executor="ray", **OPTIONS)
