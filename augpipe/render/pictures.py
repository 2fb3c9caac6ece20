"""Reading samples, and settling for each how it is decoded or why it cannot be."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from augpipe.blobs import Blobs, offsets
from augpipe.codecs import host_decode
from augpipe.codecs.large import on_shared_thread
from augpipe.codecs.opening import BadImageError
from augpipe.codecs.profiles import conversion
from augpipe.codecs.triage import DALI, HOST, RAW, Verdicts, likely_routes, triage
from augpipe.concurrency import StageClock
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


class Pictures(NamedTuple):
    """What some files turned out to hold. All but `checked` go by a file's position.

    Ordinary JPEGs are not taken out of their batches: at a GPU's rates, an object for each would tie up the GIL.
    """

    checked: list[Verdicts]  # of all the files, end to end
    shapes: np.ndarray  # upright and at full size
    jpegs: np.ndarray  # whether it is an ordinary JPEG, which can be cut
    pngs: dict[int, np.ndarray]  # files that are fit for DALI
    pixels: dict[int, np.ndarray]  # (height, width, 3), perhaps shrunk
    rejects: dict[int, str]
    colours: dict[int, np.ndarray]  # the table that takes a JPEG's pixels from its colour profile to sRGB

    @staticmethod
    def join(parts: Sequence["Pictures"]) -> "Pictures":
        checked, shapes, jpegs, *mappings = zip(*parts)
        firsts = offsets(np.array([len(part) for part in jpegs])).tolist()
        joined = (
            {first + at: item for first, part in zip(firsts, kind) for at, item in part.items()} for kind in mappings
        )
        return Pictures(list(chain(*checked)), np.concatenate(shapes), np.concatenate(jpegs), *joined)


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


def make_pictures(files: Files, recipe: Recipe, refused: Collection[int], clock: StageClock) -> Pictures:
    """Checks the files, and decodes those that are not for DALI. That has `refused` some samples."""
    with clock("check"):
        verdicts = triage(files.blobs)
        colours, unconverted = _colour_tables(verdicts)
    routes, shapes = verdicts.routes[:, 0].copy(), verdicts.routes[:, 1:].copy()
    routes[[*files.failures, *unconverted]] = HOST
    if refused:
        routes[np.isin(files.samples, list(refused))] = HOST
    jpegs = verdicts.ordinary_jpegs() & (routes == DALI)
    colours = {position: table for position, table in colours.items() if jpegs[position]}
    pictures = Pictures([verdicts], shapes, jpegs, {}, {}, dict(files.failures), colours)
    others = np.flatnonzero(~jpegs)
    for position, route, (height, width) in zip(others.tolist(), routes[others].tolist(), shapes[others].tolist()):
        data = files.blobs.at(position)
        if route == DALI:
            pictures.pngs[position] = data
        elif route == RAW:
            pictures.pixels[position] = data[-height * width * 3 :].reshape(height, width, 3)
        elif position not in files.failures:
            try:
                with clock("decode"):
                    decoded = host_decode.decode(data, recipe.background, _spare_detail(recipe), recipe.levels)
                pictures.pixels[position], shapes[position] = decoded
            except BadImageError as error:
                pictures.rejects[position] = str(error)
    return pictures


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
