"""Buckets and web servers, against a mock."""

import json
import multiprocessing
import threading
from datetime import timedelta

import pytest
from helpers import encoded, picture, write_tree
from storage.stores import read

import augpipe
from augpipe.storage import WHOLE, ChangedError, find, locate_file, open_store, redact, remote


def names(source):
    store, entries = find(source)
    return [f"{store.location}/{entry.name}" for entry in entries]


@pytest.fixture
def gcs(s3, monkeypatch):
    """The same server as gs://b: Google's XML API is S3's."""
    account = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    account |= {"gcs_base_url": s3.url, "disable_oauth": True}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    monkeypatch.setenv("HTTPS_PROXY", s3.url)  # so that nothing could leave this host
    monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
    return s3


@pytest.mark.parametrize(
    "pattern",
    [
        "*.tar",
        "**/*.tar",
        "*/*.tar",
        "*",
        "*/",
        "a*",
        "a/**",
        "?.tar",
        "[ax]*.tar",
        "[!x].tar",
        "**/b",
        "*/b/*",
        "{a,ab}/*.tar",
        ".*",
        "q[1]",
        "q[1]/*.tar",
    ],
)
def test_a_glob_finds_in_a_bucket_what_it_finds_in_a_folder(s3, tmp_path, pattern):
    files = ["x.tar", "a.tar", "a/y.tar", "a/b/z.tar", "a/.h/w.tar", "ab/v.tar", ".hidden.tar", "q[1]/u.tar"]
    write_tree(tmp_path, dict.fromkeys(files, "-"))
    s3.objects |= {f"in/{name}": b"-" for name in files}
    local = [name.removeprefix(f"{tmp_path}/") for name in names(f"{tmp_path}/{pattern}")]
    assert [name.removeprefix("s3://b/in/") for name in names(f"s3://b/in/{pattern}")] == local


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_keys_are_taken_literally(gcs, scheme):
    files = {name: name.encode() for name in ["#1", "100%", "a%2Fb", "a/b", "a+b c", "é?&"]}
    store = open_store(f"{scheme}://b/run #2/50%25")
    for name, data in files.items():
        store.write(name, data)
    assert gcs.objects == {f"run #2/50%25/{name}": data for name, data in files.items()}
    assert {entry.name: store.read(entry.name) for entry in store.walk()} == files
    assert names(f"{scheme}://b/run #2/50%25/a%2Fb") == [f"{scheme}://b/run #2/50%25/a%2Fb"]


def test_a_web_address_is_sent_as_it_was_given(s3):
    s3.objects |= {"a/b+c.tar": b"-", "plain.tar": b"-"}
    for path, name in ("/b/a%2Fb%2Bc.tar?sig=x%2Fy", "a/b+c.tar"), ("/b/plain.tar?sig=x/y", "plain.tar"):
        store, found = locate_file(s3.url + path)
        assert (found, store.read(found), s3.requests[-1].path) == (name, b"-", path)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_folder_markers_do_not_hide_that_an_output_is_in_use(gcs, photos, scheme):
    gcs.objects |= {"out/": b"", "out/v1.0/": b"", "out/v1.0/x/README.md": b"mine", "out/empty/": b"", "out/z": b""}
    assert [entry.name for entry in open_store(f"{scheme}://b/out").walk()] == ["v1.0/x/README.md", "z"]
    with pytest.raises(augpipe.AugpipeError, match="not empty"):
        augpipe.materialize(photos, f"{scheme}://b/out", copies=1)
    assert len(gcs.objects) == 5


def test_a_forbidden_or_oddly_named_object_costs_one_sample(s3, tmp_path):
    odd = ["a//1.jpg", "a/line\nbreak.jpg", "b/forbidden.jpg", "b/frozen.jpg"]
    s3.objects |= {f"in/{name}": encoded(picture(0)) for name in ["a/1.jpg", "b/1.jpg", *odd]}
    s3.objects["in/c/"] = b""
    s3.refusals = {"in/b/forbidden.jpg": ["AccessDenied"], "in/b/frozen.jpg": ["InvalidObjectState"]}
    assert augpipe.materialize("s3://b/in", tmp_path, copies=1, size=16).samples == 2
    rejects = map(json.loads, (tmp_path / "rejects.jsonl").read_text().splitlines())
    assert sorted(reject["source"] for reject in rejects) == odd


