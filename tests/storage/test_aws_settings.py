"""Requests go where boto3 would send them, signed as it would sign them."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from helpers import wait_for
from storage.mock_s3 import running

from augpipe import AugpipeError
from augpipe.storage import open_store


@pytest.fixture
def profile(s3, tmp_path, monkeypatch):
    """Writes the profile in use, which alone says where the bucket is. The default one leads to another server."""
    s3.objects["a"] = b"A"
    for name in "ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY":
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    with running() as other:
        # Were the profile's endpoint dropped, requests would reach this server and not Amazon.
        monkeypatch.setenv("HTTPS_PROXY", other.url)
        start = f"[default]\nendpoint_url = {other.url}\n[profile work]\nendpoint_url = {s3.url}\n"
        yield lambda text: (tmp_path / "config").write_text(start + text)
        assert not other.requests


KEYS = "aws_access_key_id = work-key\naws_secret_access_key = dummy\n"


@pytest.mark.parametrize(
    ("variables", "key_id", "region"),
    [
        ({}, "work-key", "eu-north-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-3"}, "work-key", "eu-west-3"),
        ({"AWS_DEFAULT_REGION": "eu-west-3", "AWS_REGION": "sa-east-1"}, "work-key", "sa-east-1"),
        ({"AWS_ACCESS_KEY_ID": "own-key", "AWS_SECRET_ACCESS_KEY": "dummy"}, "own-key", "eu-north-1"),
        ({"AWS_SKIP_SIGNATURE": "true"}, None, None),
    ],
)
def test_a_profile_gives_what_variables_do_not(s3, profile, monkeypatch, variables, key_id, region):
    profile(f"{KEYS}region = eu-north-1")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    store = open_store("s3://b")
    assert store.read("a") == b"A" and [entry.name for entry in store.walk()] == ["a"]
    assert {(request.key_id, request.region) for request in s3.requests} == {(key_id, region)}


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"])
def test_a_variable_outweighs_the_profile_s_endpoint(s3, profile, monkeypatch, variable):
    profile(KEYS)
    with running() as chosen:
        chosen.objects["a"] = b"chosen"
        monkeypatch.setenv(variable, chosen.url)
        assert open_store("s3://b").read("a") == b"chosen"
        assert chosen.requests[-1].path == "/b/a" and not s3.requests


def test_a_bucket_in_another_region_is_followed(s3, profile):
    profile(f"{KEYS}region = eu-north-1")
    s3.region = "ap-south-1"
    assert open_store("s3://b").read("a") == b"A"


def test_expiring_credentials_are_renewed(s3, profile, tmp_path):
    def issue(key_id):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": "dummy", "SessionToken": "t"}
        (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": expiry}))

    profile(f"credential_process = cat {tmp_path / 'keys'}")
    issue("first")
    (store := open_store("s3://b")).read("a")
    assert s3.requests[-1].key_id == "first"
    issue("second")
    wait_for(lambda: time.sleep(0.1) or (store.read("a") and s3.requests[-1].key_id == "second"), 30)
    (tmp_path / "keys").unlink()
    with pytest.raises(AugpipeError, match="s3://b"):
        wait_for(lambda: time.sleep(0.1) or not store.read("a"), 30)


def test_missing_credentials_and_profiles_are_named(profile, monkeypatch):
    profile("")
    with pytest.raises(AugpipeError, match="no AWS credentials"):
        open_store("s3://b").read("a")
    monkeypatch.setenv("AWS_PROFILE", "wrok")
    with pytest.raises(AugpipeError, match="wrok"):
        open_store("s3://b").read("a")
