"""Making a model that knows the data's classes and has seen no augmentation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from augpipe.options import ModelOptions
from augpipe.progress import progress
from augpipe.search.data import LabelledImages
from augpipe.search.models import Network
from augpipe.search.training import (
    Batch,
    Classifier,
    mistakes,
    outputs,
    place,
    shuffled_batches,
    train,
    train_small_net,
)

_BATCH = 64
_TUNING_EPOCHS, _TUNING_STEPS = 4, (30, 200)
_SCRATCH_EPOCHS, _SCRATCH_STEPS = 20, (200, 1500)
_CHECKED = 512
# A gentle rate suits data like the model's own. Other data, such as traffic signs, shows in the training error.
_UNDERFITTED, _BOLDER = 0.03, 4


def fit(network: Network | None, data: LabelledImages, options: ModelOptions, seed: int) -> tuple[Classifier, str]:
    """The classifier, and how it was made. No network means one from scratch."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)

    def batches() -> Iterator[Batch]:
        while True:
            for chosen in shuffled_batches(len(data), _BATCH, rng):
                yield data.subset(chosen).pixels, data.labels[chosen]

    def steps(epochs: int, bounds: tuple[int, int]) -> int:
        return int(np.clip(epochs * len(data) // _BATCH, *bounds)) if options.fit_steps is None else options.fit_steps

    if network is None:
        total = steps(_SCRATCH_EPOCHS, _SCRATCH_STEPS)
        with progress("Training", total, "steps") as advance:
            net = train_small_net(batches(), total, len(data.classes), None, data.device, advance)
        return net, f"trained from scratch for {total} steps"
    network.to(data.device)
    checked = data.subset(rng.permutation(len(data))[: max(_CHECKED, 8 * len(data.classes))])
    if _knows_the_classes(network, checked):
        return network, "used as it is"
    network.drop_classifier()
    total = steps(_TUNING_EPOCHS, _TUNING_STEPS) if network.trainable else 0
    # Training shifts batch norm's features at once, and a head fitted before would mislead it.
    if total and network.has_batch_norm:
        network.head = nn.Linear(outputs(network, data.pixels[:2]).shape[1], len(data.classes))
    else:
        network.head = _linear_head(outputs(network, data.pixels), data)
    if not total:
        return network, "given a linear head"
    place(network, data.device)

    def tune(rate: float) -> None:
        with progress("Fine-tuning", total, "steps") as advance:
            train(network, torch.optim.AdamW(network.parameters(), rate, fused=True), batches(), total, advance)

    gentle = 2e-3 if network.has_batch_norm else 5e-5
    tune(gentle)
    if options.fit_steps is None and mistakes(network, checked.pixels, checked.labels).mean() > _UNDERFITTED:
        tune(_BOLDER * gentle)
        total *= 2
    return network, f"fine-tuned for {total} steps"


def _knows_the_classes(network: Network, data: LabelledImages) -> bool:
    """Whether every class's images mostly pick that class's own output. An equal count proves nothing."""
    if outputs(network, data.pixels[:2]).shape[1] != len(data.classes):
        return False
    probabilities = outputs(network, data.pixels).softmax(1).cpu().numpy()
    sure = probabilities.max(1).mean() > (1 + 1 / len(data.classes)) / 2 * 0.8
    return bool(sure) and all(
        probabilities[data.labels == label].mean(0).argmax() == label for label in set(data.labels)
    )


def _linear_head(features: Tensor, data: LabelledImages) -> nn.Linear:
    centre = features.mean(0)
    spread = (features - centre).std().clamp_min(1e-6)
    standard, labels = (features - centre) / spread, torch.as_tensor(data.labels, device=features.device)
    head = nn.Linear(features.shape[1], len(data.classes), device=features.device)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = functional.cross_entropy(head(standard), labels) + 1e-2 * head.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():  # fold the standardisation in
        head.weight.div_(spread)
        head.bias.sub_(head.weight @ centre)
    return head
