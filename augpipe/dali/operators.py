"""Policy and SamplePairing as operators for a user's own `@pipeline_def`."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali.pipeline import do_not_convert

from augpipe.concurrency import ThreadPool
from augpipe.errors import UsageError
from augpipe.kernels.backend import Backend
from augpipe.kernels.devices import backend_for
from augpipe.kernels.images import Images
from augpipe.kernels.portable import Array
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.crops import draw_crops
from augpipe.policy.draws import PolicyTable
from augpipe.policy.pairing import draw_mixes, others
from augpipe.policy.randomness import key

# A kernel, its row for each image, and the images with any partners after them.
Work = tuple[Callable[[Images, np.ndarray, Images], Images], np.ndarray, Images]
Transform = Callable[[Backend, Images, np.ndarray], Work | None]

_BYTES_A_THREAD = 1 << 20


@do_not_convert  # under enable_conditionals, DALI would rewrite all that these two call
def augment(images: Any, policy: PolicyLike = "default", *, seed: int | None = None) -> Any:
    """Apply a policy to a batch of uint8 HWC RGB images of any sizes, on the device that they are on.

    With a `seed` the n-th image that passes gets the same draw in every run, whatever the batch size;
    give each rank its own. Without one, the pipeline's seed is used if it has one.
    """
    table = PolicyTable(Policy.load(policy))

    def transform(backend: Backend, batch: Images, keys: np.ndarray) -> Work | None:
        partners = np.zeros(len(keys), np.int64)
        everything = batch
        if table.needs_partner:
            everything, partners = _with_partners(backend, batch, keys)
        rows = table.rows(table.draw(keys), batch.shapes[:, 0], batch.shapes[:, 1], partners)
        return backend.apply, rows, everything

    return _operator(images, transform, seed)


@do_not_convert
def sample_pairing(
    images: Any, *, patch: float = 1.0, enabled: Callable[[], bool] = lambda: True, seed: int | None = None
) -> Any:
    """Average each image with another of its batch, resized to fit if need be. Labels stay as they are.

    `enabled` is asked for every batch, so that a training loop can follow a `Schedule`.
    """
    if not 0 < patch <= 1:
        raise UsageError(f"patch must be above 0 and at most 1, not {patch}.")

    def transform(backend: Backend, batch: Images, keys: np.ndarray) -> Work | None:
        if not enabled():
            return None
        everything, partners = _with_partners(backend, batch, keys)
        rows = draw_mixes(keys, partners, patch, batch.shapes)
        return backend.mix, rows, everything

    return _operator(images, transform, seed)


def _with_partners(backend: Backend, batch: Images, keys: np.ndarray) -> tuple[Images, np.ndarray]:
    """The batch followed by any resized partners, and each image's partner among those."""
    partners = others(keys)
    unequal = np.flatnonzero((batch.shapes != batch.shapes[partners]).any(1))
    if not len(unequal):
        return batch, partners
    resized = []
    for n in unequal:
        source, size = batch.pick(partners[n : n + 1]), tuple(batch.shapes[n].tolist())
        resized.append(backend.crop(source, draw_crops("none", False, keys[:1], source.shapes, size), size))
    partners[unequal] = len(keys) + np.arange(len(unequal))
    return backend.gather([batch, *resized]), partners


def _operator(images: Any, transform: Transform, seed: int | None) -> Any:
    pipeline = Pipeline.current()
    if pipeline is None:
        raise UsageError("augpipe's operators go inside a DALI pipeline definition.")
    backend = backend_for("cpu" if images.device == "cpu" else f"gpu:{pipeline.device_id or 0}")
    # Each use in a graph draws apart from the others, even with one seed.
    place = next(pipeline.__dict__.setdefault("_augpipe_operators", count()))
    if seed is None:
        seed = -1 if pipeline.seed is None else pipeline.seed
    if seed < 0:  # DALI's way of saying "none"
        seed = int(np.random.default_rng().integers(2**63))
    stream, seen = key(seed, place), 0
    pool = ThreadPool(pipeline.num_threads if backend.name == "cpu" else 1)

    def on_batch(arrays: list[Array]) -> list[Array]:
        nonlocal seen
        for array in arrays:
            if array.ndim != 3 or array.shape[2] != 3 or array.dtype != np.uint8:
                raise UsageError(f"augpipe takes uint8 HWC RGB images, not {array.dtype} of shape {array.shape}.")
        keys = key(stream, np.arange(seen, seen + len(arrays)))
        seen += len(arrays)
        with backend.activate():
            if not (work := transform(backend, backend.gather(arrays), keys)):
                return arrays
            kernel, rows, everything = work

            def part(start: int, stop: int) -> list[Array]:
                return kernel(everything.pick(slice(start, stop)), rows[start:stop], everything).each()

            worth_threads = sum(array.size for array in arrays) > _BYTES_A_THREAD * pool.size
            parts = pool.split(part, len(arrays)) if worth_threads else [part(0, len(arrays))]
        return [image for images in parts for image in images]

    return fn.python_function(
        images, function=on_batch, batch_processing=True, device=images.device, output_layouts="HWC"
    )
