import json
import os
import pty
import re
import subprocess
import sys

import pytest
from helpers import AUGPIPE, ROOT, cli, fingerprint

import augpipe
from augpipe import options

JOBS = sorted(path for path in (ROOT / "pipelines").glob("*.toml") if "search" not in path.name)


def stored_options(out):
    return json.loads((out / "manifest.json").read_text())["options"]


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "augpipe", "--help"], capture_output=True, text=True
    )
    assert "materialize" in done.stdout and not re.search(
        r"\| +(numpy|numba|pydantic|nvidia|torch|rich)\b", done.stderr
    )


def test_the_demo_runs_twice_without_torch_or_compiling_again(tmp_path):
    cli("demo", tmp_path)
    before = fingerprint(tmp_path)
    (tmp_path / "shards/manifest.json").unlink()
    min((tmp_path / "shards").glob("*.tar")).unlink()
    again = cli("demo", tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Wrote" in again.stdout and "Compiling" not in again.stderr
    assert not re.search(r"\| +torch\b", again.stderr)
    assert fingerprint(tmp_path) == before and augpipe.verify(tmp_path / "shards").samples == 768


def test_the_summary_names_the_device_the_size_and_the_bottleneck(photos, tmp_path):
    done = cli("materialize", photos, tmp_path, "--copies", 2, "--device", "cpu")
    assert "Using the CPU" in done.stderr and "Writing about" in done.stderr
    assert re.search(r"Bottleneck: (read|check|decode|crop|augment|encode|frame|write|publish)", done.stdout)


def test_a_terminal_gets_a_bar_with_rate_and_time_left(photos, tmp_path):
    ours, theirs = pty.openpty()
    job = subprocess.Popen(
        [*AUGPIPE, "materialize", photos, tmp_path], stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # reading fails once the other side has closed
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert job.wait() == 0 and re.search(rb"images, [\d,]+/s, \d:\d\d:\d\d left", shown)


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["materialize", "nowhere", "out"], 2),
        (["materialize", ".", "out", "--quality", "x"], 2),
        (["verify", "."], 1),
        (["policies", "nope"], 2),
    ],
)
def test_failures_are_one_message_and_a_status(tmp_path, args, status):
    assert "Error: " in cli(*args, status=status, cwd=tmp_path).stderr
    assert not os.listdir(tmp_path)


def test_flags_override_a_job_file_as_windows_saves_it(photos, tmp_path):
    augpipe.Policy.load("randaugment").save(tmp_path / "mine.json")
    job = (
        'copies = 5\r\nSize = "16 X 24"\r\nflip = true\r\nbatch-size = 4\r\nformat = "JPEG"\r\npolicy = "mine.json"\r\n'
    )
    (tmp_path / "job.toml").write_bytes(job.encode("utf-8-sig"))
    cli("materialize", photos, tmp_path / "out", "--config", tmp_path / "job.toml", "--copies", 1)
    expected = {"copies": 1, "size": [16, 24], "flip": True, "format": "jpg", "policy": "mine.json"}
    assert stored_options(tmp_path / "out").items() >= expected.items()
    (tmp_path / "job.toml").write_text("copys = 3")
    failed = cli("materialize", photos, tmp_path / "other", "--config", tmp_path / "job.toml", status=2)
    assert "job.toml: copys is not an option. Did you mean copies?" in failed.stderr


@pytest.mark.parametrize("job", JOBS, ids=lambda path: path.name)
def test_the_ready_jobs_run(photos, tmp_path, monkeypatch, job):
    monkeypatch.chdir(tmp_path)
    augpipe.Policy.load("randaugment").save("policy.json")
    result = augpipe.materialize(photos, "out", config=job)
    assert result.samples == 60 * stored_options(tmp_path / "out")["copies"] and augpipe.verify("out").ok


def test_bench_reports_every_stage_and_leaves_nothing(photos, tmp_path):
    result = json.loads(cli("bench", photos, "--folder", tmp_path, "--seconds", 0.1, "--json").stdout)
    assert result["ceilings"].keys() >= {"read", "decode", "crop", "augment", "encode", "write", "disk"}
    assert next(iter(result["ceilings"])) in result["advice"] and not os.listdir(tmp_path)


def test_policies_are_listed_and_described():
    assert "trivialaugment" in cli("policies").stdout
    assert re.search(r"Rotate +0\.143 +9 to 9 +degrees", cli("policies", "randaugment").stdout)


@pytest.mark.parametrize(
    ("page", "kind"),
    [
        ("materialize", options.JobOptions),
        ("search", options.SearchOptions),
        ("search", options.EvaluateOptions),
        ("streaming", options.StreamOptions),
    ],
)
def test_the_manual_names_every_option(page, kind):
    text = (ROOT / f"docs/{page}.md").read_text().replace("-", "_")
    assert [name for name in kind.model_fields if not re.search(rf"`(__)?{name}\b", text)] == []
