import hashlib
import json
import sys
from types import SimpleNamespace

import pytest
from helpers import ROOT, class_folders


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return class_folders(tmp_path / "photos", 12).parent


@pytest.mark.gpu
def test_the_decoding_benchmark_runs_on_a_gpu(data, monkeypatch):
    import decoding

    monkeypatch.setattr(decoding, "SECONDS", 0.01)
    rows = list(decoding.decoding(SimpleNamespace(data=data, device="gpu", rounds=1)))
    assert len(rows) == 6 and all(row.value > 0 for row in rows)


def test_the_host_benchmark_prints_its_json_alone(data, monkeypatch, capsys):
    import host

    monkeypatch.setattr(host, "SOURCES", dict.fromkeys(host.SOURCES, 24))
    monkeypatch.setattr(sys, "argv", ["host.py", str(data), "--json", "--rounds", "1"])
    host.main()
    printed, details = capsys.readouterr()
    costs = json.loads(printed)
    assert list(costs) == ["1", "8", "16"] and all(list(cost) == ["cpu_us", "gil_us"] for cost in costs.values())
    assert all(0 <= cost["gil_us"] <= cost["cpu_us"] > 0 for cost in costs.values())
    assert "spot check" in details


@pytest.mark.parametrize(("holds", "shares"), [(True, (0.9, 1)), (False, (0, 0.1))])
def test_the_meter_tells_work_that_holds_the_gil_from_work_that_does_not(data, holds, shares):
    import host

    meter, block = host.CpuMeter(), bytes(8 << 20)
    with meter:
        while meter.ticks < 40:
            sum(range(200_000)) if holds else hashlib.sha256(block)
    assert shares[0] <= meter.gil_share <= shares[1]


@pytest.mark.gpu
def test_a_timed_job_reports_its_own_rate_beside_the_commands(data, tmp_path):
    import gpu

    once_started = []
    whole = gpu.job(SimpleNamespace(folder=tmp_path), data / "photos", "none", 2, "gpu", once_started)
    assert 0 < whole < once_started[0] and not (tmp_path / "out").exists()
