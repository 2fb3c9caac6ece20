"""Models exported to ONNX."""

from pathlib import Path

import numpy as np
from torch import Tensor

from augpipe.errors import UsageError
from augpipe.search.models.network import Network, Preprocessing

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


def load(path: Path) -> Network:
    import onnxruntime

    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    try:
        session = onnxruntime.InferenceSession(path, providers=providers)
    except Exception as error:  # its exceptions share no base
        raise UsageError(f"{path.name} is not an ONNX model that can be run: {error}") from None
    port = session.get_inputs()[0]
    if len(port.shape) != 4 or port.shape[1] != 3 or port.type not in _TYPES:
        raise UsageError(
            f"{path.name} takes a {port.type} of {port.shape}; it must take floats of (images, 3, height, width)."
        )
    batch, _, height, width = (length if isinstance(length, int) else None for length in port.shape)

    def run(x: Tensor) -> np.ndarray:
        images = x.cpu().numpy().astype(_TYPES[port.type], copy=False)
        step = batch or len(images)  # an export's batch may be fixed
        parts = np.resize(images, (-(-len(images) // step), step, *images.shape[1:]))
        return np.concatenate([session.run(None, {port.name: part})[0] for part in parts])[: len(images)]

    side = height or width
    return Network(run, Preprocessing((height or side, width or side) if side else None), trainable=False)
