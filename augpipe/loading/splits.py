"""Reading any samples of one split of one stored dataset."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.concurrency import ThreadPool
from augpipe.errors import AugpipeError, UsageError
from augpipe.kernels.checksums import checksums
from augpipe.loading.feeds import Labels, Phase, as_targets
from augpipe.options.stream import SampleOptions
from augpipe.shards.manifest import REPAIR, TRAIN, TRAIN_PAIRED, Manifest, Shard
from augpipe.shards.tables import PartnerLabels, read_records, read_table
from augpipe.shards.verify import file_fault
from augpipe.storage import ChangedError, Store

_CACHED_TABLES = 4096


class StoredSplit:
    """A split's copies, which all hold the same samples in the same places."""

    def __init__(self, store: Store, manifest: Manifest, options: SampleOptions, classes: list[str]) -> None:
        """`classes` are those of all the datasets that are joined; labels are given as numbers among them."""
        self.store, self.manifest, self._details = store, manifest, options.details
        plain, paired = manifest.copies(options.split), manifest.copies(TRAIN_PAIRED) if options.split == TRAIN else {}
        if options.stored_copy is not None:
            if not (shards := (plain | paired).get(options.stored_copy)):
                raise UsageError(f"{store.location} has no copy {options.stored_copy} of {options.split}.")
            plain, paired = {options.stored_copy: shards}, {}
        self._plain, self._paired = ([copies[number] for number in sorted(copies)] for copies in (plain, paired))
        first, *others = self._plain + self._paired
        self.counts = np.array([shard.count for shard in first])
        if any([shard.count for shard in other] != self.counts.tolist() for other in others):
            raise AugpipeError(f"{store.location}: the manifest's copies differ in their counts. {REPAIR}")
        self.pairing, self.copy_bytes = bool(paired), sum(shard.size for shard in first)
        self.size: tuple[int, int] = tuple(manifest.options["size"])
        numbers = {name: number for number, name in enumerate(classes)}
        self._classes = len(classes)
        self._joint_numbers = np.array([*(numbers[name] for name in manifest.classes), -1])  # no label stays -1

    def shards(self, phase: Phase) -> list[Shard]:
        """The copy that is read in that phase."""
        if not self._paired:  # joined with a dataset that has paired copies, it still takes its own in turn
            return self._plain[phase.epoch % len(self._plain)]
        if not (copies := self._paired if phase.paired else self._plain):
            raise UsageError(
                f"{self.store.location} has only paired copies, and training must start and end on plain ones. "
                "Materialize with a lower --pairing, or ask for split='train_paired'."
            )
        return copies[phase.turn % len(copies)]

    def check(self, phase: Phase) -> None:
        def require_whole(shard: Shard) -> None:
            if fault := file_fault(self.store, shard.files[0], checksum=False):
                raise AugpipeError(f"{self.store.location}/{shard.name}: {fault}. {REPAIR}")

        ThreadPool(16 if self.store.remote else 1).map(require_whole, self.shards(phase))

    def reader(self) -> Callable[[np.ndarray, Phase], tuple[Blobs, Labels]]:
        """A function from samples to their files and labels, which keeps the shards' tables for this process."""
        tables = lru_cache(_CACHED_TABLES)(partial(read_table, self.store))
        partner_labels = lru_cache(_CACHED_TABLES)(PartnerLabels(self.store, self.manifest))
        firsts = offsets(self.counts)

        def read(samples: np.ndarray, phase: Phase) -> tuple[Blobs, Labels]:
            copy, numbers = self.shards(phase), np.searchsorted(firsts, samples, "right") - 1
            used, shard_of = np.unique(numbers, return_inverse=True)
            shards, within = [copy[number] for number in used.tolist()], samples - firsts[numbers]
            rows = _gather([tables(shard) for shard in shards], shard_of, within)
            files, labels = self._read_files(shards, shard_of, rows), self._targets(rows["label"])
            if not self._details:
                return files, Labels(labels)
            records = read_records(self.store, self.manifest, [shards[n].name for n in shard_of.tolist()], rows)
            own, partners = (np.array([record[field] for record in records], object) for field in ("source", "partner"))
            mixed_in = _gather([partner_labels(shard) for shard in shards], shard_of, within)
            return files, Labels(labels, own, partners, self._targets(mixed_in))

        return read

    def _targets(self, stored: np.ndarray) -> np.ndarray:
        target = self.manifest.target
        return as_targets(stored if target == "number" else self._joint_numbers[stored], target, self._classes)

    def _read_files(self, shards: list[Shard], shard_of: np.ndarray, rows: np.ndarray) -> Blobs:
        starts = offsets(rows["size"])
        files = Blobs(np.empty(starts[-1], np.uint8), starts)
        try:
            self.store.read_spans(Blobs.of([shard.name.encode() for shard in shards]), shard_of, rows["offset"], files)
        except ChangedError as error:
            raise AugpipeError(f"{self.store.location}/{error.name} is cut short or missing. {REPAIR}") from None
        for damaged in np.flatnonzero(checksums(files) != rows["crc32"]):
            raise AugpipeError(f"{self.store.location}/{shards[shard_of[damaged]].name} is damaged. {REPAIR}")
        return files


def _gather(tables: list[np.ndarray], table_of: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each sample, its row of its table."""
    gathered = np.empty((len(rows), *tables[0].shape[1:]), tables[0].dtype)
    order, edges = np.argsort(table_of), offsets(np.bincount(table_of)).tolist()
    for table, start, stop in zip(tables, edges, edges[1:]):
        gathered[order[start:stop]] = table[rows[order[start:stop]]]
    return gathered
