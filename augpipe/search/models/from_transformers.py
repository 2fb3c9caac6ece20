"""transformers' image classifiers and backbones."""

import inspect
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from augpipe.search.models.network import Network, Preprocessing, drop_classifier

_SIDE = 224  # for a processor that does not resize


class _Adapter(nn.Module):
    """Gives one vector an image: a classifier's logits, or a backbone's pooled features."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._interpolates = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters

    def forward(self, x: Tensor) -> Tensor:
        config = getattr(self.model.config, "vision_config", self.model.config)
        other_size = self._interpolates and np.any(np.not_equal(x.shape[2:], getattr(config, "image_size", 0)))
        result = self.model(pixel_values=x, **{"interpolate_pos_encoding": True} if other_size else {})
        for name in "logits", "pooler_output":
            if name in result:
                return result[name]
        states = result["last_hidden_state"]
        return states.mean(1 if states.ndim == 3 else (2, 3))

    def reset_classifier(self, classes: int) -> None:
        if "ForImageClassification" in type(self.model).__name__:  # a backbone's "head" is its pooling
            drop_classifier(self.model)


def load(name: str) -> Network:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide most of each image
        config.mask_ratio = 0.0
    classifies = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    model = kind.from_pretrained(name, config=config, trust_remote_code=False, dtype=torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    return Network(_Adapter(model), _measured(processor), trainable=True)


def _measured(processor: Any) -> Preprocessing:
    """From what the processor makes of plain colours. Each model's has its own settings for size, scale and order."""
    images = [Image.new("RGB", (_SIDE, _SIDE), colour) for colour in ("black", "white", "red")]
    inputs = processor(images=images, return_tensors="pt")["pixel_values"]
    height, width = inputs.shape[2:]
    black, white, red = inputs[:, :, height // 2, width // 2].double()
    slope = white - black
    is_bgr = bool(((red - black) / slope).argmax())
    mean, std = ((values.flip(0) if is_bgr else values).tolist() for values in (-black / slope, 1 / slope))
    return Preprocessing((height, width), mean, std, "BGR" if is_bgr else "RGB")
