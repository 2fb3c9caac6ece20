import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import augpipe
from augpipe.interrupts import deferred_interrupts


@pytest.fixture(autouse=True)
def _usual_ctrl_c():
    """A shell starts its background commands with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    restored = signal.signal(signal.SIGINT, previous)
    assert restored is signal.default_int_handler


@pytest.mark.parametrize("signals", [1, 2])
def test_the_first_interrupt_waits_for_the_blocks_end_and_a_second_does_not(signals):
    done = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        for number in range(signals):
            signal.raise_signal(signal.SIGINT)
            done.append(number)
    assert done == [0]


def test_a_job_is_interrupted_between_batches_and_not_inside_a_thread_pool(photos, tmp_path, monkeypatch):
    real, submitted = ThreadPoolExecutor.submit, []

    def submit(pool, function, *args):
        if function.__name__ == "_publish":
            signal.raise_signal(signal.SIGINT)
            submitted.append(function)
        return real(pool, function, *args)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit)
    with pytest.raises(KeyboardInterrupt):
        augpipe.materialize(photos, tmp_path, device="cpu", processes=1, size=16, copies=1, shards=4)
    assert len(submitted) == len(list(tmp_path.glob("*.tar"))) == 1
