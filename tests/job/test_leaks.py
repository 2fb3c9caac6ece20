"""What a job finds out before it writes: the dry run, and images in two splits."""

import json
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import encoded, fingerprint, numbered_arrays, picture, tar_bytes, write_tree

import augpipe
from augpipe import AugpipeError
from augpipe.cli import main
from augpipe.sources import Index

PLAIN = {"policy": None, "copies": 1, "size": 8}


def leaky(root, leaks, count=20):
    """The first `leaks` validation images are training's. The very first has another label there."""
    files = {}
    for n in range(count):
        files[f"train/{'ab'[n % 2]}/t{n}.jpg"] = encoded(picture(n, 16, 16))
        files[f"val/{'ab'[n % 2 if n else 1]}/v{n}.jpg"] = encoded(picture(n + 1000 * (n >= leaks), 16, 16))
    return write_tree(root, files)


def listed(out):
    return [json.loads(line) for line in (out / "leaks.jsonl").read_text().splitlines()]


def test_a_tenth_is_listed_with_its_labels(tmp_path, caplog):
    result = augpipe.materialize(leaky(tmp_path / "in", 2), tmp_path / "out", **PLAIN)
    assert [list(leak.values()) for leak in result.leaks] == [
        ["validation", "val/b/v0.jpg", "b", "train/a/t0.jpg", "a"],
        ["validation", "val/b/v1.jpg", "b", "train/b/t1.jpg", "b"],
    ]
    assert listed(tmp_path / "out") == augpipe.inspect(tmp_path / "out")["leaks"] == result.leaks
    assert "2 of 20 validation images" in caplog.text and "1 of them under another label" in result.notes[-1]


def test_over_a_tenth_stops_the_job_before_any_shard(tmp_path):
    source = leaky(tmp_path / "in", 3)
    for dry_run in True, False:
        with pytest.raises(
            AugpipeError, match=r"(?s)3 of 20 validation.*v0.jpg \(b\) is .*t0.jpg \(a\).*--allow-leaks"
        ):
            augpipe.materialize(source, tmp_path / "out", dry_run=dry_run, **PLAIN)
    assert not fingerprint(tmp_path / "out")
    assert len(augpipe.materialize(source, tmp_path / "out", allow_leaks=True, **PLAIN).leaks) == 3


def test_images_that_only_share_their_crc_are_no_leak(tmp_path):
    first = encoded(picture(0, 8, 8), "BMP")
    polynomial = (0x1DB710641).to_bytes(5, "little")  # adding it anywhere leaves a CRC-32 as it was
    second = first[:100] + bytes(a ^ b for a, b in zip(first[100:], polynomial)) + first[105:]
    assert first != second and zlib.crc32(first) == zlib.crc32(second)
    source = write_tree(tmp_path / "in", {"train/a/0.bmp": first, "test/a/0.bmp": second})
    assert augpipe.materialize(source, tmp_path / "out", **PLAIN).leaks == []
    assert not (tmp_path / "out/leaks.jsonl").exists()


@pytest.mark.parametrize("leaks", [5, 60])
def test_a_large_source_is_probed_and_then_listed_from_the_jobs_own_reads(tmp_path, monkeypatch, leaks):
    monkeypatch.setattr("augpipe.job.checksums._QUICK_BYTES", {"local": 0})
    monkeypatch.setattr("augpipe.job.checksums._PROBES", {"local": 2})
    source, out = leaky(tmp_path / "in", leaks, 500), tmp_path / "out"
    if leaks == 60:
        with pytest.raises(AugpipeError, match="60 of 500"):
            augpipe.materialize(source, out, **PLAIN)
        assert not fingerprint(out)
        return
    probed = augpipe.materialize(source, out, dry_run=True, **PLAIN)
    assert len(probed.leaks) < 5 and "only probed" in probed.notes[-1]
    for rank in 0, 1:
        augpipe.materialize(source, out, rank=rank, world_size=2, **PLAIN)
    assert sorted(leak["source"][-6:] for leak in listed(out)) == [f"v{n}.jpg" for n in range(5)]
    read, reads = Index.read, []
    monkeypatch.setattr(Index, "read", lambda index, spans: reads.append(len(spans)) or read(index, spans))
    assert len(augpipe.materialize(source, out, **PLAIN).leaks) == 5 and sum(reads) == 10  # to confirm the pairs


def test_a_split_that_a_later_run_does_not_mention_keeps_its_leaks(tmp_path):
    source, out = leaky(tmp_path / "in", 2), tmp_path / "out"
    augpipe.materialize(source / "train", out, validation=source / "val", **PLAIN)
    before = fingerprint(out)
    augpipe.materialize(source / "train", out, **PLAIN)
    assert fingerprint(out) == before and len(listed(out)) == 2


def test_a_dry_run_writes_nothing_and_says_what_the_job_does(tmp_path):
    files = {
        path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in leaky(tmp_path / "x", 0).rglob("*.jpg")
    }
    source = write_tree(tmp_path / "in", {"all.tgz": tar_bytes(files, "w:gz"), "LICENSE": "text"})
    out, before = tmp_path / "new/out", sorted(tmp_path.rglob("*"))
    plan = augpipe.materialize(source, out, dry_run=True, copies=2, size=12)
    printed = CliRunner().invoke(main, ["materialize", str(source), str(out), "--dry-run"], catch_exceptions=False)
    assert sorted(tmp_path.rglob("*")) == before
    assert (plan.size, plan.crop, plan.format, plan.classes, plan.complete) == (
        (12, 12),
        "random",
        "png",
        ["a", "b"],
        False,
    )
    assert {name: split["by_class"] for name, split in plan.splits.items()} == {
        "train": {"a": 10, "b": 10},
        "validation": {"a": 9, "b": 11},
    }
    assert "folder" in plan.splits["train"]["labels_from"] and sum(plan.ignored.values()) == 1
    assert "1  b        10          11" in printed.stdout and "16x16 png, crop none" in printed.stdout
    arguments = ["materialize", str(source), str(out), "--copies", "2", "--size", "12", "--json"]
    done = json.loads(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)
    assert [done[name] for name in ("splits", "notes", "classes")] == [plan.splits, plan.notes, plan.classes]
    assert any("12x12 png, with crop random" in note for note in done["notes"])
    assert 0.7 < done["bytes"] / plan.estimated_bytes < 1.4


def test_a_dry_run_is_refused_where_the_job_would_be(tmp_path):
    source = numbered_arrays(tmp_path / "a.npz", 8)
    augpipe.materialize(source, tmp_path / "out", **PLAIN)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(AugpipeError, match="seed: was 0, is 1"):
        augpipe.materialize(source, tmp_path / "out", dry_run=True, seed=1, **PLAIN)
    assert augpipe.materialize(source, tmp_path / "out", dry_run=True, overwrite=True, seed=1, **PLAIN).dry_run
    assert sorted(tmp_path.rglob("*")) == before


def test_an_unlabelled_split_can_test_but_not_validate(tmp_path):
    source = numbered_arrays(tmp_path / "a.npz", 8)
    np.savez(bare := tmp_path / "b.npz", images=np.stack([picture(n, 8, 8) for n in range(4)]))
    with pytest.raises(AugpipeError, match="cannot validate"):
        augpipe.materialize(source, tmp_path / "out", validation=bare, **PLAIN)
    assert augpipe.materialize(source, tmp_path / "out", test=bare, **PLAIN).samples == 12
