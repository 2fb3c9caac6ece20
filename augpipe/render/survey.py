"""What a source's images are like, from some that are spread over it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from augpipe.codecs.levels import Window, is_deep, read_deep
from augpipe.codecs.opening import BadImageError, Shape, opened, upright_shape
from augpipe.codecs.windows import LevelSample, choose_window
from augpipe.errors import UsageError
from augpipe.progress import log
from augpipe.sources import Index
from augpipe.spacing import evenly_spaced

_FEWEST_PROBES, _PROBES = 64, 2048
_PROBE_BYTES = 2 << 30
_READ_BYTES, _READ_FILES = 64 << 20, 16
_DECODED_LEVELS = 200_000_000  # a few seconds' decoding, after which the window is chosen from what was seen
_FEWEST_DECODED = 16


class Survey(NamedTuple):
    """What the defaults of a job depend on. JSON turns its fields into lists."""

    size: Shape | None  # the one that all images share
    levels: Window | None  # for images of more than 8 bits; None leaves each the whole range of its type


def survey(index: Index, levels: Window | None = None) -> Survey:
    """Looks at up to 2,048 images. Unless `levels` is given, it chooses a window for those of more than 8 bits."""
    shapes: set[Shape] = set()
    samples: list[LevelSample] = []
    any_deep, decoded = False, 0

    def wants_levels() -> bool:
        return not any_deep if levels else decoded < _DECODED_LEVELS or len(samples) < _FEWEST_DECODED

    for probes in _probes(index):
        if len(shapes) > 1:  # only the levels are still open, and a JPEG has 8 bits
            if not wants_levels():
                break
            if not any_deep:
                probes = probes[[not index.name(n).lower().endswith((".jpg", ".jpeg")) for n in probes.tolist()]]
        for data in index.read(index.images[probes])[0].each() if len(probes) else ():
            if len(shapes) > 1 and data[:2].tobytes() == b"\xff\xd8":
                continue
            with suppress(BadImageError), opened(data) as image:
                shapes.add(upright_shape(image))
                if wants_levels() and is_deep(image):
                    any_deep = True
                    if not levels:
                        samples.append(LevelSample.of(deep := read_deep(image, data)))
                        decoded += deep.levels.size
    if levels and not any_deep:
        if len(index) <= _probe_count(index):
            raise UsageError("--levels is for images of more than 8 bits, and this source has none.")
        log.warning("--levels is for images of more than 8 bits, and none of those looked at so far is one.")
    return Survey(shapes.pop() if len(shapes) == 1 else None, levels or choose_window(samples))


def _probe_count(index: Index) -> int:
    # Inside a remote archive, each costs a whole block of the cache.
    each = _PROBE_BYTES if index.bytes_fetched() else max(index.images["size"].mean(), 1)
    return min(_PROBES, max(_FEWEST_PROBES, int(_PROBE_BYTES / each)))


def _probes(index: Index) -> Iterator[np.ndarray]:
    """A few samples at a time. However many are taken, they are spread over the whole source."""
    probes = evenly_spaced(len(index), _probe_count(index))
    golden_ratio = (5**0.5 - 1) / 2
    probes = probes[np.argsort(np.arange(len(probes)) * golden_ratio % 1, kind="stable")]
    step = min(max(_READ_BYTES // int(index.images["size"][probes].max(initial=1)), 1), _READ_FILES)
    return (probes[start : start + step] for start in range(0, len(probes), step))
