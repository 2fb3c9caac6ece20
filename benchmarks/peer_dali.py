"""A job's work with DALI's own AutoAugment: the fastest that we know on a GPU. Its start-up is not timed."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg

from augpipe.cores import cores


def in_processes(work, shares, *args):
    """`work(share, *args)` is a generator that yields once when it is ready, and once with its count."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(shares)) as pool:
        barrier = manager.Barrier(len(shares))
        counts, starts, ends = zip(*pool.starmap(_timed, [(work, barrier, share, *args) for share in shares], 1))
    return sum(counts) / (max(ends) - min(starts))


def _timed(work, barrier, *args):
    steps = work(*args)
    next(steps)
    barrier.wait()
    started = time.monotonic()
    return next(steps), started, time.monotonic()


def dali(items, folder, copies):
    """DALI's own AutoAugment, libjpeg-turbo and webdataset, in several processes. It has no pairing."""
    processes = min(8, cores())
    return in_processes(_dali, [items[n::processes] for n in range(processes)], folder, copies, cores() // processes)


def _dali(items, folder, copies, threads):
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.auto_aug import auto_augment
    from webdataset import TarWriter

    (paths, labels), batch_size = zip(*items), 128

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=0, enable_conditionals=True)
    def graph():
        files, label = fn.readers.file(files=list(map(str, paths)), labels=list(labels))
        where = {"device": "mixed", "hw_decoder_load": 0.9}
        if copies == 1:
            views = [fn.resize(fn.decoders.image_random_crop(files, **where), size=[224, 224])]
        else:
            decoded = fn.decoders.image(files, **where)
            views = [fn.random_resized_crop(decoded, size=[224, 224]) for _ in range(copies)]
        return label, *[auto_augment.auto_augment_image_net(view, shape=[224, 224]) for view in views]

    pipeline, pool, written = graph(), ThreadPoolExecutor(threads), 0
    pipeline.run()
    yield
    with tempfile.TemporaryFile(dir=folder) as file, TarWriter(file) as sink:
        for _ in range(max(1, len(items) // batch_size)):
            label, *views = pipeline.run()
            for view in views:
                images = np.asarray(view.as_cpu().as_tensor())
                for n, data in enumerate(
                    pool.map(lambda image: simplejpeg.encode_jpeg(image, 90, "RGB", "420"), images)
                ):
                    sink.write(
                        {"__key__": str(written), "jpg": data, "cls": int(label.at(n)[0]), "json": {"source": n}}
                    )
                    written += 1
        file.flush()
        os.fsync(file.fileno())
    yield written
