"""The backend's operations as launches of grid kernels."""

import numpy as np

from augpipe.kernels import cuda_ops
from augpipe.kernels.backend import Backend
from augpipe.kernels.dispatch import FILTER, KIND
from augpipe.kernels.images import Images
from augpipe.kernels.pixels import FILTER_TAPS
from augpipe.kernels.portable import Array


class GridBackend(Backend):
    """Knows nothing of CUDA itself, so that tests can run it on a host without a GPU."""

    decodes_whole_files = True

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, np.uint8)

    def _crop(self, images: Images, rows: np.ndarray, out: Array) -> None:
        tables = map(self.xp.asarray, (images.layout, rows))
        self.launch(cuda_ops.crop, len(rows), out.shape[1] * out.shape[2], images.data, *tables, out)

    def _apply(self, images: Images, rows: np.ndarray, originals: np.ndarray, out: Images) -> None:
        xp, count, pixels = self.xp, len(rows), _most_pixels(images)
        if not rows.shape[1]:
            rows = np.zeros((count, 1, rows.shape[2]))
        slots, has_filter = rows.shape[1], (rows[..., KIND] == FILTER).any(0)
        layout, out_layout, rows, originals = map(xp.asarray, (images.layout, out.layout, rows, originals))
        data, partners = images.data, (images.data, originals)
        tables, weights = xp.empty(768 * count, np.uint8), xp.empty(FILTER_TAPS * count, np.float32)
        across = xp.empty(len(out.data) if has_filter.any() else 1, np.uint8)
        for slot in range(slots):
            step = layout, rows, np.int32(slot)
            totals = xp.zeros(768 * count, np.int32), xp.zeros(count, np.uint64)
            target = out.data if slot == slots - 1 else xp.empty_like(out.data)
            self.launch(cuda_ops.count, count, min(pixels, cuda_ops.COUNTING_LANES), data, *step, *totals)
            self.launch(cuda_ops.tabulate, count, 3, *step, *totals, tables, weights)
            if has_filter[slot]:
                self.launch(cuda_ops.filter_across, count, pixels, data, *step, weights, across, out_layout)
            prepared = tables, weights, across
            self.launch(cuda_ops.apply_slot, count, pixels, data, *step, *prepared, *partners, target, out_layout)
            data, layout = target, out_layout

    def _mix(self, images: Images, rows: np.ndarray, originals: np.ndarray, out: Images) -> None:
        tables = map(self.xp.asarray, (images.layout, rows, originals))
        lanes = _most_pixels(images)
        self.launch(cuda_ops.mix, len(rows), lanes, images.data, *tables, out.data, self.xp.asarray(out.layout))

    def _to_grey(self, source: Array, target: Array) -> None:
        self.launch(cuda_ops.to_grey, 1, len(target), source, target)


def _most_pixels(images: Images) -> int:
    return int(images.shapes.prod(1).max())
