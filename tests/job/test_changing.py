"""Changing a finished output: more copies, and --overwrite."""

import itertools
import shutil

import pytest
from helpers import fingerprint, numbered_arrays, read_samples, write_tree

import augpipe
from augpipe import AugpipeError
from augpipe.storage.folder import Folder, _FolderDraft

TINY = {"policy": None, "shards": 1}


@pytest.fixture
def source(tmp_path):
    return numbered_arrays(tmp_path / "a.npz", 24)


def identities(out):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.glob("*.tar")}


def shards_of(out):
    return {name: digest for name, digest in fingerprint(out).items() if name.endswith(".tar")}


def at_every_step(monkeypatch, start, out, run):
    """Yields after each attempt to `run` on a copy of `start`. The n-th dies at its n-th change to a file."""

    class Killed(BaseException):
        pass

    def counted(change):
        def unless_killed(*args, **keywords):
            if next(steps) >= last:
                raise Killed
            return change(*args, **keywords)

        return unless_killed

    monkeypatch.setattr("os.fsync", lambda _: None)  # for speed: it matters only to a power cut
    for last in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(start, out)
        with monkeypatch.context() as patch:
            steps = itertools.count()
            for owner, name in (_FolderDraft, "publish"), (Folder, "move"), (Folder, "delete"):
                patch.setattr(owner, name, counted(getattr(owner, name)))
            try:
                run()
                assert last > 15
                return
            except Killed:
                pass
        yield


def test_more_copies_give_the_larger_job_and_leave_the_old_shards_untouched(source, tmp_path):
    augpipe.materialize(source, out := tmp_path / "out", copies=2, validation=0.25)
    before = identities(out)
    assert not augpipe.materialize(source, out, copies=5, validation=0.25, rank=1, world_size=2).complete
    assert augpipe.inspect(out)["missing"] and augpipe.inspect(out)["splits"]["train"]["copies"] == 2
    assert 0 < augpipe.materialize(source, out, copies=5, validation=0.25).images < 3 * 18
    assert before.items() <= identities(out).items()
    augpipe.materialize(source, tmp_path / "whole", copies=5, validation=0.25)
    assert fingerprint(out) == fingerprint(tmp_path / "whole")


def test_added_copies_make_up_the_share_of_paired_ones(source, tmp_path):
    augpipe.materialize(source, out := tmp_path / "out", copies=2, pairing=0.5)
    before = identities(out)
    assert augpipe.materialize(source, out, copies=6, pairing=0.5).images == 4 * 24
    assert before.items() <= identities(out).items() and augpipe.verify(out, decode=True).ok
    kinds = {(s["copy"], s["shard"].partition("-")[0], bool(s["partner"])) for s in read_samples(out)}
    assert kinds == {(n, "train", False) for n in (0, 2, 3)} | {(n, "train_paired", True) for n in (1, 4, 5)}
    assert augpipe.materialize(source, out, copies=6, pairing=0.5).images == 0
    for copies, pairing in (4, 0.5), (8, 0.25), (8, 0.75):
        with pytest.raises(AugpipeError, match="none can be taken away"):
            augpipe.materialize(source, out, copies=copies, pairing=pairing)


def test_copies_are_not_added_to_an_unfinished_job_or_from_another_source(source, tmp_path):
    augpipe.materialize(source, out := tmp_path / "out", copies=1, rank=0, world_size=2)
    with pytest.raises(AugpipeError, match="copies: was 1, is 2"):
        augpipe.materialize(source, out, copies=2)
    augpipe.materialize(source, out, copies=1)
    with pytest.raises(AugpipeError, match="source: was"):
        augpipe.materialize(numbered_arrays(source, 25), out, copies=2)


def test_a_dataset_stays_sound_wherever_adding_copies_is_killed(source, tmp_path, monkeypatch):
    start, out, whole = (tmp_path / name for name in ("start", "out", "whole"))
    augpipe.materialize(source, start, copies=1, **TINY)
    augpipe.materialize(source, whole, copies=2, **TINY)

    def grow():
        augpipe.materialize(source, out, copies=2, **TINY)

    for _ in at_every_step(monkeypatch, start, out, grow):
        assert augpipe.verify(out).ok
        grow()
        assert fingerprint(out) == fingerprint(whole)


