"""An epoch may be dropped half read, wherever and whenever."""

import gc
import multiprocessing
import threading
import weakref
from functools import partial

import pytest
from loading.support import numbers, python

from augpipe import AugpipeError, Loader
from augpipe.loading import reader
from augpipe.loading.stored import StoredFeed


@pytest.fixture
def before_each_batch(monkeypatch):
    """Installs a function that new loaders' threads call with the number of batches begun before."""
    begun, start = [], StoredFeed.start

    def install(function):
        def watched(load, *args):
            begun.append(None)
            function(len(begun) - 1)
            return load(*args)

        monkeypatch.setattr(StoredFeed, "start", lambda *args: partial(watched, start(*args)))
        return begun

    return install


def test_an_epoch_can_be_collected_on_a_loader_thread(plain, before_each_batch):
    dropped, collected = threading.Event(), threading.Event()

    def collect(number):
        if number == 1:
            dropped.wait(), gc.collect(), collected.set()

    begun, loader = before_each_batch(collect), Loader(plain, batch_size=4, threads=1)
    epoch = loader.epoch(0)
    next(epoch)
    epoch.cycle, reference = epoch, weakref.ref(epoch)
    del epoch
    dropped.set()
    assert collected.wait(60) and reference() is None
    assert len(list(loader.epoch(1))) == 26 and len(begun) == 2 + 26  # the third batch was asked for, but never begun


def test_closing_does_not_wait_and_ends_the_epoch(plain, before_each_batch):
    release = threading.Event()
    before_each_batch(lambda number: number and release.wait())
    epoch = Loader(plain, batch_size=4, threads=1).epoch(0)
    next(epoch), epoch.close(), release.set()
    assert list(epoch) == [] and epoch.position == 1


def test_a_failed_batch_is_not_skipped_by_asking_again(plain, before_each_batch):
    def fail(number):
        if number == 1:
            raise AugpipeError("damaged")

    before_each_batch(fail)
    epoch = Loader(plain, batch_size=4, threads=1).epoch(0)
    next(epoch)
    for _ in range(2):
        with pytest.raises(AugpipeError):
            next(epoch)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_running_work_and_both_sides_can_go_on(plain, before_each_batch):
    expected, lock, inside = numbers(Loader(plain, batch_size=4).epoch(0, 1)), threading.Lock(), threading.Event()

    def hold_a_lock(number):
        with lock:
            if number == 1:
                inside.set(), threading.Event().wait(0.3)

    before_each_batch(hold_a_lock)
    epoch = Loader(plain, batch_size=4, threads=1).epoch(0)
    next(epoch), inside.wait()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(numbers(epoch)), daemon=True).start()
    assert results.get(timeout=60) == expected == numbers(epoch)


def test_prefetching_is_bounded_by_bytes_not_by_threads(plain, monkeypatch):
    requested, request = [], reader.Reader.request
    monkeypatch.setattr(reader.Reader, "request", lambda *args: requested.append(None) or request(*args))
    monkeypatch.setattr(reader, "_PREFETCH_BYTES", 3 * 4 * 8 * 8 * 3)
    next(Loader(plain, batch_size=4, threads=16).epoch(0))
    assert len(requested) == 1 + 3


def test_a_program_can_end_in_mid_epoch(plain, source):
    script = """
import sys, augpipe
epochs = [augpipe.stream(sys.argv[1], batch_size=2), augpipe.stream(sys.argv[2], policy="none", batch_size=2)]
print([len(next(epoch)[1]) for epoch in epochs])
"""
    done = python("-c", script, plain, source)
    assert done.stdout == "[2, 2]\n" and "Exception" not in done.stderr
