"""`Transform`: a policy as a callable for any data loader."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from augpipe.augmenter.augmenter import Augmenter
from augpipe.augmenter.image_types import Batch, as_batch, is_image
from augpipe.augmenter.key_stream import KeyStream
from augpipe.augmenter.params import Params
from augpipe.colours import ColourLike, parse_fill
from augpipe.errors import UsageError
from augpipe.kernels.images import Images
from augpipe.policy import Policy, PolicyLike
from augpipe.policy.arithmetic import luma
from augpipe.policy.files import SMALL_SIDE

T = TypeVar("T")


class Transform:
    """Applies a policy to an image or a batch, and returns the same kind of thing on the same device.

        transform = augpipe.Transform("policy.json")
        dataset = ImageFolder(root, Compose([RandomResizedCrop(224), transform, ToTensor()]))

    It takes 8-bit RGB or grey: a PIL image, a NumPy or CuPy array (HWC), a torch tensor (CHW), an array or tensor
    with a batch axis first, or a list of any of these. Of a sample, as a dict or a tuple, it changes the one entry
    that holds images. The input is left as it is.

    Args:
        policy: A `Policy`, a built-in's name, or a file.
        seed: Makes the draws repeatable. They differ between DataLoader workers, ranks and epochs either way.
        fill: The colour of what warps uncover, or "reflect".
    """

    def __init__(self, policy: PolicyLike = "default", seed: int | None = None, *, fill: ColourLike = "black") -> None:
        if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral)):
            raise UsageError(f"seed must be a whole number or None, not {seed!r}.")
        self.policy, self.seed, self.fill = Policy.load(policy), None if seed is None else int(seed), parse_fill(fill)
        is_default = isinstance(policy, str) and policy.lower() == "default"
        self._small_policy = Policy.load(policy, SMALL_SIDE) if is_default else self.policy
        self._keys = KeyStream(self.seed)
        self._augmenters: dict[tuple[bool, bool], Augmenter] = {}

    def __call__(self, images: T) -> T:
        """Each image gets its own draw."""
        given: Any = images
        if isinstance(given, list | tuple | Mapping):
            return self._of_several(given)
        batch = as_batch(given)
        return self._apply(batch, self._draw(batch))

    def make_params(self, images: Any) -> Params:
        """Draws for an image or an array of them. `.matrices()` of the result says where each point will go."""
        return self._draw(as_batch(images))

    def transform(self, images: T, params: Params) -> T:
        """Applies what `make_params` drew, to the same images or to others of their size and number."""
        batch = as_batch(images)
        if params.shapes.tolist() != [list(batch.pixels.shape[1:3])] * len(batch.pixels):
            raise UsageError("These params were drawn for images of another size or number.")
        return self._apply(batch, params)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_augmenters": {}}

    def __repr__(self) -> str:
        return f"Transform({self.policy!r}, seed={self.seed}, fill={self.fill!r})"

    def _draw(self, batch: Batch) -> Params:
        augmenter = self._augmenter(batch)
        if batch.single and augmenter.table.needs_partner:
            raise UsageError("This policy's SamplePairing op blends images of one batch: give it an array of several.")
        shapes = np.array([batch.pixels.shape[1:3]] * len(batch.pixels), np.int64).reshape(-1, 2)
        return augmenter.make_params(self._keys.take(len(batch.pixels)), shapes)

    def _apply(self, batch: Batch, params: Params) -> Any:
        with batch.backend.activate():
            if not len(batch.pixels):
                return batch.restore(batch.pixels)
            result = self._augmenter(batch).apply(batch.backend, Images.dense(batch.pixels), params)
            return batch.restore(result.data.reshape(batch.pixels.shape))

    def _augmenter(self, batch: Batch) -> Augmenter:
        small = max(batch.pixels.shape[1:3]) <= SMALL_SIDE
        if (small, batch.grey) not in self._augmenters:
            fill = (int(luma(*self.fill)),) * 3 if batch.grey and self.fill != "reflect" else self.fill
            self._augmenters[small, batch.grey] = Augmenter(self._small_policy if small else self.policy, fill=fill)
        return self._augmenters[small, batch.grey]

    def _of_several(self, given: Any) -> Any:
        """A list of images, or a sample with images in one of its entries."""
        entries = dict(given if isinstance(given, Mapping) else enumerate(given))
        found = [name for name, entry in entries.items() if _holds_images(entry)]
        if len(found) != 1 and (isinstance(given, Mapping) or len(found) < len(entries)):
            raise UsageError(
                f"Transform changes the one entry of a sample that holds decoded images, and {len(found)} of "
                f"{list(entries)[:10]} do. Call it on that entry."
            )
        entries |= {name: self(entries[name]) for name in found}
        if isinstance(given, Mapping):
            return entries
        return getattr(given, "_make", type(given))(entries.values())  # a named tuple has `_make`


def _holds_images(entry: Any) -> bool:
    return is_image(entry[0] if isinstance(entry, list | tuple) and entry else entry)
