import json
import re
import tomllib

import pytest
from click.testing import CliRunner
from helpers import ROOT

from augpipe.cli import main
from augpipe.gpu import doctor
from augpipe.kernels.simd import cpu_has


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(doctor, "_SECONDS_A_RATE", 0)
    monkeypatch.setattr(doctor, "_BATCH", {"cpu": 2, "gpu": 2})


def run(*args, status=0):
    result = CliRunner().invoke(main, ["doctor", *args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def test_without_a_gpu_it_reports_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    decoder = "augpipe's own" if cpu_has("avx2") else "libjpeg-turbo"
    expected = rf"nvidia-dali.*JPEG decoder  {decoder}.*decode [\d,]+.*No NVIDIA GPU is visible"
    assert re.search(expected, run(), re.DOTALL)
    assert "FAILED. No NVIDIA GPU" in run("--device", "gpu", status=1)
    run("--device", "tpu", status=2)


@pytest.mark.gpu
def test_json_has_the_versions_the_card_its_decoder_and_rates():
    report = json.loads(run("--json"))
    gpu = report["gpus"][0]
    assert report["ok"] and gpu["name"].startswith("GPU 0 (") and gpu["decoder"].startswith("nvJPEG")
    assert "compute capability" in gpu["hardware"] and {"augpipe", "numba", "driver's CUDA"} < report["versions"].keys()
    assert len(gpu["images_per_second"]) == 3 and min(gpu["images_per_second"].values()) > 0


def test_it_tells_which_of_two_gpus_is_faulty(standin):
    standin.visible = 2
    standin.after_decoding = lambda image: image.fill(0) if standin.thread.device == 1 else None
    report = json.loads(run("--json", status=1))
    assert [bool(gpu["problem"]) for gpu in report["gpus"]] == [False, True] and not report["ok"]


def test_it_reports_a_driver_that_is_too_old(standin):
    standin.driver = 12020
    assert re.search(r"driver's CUDA +12\.2.*FAILED.*CUDA 12 only", run(status=1), re.DOTALL)


def test_the_cuda_12_install_differs_from_the_usual_one_only_in_cuda():
    usual = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = [line for line in (ROOT / "requirements-cuda12.txt").read_text().splitlines() if line[0] != "#"]
    assert listed == [line.replace("cuda13", "cuda12").replace("==13.0.*", "==12.*") for line in usual]
