"""The orientation in EXIF data. As in browsers, XMP's does not count."""

from augpipe.codecs.fields import number
from augpipe.kernels.portable import Array, compiled

EXIF = int.from_bytes(b"Exif")

_ORIENTATION, _SHORT = 0x0112, 3


@compiled
def exif_orientation(exif: Array) -> int:
    """From 1 (upright) to 8. Damaged data gives 1, since it leaves the picture good."""
    while number(exif, 0, 4) == EXIF:
        exif = exif[6:]
    big = number(exif, 0, 1) == ord("M")
    directory = number(exif, 4, 4, big)
    for entry in range(directory + 2, min(directory + 2 + 12 * number(exif, directory, 2, big), len(exif)), 12):
        if number(exif, entry, 2, big) == _ORIENTATION:
            value = number(exif, entry + 8, 2 if number(exif, entry + 2, 2, big) == _SHORT else 4, big)
            return value if 1 <= value <= 8 else 1
    return 1
