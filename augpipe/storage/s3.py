"""Buckets of S3, and of services that speak its protocol.

boto3 decides the endpoint, the region and the credentials, so that augpipe goes where the user's other tools go. It
also takes over a listing that obstore gives up at one odd key. obstore does the rest, faster and without the GIL.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from augpipe.addresses import redact
from augpipe.errors import AugpipeError, needs_extra
from augpipe.storage.bucket import Bucket
from augpipe.storage.remote import RETRIES
from augpipe.storage.runtime import obstore

with needs_extra("cloud"):
    import boto3
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError


class _Route(NamedTuple):
    """How boto3 reaches one bucket."""

    client: Any
    url: str  # the bucket's own, whether its name is in the host or in the path
    region: str
    credentials: Any  # None if requests are not signed
    ca_bundle: str | None


class S3Bucket(Bucket):
    """A bucket that is reached as boto3 would reach it."""

    def _route(self) -> _Route:
        with self._connecting:
            if _Route not in self._clients:
                with self._boto_errors():
                    self._clients[_Route] = _find_route(self._bucket)
            return self._clients[_Route]

    def _connect(self, options: dict[str, Any]) -> Any:
        route = self._route()
        options = options | {"allow_http": route.url.startswith("http://")}
        if route.ca_bundle:
            options["root_certificate"] = Path(route.ca_bundle).read_bytes()
        return obstore().store.S3Store(
            self._bucket,
            endpoint=route.url,
            aws_endpoint_url_s3=route.url,  # or else the environment's would win
            virtual_hosted_style_request=True,  # so that obstore adds nothing to that URL
            region=route.region,
            skip_signature=not route.credentials,
            credential_provider=_Credentials(route.credentials) if route.credentials else None,
            client_options=options,
            retry_config=RETRIES,
        )

    def _copy(self, key: str, new_key: str) -> None:
        """boto3 copies in parts, and so past the 5 GB that one request may copy."""
        with self._boto_errors():
            try:
                self._route().client.copy({"Bucket": self._bucket, "Key": key}, self._bucket, new_key)
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                    raise FileNotFoundError(key) from None
                raise

    def _list(self, prefix: str) -> Iterable[Any]:
        if prefix:  # at the root, obstore would silently drop a key's leading slash
            with suppress(obstore().exceptions.BaseError, PermissionError):
                return self._list_plain_keys(prefix)
        return self._list_any_keys(prefix)

    def _list_any_keys(self, prefix: str) -> Iterator[Any]:
        with self._boto_errors():
            payer = {"RequestPayer": "requester"} if _is_on("AWS_REQUEST_PAYER") else {}
            lister = self._route().client.get_paginator("list_objects_v2")
            pages = lister.paginate(Bucket=self._bucket, Prefix=prefix, **payer)
            for item in (item for page in pages for item in page.get("Contents", ())):
                if not item["Key"].endswith("/"):  # a console's mark for a folder
                    yield {"path": item["Key"], "size": item["Size"], "e_tag": item["ETag"]}

    @contextmanager
    def _boto_errors(self) -> Iterator[None]:
        try:
            yield
        except NoCredentialsError:
            raise AugpipeError(
                f"{self.location}: no AWS credentials were found. For a public bucket, set AWS_SKIP_SIGNATURE=true."
            ) from None
        except (BotoCoreError, ClientError, ValueError) as error:
            raise AugpipeError(f"{self.location}: {redact(str(error))}") from None


class _Credentials:
    """Gives obstore boto3's current keys. boto3 renews them before they expire, so obstore must not keep them."""

    refresh_threshold = timedelta(0)

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials

    def __call__(self) -> dict[str, Any]:
        keys = self._credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + timedelta(seconds=1),
        }


def _find_route(bucket: str) -> _Route:
    """By watching where a request for the bucket ends up, after any redirection to its region."""
    core = botocore.session.get_session()
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)  # most of a listing's time
    # The variables read here are those that obstore knows and boto3 does not.
    region, endpoint = os.environ.get("AWS_REGION") or None, os.environ.get("AWS_ENDPOINT") or None
    signed = not _is_on("AWS_SKIP_SIGNATURE")
    verify, proxy = False if _is_on("AWS_ALLOW_INVALID_CERTIFICATES") else None, os.environ.get("AWS_PROXY_URL")
    session = boto3.Session(botocore_session=core, region_name=region)
    if "AWS_ENDPOINT_URL" in os.environ or "AWS_ENDPOINT_URL_S3" in os.environ:
        endpoint = None
    config = Config(
        signature_version=None if signed else botocore.UNSIGNED,
        proxies={"http": proxy, "https": proxy} if proxy else None,
        retries={"mode": "standard", "total_max_attempts": 8},
    )
    client, sent = session.client("s3", endpoint_url=endpoint, verify=verify, config=config), []
    client.meta.events.register("before-send.s3.HeadBucket", lambda request, **_: sent.append(request.url))
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:  # one may be allowed a prefix alone
        if error.operation_name != "HeadBucket":
            raise
        answer = error.response
    return _Route(
        client,
        sent[-1].rstrip("/"),
        answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name,
        session.get_credentials() if signed else None,
        core.get_config_variable("ca_bundle"),
    )


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on", "y")
