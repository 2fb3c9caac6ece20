"""Every input layout, as one index of samples."""

from augpipe.sources.dataset import Dataset, Labelling, Source, open_dataset, temporary_dataset
from augpipe.sources.index import UNLABELLED, Index, Reject

__all__ = ["UNLABELLED", "Dataset", "Index", "Labelling", "Reject", "Source", "open_dataset", "temporary_dataset"]
