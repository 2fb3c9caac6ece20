"""The decoders' ceilings, for whole photos and for photos cut down to a random crop.

With a GPU it also runs its decoder and the CPU's at once, to show whether they add up.
"""

import time
from functools import partial

import numpy as np
from harness import main, side_by_side

from augpipe.blobs import Blobs
from augpipe.codecs.jpeg.cut import cut
from augpipe.codecs.triage import DALI, triage
from augpipe.concurrency import ThreadPool, cores
from augpipe.dali.decoder import Decoder
from augpipe.kernels.devices import CPU, backend_for
from augpipe.policy.crops import HEIGHT, LEFT, TOP, WIDTH, draw_crops
from augpipe.policy.randomness import key


def together(graphs, files):
    def rate(graph):
        graph.decode(files)
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < 1:
            count += len(graph.decode(files).layout)
        return count / (time.perf_counter() - started)

    return sum(ThreadPool(len(graphs)).map(rate, graphs))


def decoding(args):
    photos = Blobs.of([path.read_bytes() for path in sorted(args.data.glob("photos/*/*"))])
    verdicts = triage(photos)
    chosen = np.flatnonzero(verdicts.routes[:, 0] == DALI)
    crops = draw_crops("random", False, key(0, chosen), verdicts.routes[chosen, 1:], (224, 224))
    regions = np.hstack([crops[:, [TOP, LEFT]], crops[:, [TOP, LEFT]] + crops[:, [HEIGHT, WIDTH]]])
    forms = {
        "whole photos": [photos.at(n) for n in chosen],
        "cut photos": [cut(photos.at(n), *verdicts.scan(n), region.copy()) for n, region in zip(chosen, regions)],
    }
    decoders = {"CPU": [Decoder(CPU, len(chosen), cores())]}
    if args.device == "gpu":
        decoders["GPU"] = [Decoder(backend_for("gpu"), len(chosen), 4) for _ in range(2)]
        decoders["GPU and CPU"] = decoders["GPU"] + decoders["CPU"]
    for form, files in forms.items():
        systems = {f"augpipe, {name}": partial(together, graphs, files) for name, graphs in decoders.items()}
        yield from side_by_side(f"Decoding alone, {form}", systems, args.rounds)


if __name__ == "__main__":
    main(__doc__, decoding)
