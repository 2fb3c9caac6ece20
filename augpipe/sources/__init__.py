"""Every input layout, as one index of samples."""

from augpipe.sources.dataset import (
    Dataset,
    ReadOptions,
    Source,
    find_source,
    in_memory,
    open_dataset,
    temporary_dataset,
)
from augpipe.sources.index import UNLABELLED, Index, Reject

__all__ = [
    "UNLABELLED",
    "Dataset",
    "Index",
    "ReadOptions",
    "Reject",
    "Source",
    "find_source",
    "in_memory",
    "open_dataset",
    "temporary_dataset",
]
