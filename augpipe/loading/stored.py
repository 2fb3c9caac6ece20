"""Batches from stored datasets: an epoch reads one copy of each."""

import numpy as np

from augpipe.blobs import offsets
from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.loading.decoding import StoredPixels
from augpipe.loading.feeds import Labels, Load, Phase
from augpipe.loading.formats import ImageFormat
from augpipe.loading.splits import StoredSplit
from augpipe.options.stream import SampleOptions
from augpipe.policy import Policy
from augpipe.policy.crops import USUAL_SCALE
from augpipe.policy.randomness import Purpose, key
from augpipe.progress import log
from augpipe.render import Recipe
from augpipe.shards.manifest import TRAIN, TRAIN_PAIRED, Manifest
from augpipe.storage import Store
from augpipe.storage.blocks import cache_bytes

_SHUFFLE_WINDOW = 1 << 21


class StoredFeed:
    """One split of one or more datasets, end to end. Classes are matched by name, and numbered as they first occur."""

    def __init__(self, datasets: list[tuple[Store, Manifest]], options: SampleOptions) -> None:
        if names := options.source_only():
            raise UsageError(f"{', '.join(names)}: only for streaming from a source, not from a stored dataset.")
        _require_one_target(datasets)
        self.classes = list(dict.fromkeys(name for _, manifest in datasets for name in _names(manifest)))
        self._splits = [StoredSplit(*found, options, self.classes) for found in _having(options.split, datasets)]
        self.counts = np.concatenate([split.counts for split in self._splits])
        self.pairing = any(split.pairing for split in self._splits)
        if options.given("schedule") and options.training and not self.pairing:
            raise UsageError(
                "schedule has no effect: what is read here does not switch between paired and plain copies."
            )
        self._recipe = self._resolve_recipe(options)
        self.format = ImageFormat(options, self._recipe.size, self._recipe.grey)

    def _resolve_recipe(self, options: SampleOptions) -> Recipe:
        """What is done online to the stored images."""
        sizes = {split.size for split in self._splits}
        if len(sizes) > 1 and not options.size:
            listed = " and ".join(f"{height}x{width}" for height, width in sorted(sizes))
            raise UsageError(f"These datasets' images are {listed}. Give size=.")
        size = options.size or sizes.pop()
        policy = Policy.load(options.policy, max(size))
        for split in self._splits:
            if any(policy.sub_policies) and any(split.manifest.policy.get("sub_policies", ())):
                raise UsageError(
                    f"{split.store.location} was augmented when it was stored, and policy= would do so a second time. "
                    "Leave policy= out, or stream from the source."
                )
        grey = all(split.manifest.options["grey"] for split in self._splits)
        crop = options.crop or ("random" if options.crop_scale else "none")
        if options.given("fill") and crop != "pad" and options.policy is None:
            raise UsageError('fill has no effect on stored images without crop="pad" or a policy.')
        scale = options.crop_scale or USUAL_SCALE
        recipe = Recipe(
            policy, size, crop, options.flip, grey=grey, seed=options.seed, fill=options.fill, crop_scale=scale
        )
        return recipe if options.training else recipe.for_evaluation()

    def shuffle_window(self, world_size: int) -> int:
        if not any(split.store.remote for split in self._splits):
            return _SHUFFLE_WINDOW
        # What is being shuffled has to fit the block cache, and be no other rank's.
        samples, size = int(self.counts.sum()), sum(split.copy_bytes for split in self._splits)
        return max(1, min(-(-samples // world_size), samples * cache_bytes() // (4 * size)))

    def check(self, phase: Phase) -> None:
        for split in self._splits:
            split.check(phase)

    def parts(self, samples: np.ndarray, phase: Phase, most: int) -> list[slice]:
        count = -(-len(samples) // most)
        return [slice(len(samples) * n // count, len(samples) * (n + 1) // count) for n in range(count)]

    def start(self, backend: Backend, threads: int) -> Load:
        readers = [split.reader() for split in self._splits]
        firsts = offsets(np.array([split.counts.sum() for split in self._splits]))
        sizes = np.array([split.size for split in self._splits])
        all_jpeg = all(split.manifest.options["format"] == "jpg" for split in self._splits)
        pixels = StoredPixels(backend, self._recipe, self.format, all_jpeg, threads)

        def load(samples: np.ndarray, part: slice, phase: Phase, images: Array) -> Labels:
            samples = samples[part]
            owners = np.searchsorted(firsts, samples, "right") - 1
            found = [readers[n](samples[owners == n] - firsts[n], phase) for n in np.unique(owners).tolist()]
            order = np.argsort(np.argsort(owners, kind="stable"))  # from dataset after dataset, back to the batch's
            files = [file for blobs, _ in found for file in blobs.each()]
            keys = key(Purpose.EPOCH, self._recipe.seed, samples, phase.epoch)
            pixels.fill(images, [files[n] for n in order.tolist()], sizes[owners], keys)
            return Labels.join([labels for _, labels in found], order)

        return load


def _names(manifest: Manifest) -> list[str]:
    """Of the classes, or of the numbers."""
    return manifest.classes or manifest.options.get("target_names", [])


def _require_one_target(datasets: list[tuple[Store, Manifest]]) -> None:
    def described(manifest: Manifest) -> str:
        return f"number {_names(manifest)}" if manifest.target == "number" else manifest.target

    (first, expected), *others = ((store.location, described(manifest)) for store, manifest in datasets)
    for location, target in others:
        if target != expected:
            raise UsageError(f"{first} has the target {expected} and {location} has {target}: they cannot be joined.")


def _having(split: str, datasets: list[tuple[Store, Manifest]]) -> list[tuple[Store, Manifest]]:
    """The datasets that have this split. Not every batch of images need come with a validation split."""
    wanted = {TRAIN, TRAIN_PAIRED} if split == TRAIN else {split}
    found, lacking = [], []
    for store, manifest in datasets:
        if wanted & manifest.splits().keys():
            found.append((store, manifest))
        else:
            lacking.append(f"{store.location} has no split {split!r}. It has: {', '.join(manifest.splits())}.")
    if not found:
        raise UsageError(" ".join(lacking))
    for message in lacking:
        log.warning("%s It is left out.", message)
    return found
