"""Changing a dataset that is in a bucket, where there are no renames, locks or folders."""

import os

import numpy as np
import pytest
from helpers import numbered_arrays, numbers_in
from storage.mock_s3 import running

import augpipe
from augpipe.storage import open_store

OUT = "s3://b/out"


@pytest.fixture(autouse=True)
def _bucket(monkeypatch):
    with running() as server:
        settings = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}
        settings |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield


def holds(copies, count):
    tars = [entry for entry in open_store(OUT).walk() if entry.name.endswith(".tar")]
    seen = [n for images, _ in augpipe.stream(OUT, copies - 1, device="cpu") for n in numbers_in(images)]
    return augpipe.verify(OUT, decode=True).ok and len(tars) == copies and sorted(seen) == list(range(count))


def test_a_writer_and_a_job_overwrite_each_other_and_the_job_grows(tmp_path):
    source = numbered_arrays(tmp_path / "a.npz", 7)

    def write():
        with augpipe.ShardWriter(OUT, overwrite=True) as writer:
            writer.write(np.load(source)["images"][:5], [0] * 5)

    write()
    assert holds(1, 5)
    augpipe.materialize(source, OUT, policy=None, copies=1, overwrite=True)
    assert holds(1, 7)
    assert augpipe.materialize(source, OUT, policy=None, copies=3).images == 14 and holds(3, 7)
    write()
    assert holds(1, 5)
