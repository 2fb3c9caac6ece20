"""`stream` and `Loader`: an epoch's batches, as arrays that any framework takes through DLPack."""

from typing import Unpack

from augpipe.errors import UsageError
from augpipe.loading.epochs import Epoch, RankShare
from augpipe.loading.reader import Reader
from augpipe.options.keywords import StreamKeywords
from augpipe.options.signatures import takes
from augpipe.options.stream import StreamOptions
from augpipe.sources import Source


@takes(StreamOptions)
class Loader:
    """A dataset opened once for many epochs.

    `source` is what `materialize` wrote, or a list of such datasets, which are joined by class name. With `policy`,
    it may instead be any source of images, which is then augmented online.
    """

    def __init__(self, source: Source, **options: Unpack[StreamKeywords]) -> None:
        self.options = settings = StreamOptions.parse(options)
        self._reader = reader = Reader(source, settings)
        self._share = RankShare(reader, settings, settings.rank, settings.world_size)
        self.classes: list[str] = reader.feed.classes
        self.samples: int = reader.samples

    def __len__(self) -> int:
        """Batches an epoch, for this rank and worker."""
        return len(self._share) // self.options.num_workers

    @property
    def device(self) -> str:
        """Where the batches are delivered: "cpu" for NumPy arrays, or "gpu:N" for CuPy's."""
        number = self._reader.start(self.options.num_workers).backend.device_id
        return "cpu" if number is None else f"gpu:{number}"

    def epoch(self, epoch: int, start: int = 0) -> Epoch:
        """The batches of an epoch, counted from 0, beginning with batch `start`."""
        settings = self.options
        if epoch < 0 or (settings.epochs is not None and epoch >= settings.epochs):
            raise UsageError(f"epoch counts from 0 and must be less than epochs; it is {epoch}.")
        if not 0 <= start <= len(self):
            raise UsageError(f"start must be from 0 to {len(self)}, not {start}.")
        self._reader.start(settings.num_workers)
        return self._share.epoch(epoch, range(settings.worker, len(self._share), settings.num_workers), start)


@takes(StreamOptions)
def stream(source: Source, epoch: int = 0, *, start: int = 0, **options: Unpack[StreamKeywords]) -> Epoch:
    """One epoch of (images, labels): uint8 NHWC and int64, unless the options say otherwise.

    The same as `Loader(source, **options).epoch(epoch, start)`.
    """
    return Loader(source, **options).epoch(epoch, start)
