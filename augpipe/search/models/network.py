"""A model behind its own preprocessing."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from augpipe.search.training import fast_math

Size = tuple[int, int]  # height and width

_LUMA = 0.299, 0.587, 0.114
# What torchvision and transformers call their last layers. A distilled model has two.
_HEADS = ("fc", "head", "heads", "dist_head")


@dataclass(frozen=True)
class Preprocessing:
    """How RGB levels from 0 to 1 become a model's input. The defaults are ImageNet's."""

    size: Size | None = None  # None takes the images as they come
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    channels: str = "RGB"  # or "BGR", which is turned round after the normalisation, or "L" for grey


class Network(nn.Module):
    """A model behind its own resizing and normalisation, and perhaps a new head.

    It takes uint8 (images, height, width, 3). One that is `trainable` is augpipe's to change, and runs in bfloat16.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: Callable[[Tensor], Any], preprocessing: Preprocessing, trainable: bool) -> None:
        super().__init__()
        self.model, self.preprocessing, self.trainable = model, preprocessing, trainable
        self.head: nn.Module = nn.Identity()
        for name, values in ("mean", preprocessing.mean), ("std", preprocessing.std):
            values = list(values)[: len(preprocessing.channels)]
            self.register_buffer(name, 255 * torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1))
        if trainable:
            self.eval()

    @property
    def size(self) -> Size | None:
        return self.preprocessing.size

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    def inputs(self, pixels: Tensor) -> Tensor:
        """What the model itself gets."""
        x = pixels.float()
        if self.preprocessing.channels == "L":
            x = x @ x.new_tensor(_LUMA)[:, None]
        x = (x.permute(0, 3, 1, 2) - self.mean) / self.std
        if self.size and x.shape[2:] != self.size:
            shrinks = x.shape[2] > self.size[0] or x.shape[3] > self.size[1]
            x = functional.interpolate(x, self.size, mode="bilinear", antialias=shrinks)
        return x.flip(1) if self.preprocessing.channels == "BGR" else x

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.inputs(pixels)
        with fast_math(x.device) if self.trainable else torch.autocast(x.device.type, enabled=False):
            result = self.model(x if self.trainable else x.contiguous())
        return self.head(torch.as_tensor(getattr(result, "logits", result), device=x.device).flatten(1).float())

    def fresh(self) -> "Network":
        """One that can be fitted without changing this. A model that is not trainable is shared."""
        model = copy.deepcopy(self.model) if self.trainable else self.model
        return Network(model, self.preprocessing, self.trainable).eval()

    def drop_classifier(self) -> None:
        """Makes a trainable model give its features. Any other goes on giving its outputs."""
        if self.trainable and isinstance(self.model, nn.Module):
            drop_classifier(self.model)


def drop_classifier(model: Any) -> None:
    if hasattr(model, "reset_classifier"):
        return model.reset_classifier(0)
    for name, _ in list(model.named_children()):
        if name in _HEADS or "classifier" in name:
            setattr(model, name, nn.Identity())
