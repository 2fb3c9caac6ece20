"""Every input layout, as one index of samples."""

from augpipe.sources.dataset import Dataset, Source, find_source, open_dataset, temporary_dataset
from augpipe.sources.index import UNLABELLED, Index, Reject
from augpipe.sources.listing.memory import in_memory
from augpipe.sources.request import ReadOptions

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
