"""What makes two runs one job, and what keeps a job's bytes from being mixed with others."""

import json
import os
import resource
import shutil
import threading

import numpy as np
import pytest
from helpers import encoded, fingerprint, numbered_arrays, picture, read_samples, tar_bytes, write_tree

import augpipe
from augpipe import AugpipeError
from augpipe.job import batches
from augpipe.job.state import State
from augpipe.job.worker import Worker
from augpipe.shards.versions import installed_versions

PLAIN = {"policy": None, "copies": 1, "device": "cpu"}


def names(source, out, **options):
    augpipe.materialize(source, out, **PLAIN, **options)
    return {path.name for path in out.glob("*.tar")}


def change_one_level(path, image):
    arrays = dict(np.load(path))
    arrays["images"][image, 3, 3, 2] += 1
    np.savez(path, **arrays)


@pytest.mark.parametrize("large", [False, True])
def test_names_follow_every_pixel_but_not_the_place_time_or_ranks(tmp_path, monkeypatch, large):
    if large:
        monkeypatch.setattr("augpipe.job.checksums._QUICK_BYTES", {"local": 0})
        monkeypatch.setattr("augpipe.job.checksums._PROBES", {"local": 2})
    first = names(source := numbered_arrays(tmp_path / "a.npz", 40), tmp_path / "first")
    (tmp_path / "elsewhere").mkdir()
    names(shutil.copy(source, tmp_path / "elsewhere"), tmp_path / "copied", rank=1, world_size=2)
    os.utime(source, (0, 0))
    assert names(source, tmp_path / "copied", rank=0, world_size=2) == first
    change_one_level(source, 17)
    assert not names(source, tmp_path / "changed") & first


