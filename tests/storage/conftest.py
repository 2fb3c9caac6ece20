import os

import pytest
from storage.mock_s3 import running


@pytest.fixture(autouse=True)
def _no_real_account(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture
def s3(monkeypatch):
    """The bucket s3://b."""
    with running() as server:
        for name, value in {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield server
