"""Decoding no more of a picture than its views show."""

from itertools import groupby

import numpy as np

from augpipe.codecs.jpeg import vector_decode
from augpipe.concurrency import ThreadPool
from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.render.pictures import Picture


def narrow(
    pictures: list[Picture], sources: np.ndarray, crops: np.ndarray, backend: Backend, pool: ThreadPool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each picture's content, cut where it can be; the shape of that; and the crops relative to it.

    `crops` are rows from `draw_crops`, and `sources` gives the position of the picture that each is of.
    Where the CPU has a decoder for regions, a JPEG's content is the pixels of what would be cut out.
    """
    full = np.array([picture.shape for picture in pictures])
    held = np.array([picture.shape if picture.content.ndim == 1 else picture.content.shape[:2] for picture in pictures])
    scale = (held / full)[sources]
    near = np.minimum(np.rint(crops[:, 1::-1] * scale), held[sources] - 1).astype(np.int64)
    far = np.maximum(np.rint((crops[:, 1::-1] + crops[:, 3:1:-1]) * scale), near + 1).astype(np.int64)

    # Only a JPEG's region starts out empty, to grow around its crops.
    cuttable = np.array([picture.jpeg is not None for picture in pictures])[:, None]
    regions = np.hstack([held * cuttable, held * ~cuttable])
    np.minimum.at(regions[:, :2], sources, near)
    np.maximum.at(regions[:, 2:], sources, far)
    decode = not backend.decodes_whole_files and vector_decode.applies()
    chosen = np.flatnonzero(cuttable if decode else (regions[:, 2:] - regions[:, :2] < held).any(1)).tolist()
    contents = [picture.content for picture in pictures]

    def cut_some(start: int, stop: int) -> None:
        jpegs = ((n, *jpeg) for n in chosen[start:stop] if (jpeg := pictures[n].jpeg))
        for _, checked_together in groupby(jpegs, lambda jpeg: id(jpeg[1])):
            numbers, verdicts, positions = map(list, zip(*checked_together))
            narrowed = verdicts[0].decode if decode else verdicts[0].cut
            smaller, regions[numbers] = narrowed(np.array(positions), regions[numbers])
            for n, content in zip(numbers, smaller.each() if isinstance(smaller, Images) else smaller):
                contents[n] = content

    pool.split(cut_some, len(chosen))
    crops = crops.copy()
    crops[:, 1::-1], crops[:, 3:1:-1] = near - regions[sources, :2], far - near
    return contents, regions[:, 2:] - regions[:, :2], crops
