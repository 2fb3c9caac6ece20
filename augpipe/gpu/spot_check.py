"""The check during a job: a few of each task's images are made again on the CPU before its shards are published."""

import io

import numpy as np
from PIL import Image

from augpipe.blobs import Blobs
from augpipe.codecs.encoding import Encoding
from augpipe.concurrency import ThreadPool
from augpipe.gpu.comparison import MismatchError, Selection, Tolerance, render_compared
from augpipe.gpu.startup_check import REPORT_IT
from augpipe.kernels.devices import CPU, GpuError
from augpipe.policy.randomness import key
from augpipe.render import Copy, Renderer

SAMPLES_A_TASK = 3

# Between two files. A level's difference can tip the rounding of a JPEG's coefficient, which moves a whole block.
STORED = Tolerance(12, 0.03)


class SpotCheck:
    """Compares files that a GPU made with the CPU's. Several threads may use it at once. On the CPU it does nothing."""

    def __init__(self, renderer: Renderer, encoding: Encoding) -> None:
        self._renderer, self._encoding = renderer, encoding
        self._on_cpu: dict[bool, Renderer] = {}  # by whether it pairs

    def verify(
        self, samples: np.ndarray, windows: np.ndarray, copies: list[Copy], kept: np.ndarray, files: Blobs
    ) -> None:
        """Raises GpuError unless some of `files` are right. They are a batch's `kept` samples, copy after copy."""
        gpu = self._renderer.backend
        if gpu.device_id is None or not len(kept):
            return
        draw = int(key(samples[0], samples[-1]))
        copy, first = draw % len(copies), draw // len(copies) % len(kept)
        chosen = np.arange(len(kept))[first:][:SAMPLES_A_TASK]  # among those kept
        # Partners come from a sample's window, so that has to be whole.
        whole = np.isin(windows, windows[kept[chosen]])
        selection = Selection(samples[whole], windows[whole], copies[copy : copy + 1])
        among_selected = chosen - np.searchsorted(kept, whole.argmax())
        stored = [_decoded(files.at(copy * len(kept) + position)) for position in chosen.tolist()]
        try:
            with self._renderer.clock("spot check"):
                if not all(map(STORED.allows, stored, self._as_stored(self._cpu_pixels(selection)[among_selected]))):
                    # Ops can amplify a sound GPU's rounding. If they did, every step will pass, and give this again.
                    (pixels,) = render_compared(self._renderer.index, self._renderer.recipe, gpu, selection)
                    STORED.require("an encoded image", stored, self._as_stored(pixels[among_selected]))
        except MismatchError as error:
            raise GpuError(
                f"{gpu.description} made wrong pixels in mid-job: {error}. These shards were not published, but of "
                f"earlier ones only a few images were checked. Start over on another GPU or the CPU. {REPORT_IT}"
            ) from None

    def _cpu_pixels(self, selection: Selection) -> np.ndarray:
        paired = selection.copies[0].paired
        if paired not in self._on_cpu:
            self._on_cpu[paired] = Renderer(self._renderer.index, self._renderer.recipe, CPU, SAMPLES_A_TASK, paired)
        return np.concatenate(self._on_cpu[paired].render(*selection, CPU.to_host).outputs)

    def _as_stored(self, pixels: np.ndarray) -> list[np.ndarray]:
        return [_decoded(file) for file in Blobs.join(self._encoding.encode(pixels, CPU, ThreadPool())).each()]


def _decoded(file: np.ndarray) -> np.ndarray:
    """A file that is no image at all gives an array that matches nothing."""
    try:
        return np.asarray(Image.open(io.BytesIO(file.data)))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return np.zeros(0, np.uint8)
