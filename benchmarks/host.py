"""What an output costs the host in a GPU job: microseconds of CPU, and how many of them hold the GIL.

It needs no GPU. The real job turns DATA/photos into 224 px JPEGs with the kernels encoder, and the device is a stub.

Counted: reading, checking and cutting files, handing them to DALI and parsing their headers, every draw and table, the
spot check's work, and framing, hashing, writing and publishing real JPEGs of the right size.
Not counted: indexing, loading kernels, and what CuPy, nvJPEG and the driver spend on the host inside a device call.
"""

import argparse
import ctypes
import json
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numba
import numpy as np
from harness import repeat_photos
from nvidia.dali import Pipeline, fn

import augpipe
from augpipe import concurrency
from augpipe.blobs import Blobs
from augpipe.codecs.jpeg import encode_stages
from augpipe.codecs.jpeg.tables import libjpeg
from augpipe.dali.decoder import Decoder
from augpipe.gpu import choice, spot_check
from augpipe.gpu.comparison import Tolerance
from augpipe.job.worker import Worker
from augpipe.kernels import devices
from augpipe.kernels.grid_backend import GridBackend

SOURCES = {1: 8000, 8: 3000, 16: 2000}  # by copies, in a round of one task; a real job's tasks have about 11,000
OPTIONS = {"size": 224, "shards": 1, "policy": "augpipe-photos"}
ROOM = 2 << 30


