import cupy
import pytest
from helpers import difference, fingerprint, read_samples

import augpipe
from augpipe.dali.decoder import Decoder
from augpipe.kernels import devices
from augpipe.kernels.backend import Backend


def test_auto_takes_the_cpu_when_gpus_are_hidden(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.backend_for("auto").name == "cpu"
    with pytest.raises(augpipe.AugpipeError, match="No NVIDIA GPU"):
        devices.backend_for("gpu")


def test_an_unusable_gpu_is_an_error_with_the_remedy(monkeypatch):
    monkeypatch.setattr(devices, "gpu_present", lambda: True)
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12040)
    with pytest.raises(augpipe.AugpipeError, match=r"CUDA 12 only.*driver 580.*--device cpu"):
        devices.backend_for("auto")


def test_dali_accepts_the_gpu_graphs_definition():
    backend = Backend()
    backend.name, backend.device_id = "gpu", 0
    definition = Decoder(backend, 4).define()
    definition._build_graph()
    assert {type(op._op).__name__: op._op.device for op in definition._ops}["Image"] == "mixed"


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_gpu_path_writes_the_cpus_samples(photos, tmp_path, request, real):
    if not real:
        request.getfixturevalue("pretend_gpu")
    options = {"size": 72, "copies": 3, "pairing": 0.67, "shards": 2, "policy": "randaugment", "workers": 4}
    augpipe.materialize(photos, tmp_path / "cpu", device="cpu", **options)
    assert augpipe.materialize(photos, tmp_path / "gpu", device="gpu", **options).device == "gpu"
    augpipe.materialize(photos, tmp_path / "again", device="gpu", batch_size=7, **options)
    assert fingerprint(tmp_path / "again") == fingerprint(tmp_path / "gpu")
    augpipe.materialize(photos, tmp_path / "kernels", device="gpu", encoder="kernels", **options)
    for cpu, *others in zip(*(read_samples(tmp_path / name) for name in ("cpu", "gpu", "kernels")), strict=True):
        for other in others:
            assert cpu["json"] == other["json"]
            assert difference(cpu["pixels"], other["pixels"]).mean() < 3
    for cpu, gpu in zip(*(augpipe.stream(tmp_path / "gpu", epochs=2, device=device) for device in ("cpu", "gpu"))):
        assert difference(cpu[0], cupy.asnumpy(gpu[0])).max() <= 2
