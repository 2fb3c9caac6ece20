"""Trusting a GPU: the check before a job, the spot checks during it, and `augpipe doctor`."""

from augpipe.gpu.choice import choose_backend
from augpipe.gpu.spot_check import SpotCheck

__all__ = ["SpotCheck", "choose_backend"]
