import json
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from helpers import AUGPIPE, as_flags, class_folders, cli, fingerprint, tar_bytes, wait_for, write_tree

import augpipe
from augpipe import AugpipeError

OPTIONS = {"copies": 6, "pairing": 0.5, "size": 448, "shards": 12}
FLAGS = as_flags(OPTIONS)


@pytest.fixture(scope="module")
def unbroken(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    augpipe.materialize(photos, out, **OPTIONS)
    return out


def start(source, out, *flags):
    return subprocess.Popen([*AUGPIPE, "materialize", source, out, *FLAGS, *flags], stderr=subprocess.PIPE, text=True)


def receipts(out):
    return len(list(out.glob(".augpipe/receipts/*")))


def modified(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("*.tar")}


@pytest.mark.parametrize(
    ("stop", "seed"), [(signal.SIGKILL, 0), (signal.SIGKILL, 1), (signal.SIGINT, 2), (signal.SIGTERM, 3)]
)
def test_a_job_stopped_at_random_points_ends_with_the_same_bytes(photos, unbroken, tmp_path, stop, seed):
    rng, expected = np.random.default_rng(seed), fingerprint(unbroken)
    for progress in 0, *np.sort(rng.integers(1, 8, 2)):
        process = start(photos, tmp_path)
        wait_for(lambda: (tmp_path / ".augpipe").exists() and receipts(tmp_path) >= progress)  # noqa: B023
        time.sleep(rng.uniform(0, 0.03))
        process.send_signal(stop)
        process.communicate(timeout=60)
        assert fingerprint(tmp_path).items() <= expected.items()  # whatever is visible is whole
    left = 12 - receipts(tmp_path)
    assert json.loads(cli("materialize", photos, tmp_path, *FLAGS, "--json").stdout)["images"] == left * 5 * 6
    assert fingerprint(tmp_path) == expected
    assert not [*tmp_path.glob(".augpipe/drafts/*/*"), *tmp_path.glob(".augpipe/cache/*")]


def test_a_file_size_limit_is_a_clear_error_and_then_resumes(photos, unbroken, tmp_path):
    limit = int(np.median([path.stat().st_size for path in unbroken.glob("*.tar")]))
    failed = cli(
        "materialize",
        photos,
        tmp_path,
        *FLAGS,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert "make room" in failed.stderr
    augpipe.materialize(photos, tmp_path, **OPTIONS)
    assert fingerprint(tmp_path) == fingerprint(unbroken)


def test_a_disk_that_fills_up_is_a_clear_error_and_then_resumes(photos, unbroken, tmp_path, monkeypatch):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        monkeypatch.setattr("augpipe.storage.folder.Folder.free_bytes", lambda self: None)
        with pytest.raises(AugpipeError, match="No space left"):
            augpipe.materialize(photos, tmp_path, **OPTIONS)
        assert 0 < receipts(tmp_path) < 12
        subprocess.run(["mount", "-o", "remount,size=100m", tmp_path], check=True)
        augpipe.materialize(photos, tmp_path, **OPTIONS)
        assert fingerprint(tmp_path) == fingerprint(unbroken)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize(
    "stage",
    [
        "render.pictures.triage",
        "kernels.backend.Backend.apply",
        "codecs.encoding.Encoding.encode",
        "shards.draft.ShardDraft.append",
        "job.state.State.save",
    ],
)
def test_a_stage_that_dies_ends_the_job_with_its_cause(photos, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(f"augpipe.{stage}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        augpipe.materialize(photos, tmp_path, **OPTIONS)
    assert not list(tmp_path.glob(".augpipe/drafts/*/*"))


def test_runs_that_overlap_do_not_corrupt_the_output(photos, unbroken, tmp_path):
    runs = [
        start(photos, tmp_path),
        start(photos, tmp_path),
        start(photos, tmp_path, "--rank", "1", "--world-size", "2"),
    ]
    for run in runs:
        stderr = run.communicate(timeout=120)[1]
        assert run.returncode == 0 or "Another run is writing" in stderr, stderr
    assert fingerprint(tmp_path) == fingerprint(unbroken)


def test_changed_options_are_refused_with_both_values(photos, unbroken):
    before = fingerprint(unbroken)
    with pytest.raises(AugpipeError, match=r"(?s)policy: was augpipe-gentle.*is randaugment.*seed: was 0, is 7"):
        augpipe.materialize(photos, unbroken, **OPTIONS, seed=7, policy="randaugment")
    assert fingerprint(unbroken) == before


def test_changed_inputs_are_refused_but_copied_ones_are_not(photos, tmp_path):
    source, options = shutil.copytree(photos, tmp_path / "in"), {"copies": 1, "size": 32}
    augpipe.materialize(photos, tmp_path / "out", **options)
    os.utime(changed := source / "ant/0000.jpg")
    write_tree(source, {".DS_Store": "x"})
    assert augpipe.materialize(source, tmp_path / "out", **options).images == 0
    changed.write_bytes(changed.read_bytes().replace(b"JFIF", b"JFIX"))
    with pytest.raises(AugpipeError, match="have changed"):
        augpipe.materialize(source, tmp_path / "out", **options)
    changed.unlink()
    with pytest.raises(AugpipeError, match=r"was 60 samples.*is 59 samples"):
        augpipe.materialize(source, tmp_path / "out", **options)


def test_archives_are_not_indexed_again_on_resume(photos, tmp_path, monkeypatch):
    files = {str(path.relative_to(photos)): path.read_bytes() for path in photos.glob("*/*")}
    source = write_tree(tmp_path / "in", {"all.tgz": tar_bytes(files, "w:gz")})
    assert not augpipe.materialize(source, tmp_path / "out", copies=1, rank=0, world_size=2).complete
    monkeypatch.setattr("augpipe.sources.dataset.scan", lambda *_: pytest.fail("indexed again"))
    assert augpipe.materialize(source, tmp_path / "out", copies=1).samples == 60


def test_other_peoples_files_are_never_touched(photos, tmp_path):
    write_tree(tmp_path / "used", {"manifest.json": "mine"})
    with pytest.raises(AugpipeError, match="not empty"):
        augpipe.materialize(photos, tmp_path / "used")
    assert os.listdir(tmp_path / "used") == ["manifest.json"]

    out, options = tmp_path / "out", {"copies": 1, "size": 16}
    augpipe.materialize(photos, out, rank=0, world_size=2, **options)
    write_tree(out, {"README.md": "mine", "sizes.json": "mine", "notes.tar": "mine"})
    with pytest.raises(AugpipeError, match=r"sizes\.json is in the way"):
        augpipe.materialize(photos, out, **options)
    (out / "sizes.json").rename(out / "my sizes.json")
    assert augpipe.materialize(photos, out, **options).complete
    assert {(out / name).read_text() for name in ("README.md", "my sizes.json", "notes.tar")} == {"mine"}


def test_outputs_inside_the_source_are_not_read_back(photos, tmp_path):
    files = {str(path.relative_to(photos)): path.read_bytes() for path in photos.glob("*/*")}
    for source in class_folders(tmp_path / "folders", 60), write_tree(tmp_path / "shards", {"0.tar": tar_bytes(files)}):
        for out in "first", "second", "first":
            assert augpipe.materialize(source, source / out, copies=1, size=16).samples == 60


def test_verify_finds_damage_and_a_rerun_repairs_just_that(photos, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "out")
    assert "Sound: 360 samples" in cli("verify", out, "--decode").stdout
    flipped, missing, cut = sorted(out.glob("*.tar"))[::25]
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 4
    flipped.write_bytes(data)
    missing.unlink()
    os.truncate(cut, int(cut.with_suffix(".idx").read_text().splitlines()[-1].split()[1]) - 512)
    (out / "_info.json").write_text("{}")
    before = modified(out)
    report = json.loads(cli("verify", out, "--json", status=1).stdout)
    assert report["problems"].keys() == {flipped.name, missing.name, cut.name, "_info.json"}
    augpipe.materialize(photos, out, **OPTIONS)
    assert fingerprint(out) == fingerprint(unbroken)
    assert {name for name, time in modified(out).items() if before.get(name) != time} == {
        flipped.name,
        missing.name,
        cut.name,
    }
