"""Policy steps, pairing and conversion to grey, for a batch on the CPU."""

import numpy as np

from augpipe.kernels import dispatch, pixels
from augpipe.kernels.cpu_loops import loops_by_code, rgb
from augpipe.kernels.dispatch import CODE, KIND, PARTNER, PARTNER_IMAGE
from augpipe.kernels.portable import Array, compiled, inlined
from augpipe.kernels.simd import copy_bytes

_run_step = dispatch.switch("run_step", loops_by_code(), "source, target, h, w, row, partner")


@compiled
def apply(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    """Each image's steps in order. `originals` is the layout that a step's partner number refers to."""
    largest = 0
    for n in range(len(layout)):
        largest = max(largest, layout[n, 1] * layout[n, 2] * 3)
    scratch = np.empty(largest, np.uint8)
    for n in range(len(layout)):
        h, w = layout[n, 1], layout[n, 2]
        size = h * w * 3
        source = data[layout[n, 0] : layout[n, 0] + size]
        target, spare = out[out_layout[n, 0] : out_layout[n, 0] + size], scratch[:size]
        fired = 0
        for slot in range(rows.shape[1]):
            fired += rows[n, slot, KIND] != 0
        if not fired:
            copy_bytes(target, 0, source, 0, size)
        elif fired % 2 == 0:  # the steps alternate between two buffers, and the last must land in `out`
            target, spare = spare, target
        for slot in range(rows.shape[1]):
            row = rows[n, slot]
            if row[KIND]:
                partner = data[originals[int(row[PARTNER_IMAGE]), 0] :] if row[KIND] == PARTNER else source
                _run_step(int(row[CODE]), source, target, h, w, row, partner)
                source, target, spare = target, spare, target


@compiled
def mix(data: Array, layout: Array, rows: Array, originals: Array, out: Array, out_layout: Array) -> None:
    """Averages a patch of each image with one of its partner, as its row from `draw_mixes` says."""
    for n in range(len(layout)):
        partner, top, left, their_top, their_left, height, width = rows[n]
        pitch, target = layout[n, 2] * 3, out[out_layout[n, 0] :]
        own, theirs = data[layout[n, 0] :], data[originals[partner, 0] :]
        if height == layout[n, 1] and width == layout[n, 2]:
            _average(own, theirs, target, height * pitch)
            continue
        copy_bytes(target, 0, own, 0, layout[n, 1] * pitch)
        for y in range(height):
            at = (top + y) * pitch + left * 3
            _average(own[at:], theirs[(their_top + y) * pitch + their_left * 3 :], target[at:], width * 3)


@inlined
def _average(a: Array, b: Array, target: Array, count: int) -> None:
    for i in range(count):
        target[i] = pixels.average(a[i], b[i])


@compiled
def to_grey(source: Array, target: Array) -> None:
    for i in range(len(target)):
        red, green, blue = rgb(source, i)
        target[i] = pixels.luma(red, green, blue)
