"""Connecting to Ray."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from augpipe.errors import AugpipeError, needs_extra


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The `ray` module: the caller's own session if it has one, else the cluster at `address` or a new one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    address = address or os.environ.get("RAY_ADDRESS")
    if not address and "ray" not in sys.modules:
        # Despite its name, this keeps a Ray of our own on loopback. Whoever reaches its ports can run code.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needs_extra("ray"):
        import ray
    ours = not ray.is_initialized()
    if ours:
        settings = {} if address else {"include_dashboard": False}
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **settings)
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
