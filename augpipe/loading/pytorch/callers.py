"""What the code that is iterating over a dataset knows, read from the call stack.

Trainers keep the epoch from their datasets. Lightning tells only samplers, and only after it has started the first
pass. Accelerate, and so the Hugging Face Trainer, stops calling a dataset's `set_epoch` once there are several
processes. After a resume, then, a dataset that counted its own passes would start again from 0. All of them do call
`__len__` or `__iter__` before they read, and the frames of that call lead to the answer. Nothing here imports a
trainer or changes one, and a caller that is not recognised leaves the dataset to count for itself.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import Sampler


class Progress(NamedTuple):
    """Where a trainer says that it is."""

    trainer: int  # its id: another trainer starts afresh
    epoch: int


def _frames() -> Iterator[FrameType]:
    """From the nearest caller outside this package, outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def find(*methods: str) -> Any:
    """The object of the innermost running method whose qualified name starts with one of these, or None."""
    running = (frame for frame in _frames() if frame.f_code.co_qualname.startswith(methods))
    return next((frame.f_locals.get("self") for frame in running), None)


def starting_sampler() -> Sampler[Any] | None:
    """The sampler that is calling to begin a pass, if one is."""
    caller = next(_frames())
    sampler = caller.f_locals.get("self") if caller.f_code.co_name == "__iter__" else None
    return sampler if isinstance(sampler, Sampler) else None


def prefetch_factor(default: int) -> int:
    """How many batches the calling DataLoader asks each worker for in advance. A forked worker has its frames too."""
    return getattr(find("_MultiProcessingDataLoaderIter."), "_prefetch_factor", default)


def accelerate_loader() -> Any:
    return find("DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__")


def accelerate_progress() -> Progress | None:
    loader = accelerate_loader()
    return None if loader is None else Progress(id(loader), loader.iteration)


def lightning_loop(before_first_pass: bool = False) -> Any:
    """Lightning's fit loop, if it is what calls and not a validation inside it."""
    # Once it has started a pass, it asks for lengths through a CombinedLoader.
    loop = find(
        "_EvaluationLoop.", *(["_FitLoop.setup_data", "CombinedLoader."] if before_first_pass else ["_FitLoop."])
    )
    return loop if hasattr(loop, "epoch_progress") else None


def lightning_position(loop: Any) -> tuple[int, int]:
    """The epoch that Lightning is about to train, and how many of its batches a resumed training has had."""
    # `estimated_stepping_batches` starts the first pass when the checkpoint has been read, but not yet applied.
    saved = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    if saved:
        epochs, batches = saved["epoch_progress"], saved["epoch_loop.batch_progress"]
    else:
        epochs, batches = loop.epoch_progress.state_dict(), loop.epoch_loop.batch_progress.state_dict()
    epoch = epochs["current"]["processed"]
    if not (saved or loop.restarting) or epochs["current"]["started"] == epoch:
        return epoch, 0
    if batches["is_last_batch"]:
        return epoch + 1, 0
    return epoch, batches["current"]["processed"]