def test_overwrite_gives_a_fresh_jobs_files_and_keeps_the_users(source, tmp_path):
    augpipe.materialize(source, out := tmp_path / "out", copies=3, pairing=0.5, test=0.25)
    mine = {"notes.txt": "mine", "train-mine.tar": "mine", "tables/mine.npy": "mine"}
    write_tree(out, mine)
    other = numbered_arrays(tmp_path / "b.npz", 12, side=10)
    with pytest.raises(AugpipeError, match="--overwrite"):
        augpipe.materialize(other, out, copies=1)
    assert not augpipe.materialize(other, out, copies=1, overwrite=True, rank=0, world_size=2).complete
    assert augpipe.verify(out).samples == 3 * 18 + 6
    assert augpipe.materialize(other, out, copies=1, overwrite=True, rank=1, world_size=2).complete
    augpipe.materialize(other, tmp_path / "fresh", copies=1)
    assert fingerprint(out) == fingerprint(write_tree(tmp_path / "fresh", mine))
    assert not list(out.glob(".augpipe/**/*.tar"))
    for overwrite in True, False:
        assert augpipe.materialize(other, out, copies=1, overwrite=overwrite).images == 0


def test_overwrite_takes_an_unfinished_job_or_a_copy_without_its_state(source, tmp_path):
    augpipe.materialize(source, tmp_path / "fresh", copies=1)
    augpipe.materialize(source, tmp_path / "begun", copies=2, seed=1, rank=0, world_size=2)
    augpipe.materialize(source, tmp_path / "bare", copies=2, seed=1, validation=0.5)
    shutil.rmtree(tmp_path / "bare/.augpipe")
    write_tree(shutil.copytree(tmp_path / "fresh", tmp_path / "damaged"), {".augpipe/train.json": "{"})
    for out in (tmp_path / name for name in ("begun", "bare", "damaged", "new")):
        augpipe.materialize(source, out, copies=1, overwrite=True)
        assert fingerprint(out) == fingerprint(tmp_path / "fresh")


def test_overwrite_replaces_nothing_but_an_output_and_never_its_own_source(source, tmp_path):
    theirs = write_tree(tmp_path / "theirs", {"manifest.json": "{}", "train-0123456789-c00-00000.tar": "x"})
    augpipe.materialize(source, out := tmp_path / "out", copies=1)
    before = fingerprint(tmp_path)
    with pytest.raises(AugpipeError, match="not empty"):
        augpipe.materialize(source, theirs, overwrite=True)
    (tmp_path / "link").symlink_to(out)
    for own in out, out / "*.tar", next(out.glob("*.tar")), tmp_path / "link":
        with pytest.raises(AugpipeError, match="both a source and the output"):
            augpipe.materialize(own, out, overwrite=True)
    assert fingerprint(tmp_path) == before


def test_the_old_dataset_stays_whole_if_the_new_job_fails_midway(source, tmp_path):
    augpipe.materialize(source, out := tmp_path / "out", copies=1)
    before = fingerprint(out)
    damaged = write_tree(tmp_path / "damaged", {f"{n % 2}/{n}.jpg": "x" for n in range(40)})
    with pytest.raises(AugpipeError, match="bad samples"):
        augpipe.materialize(damaged, out, overwrite=True)
    assert fingerprint(out) == before and augpipe.materialize(source, out, copies=1).images == 0
    assert augpipe.materialize(source, out, copies=1, seed=1, overwrite=True).images == 24


def test_one_dataset_or_the_other_is_sound_wherever_overwriting_is_killed(source, tmp_path, monkeypatch):
    start, out, fresh = (tmp_path / name for name in ("start", "out", "fresh"))
    augpipe.materialize(source, start, copies=1, **TINY, classes=list("012345"))
    augpipe.materialize(source, fresh, copies=1, **TINY, seed=1)

    def overwrite():
        augpipe.materialize(source, out, copies=1, **TINY, seed=1, overwrite=True)

    for _ in at_every_step(monkeypatch, start, out, overwrite):
        assert augpipe.verify(out).ok
        assert any(shards_of(whole).items() <= shards_of(out).items() for whole in (start, fresh))
        overwrite()
        assert fingerprint(out) == fingerprint(fresh)
