import gc

import numpy as np

from augpipe import buffers
from augpipe.buffers import recycled

SIZE = 41 << 20


def test_memory_is_used_again_only_once_every_view_of_it_has_gone():
    gc.collect()
    buffers._spare.clear()  # what earlier tests left may fit too
    first = recycled(SIZE)
    address, view = first.ctypes.data, first[5:].view(np.int8)[:9]
    view[:] = 7
    del first
    second = recycled(SIZE)
    assert not np.shares_memory(second, view)
    del view
    third = recycled(SIZE // 4 - 100, np.int32)
    assert third.ctypes.data == address and third.view(np.uint8)[5] == 7 and third.shape == (SIZE // 4 - 100,)
