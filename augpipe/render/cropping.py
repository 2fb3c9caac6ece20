"""From samples to crops at the output's size, in pieces small enough that large sources do not fill the memory."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from augpipe.augmenter import Augmenter
from augpipe.codecs.srgb import to_srgb
from augpipe.concurrency import ByteSemaphore, StageClock, ThreadPool
from augpipe.cores import cores
from augpipe.dali.decoder import DecodeError, Decoder
from augpipe.errors import AugpipeError
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images, packed
from augpipe.kernels.portable import Array
from augpipe.render.pictures import Files, Pictures, decoded_bytes, make_pictures, read_files
from augpipe.render.recipe import Recipe
from augpipe.render.regions import Narrowed, narrow
from augpipe.sources import Index

# The host's memory, for all of a process's threads together.
_FILE_BYTES, _PIXEL_BYTES = 96 << 20, 192 << 20
_CPU_PIECE_BYTES = 32 << 20  # of pixels: more would gain nothing
_LARGE_PICTURE_BYTES = {"cpu": 16 << 10, "gpu": 256 << 10}


@cache
def _bounds(process: int) -> tuple[ByteSemaphore, ByteSemaphore]:
    """For files and for pixels. A forked child needs its own, since its parent's threads will give nothing back."""
    return ByteSemaphore(_FILE_BYTES), ByteSemaphore(_PIXEL_BYTES)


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


