import glob
import os
import signal
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest
from helpers import AUGPIPE, ROOT, as_flags, cli, fingerprint, wait_for

import augpipe
from augpipe.concurrency import StageClock
from augpipe.job import launch
from augpipe.job.launch import local
from augpipe.job.launch.scheduling import Scheduler
from augpipe.job.launch.worker_process import TaskResult
from augpipe.job.ranks import Share
from augpipe.kernels.devices import GpuError, gpu_present
from augpipe.options import JobOptions

OPTIONS = {"copies": 8, "pairing": 0.5, "size": 640, "shards": 10}
FLAGS = as_flags(OPTIONS)


@pytest.fixture(scope="module")
def expected(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("one process")
    augpipe.materialize(photos, out, **OPTIONS)
    return fingerprint(out)


def busy_workers(out, parent=None):
    """Process ids, from the names of the folders that they have drafts in."""
    drafts = glob.glob(".augpipe/drafts/*/*", root_dir=out)
    return [pid for draft in drafts if (pid := int(Path(draft).parent.name.rpartition("-")[2])) != parent]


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


@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_several_processes_write_the_same_bytes_after_one_is_killed(photos, expected, tmp_path, victim):
    command = [*AUGPIPE, "materialize", photos, tmp_path, *FLAGS, "--processes", "2"]
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    worker = wait_for(lambda: busy_workers(tmp_path, job.pid))[0]
    os.kill(worker if victim == "worker" else job.pid, signal.SIGKILL)
    stderr = job.communicate(timeout=60)[1]
    assert victim == "parent" or (job.returncode == 1 and "A worker process died" in stderr)
    wait_for(lambda: not is_alive(worker), 10)
    augpipe.materialize(photos, tmp_path, processes=2, **OPTIONS)
    assert fingerprint(tmp_path) == expected
    assert not busy_workers(tmp_path)


@pytest.mark.parametrize("lost", ["worker", "node"])
def test_a_ray_cluster_writes_the_same_bytes_despite_a_loss(photos, expected, tmp_path, two_nodes, monkeypatch, lost):
    monkeypatch.setattr("augpipe.job.launch.scheduling._PATIENCE_S", 3)
    seen, killed = set(), threading.Event()

    def kill():
        wait_for(lambda: seen.update(busy_workers(tmp_path, os.getpid())) or len(seen) == 2)
        if lost == "worker":
            os.kill(wait_for(lambda: busy_workers(tmp_path, os.getpid()))[0], signal.SIGKILL)
        else:
            two_nodes.remove_node(next(iter(two_nodes.worker_nodes)), allow_graceful=False)
        killed.set()

    threading.Thread(target=kill, daemon=True).start()
    augpipe.materialize(photos, tmp_path, executor="ray", ray_address=two_nodes.address, **OPTIONS)
    assert killed.wait(10) and fingerprint(tmp_path) == expected


def test_a_failing_task_fails_a_local_ray_job_with_its_cause(photos, tmp_path, monkeypatch, ray):
    source, run = tmp_path / "in", launch.RayLauncher.run
    source.symlink_to(photos)
    monkeypatch.setattr(launch.RayLauncher, "run", lambda *args: (source.unlink(), run(*args)))
    with pytest.raises(augpipe.AugpipeError, match=r"\.jpg changed or went missing"):
        augpipe.materialize(source, tmp_path / "out", executor="ray", **OPTIONS)


def test_ray_says_when_no_worker_fits(photos, tmp_path, ray, monkeypatch, caplog):
    monkeypatch.setattr("augpipe.cluster._QUIET_WAIT_S", 0.1)
    monkeypatch.setattr("augpipe.cluster._LONGEST_WAIT_S", 0.1)
    ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=200 << 20)
    try:
        ray.get(ray.util.placement_group([{"CPU": 1, "GPU": 1}]).ready())  # someone else's
        for device in "cpu", "gpu":
            with pytest.raises(augpipe.AugpipeError, match=f"Ray has started no worker: .* 1 {device.upper()} on"):
                augpipe.materialize(photos, tmp_path / device, executor="ray", device=device, **OPTIONS)
        assert "Waiting up to" in caplog.text
    finally:
        ray.shutdown()


class Nodes:
    """As much of Ray as the sizing of actors needs."""

    def __init__(self, *resources):
        self.nodes = lambda: [{"Alive": True, "Resources": node} for node in resources]


def test_a_ray_cluster_without_cores_is_refused():
    with pytest.raises(augpipe.AugpipeError, match="No node of this Ray cluster has a CPU"):
        launch.RayLauncher(Nodes({"memory": 1e9}), JobOptions(executor="ray"))


