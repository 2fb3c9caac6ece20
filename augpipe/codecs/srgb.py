"""Converting pixels to sRGB from a colour space that is three curves and a matrix. In integers, so devices agree."""

import numpy as np

from augpipe.kernels.backend import Backend
from augpipe.kernels.images import Images
from augpipe.kernels.portable import Array, first_item, first_lane, i32, i64, item_step, lane_step, portable, u8, u64

_WHITE = 8191  # in linear light; near black, a level of sRGB is two and a half of these steps
_FRACTION_BITS = 4
_ENCODING = 3 * 256 * 3  # where a table's second part starts


def colour_table(curves: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """What each level of each channel adds to linear sRGB, and then the sRGB level of each amount of linear light."""
    shares = np.clip(np.nan_to_num(curves[:, :, None] * matrix.T[:, None, :]), -100, 100)
    shares = shares * (_WHITE << _FRACTION_BITS) + (1 << _FRACTION_BITS) / 6  # so that a sum of three rounds
    linear = np.linspace(0, 1, _WHITE + 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(np.append(shares, 255 * encoded)).astype(np.int32)


def to_srgb(backend: Backend, images: Images, tables: np.ndarray) -> None:
    """Converts the images in place, each with its row of `tables`."""
    on_device = map(backend.xp.asarray, (images.layout, tables))
    backend.launch(_convert, len(tables), int(images.shapes.prod(1).max()), images.data, *on_device)


@portable
def _convert(data: Array, layout: Array, tables: Array) -> None:
    for image in range(first_item(), i32(layout.shape[0]), item_step()):
        start = layout[image, 0]
        for pixel in range(first_lane(), i32(layout[image, 1] * layout[image, 2]), lane_step()):
            at = u64(start + 3 * pixel)
            red = 3 * i64(data[at])
            green = 3 * (256 + i64(data[at + u64(1)]))
            blue = 3 * (512 + i64(data[at + u64(2)]))
            for channel in range(3):
                light = i64(tables[image, red + channel]) + i64(tables[image, green + channel])
                light = (light + i64(tables[image, blue + channel])) >> _FRACTION_BITS
                data[at + u64(channel)] = u8(tables[image, _ENCODING + min(max(light, i64(0)), i64(_WHITE))])
