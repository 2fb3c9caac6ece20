"""Decoding no more of a picture than its views show."""

import numpy as np

from augpipe.codecs.jpeg.cut import cut
from augpipe.concurrency import ThreadPool
from augpipe.render.pictures import Picture
from augpipe.render.views import ViewPlan


def narrow(
    pictures: list[Picture], plan: ViewPlan, pool: ThreadPool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each picture's content, cut where it can be; the shape of that; and the crops relative to it."""
    full = np.array([picture.shape for picture in pictures])
    held = np.array([picture.shape if picture.content.ndim == 1 else picture.content.shape[:2] for picture in pictures])
    scale = (held / full)[plan.pictures]
    near = np.minimum(np.rint(plan.crops[:, 1::-1] * scale), held[plan.pictures] - 1).astype(np.int64)
    far = np.maximum(np.rint((plan.crops[:, 1::-1] + plan.crops[:, 3:1:-1]) * scale), near + 1).astype(np.int64)

    scans = {n: picture.scan for n, picture in enumerate(pictures) if picture.scan}
    cuttable = np.array([n in scans for n in range(len(pictures))])[:, None]
    regions = np.hstack([held * cuttable, held * ~cuttable])
    np.minimum.at(regions[:, :2], plan.pictures, near)
    np.maximum.at(regions[:, 2:], plan.pictures, far)
    partly = np.flatnonzero((regions[:, 2:] - regions[:, :2] < held).any(1)).tolist()
    contents = [picture.content for picture in pictures]

    def cut_some(start: int, stop: int) -> None:
        for n in partly[start:stop]:
            contents[n], regions[n] = cut(contents[n], *scans[n], regions[n])

    pool.split(cut_some, len(partly))
    crops = plan.crops.copy()
    crops[:, 1::-1], crops[:, 3:1:-1] = near - regions[plan.pictures, :2], far - near
    return contents, regions[:, 2:] - regions[:, :2], crops
