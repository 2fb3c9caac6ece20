"""From stored files to a batch's pixels."""

import threading

import numpy as np

from augpipe.augmenter import Augmenter
from augpipe.codecs.jpeg.decode import decode_jpegs
from augpipe.dali.decoder import Decoder
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array
from augpipe.loading.formats import ImageFormat
from augpipe.policy.crops import FLIP
from augpipe.render import Recipe

_CACHE_BYTES = 2 << 20  # the CPU decodes this much at once, so that the pixels are still in cache when they are used


class StoredPixels:
    """Decodes stored images, and does to them what is asked for online. Several threads may use it at once."""

    def __init__(self, backend: Backend, recipe: Recipe, format: ImageFormat, all_jpeg: bool, threads: int) -> None:
        self._backend, self._format = backend, format
        self._augmenter = Augmenter(
            recipe.policy, recipe.size, recipe.crop, recipe.crop_scale, recipe.flip, recipe.fill
        )
        self._has_policy = any(recipe.policy.sub_policies)
        # Then nothing needs the crop kernel, and files can be decoded straight into the batch.
        self._direct = all_jpeg and backend.name == "cpu" and recipe.crop == "none" and not self._has_policy
        self._decoder_threads, self._thread = 1 if backend.name == "cpu" else threads, threading.local()
        self._chunk_bytes = _CACHE_BYTES if backend.name == "cpu" else backend.memory_budget() // 3

    def fill(self, images: Array, files: list[np.ndarray], shapes: np.ndarray, keys: np.ndarray) -> None:
        """`shapes` are the files' heights and widths, and `keys` decide their random draws."""
        image_bytes = 3 * int(shapes.prod(1).max())
        step = max(1, self._chunk_bytes // image_bytes)
        if self._direct and (shapes == self._format.size).all():
            crops = self._augmenter.make_params(keys, shapes).crops
            assert crops is not None
            self._fill_uncropped(images, files, crops[:, FLIP].astype(bool), step)
            return
        start = 0
        while start < len(files):
            chunk = slice(start, start + step)
            try:
                with self._backend.in_background():
                    self._fill_chunk(images[chunk], files[chunk], shapes[chunk], keys[chunk])
                start += step
            except MemoryError:  # the model has taken more of the GPU since the budget was set
                if not (step := len(files[chunk]) // 2):
                    raise
                self._chunk_bytes = step * image_bytes

    def _fill_uncropped(self, images: Array, files: list[np.ndarray], flips: np.ndarray, step: int) -> None:
        if self._format.as_decoded and not flips.any():
            decode_jpegs(files, images)
            return
        for chunk in (slice(start, start + step) for start in range(0, len(files), step)):
            self._format.write(self._backend, decode_jpegs(files[chunk]).stacked(), images[chunk], flips[chunk])

    def _fill_chunk(self, images: Array, files: list[np.ndarray], shapes: np.ndarray, keys: np.ndarray) -> None:
        params, in_place = self._augmenter.make_params(keys, shapes), self._format.as_decoded and not self._has_policy
        with self._decoder(len(files)).decode(files) as decoded:
            views = self._augmenter.apply(self._backend, decoded, params, out=images if in_place else None)
        if not in_place:
            self._format.write(self._backend, views.stacked(), images)

    def _decoder(self, capacity: int) -> Decoder:
        if not hasattr(self._thread, "decoder"):
            self._thread.decoder = Decoder(self._backend, capacity, self._decoder_threads)
        return self._thread.decoder
