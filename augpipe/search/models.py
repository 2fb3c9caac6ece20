"""Loading a model from a hub, a file or a callable. Nothing here runs pickled code."""

import copy
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from augpipe.errors import AugpipeError, UsageError, needs_extra
from augpipe.options import ModelOptions
from augpipe.search.training import fast_math

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DEFAULT = ModelOptions.model_fields["model"].default
_DEFAULT_INPUT = 128  # it ranks candidates much as at its own 224, with a third of the pixels


class Network(nn.Module):
    """A model behind its own resizing and normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Callable[[Tensor], Any], size: int | None, mean: Any, std: Any, ours: bool) -> None:
        super().__init__()
        self.model, self.size, self.normalisation = model, size, (mean, std)
        self.ours = ours  # loaded here, so it may be trained and run in bfloat16
        self.head: nn.Module = nn.Identity()
        for name, values in ("mean", mean), ("std", std):
            self.register_buffer(name, 255 * torch.tensor(list(values), dtype=torch.float32).view(1, -1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        x = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        if self.size and x.shape[2:] != (self.size, self.size):
            x = functional.interpolate(x, self.size, mode="bilinear", antialias=min(x.shape[2:]) > self.size)
        with fast_math(x.device) if self.ours else torch.autocast(x.device.type, enabled=False):
            result = self.model(x if self.ours else x.contiguous())
        return self.head(torch.as_tensor(getattr(result, "logits", result), device=x.device).flatten(1).float())

    def fresh(self) -> "Network":
        """One that can be fitted without changing this. A caller's own model is shared, and never trained."""
        model = copy.deepcopy(self.model) if self.ours else self.model
        return Network(model, self.size, *self.normalisation, self.ours).eval()

    def drop_classifier(self) -> None:
        if self.ours and hasattr(self.model, "reset_classifier"):
            self.model.reset_classifier(0)
        elif self.ours and hasattr(self.model, "classifier"):
            self.model.classifier = nn.Identity()


def model_name(options: ModelOptions) -> str:
    if not isinstance(options.model, str | Path):
        return getattr(options.model, "__name__", type(options.model).__name__)
    return Path(options.model).name if Path(options.model).exists() else str(options.model)


def load_network(options: ModelOptions) -> Network:
    network = _load(options)
    size = options.input_size or (_DEFAULT_INPUT if options.model == _DEFAULT else network.size)
    mean, std = network.normalisation
    return Network(network.model, size, options.mean or mean, options.std or std, network.ours)


def _load(options: ModelOptions) -> Network:
    if callable(options.model):
        return Network(options.model, None, *_IMAGENET, ours=False)
    name, path = str(options.model), Path(options.model).expanduser()
    if path.suffix == ".onnx" and path.is_file():
        return _from_onnx(path)
    if path.is_file():
        return _from_checkpoint(path, options.architecture)
    if path.suffix in (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".pt2"):
        raise UsageError(f"There is no model file at {name}.")
    try:
        with needs_extra("search"):
            return _from_hub(name, path)
    except AugpipeError:
        raise
    except Exception as error:  # each library and its HTTP client has kinds of its own
        cause = str(error).strip().partition("\n")[0]
        raise AugpipeError(f"Cannot load the model {name}: {cause} Without a network, use --model scratch.") from None


def _from_hub(name: str, path: Path) -> Network:
    import timm

    if path.is_dir():
        name, config = str(path), path / "config.json"
    elif name.startswith("timm/") or "/" not in name:
        return _from_timm(timm.create_model(f"hf-hub:{name}" if "/" in name else name, pretrained=True))
    else:
        from huggingface_hub import hf_hub_download

        config = Path(hf_hub_download(name, "config.json"))
    if "architecture" in json.loads(config.read_text()):
        return _from_timm(timm.create_model(f"{'local-dir' if path.is_dir() else 'hf-hub'}:{name}", pretrained=True))

    from transformers import AutoModelForImageClassification, ImageProcessingMixin

    model = AutoModelForImageClassification.from_pretrained(name, trust_remote_code=False, dtype=torch.float32)
    settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
    size = settings.get("crop_size") or settings.get("size") or 224
    side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    mean, std = settings.get("image_mean", (0.5,) * 3), settings.get("image_std", (0.5,) * 3)
    if not settings.get("do_normalize", True):
        mean, std = (0,), (1,)
    return Network(model, side, mean, std, ours=True)


def _from_timm(model: Any) -> Network:
    config = model.pretrained_cfg
    return Network(model, config["input_size"][1], config["mean"], config["std"], ours=True)


def _from_checkpoint(path: Path, architecture: str | None) -> Network:
    import timm
    from safetensors.torch import load_file

    try:
        saved = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError):
        raise UsageError(
            f"{path.name} is not plain weights, and loading anything else could run code. "
            "Save model.state_dict(), or export the model to ONNX."
        ) from None
    if not architecture or not timm.is_model(architecture):
        raise UsageError(
            f"{path.name} holds weights alone. Name their timm architecture, as in --architecture resnet18."
        )
    weights: Any = next((saved[key] for key in ("state_dict", "model", "model_state_dict") if key in saved), saved)
    for prefix in "module.", "_orig_mod.", "model.":
        if all(key.startswith(prefix) for key in weights):
            weights = {key.removeprefix(prefix): value for key, value in weights.items()}
    model = timm.create_model(architecture)
    head = weights.get(f"{model.pretrained_cfg['classifier']}.weight", ())
    model.reset_classifier(len(head))
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(f"{path.name} does not fit {architecture}: {str(error)[:300]}") from None
    return _from_timm(model)


def _from_onnx(path: Path) -> Network:
    with needs_extra("search"):
        import onnxruntime

    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    try:
        session = onnxruntime.InferenceSession(path, providers=providers)
    except Exception as error:  # its exceptions share no base
        raise UsageError(f"{path.name} is not an ONNX model that can be run: {error}") from None
    port = session.get_inputs()[0]
    if len(port.shape) != 4 or port.shape[1] != 3:
        raise UsageError(f"{path.name} takes {port.shape}; it must take (images, 3, height, width).")

    def run(x: Tensor) -> np.ndarray:
        images = x.cpu().numpy()
        step = port.shape[0] if isinstance(port.shape[0], int) else len(images)  # an export's batch may be fixed
        parts = np.resize(images, (-(-len(images) // step), step, *images.shape[1:]))
        return np.concatenate([session.run(None, {port.name: part})[0] for part in parts])[: len(images)]

    return Network(run, port.shape[2] if isinstance(port.shape[2], int) else None, *_IMAGENET, ours=False)
