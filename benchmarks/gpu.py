"""`materialize` on a GPU beside its peers, and beside the same host's CPU."""

import json
import shutil
import statistics
import time
from functools import partial

import peer_dali
from harness import OURS, Row, main, repeat_photos, side_by_side
from throughput import OPENCV, command, whole

PHOTOS = {1: 192_000, 8: 96_000}  # by copies
PEERS_SHARE = 4  # the slower systems get a quarter of the photos, and so take about as long


def job(args, source, policy, copies, device, once_started):
    """Images a second for the whole command. The rate that the job itself reports is added to `once_started`."""
    started, flags = time.perf_counter(), ("--device", device, "--policy", policy, "--copies", copies, "--json")
    result = json.loads(command("-m", "augpipe", "materialize", source, args.folder / "out", *flags))
    spent = time.perf_counter() - started
    shutil.rmtree(args.folder / "out")
    once_started.append(result["images_per_second"])
    return result["images"] / spent


def compare(args, policy, copies):
    photos = repeat_photos(args.data, args.folder, PHOTOS[copies])
    fewer = repeat_photos(args.data, args.folder, count := PHOTOS[copies] // PEERS_SHARE)
    items, once_started = [(file, int(file.parent.name[-1])) for file in sorted(fewer.glob("*/*"))], []
    systems = {
        OURS: partial(job, args, photos, policy, copies, "gpu", once_started),
        f"{OURS}, CPU": partial(job, args, fewer, policy, copies, "cpu", []),
        "OpenCV script": lambda: count * copies / whole(args, OPENCV, fewer, policy, copies),
        "DALI auto_aug": partial(peer_dali.dali, items, args.folder, copies),
    }
    case = f"Photos to 224 px JPEG, {copies} {'copy' if copies == 1 else 'copies'}"
    yield from side_by_side(case, systems, args.rounds)
    yield Row(case, f"{OURS}, once started", statistics.median(once_started))


def gpu_jobs(args):
    policy = args.data / "policies/fast-autoaugment-imagenet.json"
    for device in "gpu", "cpu":  # compiles the kernels
        job(args, args.data / "photos", policy, 1, device, [])
    for copies in PHOTOS:
        yield from compare(args, policy, copies)


if __name__ == "__main__":
    main(__doc__, gpu_jobs, extra=lambda parser: parser.set_defaults(device="gpu"))
