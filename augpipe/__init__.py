"""Search an augmentation policy, apply it with DALI, write WebDataset shards.

    policy = augpipe.search_policy("photos", "policy.json")     # find a policy for your images
    transform = augpipe.Transform(policy)                        # use it in your own data loader,
    augpipe.materialize("photos", "shards", policy=policy)       # or store augmented copies
    for images, labels in augpipe.stream("shards", epoch=0): ... # and read them back

`search_policy`, `score_policies`, `evaluate`, `TorchDataset` and `TorchMapDataset` need torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from augpipe.errors import AugpipeError, UsageError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from augpipe.augmenter.transform import Transform
    from augpipe.dali.operators import augment, sample_pairing
    from augpipe.job.materialize import materialize
    from augpipe.loading.loader import Loader, stream
    from augpipe.loading.pytorch import TorchDataset, TorchMapDataset
    from augpipe.policy import Policy, Schedule, Step
    from augpipe.report.preview import preview
    from augpipe.report.summary import inspect
    from augpipe.search.api import score_policies, search_policy
    from augpipe.search.evaluate import evaluate
    from augpipe.shards.verify import verify
    from augpipe.shards.writer import ShardWriter

# Imported on first use: DALI, Numba and torch each take longer than `augpipe --help` may.
_HOMES = {
    "Loader": "loading.loader",
    "Policy": "policy",
    "Schedule": "policy",
    "ShardWriter": "shards.writer",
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

__all__ = [
    "AugpipeError",
    "Loader",
    "Policy",
    "Schedule",
    "ShardWriter",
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
if TYPE_CHECKING or find_spec("torch"):  # so that `help` and `from augpipe import *` work in any install
    __all__ += ["TorchDataset", "TorchMapDataset", "evaluate", "score_policies", "search_policy"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'augpipe' has no attribute {name!r}")
    return getattr(import_module(f"augpipe.{_HOMES[name]}"), name)
