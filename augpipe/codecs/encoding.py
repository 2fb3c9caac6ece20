"""From pixels on either device to image files on the host."""

from dataclasses import dataclass

from augpipe.blobs import Blobs
from augpipe.codecs.jpeg.encode import encode_jpeg, libjpeg
from augpipe.codecs.png_encode import encode_png
from augpipe.concurrency import ThreadPool
from augpipe.kernels.backend import Backend
from augpipe.kernels.portable import Array


@dataclass(frozen=True)
class Encoding:
    format: str
    quality: int = 90
    subsampling: str = "420"
    encoder: str = "libjpeg"

    def encode(self, pixels: Array, backend: Backend, pool: ThreadPool) -> list[Blobs]:
        """In order, in one or more parts."""
        if self.format == "jpg" and self.encoder == "kernels":
            return [encode_jpeg(backend, pixels, self.quality, self.subsampling)]
        images = backend.to_host(pixels)

        def part(start: int, stop: int) -> Blobs:
            if self.format == "png":
                return encode_png(images[start:stop])
            return Blobs.of([libjpeg(image, self.quality, self.subsampling) for image in images[start:stop]])

        return pool.split(part, len(images))