class _Piece(NamedTuple):
    """What became of some files that were decoded together."""

    rows: np.ndarray  # of the views that were cropped
    rejects: dict[int, str]  # by position among those files
    checksums: np.ndarray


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
        # A thread's share of the host's memory, so that the bounds leave no core or stream idle.
        on_cpu = backend.name == "cpu"
        self._share = min(_PIXEL_BYTES // cores(), _CPU_PIECE_BYTES) if on_cpu else _PIXEL_BYTES // backend.streams

    def crop(self, samples: np.ndarray, sources: np.ndarray, keys: np.ndarray, budget: int) -> Crops:
        """A view for each of `keys`, of the sample at that position in `sources`, which ascends.

        About `budget` bytes of decoded pictures are on the device at once.
        """
        out, views = self._backend.empty(len(keys), *self._recipe.size, 3), _Views(sources, keys)
        pieces: list[_Piece] = []
        filled, rejects = 0, dict[int, str]()
        for_files, for_pixels = _bounds(os.getpid())
        file_sizes = self._index.images["size"][samples]
        for first, end in _pieces(file_sizes, self._share * _FILE_BYTES // _PIXEL_BYTES):
            with for_files.hold(int(file_sizes[first:end].sum())):
                parts, sizes, on_host = self._read(samples[first:end])
                for start, stop in _pieces(np.maximum(sizes / max(budget, 1), on_host / self._share), 1):
                    # On the CPU at least a share, which bounds the number of decoders too.
                    least = self._share * (self._backend.name == "cpu")
                    with for_pixels.hold(max(int(on_host[start:stop].sum()), least)):
                        wanted = views.of(first + start, first + stop)
                        pieces.append(self._crop_files(_sections(parts, start, stop), wanted, out[filled:]))
                    filled += len(pieces[-1].rows)
                    rejects |= {first + start + at: reason for at, reason in sorted(pieces[-1].rejects.items())}
                del parts
        rows, _, checksums = zip(*pieces)
        return Crops(Images.dense(out[:filled]), np.concatenate(rows), rejects, np.concatenate(checksums))

    def _read(self, samples: np.ndarray) -> tuple[list[Files], np.ndarray, np.ndarray]:
        """The files, a part from each thread; the bytes of each one's pixels; and how many of those the host holds."""

        def read(start: int, stop: int) -> tuple[Files, np.ndarray, np.ndarray]:
            files = read_files(self._index, samples[start:stop], self._clock)
            with self._clock("check"):
                sizes, for_dali = decoded_bytes(files, self._recipe)
            return files, sizes, sizes if self._backend.name == "cpu" else sizes * ~for_dali

        parts, sizes, on_host = zip(*self._pool.split(read, len(samples)))
        return list(parts), np.concatenate(sizes), np.concatenate(on_host)

    def _crop_files(self, parts: list[Files], views: _Views, out: Array) -> _Piece:
        """What DALI refuses is tried again on the host's decoder."""
        refused: set[int] = set()

        def make(start: int, stop: int) -> list[Pictures]:
            return [make_pictures(files, self._recipe, refused, self._clock) for files in _sections(parts, start, stop)]

        samples = np.concatenate([part.samples for part in parts])
        while True:
            pictures = Pictures.join(list(chain(*self._pool.split(make, len(samples)))))
            shown = ~np.isin(views.sources, list(pictures.rejects)) if pictures.rejects else slice(None)
            try:
                rows = self._crop_pictures(pictures, _Views(views.sources[shown], views.keys[shown]), out)
                return _Piece(rows, pictures.rejects, np.concatenate([each.checksums for each in pictures.checked]))
            except _RefusedError as error:
                refused.update(samples[error.positions].tolist())

    def _crop_pictures(self, pictures: Pictures, views: _Views, out: Array) -> np.ndarray:
        with self._clock("crop"):
            params = self._augmenter.make_params(views.keys, pictures.shapes[views.sources])
        assert params.crops is not None
        if not len(views.keys):
            return params.crops
        with self._clock("decode"):
            narrowed = narrow(pictures, views.sources, params.crops, self._backend, self._pool)
            with self._decoded(narrowed, pictures.pixels) as images, self._clock("crop"):
                if colours := pictures.colours:
                    to_srgb(self._backend, images.pick(np.array(list(colours))), np.stack(list(colours.values())))
                shifted = params._replace(crops=narrowed.crops)
                self._augmenter.apply(self._backend, images.pick(views.sources), shifted, out=out[: len(views.keys)])
        return params.crops

    @contextmanager
    def _decoded(self, narrowed: Narrowed, pixels: dict[int, np.ndarray]) -> Iterator[Images]:
        """The pictures on the device, by position. In a rejected one's place is any other."""
        backend, groups = self._backend, list(narrowed.decoded)
        if pixels:
            groups.append((np.array(list(pixels)), _on_device(backend, list(pixels.values()))))
        with ExitStack() as stack:
            if narrowed.files:
                positions = np.array(list(narrowed.files))
                decoded = stack.enter_context(self._through_dali(positions, list(narrowed.files.values())))
                if not np.array_equal(decoded.shapes, narrowed.shapes[positions]):
                    raise AugpipeError("DALI decoded an image to another size than its header gives.")
                groups.append((positions, decoded))
            places, images = zip(*groups)
            numbers = np.zeros(len(narrowed.shapes), np.int64)
            numbers[np.concatenate(places)] = np.arange(sum(map(len, places)))
            yield (backend.gather(images) if len(images) > 1 else images[0]).pick(numbers)

    @contextmanager
    def _through_dali(self, positions: np.ndarray, files: list[np.ndarray]) -> Iterator[Images]:
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = Decoder(self._backend, self._capacity, self._pool.size)
        try:
            with decoder.decode(files) as decoded:
                yield decoded
        except DecodeError as error:
            if culprits := decoder.culprits(files):
                raise _RefusedError(positions[culprits]) from None
            raise AugpipeError(f"DALI failed on a batch, but on none of its images: {error}") from None
        finally:
            self._idle.append(decoder)


class _RefusedError(Exception):
    """DALI refuses the files at these positions."""

    def __init__(self, positions: np.ndarray) -> None:
        self.positions = positions


def _on_device(backend: Backend, pixels: list[np.ndarray]) -> Images:
    """Large pictures go one by one, which on the CPU copies nothing. For small ones, joining them costs less."""
    if sum(each.size for each in pixels) > len(pixels) * _LARGE_PICTURE_BYTES[backend.name]:
        return backend.gather([backend.xp.asarray(each) for each in pixels])
    joined = np.concatenate([each.ravel() for each in pixels])
    return Images(backend.xp.asarray(joined), packed(np.array([each.shape[:2] for each in pixels]))[0])


def _sections(parts: list[Files], start: int, stop: int) -> list[Files]:
    """The files from `start` to `stop`, counting through all the parts."""
    sections = []
    for part in parts:
        count = len(part.samples)
        if start < count and stop > 0:
            sections.append(part.section(max(start, 0), min(stop, count)))
        start, stop = start - count, stop - count
    return sections


def _pieces(sizes: np.ndarray, budget: float) -> Iterator[tuple[int, int]]:
    """The start and stop of runs that add up to at most `budget`, or hold one item."""
    ends, start = np.cumsum(sizes, dtype=np.float64), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + budget, "right")))
        yield start, stop
        start = stop
