"""The map-style dataset, of single samples."""

import math
from collections.abc import Sequence, Sized
from typing import Any, Unpack

import numpy as np
from torch.utils.data import Dataset

from augpipe.errors import UsageError
from augpipe.loading.feeds import Phase
from augpipe.loading.pytorch import callers
from augpipe.loading.pytorch.base import EpochDataset, as_tensors
from augpipe.loading.pytorch.sharing import as_rows
from augpipe.options.keywords import TorchMapKeywords
from augpipe.options.signatures import takes
from augpipe.options.stream import BatchOptions, TorchMapOptions
from augpipe.sources import Source


@takes(TorchMapOptions)
class TorchMapDataset(EpochDataset, Dataset[dict[str, Any]]):
    """Single samples, as `{"pixel_values": image, "labels": label}`, for a DataLoader to shuffle, shard and batch.

    It is what Accelerate and the Hugging Face Trainer expect. Images are float32 CHW from 0 to 1, unless the options
    say otherwise. A DataLoader fetches each batch in one call, and each of its passes is the next epoch.
    """

    def __init__(self, source: Source, **options: Unpack[TorchMapKeywords]) -> None:
        if names := sorted(options.keys() & BatchOptions.model_fields.keys() - TorchMapOptions.model_fields.keys()):
            raise UsageError(f"{', '.join(names)}: with TorchMapDataset, that is for the DataLoader or the trainer.")
        self.options = TorchMapOptions.parse(options)
        if self.options.schedule.unit == "images":
            raise UsageError("TorchMapDataset cannot tell how far an epoch has got: count the schedule in epochs.")
        super().__init__(source, self.options)
        self._rank_samples = self._reader.samples
        self._checked: Phase | None = None

    def set_epoch(self, epoch: int) -> None:
        """Says which epoch the next pass is."""
        self._set_epoch(epoch, 0)

    def __len__(self) -> int:
        # A sampler asks as it begins a pass, in the main process and before any sample is fetched.
        if (sampler := callers.starting_sampler()) is not None:
            self._begin_pass(sampler)
        return self._reader.samples

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        samples, total = np.asarray(indices, np.int64), self._reader.samples
        if ((samples < -total) | (samples >= total)).any():
            raise IndexError(f"The dataset has {total:,} samples.")
        if not len(samples):
            return []
        if callers.find("_MapDatasetFetcher.fetch"):
            self._note_fetch(len(samples))
        phase = self._reader.phases(int(self._passes.row["epoch"]), [0], total)[0]
        if phase != self._checked:
            self._reader.feed.check(phase)
            self._checked = phase
        _, workers = self._start()
        images, labels, *details = as_tensors(self._reader.request(samples % total, phase, urgent=True).result())
        columns = {
            "pixel_values": as_rows(images) if workers else images,
            "labels": labels,
            **(details[0] if details else {}),
        }
        return [dict(zip(columns, row)) for row in zip(*columns.values())]

    def _begin_pass(self, sampler: Any) -> None:
        accelerate = callers.accelerate_progress()
        if accelerate:  # it counts whole passes itself, and reads a batch ahead
            self._passes.end_fetching(math.inf, ahead=1)
        else:
            self._passes.end_fetching(self._rank_samples)
        self._rank_samples = len(sampler) if isinstance(sampler, Sized) else self._reader.samples
        if loop := callers.lightning_loop():
            self._passes.follow_lightning(loop)
        elif accelerate:
            self._passes.follow(accelerate)
        elif epoch := getattr(sampler, "epoch", 0):  # a DistributedSampler's, if anyone sets it
            self._passes.follow(callers.Progress(id(sampler), epoch))

    def _note_fetch(self, samples: int) -> None:
        if not self._passes.row["version"] and self.options.training and self.options.stored_copy is None:
            raise UsageError(
                "With this sampler, or inside another dataset, TorchMapDataset cannot tell when an epoch begins, and "
                "would give the same copy for ever. Call its set_epoch(epoch) before each epoch."
            )
        self._passes.note_fetch(samples)