@pytest.mark.parametrize("refusal", [["InvalidAccessKeyId"], ["AccessDenied", "Request has expired"]])
def test_refused_credentials_do_not_pass_for_a_bad_object(s3, refusal):
    s3.objects["a"], s3.refusals["a"] = b"A", refusal
    store = open_store("s3://b")
    with pytest.raises(augpipe.AugpipeError, match=refusal[0]):
        read(store, list(store.walk()), [("a", WHOLE, 1)])


@pytest.mark.parametrize("now", [b"DCBA", b"", None])
@pytest.mark.parametrize("span", [("a", WHOLE, 4), ("a", 1, 2)])
@pytest.mark.parametrize("root", ["s3://b", "{}/b"])
def test_a_changed_object_is_noticed(s3, root, span, now):
    s3.objects["a"] = b"ABCD"
    store, listed = find([f"{root.format(s3.url)}/a"])
    s3.objects = {} if now is None else {"a": now}
    with pytest.raises(ChangedError, match="/a changed"):
        read(store, listed, [span])
    s3.objects["a"] = b"ABCD"
    with pytest.raises(ChangedError), store.open_unchanged("a", listed[0].stamp) as file:
        s3.objects["a"] = b"DCBA"
        file.read()
    s3.objects["a"] = b"ABCD"
    assert read(store, listed, [span]) == ([b"ABCD" if span[1] == WHOLE else b"BC"], {})


def test_an_upload_that_times_out_gets_more_time(s3, monkeypatch, caplog):
    monkeypatch.setattr(remote, "_UPLOAD_SECONDS", (0.05, 60))
    monkeypatch.setitem(remote.RETRIES, "retry_timeout", timedelta(seconds=0.04))
    s3.before_answer = lambda request: request.method == "PUT" and threading.Event().wait(0.5)
    store = open_store("s3://b")
    store.write("a", b"A")
    store.write("b", b"B")
    assert s3.objects == {"a": b"A", "b": b"B"} and caplog.text.count("timed out") == 1


def test_an_error_that_only_mentions_a_timeout_is_not_retried(s3):
    s3.refusals["Timeout"] = ["InvalidAccessKeyId"]
    with pytest.raises(augpipe.AugpipeError, match="InvalidAccessKeyId"):
        open_store("s3://b").write("Timeout", b"A")
    assert [request.method for request in s3.requests].count("PUT") == 1


@pytest.mark.parametrize("root", ["s3://b", "gs://b", "{}/b"])
def test_a_store_that_was_in_use_works_after_forks(gcs, root):
    gcs.objects |= {"a": b"ABCD", "b": b"EFGH"}
    store, listed = find(f"{root.format(gcs.url)}/{{a,b}}")

    def use(forks):
        assert read(store, listed, [("a", WHOLE, 4), ("b", 1, 2)]) == ([b"ABCD", b"FG"], {})
        assert store.entry("missing") is None
        if forks:
            child = multiprocessing.get_context("fork").Process(target=use, args=(forks - 1,))
            child.start()
            child.join(30 * forks)
            child.kill()
            assert child.exitcode == 0 and store.read("a") == b"ABCD"

    use(2)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot read https://h/a.csv?X-Amz-Signature=a/b&c=d: gone.", "Cannot read https://h/a.csv: gone."),
        ("(https://h/a?token) and 'a.csv?sig=1'.", "(https://h/a) and 'a.csv'."),
        ("https://me:p@ss@h:8443/a", "https://h:8443/a"),
        ("s3://KEY:SEC/RET@bucket/a", "s3://bucket/a"),
        ("https://token@h/a", "https://h/a"),
        ("http://h:8000/icon@2x.png", None),
        ("s3://b/shard-??.tar. Did you mean that?", None),
    ],
)
def test_credentials_are_cut_from_text(text, shown):
    assert redact(text) == (shown or text)


@pytest.mark.parametrize("refused", [False, True])
def test_signed_labels_reach_no_message_or_output(s3, tmp_path, caplog, refused):
    caplog.set_level("INFO", "augpipe")
    source = write_tree(tmp_path / "in", {f"{n}.jpg": encoded(picture(n)) for n in range(2)})
    s3.objects["labels.csv"] = b"file,label\n0.jpg,ant\n1.jpg,bee\n"
    s3.refusals = {"labels.csv": ["AccessDenied"]} if refused else {}
    try:
        told = augpipe.materialize(source, tmp_path / "out", labels=f"{s3.url}/b/labels.csv?sig=a/hunter", copies=1)
    except augpipe.AugpipeError as error:
        told = error
    assert isinstance(told, augpipe.AugpipeError) == refused
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter" not in f"{told} {caplog.text}" and b"hunter" not in written
