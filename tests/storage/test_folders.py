import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import write_tree
from storage.stores import read

from augpipe.storage import WHOLE, ChangedError, Scratch, open_store


def test_a_listing_agrees_with_os(tmp_path, monkeypatch):
    monkeypatch.setattr("augpipe.storage.folder._NAMES_AT_ONCE", 3)
    names = ["a.jpg", "a/b/c", "a/z", "a0", "é/\udcff", *(f"many/{n}" for n in range(10))]
    write_tree(tmp_path, {name: bytes(n) for n, name in enumerate(names)})
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "broken").symlink_to("nowhere")
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    os.utime(tmp_path / "a0", ns=(0, -1_500_000_001))
    store = open_store(tmp_path)
    expected = [store.entry(name) for name in names] + [("broken", 0, 0), ("pipe", 0, 0)]
    assert list(store.walk()) == sorted(expected)
    assert [store.entry(name).size for name in names] == list(range(len(names)))


def test_spans_are_those_of_the_files(tmp_path):
    rng = np.random.default_rng(0)
    files = {f"{n}é": rng.bytes(50 + n) for n in range(5)}
    store = open_store(write_tree(tmp_path, files))
    spans = [(f"{rng.integers(3)}é", int(rng.integers(30)), int(rng.integers(20))) for _ in range(200)]
    spans[7:7] = [("4é", WHOLE, 54), ("3é", WHOLE, 53)]
    expected = [files[name][max(offset, 0) :][:size] for name, offset, size in spans]
    assert read(store, list(store.walk()), spans) == (expected, {})
    assert not [link for link in Path("/proc/self/fd").iterdir() if link.resolve().is_relative_to(tmp_path)]


def replace(path):
    path.with_name("new").write_bytes(b"DCBA")
    path.with_name("new").replace(path)


def rewrite_keeping_the_mtime(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of older kernels ticks in milliseconds
        path.write_bytes(b"DCBA")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [replace, rewrite_keeping_the_mtime, os.remove, lambda path: os.truncate(path, 3)])
@pytest.mark.parametrize("span", [("a", WHOLE, 4), ("a", 1, 2)])
def test_a_changed_file_is_noticed(tmp_path, change, span):
    store = open_store(write_tree(tmp_path, {"a": "ABCD", "b": "EFGH"}))
    os.utime(tmp_path / "a", (1, 1))
    listed = list(store.walk())
    with pytest.raises(ChangedError), store.open_unchanged("a", listed[0].stamp):
        change(tmp_path / "a")
    with pytest.raises(ChangedError, match="/a changed") as caught:
        read(store, listed, [("b", 0, 2), span])
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert read(store, listed, [("b", 0, 2)]) == ([b"EF"], {})


@pytest.mark.parametrize("span", [("a", WHOLE, 3), ("a", WHOLE, 5), ("a", 2, 3)])
def test_a_wrong_size_is_noticed_without_stamps(tmp_path, span):
    store = open_store(write_tree(tmp_path, {"a": "ABCD"}))
    with pytest.raises(ChangedError):
        read(store, list(store.walk()), [span], stamped=False)


def test_a_scratch_has_no_names_yet_another_process_reads_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Scratch() as scratch:
        scratch.write("x/a", b"ABCD")
        listed, copy = list(scratch.walk("x")), pickle.dumps(scratch)
        assert read(scratch, listed, [("x/a", 1, 2)]) == ([b"BC"], {}) and not os.listdir(tmp_path)
        code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read('x/a'))"
        assert subprocess.check_output([sys.executable, "-c", code], input=copy) == b"b'ABCD'\n"
    with Scratch() as successor, pytest.raises(ChangedError):
        successor.write("x/a", b"other")
        read(pickle.loads(copy), listed, [("x/a", 1, 2)])


def test_a_forbidden_file_costs_one_sample_but_a_forbidden_archive_is_an_error(tmp_path, monkeypatch):
    write_tree(tmp_path, {"a": "AB", "b": "CD"})
    (tmp_path / "a").chmod(0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    store = open_store("/proc/self/cwd")  # the folders above are closed to other users
    listed, user = list(store.walk()), os.geteuid()
    read(store, listed, [("b", WHOLE, 2)])
    os.seteuid(user or 65534)
    try:
        assert read(store, listed, [("a", WHOLE, 2), ("b", WHOLE, 2)]) == ([bytes(2), b"CD"], {0: "permission denied"})
        with pytest.raises(PermissionError):
            read(store, listed, [("a", 0, 2)])
    finally:
        os.seteuid(user)
