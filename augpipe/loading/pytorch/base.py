"""What the two PyTorch datasets share."""

from typing import Any

import torch
from torch.utils.data import get_worker_info

from augpipe.errors import UsageError
from augpipe.loading.pytorch import callers
from augpipe.loading.pytorch.passes import Passes
from augpipe.loading.pytorch.sharing import SharedBuffer
from augpipe.loading.reader import Batch, Reader
from augpipe.options.stream import SampleOptions
from augpipe.sources import Source


class EpochDataset:
    """A dataset that gives another copy of its samples in each epoch."""

    def __init__(self, source: Source, options: SampleOptions) -> None:
        self._reader, self._passes = Reader(source, options), Passes()
        self.classes: list[str] = self._reader.feed.classes

    def _set_epoch(self, epoch: int, start: int) -> None:
        if progress := callers.accelerate_progress():  # it passes on its own count before each pass
            self._passes.follow(progress)
        else:
            self._passes.set_epoch(epoch, start)
            self._passes.set_by_user = True

    def _start(self) -> tuple[int, int]:
        """Starts this process's threads. Gives its place among the DataLoader's workers and their number, or zeros."""
        if not (worker := get_worker_info()):
            self._reader.start()
            return 0, 0
        if self._reader.options.device not in ("cpu", "auto"):
            raise UsageError("GPU decoding runs in the training process: use num_workers=0.")
        self._reader.start(worker.num_workers, "cpu", SharedBuffer)
        return worker.id, worker.num_workers


def as_tensors(batch: Batch) -> tuple[Any, ...]:
    images, labels, *details = batch
    details = [known | {"partner_labels": torch.from_dlpack(known["partner_labels"])} for known in details]
    return torch.from_dlpack(images), torch.from_dlpack(labels), *details
