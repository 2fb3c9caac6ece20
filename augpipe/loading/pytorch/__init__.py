"""Datasets for PyTorch, and for the trainers built on it."""

from augpipe.loading.pytorch.batches import TorchDataset
from augpipe.loading.pytorch.samples import TorchMapDataset

__all__ = ["TorchDataset", "TorchMapDataset"]
