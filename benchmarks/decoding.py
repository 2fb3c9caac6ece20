"""The decoders' ceilings, for whole photos and for photos cut down to a random crop.

With a GPU it also runs its decoder and the CPU's at once, to show whether they add up.
"""

import time
from functools import partial

import numpy as np
from harness import main, side_by_side

from augpipe.blobs import Blobs
from augpipe.codecs.triage import triage
from augpipe.concurrency import ThreadPool
from augpipe.cores import cores
from augpipe.dali.decoder import Decoder
from augpipe.kernels.devices import CPU, backend_for
from augpipe.policy.crops import HEIGHT, LEFT, TOP, WIDTH, draw_crops
from augpipe.policy.randomness import key

SECONDS = 1


def together(decoders, files):
    """The images a second that the decoders give, each on a thread of its own."""

    def rate(pair):
        backend, decoder = pair
        with backend.in_background():
            with decoder.decode(files):  # builds its pipeline
                started, count = time.perf_counter(), 0
            while not count or time.perf_counter() - started < SECONDS:
                with decoder.decode(files):
                    count += len(files)
            return count / (time.perf_counter() - started)

    return sum(ThreadPool(len(decoders)).map(rate, decoders))


def decoding(args):
    photos = Blobs.of([path.read_bytes() for path in sorted(args.data.glob("photos/*/*"))])
    verdicts = triage(photos)
    chosen = np.flatnonzero(verdicts.ordinary_jpegs())
    crops = draw_crops("random", False, key(0, chosen), verdicts.routes[chosen, 1:], (224, 224))
    regions = np.hstack([crops[:, [TOP, LEFT]], crops[:, [TOP, LEFT]] + crops[:, [HEIGHT, WIDTH]]])
    forms = {
        "whole photos": [photos.at(n) for n in chosen],
        "cut photos": verdicts.cut(chosen, regions)[0],
    }
    decoders = {"CPU": [(CPU, Decoder(CPU, len(chosen), cores()))]}
    if args.device == "gpu":
        gpu = backend_for("gpu")
        decoders["GPU"] = [(gpu, Decoder(gpu, len(chosen), cores())) for _ in range(gpu.streams)]
        decoders["GPU and CPU"] = decoders["GPU"] + decoders["CPU"]
    for form, files in forms.items():
        systems = {f"augpipe, {name}": partial(together, some, files) for name, some in decoders.items()}
        yield from side_by_side(f"Decoding alone, {form}", systems, args.rounds)


if __name__ == "__main__":
    main(__doc__, decoding)
