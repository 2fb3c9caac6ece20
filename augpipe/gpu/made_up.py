"""Images for the checks, made from a seed so that no file has to be shipped."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from augpipe.sources import Index, ReadOptions, open_dataset
from augpipe.storage import Scratch


def made_up_photo(seed: int, height: int, width: int) -> Image.Image:
    """Gradients with grain, and the sharp edges of colour at which decoders differ most."""
    random = np.random.default_rng(seed)
    smooth, blocks = (
        np.asarray(Image.fromarray(random.integers(15, 110, (5, 7, 3), np.uint8)).resize((width, height), how))
        for how in (Image.Resampling.BICUBIC, Image.Resampling.NEAREST)
    )
    return Image.fromarray(smooth + blocks + random.integers(0, 12, smooth.shape, np.uint8))


def encoded(image: Image.Image, format: str = "JPEG", **settings: object) -> bytes:
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


@contextmanager
def indexed(files: dict[str, bytes]) -> Iterator[Index]:
    """The files as a source."""
    with Scratch() as store, Scratch() as cache:
        for name, content in files.items():
            store.write(name, content)
        yield open_dataset((store, store.walk()), cache, ReadOptions()).train
