"""Search an augmentation policy, apply it with DALI, write WebDataset shards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from augpipe.errors import AugpipeError, UsageError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from augpipe.augmenter.transform import Transform
    from augpipe.dali.operators import augment, sample_pairing
    from augpipe.job.materialize import materialize
    from augpipe.loading.loader import Loader, stream
    from augpipe.loading.pytorch import TorchDataset as TorchDataset
    from augpipe.loading.pytorch import TorchMapDataset as TorchMapDataset
    from augpipe.policy import Policy, Schedule, Step
    from augpipe.report.preview import preview
    from augpipe.report.summary import inspect
    from augpipe.search.api import score_policies as score_policies
    from augpipe.search.api import search_policy as search_policy
    from augpipe.search.evaluate import evaluate as evaluate
    from augpipe.shards.verify import verify

# Imported on first use: DALI, Numba and torch each take longer than `augpipe --help` may.
_HOMES = {
    "Loader": "loading.loader",
    "Policy": "policy",
    "Schedule": "policy",
    "Step": "policy",
    "TorchDataset": "loading.pytorch",
    "TorchMapDataset": "loading.pytorch",
    "Transform": "augmenter.transform",
    "augment": "dali.operators",
    "evaluate": "search.evaluate",
    "inspect": "report.summary",
    "materialize": "job.materialize",
    "preview": "report.preview",
    "sample_pairing": "dali.operators",
    "score_policies": "search.api",
    "search_policy": "search.api",
    "stream": "loading.loader",
    "verify": "shards.verify",
}

# Without the names that need torch, so that `from augpipe import *` works in any install.
__all__ = [
    "AugpipeError",
    "Loader",
    "Policy",
    "Schedule",
    "Step",
    "Transform",
    "UsageError",
    "augment",
    "inspect",
    "materialize",
    "preview",
    "sample_pairing",
    "stream",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'augpipe' has no attribute {name!r}")
    return getattr(import_module(f"augpipe.{_HOMES[name]}"), name)
