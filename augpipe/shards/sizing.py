"""How large samples will be, and how many shards suit them."""

from augpipe.codecs.encoding import Encoding

LOADER_WORKERS = 8  # some readers give each worker whole shards, and lose samples if there are too few

_TAR_BYTES_A_SAMPLE = 2900  # three headers, the label, the JSON and padding
_SHARD_BYTES = 256 << 20
_SHARD_SAMPLES = 65_536  # small images too should come in tasks of a few seconds
_FEWEST_A_SHARD = 4


def sample_bytes(size: tuple[int, int], grey: bool, encoding: Encoding) -> int:
    """Typical of photographs."""
    pixels = size[0] * size[1]
    if encoding.format == "png":
        return _TAR_BYTES_A_SAMPLE + int(pixels * (0.65 if grey else 1.9))
    bytes_a_pixel = 1.15 / (101.5 - encoding.quality) ** 0.5 * (1.25 if encoding.subsampling == "444" else 1)
    return _TAR_BYTES_A_SAMPLE + 600 + int(pixels * bytes_a_pixel)


def samples_a_shard(sample_bytes: int) -> int:
    return max(_FEWEST_A_SHARD, min(_SHARD_BYTES // sample_bytes, _SHARD_SAMPLES))


def default_shards(samples: int, sample_bytes: int) -> int:
    """About 256 MiB each, in a number that 8 loader workers share evenly (64, for large sets)."""
    wanted = max(-(-samples * sample_bytes // _SHARD_BYTES), -(-samples // _SHARD_SAMPLES))
    multiple = LOADER_WORKERS**2 if wanted > LOADER_WORKERS**2 else LOADER_WORKERS
    return max(1, min(-(-wanted // multiple) * multiple, samples // _FEWEST_A_SHARD))
