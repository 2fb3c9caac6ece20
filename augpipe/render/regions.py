"""Decoding no more of a picture than its views show."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from augpipe.blobs import offsets
from augpipe.codecs.jpeg import vector_decode
from augpipe.codecs.triage import Verdicts
from augpipe.concurrency import ThreadPool
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.render.pictures import Pictures

T = TypeVar("T")


class Narrowed(NamedTuple):
    """Pictures whose JPEGs hold little more than their views, by position."""

    files: dict[int, np.ndarray]  # for DALI
    decoded: list[tuple[np.ndarray, Images]]  # the positions and pixels of JPEGs that needed no cutting
    shapes: np.ndarray  # of what is held
    crops: np.ndarray  # relative to that


def narrow(pictures: Pictures, sources: np.ndarray, crops: np.ndarray, backend: Backend, pool: ThreadPool) -> Narrowed:
    """`crops` are rows from `draw_crops`, and `sources` gives the position of the picture that each is of."""
    held = pictures.shapes.copy()
    if pictures.pixels:
        held[list(pictures.pixels)] = [pixels.shape[:2] for pixels in pictures.pixels.values()]
    scale = held[sources] / pictures.shapes[sources]
    near = np.minimum(np.rint(crops[:, 1::-1] * scale), held[sources] - 1).astype(np.int64)
    far = np.maximum(np.rint((crops[:, 1::-1] + crops[:, 3:1:-1]) * scale), near + 1).astype(np.int64)

    # Only a JPEG's region starts out empty, to grow around its crops.
    regions = np.hstack([held * pictures.jpegs[:, None], held * ~pictures.jpegs[:, None]])
    np.minimum.at(regions[:, :2], sources, near)
    np.maximum.at(regions[:, 2:], sources, far)
    if backend.decodes_whole_files or not vector_decode.applies():
        cut = _each_batch(Verdicts.cut, pictures, regions, pool)
        files, decoded = dict(chain(*(zip(positions.tolist(), smaller) for positions, smaller in cut))), []
    else:
        files, decoded = {}, _each_batch(Verdicts.decode, pictures, regions, pool)
    crops = crops.copy()
    crops[:, 1::-1], crops[:, 3:1:-1] = near - regions[sources, :2], far - near
    return Narrowed(files | pictures.pngs, decoded, regions[:, 2:] - regions[:, :2], crops)


def _each_batch(
    method: Callable[[Verdicts, np.ndarray, np.ndarray], tuple[T, np.ndarray]],
    pictures: Pictures,
    regions: np.ndarray,
    pool: ThreadPool,
) -> list[tuple[np.ndarray, T]]:
    """For the JPEGs that were checked together, their positions and the result. `regions` become what that holds."""

    def narrow_some(batch: tuple[Verdicts, int, np.ndarray]) -> tuple[np.ndarray, T]:
        verdicts, first, own = batch
        result, regions[first + own] = method(verdicts, own, regions[first + own])
        return first + own, result

    firsts = offsets(np.array([verdicts.files.total for verdicts in pictures.checked])).tolist()
    jpegs = (np.flatnonzero(pictures.jpegs[first:end]) for first, end in pairwise(firsts))
    return pool.map(narrow_some, [batch for batch in zip(pictures.checked, firsts, jpegs) if len(batch[2])])
