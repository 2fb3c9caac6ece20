"""Reading samples, and settling for each how it is decoded or why it cannot be."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs
from augpipe.codecs import host_decode
from augpipe.codecs.large import on_shared_thread
from augpipe.codecs.opening import BadImageError
from augpipe.codecs.profiles import conversion
from augpipe.codecs.srgb import to_srgb
from augpipe.codecs.triage import DALI, RAW, Verdicts, likely_routes, triage
from augpipe.concurrency import StageClock
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.policy.crops import spare_detail
from augpipe.render.recipe import Recipe
from augpipe.sources import Index

_LARGE_FILE_BYTES = 512 << 10


class Files(NamedTuple):
    """Some samples' image files, as they were read."""

    samples: np.ndarray
    blobs: Blobs
    failures: dict[int, str]  # why a file could not be read, by position

    def section(self, start: int, stop: int) -> "Files":
        failures = {at - start: reason for at, reason in self.failures.items() if start <= at < stop}
        return Files(self.samples[start:stop], self.blobs.section(start, stop), failures)


class Picture(NamedTuple):
    """A sample's image: either decoded, or known to be fit for DALI."""

    sample: int
    content: np.ndarray  # a file's bytes for DALI, or (height, width, 3) pixels, perhaps shrunk
    shape: tuple[int, int]  # upright and at full size
    jpeg: tuple[Verdicts, int] | None = None  # for cutting a JPEG: the batch that it was checked in, and its position
    colours: np.ndarray | None = None  # the table that takes DALI's pixels from the file's colour profile to sRGB


def read_files(index: Index, samples: np.ndarray, clock: StageClock) -> Files:
    with clock("read"):
        read = partial(index.read, spans := index.images[samples])
        blobs, failures = on_shared_thread(read) if spans["size"].mean() > _LARGE_FILE_BYTES else read()
        return Files(samples, blobs, failures)


def decoded_bytes(files: Files, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """From the headers alone: the most that each file's pixels will take, and whether DALI is to decode it."""
    routes = likely_routes(files.blobs)
    for position in np.flatnonzero(routes[:, 1] == 0).tolist():
        routes[position, 1:] = host_decode.decoded_shape(files.blobs.at(position), _spare_detail(recipe))
    return 3 * routes[:, 1] * routes[:, 2], routes[:, 0] == DALI


def make_pictures(
    files: Files, recipe: Recipe, refused: Collection[int], clock: StageClock
) -> tuple[list[Picture | str], np.ndarray]:
    """For each file a picture or the reason why it gives none, and its CRC-32. DALI has `refused` some samples."""

    def on_host(position: int, sample: int) -> Picture | str:
        data, levels = files.blobs.at(position), recipe.levels
        try:
            with clock("decode"):
                return Picture(sample, *host_decode.decode(data, recipe.background, _spare_detail(recipe), levels))
        except BadImageError as error:
            return str(error)

    with clock("check"):
        verdicts = triage(files.blobs)
        tables, unconverted = _colour_tables(verdicts)
    pictures: list[Picture | str] = []
    rows = zip(
        files.samples.tolist(), verdicts.files.each(), verdicts.routes.tolist(), np.diff(verdicts.firsts).tolist()
    )
    for position, (sample, data, (route, height, width), blocks) in enumerate(rows):
        if position in files.failures:
            pictures.append(files.failures[position])
        elif route == DALI and sample not in refused and position not in unconverted:
            jpeg = (verdicts, position) if blocks else None
            pictures.append(Picture(sample, data, (height, width), jpeg, tables.get(position)))
        elif route == RAW:
            pictures.append(Picture(sample, data[-height * width * 3 :].reshape(height, width, 3), (height, width)))
        else:
            pictures.append(on_host(position, sample))
    return pictures, verdicts.checksums


def convert_colours(backend: Backend, decoded: Images, pictures: list[Picture]) -> None:
    """Takes the pictures that DALI decoded in another colour space to sRGB, in place."""
    if tables := {n: picture.colours for n, picture in enumerate(pictures) if picture.colours is not None}:
        to_srgb(backend, decoded.pick(np.array(list(tables))), np.stack(list(tables.values())))


def _spare_detail(recipe: Recipe) -> host_decode.SpareDetail:
    return partial(spare_detail, recipe.crop, size=recipe.size, scale=recipe.crop_scale)


def _colour_tables(verdicts: Verdicts) -> tuple[dict[int, np.ndarray], set[int]]:
    """By position, the tables for JPEGs that are not in sRGB; and the positions of those that no table serves."""
    tables, unconverted, headers = {}, set(), verdicts.headers
    tagged = np.flatnonzero((headers["profile"][:, 1] > 0) & (verdicts.routes[:, 0] == DALI))
    spans = (headers["profile"][tagged] + verdicts.files.starts[tagged, None]).tolist()
    for position, (start, stop), blocks in zip(tagged.tolist(), spans, headers["unit_blocks"][tagged].tolist()):
        if found := conversion(verdicts.files.data[start:stop].tobytes(), "L" if blocks == 1 else "RGB"):
            if found.table is None:
                unconverted.add(position)
            else:
                tables[position] = found.table
    return tables, unconverted
