"""Reading samples, and settling for each how it is decoded or why it cannot be."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.codecs import host_decode
from augpipe.codecs.jpeg.scan import Scan
from augpipe.codecs.triage import DALI, RAW, triage
from augpipe.concurrency import StageClock, ThreadPool
from augpipe.kernels.checksums import checksums
from augpipe.policy.crops import spare_detail
from augpipe.policy.randomness import key
from augpipe.render.recipe import Recipe
from augpipe.sources import Index


class Picture(NamedTuple):
    sample: int
    content: np.ndarray  # a file's bytes for DALI, or (height, width, 3) pixels, perhaps shrunk
    shape: tuple[int, int]  # upright and at full size
    scan: Scan | None = None  # of a JPEG for DALI


def load_pictures(
    index: Index, samples: np.ndarray, recipe: Recipe, refused: Collection[int], pool: ThreadPool, clock: StageClock
) -> tuple[list[Picture | str], int]:
    """A picture or a reason for each sample, and their `content_digest`. DALI has `refused` some."""
    detail = partial(spare_detail, recipe.crop, size=recipe.size)

    def on_host(sample: int, data: np.ndarray) -> Picture | str:
        try:
            return Picture(sample, *host_decode.decode(data, recipe.background, detail))
        except host_decode.BadImageError as error:
            return str(error)

    def load(start: int, stop: int) -> tuple[list[Picture | str], int]:
        part = samples[start:stop]
        with clock("read"):
            blobs, failures = index.read(index.images[part])
            digest = content_digest(part, blobs)
        with clock("check"):
            verdicts = triage(blobs)
        loaded: list[Picture | str] = []
        files = zip(part.tolist(), blobs.each(), verdicts.routes.tolist())
        for position, (sample, data, (route, height, width)) in enumerate(files):
            if position in failures:
                loaded.append(failures[position])
            elif route == RAW:
                loaded.append(Picture(sample, data[-height * width * 3 :].reshape(height, width, 3), (height, width)))
            elif route == DALI and sample not in refused:
                loaded.append(Picture(sample, data, (height, width), verdicts.scan(position)))
            else:
                with clock("decode"):
                    loaded.append(on_host(sample, data))
        return loaded, digest

    parts = pool.split(load, len(samples))
    return [item for loaded, _ in parts for item in loaded], sum(digest for _, digest in parts)


def content_digest(samples: np.ndarray, blobs: Blobs) -> int:
    """A sum, so that it is the same however the samples are batched."""
    return sum((key(samples, checksums(blobs)) >> np.uint64(16)).tolist())
