"""The check during a job: a few of each task's images are made again on the CPU before its shards are published."""

import io
from functools import cache, partial

import numpy as np
from PIL import Image

from augpipe.blobs import Blobs, offsets
from augpipe.codecs.encoding import Encoding
from augpipe.concurrency import ThreadPool
from augpipe.gpu.comparison import Comparison, MismatchError, Selection, Tolerance
from augpipe.gpu.made_up import encoded
from augpipe.gpu.startup_check import REPORT_IT
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import CPU, GpuError
from augpipe.render import Copy, Renderer

SAMPLES_A_TASK = 3
_MOST_SOURCES = 64  # that those and their partners come from, as a rule

# Between two files. A level's difference can tip the rounding of a JPEG's coefficient, which moves a whole block.
STORED = Tolerance(12, 0.03)


class SpotCheck:
    """Compares files that a GPU made with the CPU's. Several threads may use it at once. On the CPU it does nothing."""

    def __init__(self, renderer: Renderer, encoding: Encoding) -> None:
        self._renderer, self._encoding = renderer, encoding
        # Made when first needed and then kept, since a GPU's pipeline takes seconds to build.
        self._on_cpu = cache(partial(_like, renderer, device=CPU))
        self._comparison = cache(lambda pairing: Comparison(partial(_like, renderer, pairing), renderer.backend))

    def verify(
        self, samples: np.ndarray, windows: np.ndarray, copies: list[Copy], kept: np.ndarray, files: list[Blobs]
    ) -> None:
        """Raises GpuError unless some of `files` are right. They are of a batch's `kept` samples, copy after copy."""
        gpu = self._renderer.backend
        if gpu.device_id is None or not len(kept):
            return
        random = np.random.default_rng([samples[0], samples[-1]])
        copy, chosen = random.integers(len(copies)), np.sort(random.permutation(len(kept))[:SAMPLES_A_TASK])
        selection = Selection(samples[kept], windows[kept], copies, chosen)
        pairing = any(each.paired for each in copies)
        try:
            with self._renderer.clock("spot check"):
                stored = [_decoded(_file_at(files, number)) for number in copy * len(kept) + chosen]
                expected = selection._replace(copies=[copies[copy]]).render(self._on_cpu(pairing))
                if not all(map(STORED.allows, stored, self._as_stored(expected))):
                    # Ops can amplify a sound GPU's rounding. If that is all, every step will pass and give these files
                    # again. It takes all the copies for the JPEGs to be cut as they were the first time.
                    pixels = self._comparison(pairing).render(selection)
                    STORED.require("an encoded image", stored, self._as_stored(np.split(pixels, len(copies))[copy]))
        except MismatchError as error:
            raise GpuError(
                f"{gpu.description} made wrong pixels in mid-job: {error}. These shards were not published, but of "
                f"earlier ones only a few images were checked. Start over on another GPU or the CPU. {REPORT_IT}"
            ) from None

    def _as_stored(self, pixels: np.ndarray) -> list[np.ndarray]:
        encoding = self._encoding
        if encoding.format == "jpg" and encoding.encoder == "kernels":  # Pillow gives their bytes, and sooner on a CPU
            images = map(Image.fromarray, pixels[..., 0] if pixels.shape[3] == 1 else pixels)
            settings = {"quality": encoding.quality, "subsampling": ":".join(encoding.subsampling)}
            files = Blobs.of([encoded(image, "JPEG", **settings) for image in images])
        else:
            files = Blobs.join(encoding.encode(pixels, CPU, ThreadPool()))
        return list(map(_decoded, files.each()))


def _like(renderer: Renderer, pairing: bool, device: Backend) -> Renderer:
    return Renderer(renderer.index, renderer.recipe, device, _MOST_SOURCES, pairing, originals=renderer.originals)


def _file_at(parts: list[Blobs], number: int) -> np.ndarray:
    firsts = offsets(np.array([part.total for part in parts]))
    part = np.searchsorted(firsts, number, "right") - 1
    return parts[part].at(number - firsts[part])


def _decoded(file: np.ndarray) -> np.ndarray:
    """A file that is no image at all gives an array that matches nothing."""
    try:
        return np.asarray(Image.open(io.BytesIO(file.data)))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return np.zeros(0, np.uint8)
