"""Memory that is shared with DALI and with trainers. Each fault is shown on the stand-in, and then its fix."""

import threading

import cupy
import numpy as np
import pytest
from helpers import decoded, difference, encoded, picture
from standin.machine import POISON

from augpipe.dali.decoder import Decoder
from augpipe.kernels.cuda import CudaBackend
from augpipe.kernels.devices import backend_for
from augpipe.policy.crops import draw_crops

SIZE = (48, 64)
FILES = [np.frombuffer(encoded(picture(n, *SIZE)), np.uint8) for n in range(4)]
PIXELS = np.stack([decoded(file.tobytes()) for file in FILES])
WHOLE = draw_crops("none", False, np.zeros(4, np.uint64), np.tile(SIZE, (4, 1)), SIZE)


def crop_and_drop(backend):
    """What the loader of 0.1.0 did: the decoded batch is dropped while the crop is still queued."""
    with backend.in_background():
        batch = backend.crop(Decoder(backend, 4)._images(FILES), WHOLE, SIZE).stacked()
    return backend.to_host(batch)


def test_the_standin_catches_a_decoded_batch_that_is_dropped_too_soon(standin, monkeypatch):
    monkeypatch.setattr(CudaBackend, "_hold_until_run", lambda *_: None)
    assert (crop_and_drop(backend_for("gpu")) == POISON).all()


@pytest.mark.gpu
def test_a_kernel_keeps_its_decoded_batch_whatever_the_caller_drops():
    assert difference(crop_and_drop(backend_for("gpu")), PIXELS).max() <= 3


def test_a_decoded_batch_outlasts_cupys_own_work_in_its_block_and_then_goes(standin):
    backend = backend_for("gpu")
    with backend.in_background():
        before = standin.devices[0].used["dali"]
        with Decoder(backend, 4).decode(FILES) as images:
            copy = images.data.copy()
            backend.crop(images, WHOLE, SIZE)
            del images
        assert standin.devices[0].used["dali"] <= before
    assert difference(backend.to_host(copy), PIXELS.ravel()).max() <= 1


@pytest.mark.parametrize(("handed_over", "expected"), [(False, POISON), (True, 7)])
def test_a_consumer_on_its_own_stream_may_drop_a_batch_that_was_handed_over(standin, handed_over, expected):
    backend = backend_for("gpu")
    with backend.in_background():
        batch = cupy.full(1000, 7, np.uint8)
    if handed_over:
        batch = backend.hand_over(batch)
    with cupy.cuda.Stream(non_blocking=True):
        read = batch.copy()
        del batch
        assert (read.get() == expected).all()


def test_a_batch_that_was_handed_over_is_freed_only_after_its_readers(standin):
    backend, before = backend_for("gpu"), standin.devices[0].used["cupy"]
    batch = backend.hand_over(np.full(1 << 20, 7, np.uint8))
    with cupy.cuda.Stream(non_blocking=True):
        read = batch[:9].copy()
        del batch
        backend.release_memory()
        assert standin.devices[0].used["cupy"] < before + 100
        assert (read.get() == 7).all()


def test_batches_that_were_handed_over_are_reused_with_few_waits_for_the_device(standin):
    standin.devices[0].capacity = sum(standin.devices[0].used.values()) + (100 << 20)
    backend = backend_for("gpu")
    for number in range(60):
        assert backend.hand_over(np.full(2 << 20, number, np.uint8)).get()[-1] == number
    assert 1 < standin.counts["device waits"] < 10
    assert not standin.counts["cupy out of memory"]


@pytest.mark.gpu
def test_handing_over_keeps_the_shape_and_needs_no_wait_from_the_consumer():
    labels = backend_for("gpu").hand_over(np.arange(12).reshape(3, 4))
    with cupy.cuda.Stream(non_blocking=True):
        assert labels.get().tolist() == np.arange(12).reshape(3, 4).tolist()


def test_work_is_finished_when_its_block_fails(standin):
    backend = backend_for("gpu")
    with pytest.raises(KeyError), backend.in_background():
        stream, _ = cupy.cuda.get_current_stream(), cupy.zeros(4)
        raise KeyError
    assert stream.done


def test_threads_on_the_second_gpu_make_no_context_on_the_first(standin):
    standin.visible = 2
    results = []
    thread = threading.Thread(target=lambda: results.append(crop_and_drop(backend_for("gpu:1"))))
    thread.start()
    thread.join()
    assert difference(results[0], PIXELS).max() <= 1
    assert standin.contexts == {1}
    with cupy.cuda.Device(1):  # the usual way, which the stand-in has to catch
        pass
    assert standin.contexts == {0, 1}


def test_a_thread_that_uses_another_gpu_keeps_it(standin):
    standin.visible = 2
    cupy.cuda.runtime.setDevice(0)
    crop_and_drop(backend_for("gpu:1"))
    assert cupy.cuda.runtime.getDevice() == 0
