"""With the variables that Slurm, torchrun and Kubernetes set."""

import pytest
from helpers import write_tree

from augpipe import UsageError, cluster
from augpipe.job.ranks import Share, find_share

BATCH = "SLURM_JOB_ID=9 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_GTIDS=0 SLURM_TASK_PID=70"
STEP = "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=1 SLURM_STEP_TASKS_PER_NODE=4"
SRUN = f"{BATCH} {STEP} SLURM_GTIDS=0,1,2,3"
ARRAY = "SLURM_ARRAY_TASK_ID=2 SLURM_ARRAY_TASK_MAX=2 SLURM_ARRAY_TASK_COUNT=3"


@pytest.fixture
def export(monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "_PROC", tmp_path)
    return lambda variables: [monkeypatch.setenv(*setting.split("=")) for setting in variables.split()]


@pytest.mark.parametrize(
    ("variables", "share", "local_rank"),
    [
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 LOCAL_RANK=1", Share(5, 8, False), 1),
        ("RANK=1 WORLD_SIZE=2", Share(1, 2), None),
        (SRUN, Share(0, 4, False), 0),
        (f"{SRUN} SLURM_PROCID=3 SLURM_LOCALID=0 SLURM_STEP_NUM_NODES=4", Share(3, 4), 0),
        (f"{SRUN} {ARRAY} SLURM_PROCID=1 SLURM_LOCALID=1", Share(9, 12, False), 1),
        (f"{SRUN} RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 LOCAL_RANK=1", Share(5, 8, False), 1),
        (f"{BATCH} {ARRAY}", Share(2, 3), None),
        (BATCH, Share(), None),
        (f"{BATCH} RANK=0 WORLD_SIZE=8", Share(), None),  # exported for a later command
        (f"{STEP} {BATCH}", Share(), None),  # submitted from inside a step
        (f"{SRUN} SLURM_PTY_PORT=40405", Share(), None),
        (f"{SRUN} SLURM_STEP_ID=4294967290", Share(), None),  # salloc's shell
        ("JOB_COMPLETION_INDEX=2 WORLD_SIZE=5", Share(2, 5), None),
        ("JOB_COMPLETION_INDEX=1 RANK=5 WORLD_SIZE=8", Share(5, 8), None),
    ],
)
def test_only_a_real_share_is_picked_up(export, variables, share, local_rank):
    export(variables)
    assert (find_share(None, None), cluster.local_rank()) == (share, local_rank)
    assert find_share(None, 1) == Share()


@pytest.mark.parametrize(
    ("step", "terminal", "inherited", "world_size"),
    [("1", 0, "SLURM_PTY_PORT=40405", 4), ("0", 34816, "", 1), ("batch", 0, "", 1), ("interactive", 34816, "", 1)],
)
def test_the_task_s_daemon_outweighs_inherited_variables(export, tmp_path, step, terminal, inherited, world_size):
    export(f"{SRUN} {inherited}")
    write_tree(tmp_path, {"70/stat": f"70 (a) b) S 60 70 60 {terminal} -1", "60/cmdline": f"slurmstepd: [9.{step}]\0"})
    assert find_share(None, None).world_size == world_size


def test_a_given_rank_keeps_every_gpu_unless_a_launcher_shares_the_host(export):
    export(BATCH)
    assert find_share(3, 8) == Share(3, 8, True)
    export(SRUN)
    assert find_share(3, 8) == Share(3, 8, False)


def test_a_kubernetes_index_needs_the_count_of_completions(export, caplog):
    export("JOB_COMPLETION_INDEX=2")
    assert find_share(None, None) == Share() and "--world-size" in caplog.text
    assert (find_share(None, 4), find_share(1, 4)) == (Share(2, 4), Share(1, 4))
    with pytest.raises(UsageError, match="Kubernetes gives rank 2 of 2"):
        find_share(None, 2)
