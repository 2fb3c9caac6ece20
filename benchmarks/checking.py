"""The host's work on a source photo before DALI gets it: reading, checksum, check, and the cut to one random crop.

These are CPU times of one thread, the least of several passes. For scale, libjpeg-turbo decodes the same photos.
"""

import time

import numpy as np
import simplejpeg
from harness import OURS, Row, main

from augpipe.concurrency import StageClock, ThreadPool
from augpipe.kernels.grid_backend import GridBackend
from augpipe.policy import Policy
from augpipe.policy.crops import draw_crops
from augpipe.policy.randomness import key
from augpipe.render.pictures import decoded_bytes, make_pictures, read_files
from augpipe.render.recipe import Recipe
from augpipe.render.regions import narrow
from augpipe.sources.dataset import ReadOptions, temporary_dataset

BATCH, SIZE = 120, (224, 224)


def one_pass(index):
    """Seconds of CPU for each stage."""
    recipe, clock, pool, spent = Recipe(Policy.load(None), SIZE, "random"), StageClock(), ThreadPool(), {}

    def timed(stage, function, *args):
        started = time.thread_time()
        result = function(*args)
        spent[stage] = spent.get(stage, 0) + time.thread_time() - started
        return result

    for samples in np.array_split(np.arange(len(index)), -(-len(index) // BATCH)):
        files = timed("read", read_files, index, samples, clock)
        timed("checksum and check", decoded_bytes, files, recipe)
        pictures = timed("checksum and check", make_pictures, files, recipe, (), clock)
        crops = draw_crops("random", False, key(0, samples), pictures.shapes, SIZE)
        timed("cut", narrow, pictures, np.arange(len(samples)), crops, GridBackend(), pool)
    return spent | {"all three": sum(spent.values())}


def decoding_pass(files):
    started = time.thread_time()
    for file in files:
        simplejpeg.decode_jpeg(file)
    return time.thread_time() - started


def checking(args):
    with temporary_dataset(args.data / "photos", ReadOptions()) as dataset:
        index = dataset.train
        passes = [one_pass(index) for _ in range(10 * args.rounds)]
        files = list(index.read(index.images)[0].each())
    scale, unit = 1e6 / len(files), "µs of CPU"
    for stage in passes[0]:
        yield Row(f"A source photo: {stage}", OURS, scale * min(spent[stage] for spent in passes), unit)
    yield Row("A source photo: decode", "libjpeg-turbo", scale * min(decoding_pass(files) for _ in range(2)), unit)


if __name__ == "__main__":
    main(__doc__, checking)
