"""From samples to crops at the output's size, in pieces small enough that large sources do not fill the memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from augpipe.augmenter import Augmenter
from augpipe.concurrency import ByteSemaphore, StageClock, ThreadPool
from augpipe.dali.decoder import DecodeError, Decoder
from augpipe.errors import AugpipeError
from augpipe.kernels.backend import Backend
from augpipe.kernels.checksums import checksums as crc32_each
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array
from augpipe.render.pictures import Picture, load_pictures
from augpipe.render.recipe import Recipe
from augpipe.render.regions import narrow
from augpipe.render.views import ViewPlan
from augpipe.sources import Index

_CPU_PIECE_BYTES = 16 << 20
_PROCESS_BYTES = 320 << 20  # of decoded sources, over all threads


def _reset_bound() -> None:
    global _decoding
    _decoding = ByteSemaphore(_PROCESS_BYTES)


_decoding: ByteSemaphore
_reset_bound()
os.register_at_fork(after_in_child=_reset_bound)  # the parent's threads will never give their bytes back here


class Crops(NamedTuple):
    """The views of the samples that could be decoded, in the order that they were asked for."""

    images: Images
    rows: np.ndarray  # from `draw_crops`
    rejects: dict[int, str]  # why the others could not, by position among the samples
    checksums: np.ndarray  # of every sample's file


class _Views(NamedTuple):
    """Views that are wanted."""

    sources: np.ndarray  # for each, its sample's position; ascending
    keys: np.ndarray

    def of(self, start: int, stop: int) -> "_Views":
        part = slice(*np.searchsorted(self.sources, (start, stop)))
        return _Views(self.sources[part] - start, self.keys[part])


class Cropper:
    """Reads and decodes each sample once, and crops all its views. Several threads may use it at once."""

    def __init__(
        self, index: Index, recipe: Recipe, backend: Backend, capacity: int, pool: ThreadPool, clock: StageClock
    ) -> None:
        self._index, self._recipe, self._backend, self._pool, self._clock = index, recipe, backend, pool, clock
        self._augmenter = Augmenter(
            size=recipe.size, crop=recipe.crop, crop_scale=recipe.crop_scale, flip=recipe.flip, fill=recipe.fill
        )
        self._capacity = capacity
        self._idle: list[Decoder] = []  # shared, as each keeps the memory of its largest piece

    def crop(self, samples: np.ndarray, sources: np.ndarray, keys: np.ndarray, budget: int) -> Crops:
        """A view for each of `keys`, of the sample at that position in `sources`, which ascends.

        About `budget` bytes of files, and as many of decoded pictures, are held at once.
        """
        if self._backend.name == "cpu":
            budget = min(budget, _CPU_PIECE_BYTES)
        out, views = self._backend.xp.empty((len(keys), *self._recipe.size, 3), np.uint8), _Views(sources, keys)
        rejects: dict[int, str] = {}
        rows, checksums, filled = [], [], 0
        for first, end in _pieces(self._index.images["size"][samples], budget):
            files = samples[first:end]
            checksums.append(crc32_each(self._index.read(self._index.images[files])[0]))
            sizes = 5 * self._index.images["size"][files]
            for start, stop in _pieces(sizes, budget):
                # At least a piece's worth, which bounds the number of decoders too.
                with _decoding.hold(max(int(sizes[start:stop].sum()), budget) * (self._backend.name == "cpu")):
                    wanted = views.of(first + start, first + stop)
                    drawn, reasons = self._crop_files(files[start:stop], wanted, out[filled:])
                rows.append(drawn)
                rejects |= {first + start + position: reason for position, reason in reasons.items()}
                filled += len(drawn)
        return Crops(Images.dense(out[:filled]), np.concatenate(rows), rejects, np.concatenate(checksums))

    def _crop_files(self, files: np.ndarray, views: _Views, out: Array) -> tuple[np.ndarray, dict[int, str]]:
        """What DALI refuses is tried again on the host's decoder."""
        refused: set[int] = set()
        while True:
            loaded = load_pictures(self._index, files, self._recipe, refused, self._pool, self._clock)[0]
            good = np.array([isinstance(item, Picture) for item in loaded])
            pictures, shown = [item for item in loaded if isinstance(item, Picture)], good[views.sources]
            sources = (np.cumsum(good) - 1)[views.sources[shown]]
            try:
                rows = self._crop_pictures(pictures, _Views(sources, views.keys[shown]), out[: len(sources)])
                return rows, {position: item for position, item in enumerate(loaded) if isinstance(item, str)}
            except _RefusedError as error:
                refused |= error.samples

    def _crop_pictures(self, pictures: list[Picture], views: _Views, out: Array) -> np.ndarray:
        with self._clock("crop"):
            shapes = np.array([picture.shape for picture in pictures], np.int64).reshape(-1, 2)
            params = self._augmenter.make_params(views.keys, shapes[views.sources])
        assert params.crops is not None
        if pictures:
            with self._clock("decode"):
                contents, held, crops = narrow(pictures, ViewPlan(views.sources, params.crops), self._pool)
                with self._decoded(pictures, contents, held) as images, self._clock("crop"):
                    self._augmenter.apply(
                        self._backend, images.pick(views.sources), params._replace(crops=crops), out=out
                    )
        return params.crops

    @contextmanager
    def _decoded(self, pictures: list[Picture], contents: list[np.ndarray], shapes: np.ndarray) -> Iterator[Images]:
        """The pictures on the device. `contents` are files for DALI, or pixels that the host has decoded."""
        backend, for_dali = self._backend, np.array([content.ndim == 1 for content in contents])
        on_host = []
        if pixels := [content.ravel() for content in contents if content.ndim == 3]:
            joined = np.concatenate(pixels) if len(pixels) > 1 else np.require(pixels[0], requirements="W")
            on_host.append(Images(backend.xp.asarray(joined), packed(shapes[~for_dali])[0]))
        if not (encoded := [content for content in contents if content.ndim == 1]):
            yield on_host[0]
            return
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = Decoder(backend, self._capacity, self._pool.size)
        try:
            with decoder.decode(encoded) as decoded:
                if not np.array_equal(decoded.shapes, shapes[for_dali]):
                    raise AugpipeError("DALI decoded an image to another size than its header gives.")
                yield backend.gather([decoded, *on_host]).pick(np.argsort(np.argsort(~for_dali, kind="stable")))
        except DecodeError as error:
            if culprits := np.flatnonzero(for_dali)[decoder.culprits(encoded)].tolist():
                raise _RefusedError({pictures[position].sample for position in culprits}) from None
            raise AugpipeError(f"DALI failed on a batch, but on none of its images: {error}") from None
        finally:
            self._idle.append(decoder)


class _RefusedError(Exception):
    """DALI refuses these samples."""

    def __init__(self, samples: set[int]) -> None:
        self.samples = samples


def _pieces(sizes: np.ndarray, budget: int) -> Iterator[tuple[int, int]]:
    """The start and stop of runs that add up to at most `budget`, or hold one item."""
    ends, start = np.cumsum(sizes, dtype=np.int64), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + budget, "right")))
        yield start, stop
        start = stop
