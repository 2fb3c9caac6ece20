"""Policy search and evaluation: the only package that trains models."""

from augpipe.errors import needs_extra

with needs_extra("search"):
    import torch  # noqa: F401
