"""timm's models, by name or from a checkpoint."""

import pickle
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from augpipe.errors import UsageError
from augpipe.search.models.network import Network, Preprocessing, Size

_WEIGHTS_UNDER = ("state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict")  # timm prefers averages
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # of DistributedDataParallel, torch.compile and Lightning


def load(name: str, size: Size | None) -> Network:
    """A model with position embeddings is built again for another `size`, and timm resamples them."""
    import timm

    model: Any = timm.create_model(name, pretrained=True)
    config = model.pretrained_cfg
    if size and size != tuple(config["input_size"][1:]) and config.get("fixed_input_size"):
        model = timm.create_model(name, pretrained=True, img_size=size[0] if size[0] == size[1] else size)
    return _network(model, config)


def checkpoint(path: Path, architecture: str | None, size: Size | None) -> Network:
    """Plain weights, or what timm's train.py saves, which names its own architecture and preprocessing."""
    import timm

    saved = _read(path)
    architecture = architecture or saved.get("arch")
    if not isinstance(architecture, str) or ":" in architecture or not timm.is_model(architecture):
        raise UsageError(
            f"{path.name} holds weights alone. Name their timm architecture, as in --architecture resnet18."
        )
    weights = next((saved[key] for key in _WEIGHTS_UNDER if isinstance(saved.get(key), dict)), saved)
    for prefix in _WRAPPERS * 2:  # they nest in any order
        if all(key.startswith(prefix) for key in weights):
            weights = {key.removeprefix(prefix): value for key, value in weights.items()}
    trained = vars(saved["args"]) if isinstance(saved.get("args"), Namespace) else {}
    try:
        return _with_weights(architecture, weights, trained, size)
    except (RuntimeError, TypeError, KeyError, ValueError, AssertionError) as error:
        raise UsageError(f"{path.name} does not fit {architecture}: {str(error)[:300]}") from None


def _read(path: Path) -> dict[str, Any]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        with torch.serialization.safe_globals([Namespace]):
            saved = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, IndexError, KeyError):
        saved = None
    if not isinstance(saved, dict) or not saved:
        raise UsageError(
            f"{path.name} is not plain weights, and loading anything else could run code. "
            "Save model.state_dict(), or export the model to ONNX."
        )
    return saved


def _with_weights(architecture: str, weights: dict[str, Any], trained: dict[str, Any], size: Size | None) -> Network:
    """`trained` holds train.py's arguments."""
    import timm

    defaults = timm.get_pretrained_cfg(architecture)
    config = defaults.to_dict() if defaults else {}
    data = timm.data.resolve_data_config(trained, config or {"input_size": (3, 224, 224)})
    heads = config.get("classifier") or "head"
    classes = len(weights.get(f"{heads if isinstance(heads, str) else heads[0]}.weight", ()))
    channels = trained.get("in_chans") or data["input_size"][0]
    settings = {"num_classes": classes, "in_chans": channels, "global_pool": trained.get("gp")}
    settings |= trained.get("model_kwargs") or {}
    if config.get("fixed_input_size"):
        height, width = size or data["input_size"][1:]
        settings["img_size"] = height if height == width else (height, width)
    data["input_size"] = channels, *data["input_size"][1:]
    source = {"state_dict": weights, "num_classes": classes, "input_size": data["input_size"], "label_offset": 0}
    return _network(timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=source, **settings), data)


def _network(model: Any, config: dict[str, Any]) -> Network:
    channels, height, width = config["input_size"]
    model.pretrained_cfg.pop("state_dict", None)  # or every copy of the model would hold its weights twice
    preprocessing = Preprocessing((height, width), config["mean"], config["std"], "L" if channels == 1 else "RGB")
    return Network(model, preprocessing, trainable=True)