@pytest.mark.parametrize(
    ("node", "processes", "actors"),
    [({"CPU": 8, "GPU": 2}, None, (2, 4, 1)), ({"CPU": 32, "GPU": 2}, None, (4, 8, 0.5)), ({"GPU": 2}, 3, (3, 1, 0.5))],
)
def test_ray_actors_share_a_gpu_that_has_many_cores(monkeypatch, node, processes, actors):
    monkeypatch.setattr(launch.RayLauncher, "_has_usable_gpu", lambda self: True)
    count, threads, needs = launch.RayLauncher(Nodes({"CPU": 2}, node), JobOptions(processes=processes))._fit()
    assert (count, threads, needs["num_gpus"]) == actors


def test_a_ray_cluster_whose_gpus_are_unusable_works_on_its_cpus(photos, tmp_path, ray, monkeypatch, caplog):
    if gpu_present():
        pytest.skip("needs a host without a GPU")
    ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=200 << 20)
    try:
        assert augpipe.materialize(photos, tmp_path, executor="ray", copies=1, size=16).device == "cpu"
        assert "Using the CPUs, not the GPUs. No NVIDIA GPU is visible" in caplog.text
        with pytest.raises(augpipe.AugpipeError, match="No NVIDIA GPU is visible"):
            augpipe.materialize(photos, tmp_path / "strict", executor="ray", device="gpu")
    finally:
        ray.shutdown()
    assert not list(tmp_path.glob(".augpipe/drafts/*"))


@pytest.mark.parametrize(
    ("options", "share", "broken", "expected"),
    [
        ({"threads": 8}, Share(), [], [0, 1, 2]),
        ({"threads": 48}, Share(), [], [0, 1, 2, 0, 1, 2]),
        ({"threads": 99, "device": "gpu:1"}, Share(), [], [1, 1, 1, 1]),
        ({"processes": 1}, Share(4, 6), [], [1]),  # --rank in a batch script
        ({"threads": 8}, Share(4, 6, False), [], [2]),
        ({"threads": 8}, Share(), [0], [1, 2]),
        ({"threads": 8}, Share(), [0, 1, 2], ["cpu"]),
    ],
)
def test_processes_are_spread_over_the_usable_gpus(standin, monkeypatch, options, share, broken, expected):
    monkeypatch.setattr("augpipe.kernels.devices.gpu_count", lambda: 3)
    monkeypatch.setattr(
        local.LocalLauncher, "_check", lambda _, gpus, optional: (int(gpus[0][4:]) not in broken, "a card")
    )
    monkeypatch.setenv("LOCAL_RANK", "2")
    with launch.open_launcher(JobOptions(**options), share) as launcher:
        assert launcher._devices == [n if n == "cpu" else f"gpu:{n}" for n in expected]
        assert launcher.device == ("cpu" if expected == ["cpu"] else "gpu")


def test_an_old_driver_gives_the_cpu_unless_the_gpu_is_asked_for(standin, caplog):
    standin.driver = 12040
    with launch.open_launcher(JobOptions(), Share()) as launcher:
        assert launcher.device == "cpu" and "CUDA 12 only" in caplog.text
    with pytest.raises(GpuError, match="CUDA 12 only"), launch.open_launcher(JobOptions(device="gpu"), Share()):
        pass


def test_the_parent_of_gpu_workers_makes_no_context(photos, tmp_path, standin, monkeypatch):
    standin.visible = 2
    monkeypatch.setenv("STANDIN_GPUS", "2")
    result = augpipe.materialize(photos, tmp_path, copies=1, size=16, shards=2)
    assert (result.device, result.images) == ("gpu", 60) and augpipe.verify(tmp_path, decode=True).ok
    assert not standin.contexts


def test_ray_actors_work_on_a_shared_gpu(photos, tmp_path, standin, ray):
    ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=200 << 20)
    try:
        result = augpipe.materialize(photos, tmp_path, executor="ray", processes=2, copies=1, size=16, shards=4)
    finally:
        ray.shutdown()
    assert (result.device, result.images) == ("gpu", 60) and not standin.contexts


def ended(result=None, error=None):
    future = Future()
    future.set_exception(error) if error else future.set_result(result)
    return future


def test_a_worker_with_an_unusable_gpu_is_left_out_only_under_auto(caplog):
    def run(starting, spare_gpus):
        reports = []
        Scheduler({1: set(), 2: set()}, lambda *report: reports.append(report), StageClock()).run(starting, spare_gpus)
        return reports

    sound = {ended(): lambda task, healthy: ended(TaskResult(task, [], {}))}
    broken = {ended(error=GpuError("It is on fire.")): None}
    assert run(broken | sound, True) == [(1, []), (2, [])] and "Leaving out a GPU. It is on fire." in caplog.text
    for starting, spare_gpus in (broken | sound, False), (broken, True):
        with pytest.raises(GpuError):
            run(starting, spare_gpus)
