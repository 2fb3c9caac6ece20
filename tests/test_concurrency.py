import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from augpipe.concurrency import ByteSemaphore, ThreadPool, ordered_map


def test_ordered_map_keeps_the_order_and_reads_only_a_little_ahead():
    taken = []
    results = ordered_map(lambda n: n * n, (taken.append(n) or n for n in range(50)), 2)
    assert next(results) == 0 and len(taken) == 4
    assert list(results) == [n * n for n in range(1, 50)]


def test_closing_an_ordered_map_waits_for_what_has_begun_and_drops_the_rest():
    begun, release, finished = threading.Event(), threading.Event(), []

    def work(n):
        if n:
            begun.set()
            release.wait()
        finished.append(n)

    results = ordered_map(work, range(9), 1)
    next(results), begun.wait()
    threading.Timer(0.2, release.set).start()
    results.close()
    assert finished == [0, 1]


def test_an_ordered_map_can_be_closed_on_its_own_thread():
    suspended, closed = threading.Event(), threading.Event()

    def work(n):
        if n == 1:  # as the garbage collector might
            suspended.wait()
            results.close()
            closed.set()

    results = ordered_map(work, range(9), 1)
    next(results), suspended.set()
    assert closed.wait(60)


def test_a_pool_raises_the_failure_of_any_part():
    assert ThreadPool(3).split(lambda start, stop: (start, stop), 10) == [(0, 3), (3, 6), (6, 10)]
    with pytest.raises(ZeroDivisionError):
        ThreadPool(3).map(lambda n: 1 / n, [3, 2, 0, 1])


def test_a_byte_semaphore_admits_what_fits_and_an_oversized_request_alone():
    semaphore, inside, seen, pair = ByteSemaphore(10), [], [], threading.Barrier(2)

    def work(size):
        with semaphore.hold(size):
            inside.append(size)
            if size == 5:
                pair.wait(60)  # two of these have to fit together
            threading.Event().wait(0.002)
            seen.append(list(inside))
            inside.remove(size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [5, 5]))
        list(pool.map(work, [4, 25, 3, 7, 4, 4] * 5))
    assert all(sum(sizes) <= 10 or sizes == [25] for sizes in seen)
