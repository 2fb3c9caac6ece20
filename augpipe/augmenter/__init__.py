"""The one place where crops, a policy and pairing are drawn and applied."""

from augpipe.augmenter.augmenter import Augmenter
from augpipe.augmenter.params import Params
from augpipe.augmenter.table import PolicyTable

__all__ = ["Augmenter", "Params", "PolicyTable"]
