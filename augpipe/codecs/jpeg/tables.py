"""libjpeg-turbo's encoder, and the tables that it uses. The other encoders take them over, to give its bytes."""

import numpy as np
import simplejpeg

from augpipe.codecs.jpeg.huffman import list_codes

_ROW, _COLUMN = np.divmod(np.arange(64), 8)
# Where in its block each coefficient of a file lies: they go back and forth along the diagonals.
NATURAL_ORDER = np.lexsort((np.where((_ROW + _COLUMN) % 2, _ROW, _COLUMN), _ROW + _COLUMN))

# cos((2x + 1) k pi / 16) * sqrt(2) * 2**13 for x under 4, rounded as libjpeg's factorisation rounds it.
DCT_BASIS = np.array(
    [
        [8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260],
        [10703, 4433, -4433, -10703],
        [9633, -2259, -11362, -6436],
        [8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633],
        [4433, -10704, 10704, -4433],
        [2260, -6436, 9633, -11363],
    ],
    np.int32,
)


def libjpeg(image: np.ndarray, quality: int, subsampling: str) -> bytes:
    """One (height, width, 1 or 3) image through libjpeg-turbo."""
    if image.shape[2] == 1:
        return simplejpeg.encode_jpeg(image, quality, "GRAY", "Gray")
    return simplejpeg.encode_jpeg(image, quality, "RGB", subsampling)


def libjpegs_tables(shape: tuple[int, int, int], quality: int, subsampling: str) -> tuple[np.ndarray, ...]:
    """libjpeg-turbo's own header for such an image, and the steps and codes in it."""
    blank = libjpeg(np.zeros(shape, np.uint8), quality, subsampling)
    steps, codes, at = np.ones((2, 64), np.int32), np.zeros((2, 2, 256), np.int32), 2
    while True:
        marker, end = blank[at + 1], at + 2 + int.from_bytes(blank[at + 2 : at + 4])
        body, at = blank[at + 4 : end], end
        if marker == 0xDB:
            steps[body[0]] = list(body[1:])
        elif marker == 0xC4:
            symbols, lengths, found = list_codes(np.frombuffer(bytearray(body[1:]), np.uint8)).T
            codes[body[0] & 1, body[0] >> 4, symbols] = found << 5 | lengths
        elif marker == 0xDA:
            return np.frombuffer(blank[:at], np.uint8).copy(), steps.ravel(), codes.ravel()
