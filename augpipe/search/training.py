"""A small network, and the one training loop."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from augpipe.kernels.portable import Array
from augpipe.progress import Advance

Batch = tuple[Array, np.ndarray]
Classifier = Callable[[Tensor], Tensor]  # from uint8 (images, height, width, 3) to logits

_WARM_UP = 0.15
_SMOOTHING = 0.1
_PIXELS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}


def fast_math(device: torch.device) -> AbstractContextManager[Any]:
    """bfloat16, where the hardware has it."""
    native = torch.cuda.is_bf16_supported(including_emulation=False) if device.type == "cuda" else _cpu_has_bf16()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@cache
def _cpu_has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def place(net: Any, device: torch.device) -> None:
    """With weights laid out channels last, as the images are."""
    net.to(device, memory_format=torch.channels_last)


class SmallNet(nn.Module):
    """Eight convolutions in two residual stages."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(_unit(3, max(1, width // 2)), _unit(max(1, width // 2), 2 * width, pool=True))
        self.early = nn.Sequential(_unit(2 * width, 2 * width), _unit(2 * width, 2 * width))
        self.shrink = nn.Sequential(_unit(2 * width, 4 * width, pool=True), _unit(4 * width, 4 * width, pool=True))
        self.late = nn.Sequential(_unit(4 * width, 4 * width), _unit(4 * width, 4 * width))
        self.head = nn.Linear(4 * width, classes)

    def forward(self, pixels: Tensor) -> Tensor:
        with fast_math(pixels.device):
            x = self.stem((pixels.permute(0, 3, 1, 2).float() - 120) / 64)
            x = self.shrink(x + self.early(x))
            return self.head((x + self.late(x)).amax((2, 3))).float() / 4


def _unit(inputs: int, outputs: int, pool: bool = False) -> nn.Module:
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


def train_small_net(
    batches: Iterable[Batch], steps: int, classes: int, width: int | None, device: torch.device, advance: Advance
) -> nn.Module:
    net = SmallNet(classes, width or (64 if device.type == "cuda" else 16))
    place(net, device)
    optimizer = torch.optim.SGD(net.parameters(), 0.2, momentum=0.9, nesterov=True, weight_decay=1e-3, fused=True)
    train(net, optimizer, batches, steps, advance)
    return net


def train(
    net: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[Batch], steps: int, advance: Advance
) -> None:
    def rate(step: int) -> float:
        return float(np.interp((step + 0.5) / max(steps, 1), [0, _WARM_UP, 1], [0, 1, 0]))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    net.train()
    for pixels, labels in islice(batches, steps):
        logits = net(torch.from_dlpack(pixels))
        loss = functional.cross_entropy(
            logits, torch.as_tensor(labels, device=logits.device), label_smoothing=_SMOOTHING
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        advance(1)
    net.eval()


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """One epoch of full batches."""
    size = min(batch_size, count)
    return iter(rng.permutation(count)[: count // size * size].reshape(-1, size))


@torch.no_grad()
def outputs(model: Classifier, pixels: Array) -> Tensor:
    images = torch.from_dlpack(pixels)
    side = max(*images.shape[1:3], *getattr(model, "size", None) or ())
    return torch.cat([model(part) for part in images.split(max(8, _PIXELS_AT_ONCE[images.device.type] // side**2))])


def mistakes(model: Classifier, pixels: Array, labels: np.ndarray) -> np.ndarray:
    """Whether the model gets each image wrong."""
    return outputs(model, pixels).argmax(1).cpu().numpy() != labels
