"""The iterable dataset, of whole batches."""

from collections.abc import Iterator
from typing import Unpack

from torch.utils.data import IterableDataset

from augpipe.errors import UsageError
from augpipe.loading.epochs import RankShare
from augpipe.loading.pytorch import callers
from augpipe.loading.pytorch.base import EpochDataset, as_tensors
from augpipe.loading.pytorch.sharing import WorkerBatch
from augpipe.loading.reader import Batch
from augpipe.options.keywords import TorchKeywords
from augpipe.options.signatures import takes
from augpipe.options.stream import TorchOptions
from augpipe.sources import Source


@takes(TorchOptions)
class TorchDataset(EpochDataset, IterableDataset[Batch]):
    """Yields this rank's batches of tensors: iterate it directly, or through `DataLoader(dataset, batch_size=None)`.

    Each pass is the next epoch; a peek at a batch or two is not one. The rank is torch.distributed's when the pass
    starts, and all ranks get equally many batches. It suits plain loops and Lightning. For Accelerate and the Hugging
    Face Trainer, which batch and shard by themselves, use `TorchMapDataset`.
    """

    def __init__(self, source: Source, **options: Unpack[TorchKeywords]) -> None:
        self.options = TorchOptions.parse(options)
        super().__init__(source, self.options)
        self._share()

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Says which epoch the next pass is. `start` skips that many of this rank's batches, to resume."""
        self._refuse_a_second_sharding()
        self._set_epoch(epoch, start)

    def __len__(self) -> int:
        # Lightning asks just before it starts its first pass, which workers would begin without this process.
        if loop := callers.lightning_loop(before_first_pass=True):
            self._passes.follow_lightning(loop)
        # Lightning subtracts what a resumed epoch has had by itself.
        return max(0, len(self._share()) - int(self._passes.row["start"]) * self._passes.set_by_user)

    def __iter__(self) -> Iterator[Batch]:
        fetcher = callers.find("_IterableDatasetFetcher.__init__")
        if fetcher and fetcher.dataset is self and fetcher.auto_collation:
            raise UsageError(
                "TorchDataset yields whole batches, so its DataLoader needs batch_size=None. "
                "For a trainer that makes its own batches, use augpipe.TorchMapDataset."
            )
        return self._pass(self._passes.identify())

    def _pass(self, identity: int) -> Iterator[Batch]:
        self._refuse_a_second_sharding()
        (worker, workers), share, passes = self._start(), self._share(), self._passes
        if not workers and (loop := callers.lightning_loop()):
            self._passes.follow_lightning(loop)
        current = passes.join(identity)
        # A DataLoader asks its workers in turn, so the batches come in one order however many there are.
        numbers = range(current.start + worker, len(share), workers or 1)
        batches = share.epoch(current.epoch, numbers)
        # It also asks each worker once more than it has batches. The last such request shows that a short epoch is
        # being read to its end, and not merely prefetched.
        last = len(share) + workers - 1
        for number in range(numbers.start, last + 1, numbers.step):
            if number == last or not passes.is_peek(number - current.start + 1, workers):
                passes.count(current)
            if number < len(share):
                images, *rest = as_tensors(next(batches))
                yield (images.as_subclass(WorkerBatch) if workers else images, *rest)

    def _place(self) -> tuple[int, int]:
        """The rank and world size."""
        options, (rank, world_size) = self.options, self._passes.place
        if options.given("world_size"):
            world_size = options.world_size
        return options.rank if options.given("rank") or world_size == 1 else rank, world_size

    def _share(self) -> RankShare:
        return RankShare(self._reader, self.options, *self._place())

    def _refuse_a_second_sharding(self) -> None:
        if self._place()[1] > 1 and (callers.accelerate_loader() is not None or callers.find("IterableDatasetShard.")):
            raise UsageError(
                "TorchDataset already gives each rank its share, and Accelerate would divide that again. "
                "Use augpipe.TorchMapDataset, or leave this DataLoader out of accelerator.prepare."
            )
