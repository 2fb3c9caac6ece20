"""The image format of a dataset: choosing it, and how a manifest states it."""

from typing import Any

from augpipe.codecs.encoding import Encoding, default_encoder
from augpipe.options.job import EncodingOptions
from augpipe.policy.files import SMALL_SIDE


def choose_encoding(options: EncodingOptions, size: tuple[int, int], device: str) -> Encoding:
    format = options.format or ("png" if max(size) <= SMALL_SIDE else "jpg")
    if format == "png":
        options.require_none_for_jpeg()
    return Encoding(format, options.quality, options.subsampling, options.encoder or default_encoder(device))


def encoding_options(encoding: Encoding) -> dict[str, Any]:
    """Those of JPEG are null for PNG."""
    jpeg = {name: getattr(encoding, name) for name in ("quality", "subsampling", "encoder")}
    return {"format": encoding.format, **(jpeg if encoding.format == "jpg" else dict.fromkeys(jpeg))}
