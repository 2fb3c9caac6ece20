import pytest

import augpipe
from augpipe.kernels import devices


def test_auto_takes_the_cpu_when_gpus_are_hidden(standin, monkeypatch):
    assert devices.backend_for("auto").name == "gpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.backend_for("auto").name == "cpu"
    with pytest.raises(augpipe.AugpipeError, match="No NVIDIA GPU"):
        devices.backend_for("gpu")


def test_the_local_rank_picks_the_gpu(standin, monkeypatch):
    standin.visible = 2
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert devices.backend_for("gpu").device_id == 1
    assert devices.backend_for("gpu:0").device_id == 0
    with pytest.raises(augpipe.AugpipeError, match="no GPU 2: CUDA sees 2"):
        devices.backend_for("gpu:2")


def test_finding_a_gpu_makes_no_context(standin):
    devices.backend_for("gpu")
    assert not standin.contexts
