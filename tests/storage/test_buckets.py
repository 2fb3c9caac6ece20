"""Against SeaweedFS on loopback, through a proxy that counts requests and spoils some."""

import http.client
import json
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from helpers import AUGPIPE, cli, encoded, fingerprint, picture, tar_bytes, wait_for, write_tree

import augpipe
from augpipe.storage import open_store

KEY, SECRET = "dummy-key", "dummy-secret"


class Proxy(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream, self.requests, self.spoiled, self.every = upstream, [], [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, address):
        """Killed clients hang up."""


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        if proxy.every and len(proxy.requests) % proxy.every == 0:
            proxy.spoiled.append(self.command)
            if len(proxy.spoiled) % 2 or self.command != "GET":
                self.send_error(503, "SlowDown")
            return  # otherwise the connection just closes
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        data = answer.read()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
        upstream.close()

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    def log_message(self, *args):
        pass


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def s3_client(url):
    import boto3

    return boto3.client(
        "s3", endpoint_url=url, aws_access_key_id=KEY, aws_secret_access_key=SECRET, region_name="us-east-1"
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names))))
    flags = f"""-ip=127.0.0.1 -dir={folder} -s3 -s3.config=s3.json -s3.port.iceberg=0 -master.telemetry=false
        -master.volumeSizeLimitMB=256 -volume.max=50 -volume.minFreeSpace=100MiB"""
    command = ["weed", "server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        client = s3_client(f"http://127.0.0.1:{ports['s3.port']}")

        def ready():
            with suppress(Exception):
                client.create_bucket(Bucket="data")
            with suppress(Exception):
                return client.put_object(Bucket="data", Key="ready", Body=bytes(5000))

        wait_for(ready)
        yield ports["s3.port"], client
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def proxy(server, monkeypatch):
    with Proxy(server[0]) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        settings = {
            "ENDPOINT_URL": proxy.url,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "REGION": "us-east-1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield proxy
        proxy.shutdown()


def upload(server, folder, files):
    for name, data in files.items():
        server[1].put_object(Bucket="data", Key=f"{folder}/{name}", Body=data)


def keys(server, folder):
    pages = server[1].get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=f"{folder}/")
    return [item["Key"] for page in pages for item in page.get("Contents", [])]


def download(server, folder, into):
    files = {
        key.removeprefix(f"{folder}/"): server[1].get_object(Bucket="data", Key=key)["Body"].read()
        for key in keys(server, folder)
    }
    return write_tree(into, files)


def shards_of(count, each, side):
    images = [encoded(picture(n, side, side), "PNG") for n in range(16)]
    samples = [[(f"{n}.png", images[n % 16]), (f"{n}.cls", str(n // each))] for n in range(count * each)]
    return {
        f"{k}.tar": tar_bytes([member for sample in samples[k * each : (k + 1) * each] for member in sample])
        for k in range(count)
    }


def test_bucket_to_bucket_killed_and_throttled_equals_a_local_job(server, proxy, tmp_path):
    files = {f"{'abc'[n % 3]}/{n} +%é.jpg": encoded(picture(n, 20, 24)) for n in range(1100)}  # two pages of a listing
    upload(server, "pets", files)
    flags = ["--copies", "2", "--pairing", "0.5", "--size", "16", "--shards", "10"]
    cli("materialize", write_tree(tmp_path / "pets", files), tmp_path / "local", *flags)

    proxy.every = 23
    job = subprocess.Popen(
        [*AUGPIPE, "materialize", "s3://data/pets", "s3://data/out", *flags], stderr=subprocess.DEVNULL
    )
    wait_for(lambda: len(keys(server, "out/.augpipe/receipts")) >= 2)
    job.kill()
    job.wait()
    assert augpipe.inspect("s3://data/out")["missing"]
    resumed = cli("materialize", "s3://data/pets", "s3://data/out", *flags, "--json")
    assert 0 < json.loads(resumed.stdout)["images"] < 2200 and {"GET", "PUT"} <= set(proxy.spoiled)
    copy = download(server, "out", tmp_path / "copy")
    assert fingerprint(copy) == fingerprint(tmp_path / "local")
    assert not any(SECRET.encode() in path.read_bytes() for path in copy.rglob("*") if path.is_file())

    assert augpipe.verify("s3://data/out", decode=True).ok
    proxy.every, proxy.requests = 0, []
    assert sum(len(labels) for _, labels in augpipe.stream("s3://data/out", epochs=5, batch_size=64)) == 1100
    assert len(proxy.requests) < 50


def test_shuffling_remote_shards_takes_few_requests(server, proxy, tmp_path):
    upload(server, "wds", files := shards_of(3, 400, 64))
    options = {"copies": 1, "shards": 1, "size": 96, "format": "png", "policy": None}
    augpipe.materialize(write_tree(tmp_path / "wds", files), tmp_path / "local", **options)
    augpipe.materialize("s3://data/wds/{0..2}.tar", "s3://data/shuffled", **options)
    assert sum(path.startswith("/data/wds/") for _, path in proxy.requests) < 25
    assert any("partNumber" in path for _, path in proxy.requests)
    assert fingerprint(download(server, "shuffled", tmp_path / "copy")) == fingerprint(tmp_path / "local")


def test_a_source_larger_than_the_cache_is_read_in_runs(server, proxy, tmp_path, monkeypatch):
    block = 64 << 10
    monkeypatch.setattr("augpipe.storage.blocks.BLOCK", block)
    monkeypatch.setattr("augpipe.storage.remote.BLOCK", block)
    monkeypatch.setattr("augpipe.job.spec._RUN_BYTES", 4 * block)
    monkeypatch.setenv("AUGPIPE_CACHE_GB", "0.003")
    upload(server, "large", files := shards_of(4, 500, 40))
    augpipe.materialize("s3://data/large/*.tar", tmp_path, copies=1, shards=16, size=8)
    blocks = sum(map(len, files.values())) // block
    # Indexing, checksums and rendering each pass over it once. A full shuffle would take about a request a sample.
    assert sum(path.startswith("/data/large/") for _, path in proxy.requests) < 4 * blocks < 1000
    batches = [labels for _, labels in augpipe.stream(tmp_path, shuffle=False, batch_size=125)]
    assert np.bincount(np.concatenate(batches)).tolist() == [500] * 4
    assert np.mean([len(set(labels)) for labels in batches]) > 1.5


def test_signed_urls_work_and_never_reach_a_file_or_a_message(server, proxy, tmp_path):
    upload(server, "signed", shards_of(2, 10, 16))
    sign = s3_client(proxy.url).generate_presigned_url
    urls = [sign("get_object", {"Bucket": "data", "Key": f"signed/{n}.tar"}) for n in range(2)]
    done = cli("materialize", *urls, tmp_path / "out", "--copies", "1")
    assert "20 samples" in done.stdout
    failed = cli("materialize", urls[0].replace("0.tar", "1.tar"), tmp_path / "other", status=1)
    written = "".join(path.read_text(errors="replace") for path in tmp_path.rglob("*") if path.is_file())
    for text in done.stdout, done.stderr, failed.stderr, written:
        assert "Signature=" not in text and KEY not in text


def test_a_claim_cannot_be_made_twice(server, proxy):
    store = open_store("s3://data/claims")
    store.write("a", b"first", replace=False)
    with pytest.raises(FileExistsError):
        store.write("a", b"second", replace=False)
    assert store.read("a") == b"first"


@pytest.mark.parametrize("remote", [False, True])
def test_a_file_is_moved_out_of_a_folder(server, proxy, tmp_path, remote):
    store = open_store("s3://data/moves" if remote else tmp_path)
    with (inner := store.inside("next")).writing():
        inner.write("a #1", large := bytes(range(256)) * 40_000)  # in parts
    store.move("next/a #1", "tables/a")
    [listed] = store.walk("tables")
    with store.open_unchanged("tables/a", listed.stamp) as file:
        assert file.read() == large and not inner.entry("a #1")
    with pytest.raises(FileNotFoundError):
        store.move("next/a #1", "b")
