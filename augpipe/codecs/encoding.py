"""From pixels on either device to image files on the host."""

from dataclasses import dataclass

import numpy as np

from augpipe.blobs import Blobs
from augpipe.codecs.jpeg import vector_encode
from augpipe.codecs.jpeg.encode import encode_jpeg
from augpipe.codecs.jpeg.tables import libjpeg
from augpipe.codecs.png_encode import encode_png
from augpipe.concurrency import ThreadPool
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array


def default_encoder(device: str) -> str:
    """The JPEG encoder for "cpu" or "gpu". libjpeg is faster on a core, but cannot keep up with a GPU."""
    return "kernels" if device == "gpu" else "libjpeg"


@dataclass(frozen=True)
class Encoding:
    """The format of a job's images. The last three fields are for JPEG alone."""

    format: str
    quality: int = 90
    subsampling: str = "420"
    encoder: str = "libjpeg"

    def encode(self, pixels: Array, backend: Backend, pool: ThreadPool) -> list[Blobs]:
        """The files of (images, height, width, 1 or 3) pixels, in order, in one or more parts."""
        if self.format == "jpg" and self.encoder == "kernels":
            return [encode_jpeg(backend, pixels, self.quality, self.subsampling)]
        images = backend.to_host(pixels)

        def part(start: int, stop: int) -> Blobs:
            if self.format == "png":
                return encode_png(images[start:stop])
            if vector_encode.applies(images.shape[1:], self.quality, self.subsampling):
                return vector_encode.encode(np.ascontiguousarray(images[start:stop]), self.quality)
            return Blobs.of([libjpeg(image, self.quality, self.subsampling) for image in images[start:stop]])

        return pool.split(part, len(images))