def test_a_change_is_noticed_in_finished_work_even_where_the_probe_misses_it(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.job.checksums.Checksums.source_digest", lambda *_: "0")
    source = shutil.copytree(photos, tmp_path / "in")
    names(source, tmp_path / "out", size=8)
    (changed := source / "bee/0007.jpg").write_bytes(changed.read_bytes().replace(b"JFIF", b"JFIX"))
    with pytest.raises(AugpipeError, match=r"have changed since train-\d+ was written"):
        names(source, tmp_path / "out", size=8)


def test_a_change_is_noticed_in_work_that_is_still_to_do(tmp_path):
    source = numbered_arrays(tmp_path / "a.npz", 8)
    names(source, tmp_path / "out", shards=1, rank=1, world_size=2)
    change_one_level(source, 5)
    with pytest.raises(AugpipeError, match="have changed since this job began"):
        names(source, tmp_path / "out", shards=1)


def after_first_task(monkeypatch, action):
    """Runs `action` between a worker's first task and its others."""
    run = Worker.run

    def interrupted(worker, todo, report):
        monkeypatch.setattr(Worker, "run", run)
        first, *others = todo.items()
        run(worker, dict([first]), report)
        action()
        run(worker, dict(others), report)

    monkeypatch.setattr(Worker, "run", interrupted)


def test_nothing_is_published_from_an_archive_that_was_replaced_mid_run(tmp_path, monkeypatch):
    files = [(f"{n % 2}/{n}.bmp", encoded(np.full((8, 8, 3), 255 * (n % 2), np.uint8), "BMP")) for n in range(40)]
    write_tree(tmp_path, {"a.tar": tar_bytes(files), "repacked": tar_bytes(files[::-1])})
    after_first_task(monkeypatch, lambda: os.replace(tmp_path / "repacked", tmp_path / "a.tar"))
    with pytest.raises(AugpipeError, match=r"a\.tar changed"):
        augpipe.materialize(tmp_path / "a.tar", tmp_path / "out", policy=None, copies=1)
    samples = read_samples(tmp_path / "out")
    assert len(samples) == 5 and all(sample["pixels"][0, 0, 0] == 255 * sample["label"] for sample in samples)


@pytest.mark.parametrize("locks", [True, False])
def test_a_rank_outlives_another_that_finishes_the_whole_job(tmp_path, monkeypatch, locks):
    source, out, unpacked = numbered_arrays(tmp_path / "a.npz", 40), tmp_path / "out", []
    if not locks:  # as in a bucket
        monkeypatch.setattr("augpipe.storage.folder.Folder.other_writers", lambda self: False)
    after_first_task(monkeypatch, lambda: (names(source, out), unpacked.extend(out.glob(".augpipe/cache/*"))))
    assert augpipe.materialize(source, out, rank=0, world_size=2, **PLAIN).complete
    assert bool(unpacked) == locks and not list(out.glob(".augpipe/cache/*")) and augpipe.verify(out).ok


@pytest.mark.parametrize("package", ["augpipe", "pillow", "nvidia-dali-cuda130"])
def test_other_versions_may_check_an_output_but_not_add_to_it(tmp_path, monkeypatch, package):
    source, now = numbered_arrays(tmp_path / "a.npz", 40), installed_versions()[package]
    first = names(source, done := tmp_path / "done")
    names(source, begun := tmp_path / "begun", rank=0, world_size=2)
    monkeypatch.setattr("augpipe.job.identity.installed_versions", lambda: installed_versions() | {package: "99"})
    before = fingerprint(done)
    assert augpipe.materialize(source, done, **PLAIN).complete and fingerprint(done) == before
    damaged = shutil.copytree(done, tmp_path / "damaged")
    next(damaged.glob("*.tar")).unlink()
    before = fingerprint(tmp_path)
    for out, more in (begun, {}), (damaged, {}), (done, {"copies": 2}), (done, {"test": source, "allow_leaks": True}):
        with pytest.raises(AugpipeError, match=f"{package}: was {now}, is 99"):
            augpipe.materialize(source, out, **PLAIN | more)
    assert fingerprint(tmp_path) == before
    assert not names(source, done, overwrite=True) & first


def test_dalis_version_is_found_under_another_cuda_build(tmp_path, monkeypatch):
    write_tree(
        tmp_path, {"nvidia_dali_cuda120-2.5.0.dist-info/METADATA": "Name: nvidia-dali-cuda120\nVersion: 2.5.0\n"}
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert installed_versions()["nvidia-dali-cuda120"] == "2.5.0"


@pytest.mark.gpu
@pytest.mark.parametrize("at_once", [False, True])
def test_a_rank_with_a_gpu_joins_a_job_that_began_on_the_cpu(tmp_path, monkeypatch, at_once):
    source, out, options = numbered_arrays(tmp_path / "a.npz", 16), tmp_path / "out", {"copies": 1, "world_size": 2}

    def begin():
        augpipe.materialize(source, out, device="cpu", rank=0, **options)

    def just_too_late(*args, **keywords):
        monkeypatch.setattr(State, "save_record", save_record)
        begin()
        save_record(*args, **keywords)

    save_record = State.save_record
    monkeypatch.setattr(State, "save_record", just_too_late) if at_once else begin()
    result = augpipe.materialize(source, out, rank=1, **options)
    assert (result.device, result.complete) == ("cpu", True)


@pytest.mark.gpu
def test_a_rank_on_the_cpu_refuses_a_job_that_began_on_a_gpu(tmp_path):
    source, options = numbered_arrays(tmp_path / "a.npz", 16), {"copies": 1, "world_size": 2}
    augpipe.materialize(source, tmp_path / "out", device="gpu", rank=0, **options)
    with pytest.raises(AugpipeError, match="device: was gpu, is cpu"):
        augpipe.materialize(source, tmp_path / "out", device="cpu", rank=1, **options)


def test_the_most_copies_need_few_open_files_and_equal_those_of_a_small_job(tmp_path):
    source, limits = numbered_arrays(tmp_path / "a.npz", 8), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 180, limits[1]))
    try:
        assert augpipe.materialize(source, tmp_path / "many", copies=256, device="cpu").samples == 8 * 256
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    augpipe.materialize(source, tmp_path / "fewer", copies=66, device="cpu")
    many, fewer = (fingerprint(tmp_path / name) for name in ("many", "fewer"))
    assert all(many[name] == digest for name, digest in fewer.items() if name.endswith(".tar"))


@pytest.mark.parametrize("options", [{"threads": 64}, {"threads": 2, "batch_size": 10**6}])
def test_batches_in_flight_are_bounded_by_bytes(tmp_path, monkeypatch, options):
    data = encoded(picture(0, 100, 100), "BMP")
    source = write_tree(tmp_path / "in", {f"{n % 2}/{n}.bmp": data for n in range(300)})
    monkeypatch.setattr(batches, "_BYTES_IN_FLIGHT", 40 * len(data))
    make, append, lock, held = batches.BatchMaker.make, Worker._append, threading.Lock(), [0]

    def count(samples):
        with lock:
            held.append(held[-1] + samples)

    monkeypatch.setattr(batches.BatchMaker, "make", lambda self, batch: count(len(batch.samples)) or make(self, batch))
    monkeypatch.setattr(Worker, "_append", lambda *args: append(*args) or count(-len(args[2].batch.samples)))
    augpipe.materialize(source, tmp_path / "out", size=8, shards=1, processes=1, **PLAIN, **options)
    assert 1 < max(held) <= 40 and json.loads((tmp_path / "out/sizes.json").read_text()).popitem()[1] == 300
