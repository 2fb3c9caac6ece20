"""Loading a model from a hub, a file or a callable. Nothing here runs pickled code."""

import json
from dataclasses import replace
from pathlib import Path

import torch

from augpipe.errors import AugpipeError, UsageError, needs_extra
from augpipe.options.search import DEFAULT_MODEL, ModelChoiceOptions
from augpipe.search.models import from_onnx, from_timm, from_transformers
from augpipe.search.models.network import Network, Preprocessing, Size

__all__ = ["Network", "Preprocessing", "load_network", "model_name"]

_DEFAULT_INPUT = 128, 128  # the default model ranks candidates much as at its own 224, with a third of the pixels
_FILE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".pt2", ".tar")


def model_name(options: ModelChoiceOptions) -> str:
    if not isinstance(options.model, str | Path):
        return getattr(options.model, "__name__", type(options.model).__name__)
    return Path(options.model).name if Path(options.model).exists() else str(options.model)


def load_network(options: ModelChoiceOptions, size: Size | None = None) -> Network:
    """The model that `options` name, for inputs of their `input_size`, else of `size`, else of its own."""
    size = options.input_size or size or (_DEFAULT_INPUT if options.model == DEFAULT_MODEL else None)
    loaded = _load(options, size)
    own = loaded.preprocessing
    wanted = replace(own, size=size or own.size, mean=options.mean or own.mean, std=options.std or own.std)
    network = Network(loaded.model, wanted, loaded.trainable)
    if size and not callable(options.model):
        try:
            with torch.no_grad():
                network(torch.zeros(1, *size, 3, dtype=torch.uint8))
        except Exception as error:  # each library has kinds of its own
            raise UsageError(
                f"{model_name(options)} does not take images of {size[0]}x{size[1]}: {_first_line(error)} "
                "Give an --input-size that it takes."
            ) from None
    return network


def _load(options: ModelChoiceOptions, size: Size | None) -> Network:
    if callable(options.model):
        return Network(options.model, Preprocessing(), trainable=False)
    name, path = str(options.model), Path(options.model).expanduser()
    if path.suffix in _FILE_SUFFIXES and not path.exists():
        raise UsageError(f"There is no model file at {name}.")
    if path.is_file():
        with needs_extra("search"):
            return (
                from_onnx.load(path)
                if path.suffix == ".onnx"
                else from_timm.checkpoint(path, options.architecture, size)
            )
    try:
        with needs_extra("search"):
            return _from_hub(name, path, size)
    except AugpipeError:
        raise
    except Exception as error:  # each library and its HTTP client has kinds of its own
        raise AugpipeError(
            f"Cannot load the model {name}: {_first_line(error)} Without a network, use --model scratch."
        ) from None


def _from_hub(name: str, path: Path, size: Size | None) -> Network:
    """A name, or a folder laid out as the hub's. Its config.json tells timm's models from transformers'."""
    from huggingface_hub import hf_hub_download

    if path.is_dir():
        name, config = str(path), path / "config.json"
    elif name.startswith("timm/") or "/" not in name:
        return from_timm.load(f"hf-hub:{name}" if "/" in name else name, size)
    else:
        config = Path(hf_hub_download(name, "config.json"))
    if "architecture" in json.loads(config.read_text()):
        return from_timm.load(f"{'local-dir' if path.is_dir() else 'hf-hub'}:{name}", size)
    return from_transformers.load(name)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
