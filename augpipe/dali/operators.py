"""Policy and SamplePairing as operators for a user's own `@pipeline_def`."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali.pipeline import do_not_convert

from augpipe.augmenter import Augmenter
from augpipe.colours import ColourLike, parse_fill
from augpipe.concurrency import ThreadPool
from augpipe.errors import UsageError
from augpipe.kernels.devices import backend_for
from augpipe.kernels.portable import Array
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.pairing import others
from augpipe.policy.randomness import key

_BYTES_A_THREAD = 1 << 20


@do_not_convert  # under enable_conditionals, DALI would rewrite all that these two call
def augment(images: Any, policy: PolicyLike = "default", *, seed: int | None = None, fill: ColourLike = "black") -> Any:
    """Apply a policy to a batch of uint8 HWC RGB images of any sizes, on the device that they are on.

    With a `seed` the n-th image that passes gets the same draw in every run, whatever the batch size;
    give each rank its own. Without one, the pipeline's seed is used if it has one. `fill` is the colour of what
    warps uncover, or "reflect".
    """
    return _operator(images, Augmenter(Policy.load(policy), fill=parse_fill(fill)), seed, None)


@do_not_convert
def sample_pairing(
    images: Any, *, patch: float = 1.0, enabled: Callable[[], bool] = lambda: True, seed: int | None = None
) -> Any:
    """Average each image with another of its batch, resized to fit if need be. Labels stay as they are.

    `patch` is the side of the mixed region, as a share. `enabled` is asked for every batch, so that a training loop
    can follow a `Schedule`.
    """
    if not 0 < patch <= 1:
        raise UsageError(f"patch must be above 0 and at most 1, not {patch}.")
    return _operator(images, Augmenter(patch=patch), seed, enabled)


def _operator(images: Any, augmenter: Augmenter, seed: int | None, pairing: Callable[[], bool] | None) -> Any:
    pipeline, on_cpu = Pipeline.current(), images.device == "cpu"
    if pipeline is None:
        raise UsageError("augpipe's operators go inside a DALI pipeline definition.")
    # Each use in a graph draws apart from the others, even with one seed.
    place = next(pipeline.__dict__.setdefault("_augpipe_operators", count()))
    if seed is None:
        seed = -1 if pipeline.seed is None else pipeline.seed
    if seed < 0:  # DALI's way of saying "none"
        seed = int(np.random.default_rng().integers(2**63))
    stream, seen = key(seed, place), 0
    pool = ThreadPool(pipeline.num_threads if on_cpu and not pairing else 1)

    def on_batch(arrays: list[Array]) -> list[Array]:
        nonlocal seen
        for array in arrays:
            if array.ndim != 3 or array.shape[2] != 3 or array.dtype != np.uint8:
                raise UsageError(f"augpipe takes uint8 HWC RGB images, not {array.dtype} of shape {array.shape}.")
        keys = key(stream, np.arange(seen, seen + len(arrays)))
        seen += len(arrays)
        if pairing and not pairing():
            return arrays
        # From the images, since a pipeline without a device_id chooses its GPU only when it is built.
        backend = backend_for("cpu" if on_cpu else f"gpu:{arrays[0].device.id}")
        with backend.activate():
            batch = backend.gather(arrays)
            params = augmenter.make_params(keys, batch.shapes, partners=others(keys) if pairing else None)

            def part(start: int, stop: int) -> list[Array]:
                views = batch.pick(slice(start, stop))
                return augmenter.apply(backend, views, params.section(start, stop), blend_from=batch).each()

            worth_threads = sum(array.size for array in arrays) > _BYTES_A_THREAD * pool.size
            parts = pool.split(part, len(arrays)) if worth_threads else [part(0, len(arrays))]
        return [image for images in parts for image in images]

    return fn.python_function(
        images, function=on_batch, batch_processing=True, device=images.device, output_layouts="HWC"
    )
