"""Sending batches from a DataLoader's workers to the main process without copying them.

torch copies each tensor that it sends into new shared memory, which takes about as long as decoding the images did.
Here a worker decodes into shared memory, and uses it again once the main process has let go of it.
"""

import mmap
import os
import weakref
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

from augpipe.loading.buffers import Buffer

_COUNTER = np.dtype(np.int64)  # at the end of the mapping: how often the receiver has finished with it
_by_address: weakref.WeakValueDictionary[int, "SharedBuffer"] = weakref.WeakValueDictionary()


class SharedBuffer(Buffer):
    """A buffer that another process can map. It is free when this process and that one have both let go."""

    def _map(self, size: int) -> mmap.mmap:
        self.descriptor, self.sent = os.memfd_create("augpipe-batch"), 0
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, (-(-size // _COUNTER.itemsize) + 1) * _COUNTER.itemsize)
        memory = mmap.mmap(self.descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        _by_address[np.frombuffer(memory, np.uint8).ctypes.data] = self
        return memory

    def is_free(self) -> bool:
        return super().is_free() and self.sent == np.frombuffer(self.memory, _COUNTER)[-1]


class WorkerBatch(torch.Tensor):
    """A tensor like any other, except that multiprocessing sends its buffer instead of a copy."""

    __torch_function__: Any = torch.nn.Parameter.__torch_function__  # so that results are plain tensors


class WorkerRow(WorkerBatch):
    """One image of a batch. torch's default collation gives that batch back, if it is handed all its rows in order."""


def as_rows(batch: torch.Tensor) -> list[WorkerRow]:
    """Views of its images."""
    return [row.as_subclass(WorkerRow) for row in batch]


def _collate(rows: list[torch.Tensor], **options: Any) -> torch.Tensor:
    batch = rows[0]._base
    if batch is None or len(batch) != len(rows) or not all(map(torch.Tensor.is_set_to, batch, rows)):
        return collate_tensor_fn(rows, **options)
    return batch.as_subclass(WorkerBatch)


def _send(batch: WorkerBatch) -> Any:
    tensor = batch.as_subclass(torch.Tensor)
    if not ((buffer := _by_address.get(tensor.data_ptr())) and tensor.is_contiguous()):
        return reduce_tensor(tensor)
    buffer.sent += 1
    return _receive, (DupFd(buffer.descriptor), tuple(tensor.shape), tensor.numpy().dtype)


def _receive(descriptor: Any, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    with open(descriptor.detach(), "r+b", buffering=0) as file:
        memory = mmap.mmap(file.fileno(), 0)
    array = np.ndarray(shape, dtype, memory)
    weakref.finalize(array, _give_back, memory, os.getpid()).atexit = False
    return torch.from_numpy(array)


def _give_back(memory: mmap.mmap, receiver: int) -> None:
    if os.getpid() == receiver:  # a forked child drops its own reference, not the receiver's
        np.frombuffer(memory, _COUNTER)[-1] += 1


ForkingPickler.register(WorkerBatch, _send)
ForkingPickler.register(WorkerRow, lambda row: reduce_tensor(row.clone()))  # a view would take its whole batch along
default_collate_fn_map[WorkerRow] = _collate  # the way to extend it that `default_collate` documents
