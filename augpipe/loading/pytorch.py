"""The PyTorch adapter."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from augpipe.errors import UsageError
from augpipe.loading.loader import Loader
from augpipe.sources import Source


class TorchDataset(IterableDataset[tuple[Tensor, Tensor]]):
    """Yields whole batches: iterate it directly, or through `DataLoader(dataset, batch_size=None)`.

    Takes `Loader`'s options; the rank and world size default to torch.distributed's. Ranks always get
    equally many batches. Pass the DataLoader's `num_workers` here too if its workers must as well.
    """

    def __init__(self, source: Source, **options: Any) -> None:
        if distributed.is_available() and distributed.is_initialized():
            options = {"rank": distributed.get_rank(), "world_size": distributed.get_world_size(), **options}
        self._loader = Loader(source, **options | {"num_workers": options.get("num_workers") or 1})
        self.classes = self._loader.classes
        self._place = torch.zeros(2, dtype=torch.int64).share_memory_()  # so that persistent workers see it change

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Call before every epoch. `start` skips that many of this rank's batches, to resume."""
        self._place[0], self._place[1] = epoch, start

    def __len__(self) -> int:
        return max(0, self._loader.rank_batches - int(self._place[1]))

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        info, (epoch, start) = get_worker_info(), self._place.tolist()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if info and self._loader.options.device != "cpu":
            raise UsageError("GPU decoding runs in the training process: use num_workers=0.")
        # A DataLoader asks its workers in turn, so the batches come in one order however many there are.
        for images, labels in self._loader.batches(
            epoch, range(start + worker, self._loader.rank_batches, workers), workers
        ):
            yield torch.from_dlpack(images), torch.from_dlpack(labels)
