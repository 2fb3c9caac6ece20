"""Where a loader's pixels come from."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.concurrency import ThreadPool
from augpipe.dali.decoder import Decoder
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.checksums import checksums
from augpipe.kernels.portable import Array
from augpipe.options import StreamOptions
from augpipe.policy.crops import draw_crops
from augpipe.policy.randomness import Purpose, key
from augpipe.progress import log
from augpipe.render import Copy, Recipe, Renderer
from augpipe.render.budget import Budget
from augpipe.render.recipe import cut_windows, native_size
from augpipe.shards.manifest import REPAIR, TRAIN, TRAIN_PAIRED, Manifest, Shard
from augpipe.shards.verify import file_fault, read_table
from augpipe.sources import Dataset, Reject
from augpipe.storage import Store
from augpipe.storage.blocks import cache_bytes

Finish = Callable[[Array], Array]
# From samples, the epoch, its turn among epochs of its kind and whether it is paired, to images and labels.
Load = Callable[[np.ndarray, int, int, bool], tuple[Array, np.ndarray]]

_WINDOW = 1 << 21
_CACHED_TABLES = 4096
_CHUNK_BYTES = {"cpu": 2 << 20, "gpu": 1 << 30}  # decoded at once: on the CPU, what stays in cache


class Feed(Protocol):
    counts: np.ndarray  # of the shards that an epoch's order may rearrange
    window: int
    classes: list[str]
    pairing: bool

    def check(self, turn: int, paired: bool) -> None:
        """Raise now if that epoch cannot be served."""

    def start(self, backend: Backend, pool: ThreadPool, finish: Finish) -> Load:
        """A function for this process, that several threads may call."""


class StoredFeed:
    def __init__(self, store: Store, options: StreamOptions) -> None:
        manifest = Manifest.read(store)
        split = options.split
        plain, paired = manifest.copies(split), manifest.copies(TRAIN_PAIRED) if split == TRAIN else {}
        if options.stored_copy is not None:
            if not (shards := (plain | paired).get(options.stored_copy)):
                raise UsageError(f"{store.location} has no copy {options.stored_copy} of {split}.")
            plain, paired = {options.stored_copy: shards}, {}
        if not plain and not paired:
            raise UsageError(f"{store.location} has no split {split!r}. It has: {', '.join(manifest.splits())}.")
        self._store, self._options, self._stored = store, options, manifest.options
        self._copies = list(plain.values()), list(paired.values())
        first, *others = (*plain.values(), *paired.values())
        self.counts = np.array([shard.count for shard in first])
        if any([shard.count for shard in other] != self.counts.tolist() for other in others):
            raise AugpipeError(f"{store.location}: the manifest's copies differ in their counts. {REPAIR}")
        self.classes, self.pairing, self.window = manifest.classes, bool(paired), _WINDOW
        if store.remote:  # what is being shuffled has to fit the block cache, and be no other rank's
            samples, size = int(self.counts.sum()), sum(shard.size for shard in first)
            self.window = max(1, min(-(-samples // options.world_size), samples * cache_bytes() // (4 * size)))

    def _shards(self, turn: int, paired: bool) -> list[Shard]:
        if not (copies := self._copies[paired]):
            raise UsageError(
                f"{self._store.location} has only paired copies, and training must start and end on plain ones. "
                "Materialize with a lower --pairing, or ask for split='train_paired'."
            )
        return copies[turn % len(copies)]

    def check(self, turn: int, paired: bool) -> None:
        def require_whole(shard: Shard) -> None:
            if fault := file_fault(self._store, shard.files[0], checksum=False):
                raise AugpipeError(f"{self._store.location}/{shard.name}: {fault}. {REPAIR}")

        ThreadPool(16 if self._store.remote else 1).map(require_whole, self._shards(turn, paired))

    def start(self, backend: Backend, pool: ThreadPool, finish: Finish) -> Load:
        options, thread, firsts = self._options, threading.local(), offsets(self.counts)
        table_of = lru_cache(_CACHED_TABLES)(partial(read_table, self._store))
        shape = tuple(self._stored["size"])
        size = options.size or shape
        chunk = min(options.batch_size, max(1, _CHUNK_BYTES[backend.name] // (shape[0] * shape[1] * 3)))

        def load(samples: np.ndarray, epoch: int, turn: int, paired: bool) -> tuple[Array, np.ndarray]:
            shards, numbers = self._shards(turn, paired), np.searchsorted(firsts, samples, "right") - 1
            rows = np.empty(len(samples), table_of(shards[numbers[0]]).dtype)
            order, within = np.argsort(numbers), samples - firsts[numbers]
            for members in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                rows[members] = table_of(shards[numbers[members[0]]])[within[members]]
            files = list(self._read([shards[number].name for number in numbers.tolist()], rows).each())
            keys, shapes = key(Purpose.EPOCH, options.seed, samples, epoch), np.tile(shape, (len(samples), 1))
            crops = draw_crops(options.crop or "none", options.flip, keys, shapes, size)
            if not hasattr(thread, "decoder"):
                thread.decoder = Decoder(backend, chunk, pool.size)
            with backend.in_background():
                batch = backend.xp.empty((len(samples), *size, 3), np.uint8)
                for part in (slice(start, start + chunk) for start in range(0, len(samples), chunk)):
                    with thread.decoder.decode(files[part]) as decoded:
                        backend.crop(decoded, crops[part], size, batch[part])
                images = finish(backend.to_grey(batch) if self._stored["grey"] else batch)
            return images, rows["label"].astype(np.int64)

        return load

    def _read(self, names: list[str], rows: np.ndarray) -> Blobs:
        starts = offsets(rows["size"])
        files = Blobs(np.empty(starts[-1], np.uint8), starts)
        try:
            self._store.read_ranges(list(zip(names, rows["offset"].tolist(), files.each())))
        except (EOFError, FileNotFoundError) as error:
            raise AugpipeError(
                f"A shard of {self._store.location} is cut short or missing: {error}. {REPAIR}"
            ) from None
        for damaged in np.flatnonzero(checksums(files) != rows["crc32"]):
            raise AugpipeError(f"{self._store.location}/{names[damaged]} is damaged. {REPAIR}")
        return files


class OnlineFeed:
    """An epoch is a copy that is never stored."""

    def __init__(self, dataset: Dataset, options: StreamOptions) -> None:
        split = options.split
        if split not in dataset.splits:
            raise UsageError(f"{dataset.name} has no split {split!r}. It has: {', '.join(dataset.splits)}.")
        recipe = Recipe.resolve(options, native_size(dataset.train))
        self._index, self._options = dataset.splits[split], options
        self._recipe = recipe if split == TRAIN else recipe.for_evaluation()
        self.counts, self.window = np.array([len(self._index)]), len(self._index)
        self.classes, self.pairing = self._index.classes, options.pairing and split == TRAIN

    def check(self, turn: int, paired: bool) -> None:
        pass

    def start(self, backend: Backend, pool: ThreadPool, finish: Finish) -> Load:
        index, recipe = self._index, self._recipe
        renderer = Renderer(index, recipe, backend, self._options.batch_size, self.pairing, pool)
        budget, lock = (Budget(self._options.max_rejects, len(index), "Raise max_rejects to go on."), threading.Lock())

        def note(rejects: list[Reject]) -> None:
            with lock:
                for reject in set(rejects) - budget.rejects.keys():
                    log.warning("Left out %s: %s", *reject)
                budget.spend(rejects)

        note(index.rejects)

        def load(samples: np.ndarray, epoch: int, turn: int, paired: bool) -> tuple[Array, np.ndarray]:
            parts: list[Array] = []
            labels: list[np.ndarray] = []
            wanted = samples
            while len(wanted):
                windows = cut_windows(len(wanted), recipe.window(paired))
                done = renderer.render(wanted, windows, [Copy(epoch, paired)], finish)
                parts, labels = parts + done.outputs, [*labels, index.labels[wanted[done.kept]]]
                note([Reject(index.name(sample), reason) for sample, reason in done.rejects.items()])
                if len(budget.rejects) >= len(index) + len(index.rejects):
                    raise AugpipeError("None of the source's images can be decoded.")
                # Others stand in for bad samples, so that every rank's batches stay equal.
                missing = np.delete(wanted, done.kept)
                wanted = (key(missing, epoch, len(labels)) % np.uint64(len(index))).astype(np.int64)
            with backend.in_background():
                images = parts[0] if len(parts) == 1 else backend.xp.concatenate(parts)
            return images, np.concatenate(labels).astype(np.int64)

        return load
