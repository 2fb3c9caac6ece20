"""Images for the checks, made from a seed so that no file has to be shipped."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from augpipe.sources import Index, ReadOptions, find_source, open_dataset
from augpipe.storage import open_store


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
    """The files as a source, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="augpipe-check-") as folder:
        (images := Path(folder, "images")).mkdir()
        for name, content in files.items():
            (images / name).write_bytes(content)
        with (cache := open_store(Path(folder, "cache"))).writing("check"):
            dataset = open_dataset(find_source(images), cache, ReadOptions())
        yield dataset.train
