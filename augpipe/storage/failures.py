"""obstore's exceptions, as ours."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from augpipe.addresses import redact
from augpipe.errors import AugpipeError
from augpipe.storage.runtime import obstore

# With these codes, a refusal is of one object. Others are of the credentials, and would refuse every object.
_OBJECT_REFUSALS = {
    "AccessDenied": "permission denied",
    "AuthorizationPermissionMismatch": "permission denied",
    "InvalidObjectState": "it is archived",
    "BlobArchived": "it is archived",
}


class ForbiddenError(AugpipeError, PermissionError):
    """One object cannot be had, though others may be."""


class RequestTimeoutError(AugpipeError):
    """A request ran out of time."""


@contextmanager
def plain_errors(address: str) -> Iterator[None]:
    """obstore's messages quote whole requests, signatures included; so do their chained tracebacks."""
    exceptions = obstore().exceptions
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", address) from None
    except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
        raise FileExistsError(address) from None
    except exceptions.BaseError as error:
        text = str(error)
        code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
        if code in _OBJECT_REFUSALS and "has expired" not in text:
            raise ForbiddenError(errno.EACCES, _OBJECT_REFUSALS[code], address) from None
        cause = redact(re.split(r"\n\nDebug source|<", text)[0]).rstrip(": \ufeff")
        kind = RequestTimeoutError if re.search(r"kind: Timeout,|<Code>RequestTimeout<", text) else AugpipeError
        expired = ", expired" if "has expired" in text else ""
        raise kind(f"{address}: {cause}{f' ({code}{expired})' if code else ''}") from None