class StubGpu(GridBackend):
    """Launches nothing, and never touches device memory. The encoder downloads `files`, over and over."""

    name, description, device_id, streams = "gpu", "stub", 0, 3

    def __init__(self, files):
        self._files, self.launches = Blobs.of(files * (4096 // len(files) + 1)), 0
        self.xp = SimpleNamespace(**vars(np) | {"empty": self._empty, "zeros": self._empty, "cumsum": self._cumsum})
        self.xp.empty_like = lambda array: self._empty(array.shape, array.dtype)
        self._untouched = np.empty(1 << 30, np.uint8)

    def launch(self, kernel, items, lanes, *args):
        self.launches += 1
        if kernel is encode_stages.frame_scans:
            args[-1][:] = self._files.starts[: items + 1]

    def to_host(self, array):
        return self._files.data[: len(array)] if array.dtype == np.uint8 else array

    def memory_budget(self):
        return 4 << 30

    def _empty(self, shape, dtype):
        """Large arrays share one address: CuPy's pool makes no system call for them, and NumPy would."""
        size = np.dtype(dtype).itemsize * (math.prod(shape) if isinstance(shape, tuple) else shape)
        return np.ndarray(shape, dtype, self._untouched if size > 1 << 20 else None)

    def _cumsum(self, array, axis=None):
        return array if axis is None else np.broadcast_to(8 * self._files.sizes[: len(array), None], array.shape)


class StubPipeline:
    """A real DALI pipeline that is fed the files and parses their headers, but decodes nothing."""

    def __init__(self, capacity):
        self._pipeline = Pipeline(capacity, 1, None, prefetch_queue_depth=1)
        with self._pipeline:
            encoded = fn.external_source(name="encoded", no_copy=True)
            self._pipeline.set_outputs(fn.peek_image_shape(encoded, adjust_orientation=False))
        self.build = self._pipeline.build

    def run(self, encoded):
        shapes = self._pipeline.run(encoded=encoded)[0].as_array().tolist()
        return [SimpleNamespace(shape=lambda: shapes, data_ptr=lambda: 1 << 40)]


@contextmanager
def stubbed(gpu):
    """Makes device="gpu:0" the stub. The spot check does all its work, but any image of the right size passes."""
    define, share_out = Decoder.define, concurrency.ThreadPool.map

    def in_callers_stage(pool, function, items):
        if pool.size == 1 or not (current := getattr(concurrency._timing, "current", None)):
            return share_out(pool, function, items)
        clock, stage = current
        return share_out(pool, clock(stage)(function), items)

    replacements = [
        (devices, "gpu_present", lambda: True),
        (devices, "gpu_count", lambda: 1),
        (devices, "_gpu", lambda number: gpu),
        (choice, "_passed", {gpu.description}),
        (Decoder, "define", lambda self: StubPipeline(self._capacity) if self._on_gpu else define(self)),
        (spot_check, "STORED", Tolerance(0, 1)),
        (concurrency, "time", SimpleNamespace(perf_counter=time.thread_time)),  # so that stages count CPU time
        (concurrency.ThreadPool, "map", in_callers_stage),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield


@numba.extending.intrinsic
def _as_pointer(_, address):
    pointer = numba.types.CPointer(numba.int64)
    return pointer(numba.int64), lambda context, builder, _, args: builder.inttoptr(
        *args, context.get_value_type(pointer)
    )


class CpuMeter:
    """The CPU time of all threads inside `with` blocks, and the share of it in which the running one held the GIL.

    The kernel sends SIGPROF to whichever thread is running, at even steps of CPU time, and a compiled handler asks
    Python whether that thread has the GIL. Neither waiting nor other processes move the result.
    """

    def __init__(self):
        self.seconds, self._ticks = 0.0, np.zeros(2, np.int64)  # without the GIL, and with it
        holds_gil = numba.types.ExternalFunction("PyGILState_Check", numba.int32())
        address = self._ticks.ctypes.data

        @numba.cfunc("void(int32)")
        def on_tick(_):
            _as_pointer(address)[holds_gil()] += 1

        self._on_tick = on_tick

    def __enter__(self):
        ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(self._on_tick.address))
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        self.seconds -= time.process_time()

    def __exit__(self, *failure):
        self.seconds += time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)

    @property
    def ticks(self):
        return int(self._ticks.sum())

    @property
    def gil_share(self):
        return self._ticks[1] / max(self.ticks, 1)


class Cost(NamedTuple):
    """Of one output, in microseconds."""

    cpu: float
    gil: float
    stages: dict[str, float]
    ticks: int  # the samples behind `gil`
    launches: float  # of kernels, which are not in `cpu`


def measure(gpu, source, folder, copies, rounds):
    """The median round, after one that loads the kernels. The GIL's share is from the samples of them all."""
    meter, run, costs = CpuMeter(), Worker.run, []

    def metered(*args):
        with meter:
            return run(*args)

    def job():
        shutil.rmtree(folder / "out", ignore_errors=True)
        options = {"device": "gpu:0", "processes": 1, "encoder": "kernels", "copies": copies, **OPTIONS}
        return augpipe.materialize(source, folder / "out", **options)

    with stubbed(gpu):
        job()
        for _ in range(rounds):
            meter.seconds = gpu.launches = 0
            with patch.object(Worker, "run", metered):
                result = job()
            stages = {stage: 1e6 * seconds / result.images for stage, seconds in result.stages.items()}
            costs.append(Cost(1e6 * meter.seconds / result.images, 0, stages, 0, gpu.launches / result.images))
    median = sorted(costs, key=lambda cost: cost.cpu)[rounds // 2]
    return median._replace(gil=median.cpu * meter.gil_share, ticks=meter.ticks)


def typical_outputs(source):
    """Files as the job would make them, and the microseconds that simplejpeg takes for one."""
    images, _ = next(iter(augpipe.stream(source, batch_size=256, size=OPTIONS["size"], policy=OPTIONS["policy"])))
    times = []
    for _ in range(3):
        started = time.thread_time()
        files = [libjpeg(image, 90, "420") for image in images]
        times.append(time.thread_time() - started)
    return files, 1e6 * min(times) / len(files)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("AUGPIPE_DATA"), help="or AUGPIPE_DATA")
    parser.add_argument("--json", action="store_true", help="print the result as JSON; details go to standard error")
    parser.add_argument("--copies", type=int, nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="where outputs go; by default RAM, if /dev/shm has 2 GiB free")
    args = parser.parse_args()
    if not args.data or not any(args.data.glob("photos/*/*")):
        parser.error("name a folder that holds photos/CLASS/IMAGE")
    parent = args.folder or ("/dev/shm" if shutil.disk_usage("/dev/shm").free > ROOM else None)
    details, results = sys.stderr if args.json else sys.stdout, {}
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name)
        files, encoding = typical_outputs(repeat_photos(args.data, folder, SOURCES[16]))
        size = np.mean([len(file) for file in files])
        print(f"simplejpeg takes {encoding:.0f} µs for an output on this core, of {size:,.0f} bytes.", file=details)
        gpu = StubGpu(files)
        for copies in args.copies:
            cost = measure(gpu, repeat_photos(args.data, folder, SOURCES[copies]), folder, copies, args.rounds)
            results[str(copies)] = {"cpu_us": round(cost.cpu, 1), "gil_us": round(cost.gil, 1)}
            stages = cost.stages | {"other": cost.cpu - sum(cost.stages.values())}
            print(
                f"{copies:2} copies: {cost.cpu:.1f} µs, {cost.gil:.1f} with the GIL (from {cost.ticks:,} samples), "
                f"and {cost.launches:.3f} launches: " + ", ".join(f"{stage} {us:.1f}" for stage, us in stages.items()),
                file=details,
            )
    if args.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
