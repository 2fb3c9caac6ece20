"""Several runs in one folder, also where a lock binds only its own host."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from helpers import fingerprint, tar_bytes, wait_for, write_tree

import augpipe
from augpipe import AugpipeError
from augpipe.storage import open_store, writers


@pytest.fixture(params=["local to a host", "unsupported"])
def on_host(request, monkeypatch):
    """Makes this process that host. No lock is ever seen to be taken."""

    def flock(*_):
        if request.param == "unsupported":
            raise OSError(writers.UNSUPPORTED[0], "no locks")

    monkeypatch.setattr("fcntl.flock", flock)
    return lambda host: monkeypatch.setattr(writers, "lock_scope", lambda _: host)


def test_two_hosts_as_the_same_rank_leave_each_other_s_drafts_alone(tmp_path, on_host):
    first, second = open_store(tmp_path), open_store(tmp_path)
    on_host("first")
    with first.writing("rank-0"), first.draft("a") as draft:
        draft.file.write(b"from the ")
        on_host("second")
        with second.writing("rank-0"):
            second.write("a", b"the second's, which is longer")
            second.drop_abandoned_drafts()
            assert first.other_writers() and second.other_writers()
        assert not first.other_writers()
        draft.file.write(b"first")
        draft.publish()
    assert first.read("a") == b"from the first" and not list(tmp_path.glob(".augpipe/drafts/*"))


def test_another_host_s_drafts_are_dropped_once_it_is_silent(tmp_path, on_host):
    on_host("here")
    drafts = write_tree(tmp_path / ".augpipe/drafts", {"there-1/draft": "-", "there-1.lock": ""})
    with (store := open_store(tmp_path)).writing("rank-0"):
        assert store.other_writers() and (drafts / "there-1/draft").exists()
        os.utime(drafts / "there-1.lock", (1, 1))
        assert not store.other_writers() and not list(drafts.glob("there*"))


def test_a_writer_keeps_showing_that_it_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_HEARTBEAT_S", 0.01)
    with open_store(tmp_path).writing():
        [lock] = tmp_path.glob(".augpipe/drafts/*.lock")
        os.utime(lock, (1, 1))
        wait_for(lambda: lock.stat().st_mtime > 1, 30)
    assert "augpipe-heartbeat" not in [thread.name for thread in threading.enumerate()]


def test_on_one_host_the_lock_tells(tmp_path):
    live, late = open_store(tmp_path), open_store(tmp_path)
    with live.writing("rank-0"), live.draft("a") as draft, ExitStack() as stack:
        with pytest.raises(AugpipeError, match="Another run"):
            stack.enter_context(late.writing("rank-0"))
        [lock] = (drafts := tmp_path / ".augpipe/drafts").glob("*.lock")
        os.utime(lock, (1, 1))  # suspended, but alive
        killed = f"{writers.lock_scope(drafts)}-killed"
        write_tree(drafts, {f"{killed}/draft": "-", f"{killed}.lock": ""})
        stack.enter_context(late.writing("rank-1"))
        assert not (drafts / killed).exists()
        draft.publish()


def test_hosts_that_all_do_the_whole_job_at_once_leave_it_sound(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(writers, "lock_scope", lambda _: f"host{threading.get_ident()}")
    packed = tar_bytes({str(path.relative_to(photos)): path.read_bytes() for path in photos.rglob("*.jpg")}, "w:gz")
    source = write_tree(tmp_path, {"photos.tgz": packed}) / "photos.tgz"

    def job(out):
        return augpipe.materialize(source, tmp_path / out, copies=2, size=32, shards=6).complete

    job("alone")
    with ThreadPoolExecutor(3) as hosts:
        assert all(hosts.map(job, ["together"] * 3))
    assert fingerprint(tmp_path / "together") == fingerprint(tmp_path / "alone")
    assert not list(tmp_path.glob("together/.augpipe/drafts/*"))
