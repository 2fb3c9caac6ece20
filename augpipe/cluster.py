"""Connecting to Ray."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from augpipe.errors import AugpipeError, needs_extra


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module: the caller's own session if it has one, else the cluster at `address` or a new one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with needs_extra("ray"):
        import ray
    ours = not ray.is_initialized()
    if ours:
        address = address or os.environ.get("RAY_ADDRESS")
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **_settings(address))
        except ConnectionError as error:
            raise AugpipeError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        yield ray
    except ray.exceptions.RayTaskError as error:
        raise (error.cause if isinstance(error.cause, AugpipeError | OSError) else error) from None
    except ray.exceptions.RayActorError as error:
        raise AugpipeError(f"A Ray worker keeps failing: {error}") from None
    finally:
        if ours:
            ray.shutdown()


def _settings(address: str | None) -> dict[str, Any]:
    # A Ray of our own listens on loopback alone: anyone who reaches its ports can run code.
    return {} if address else {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
