"""`materialize` on the CPU beside its peer, from files to synced shards."""

import json
import shutil
import subprocess
import sys
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from harness import LIMIT, OURS, Row, main, repeat_photos, seconds, side_by_side

import augpipe
from augpipe.blobs import Blobs
from augpipe.codecs.encoding import Encoding
from augpipe.codecs.jpeg import vector_decode
from augpipe.codecs.triage import triage
from augpipe.concurrency import ThreadPool
from augpipe.cores import cores
from augpipe.kernels.devices import CPU
from augpipe.policy.crops import HEIGHT, LEFT, TOP, WIDTH, draw_crops
from augpipe.policy.randomness import key

OPENCV = Path(__file__).with_name("peer_opencv.py")


def materialize(args, source, keep=None, **options):
    """Images a second from the call to its return: indexing and the manifest count, compiling does not."""
    out = keep or args.folder / "out"
    result = augpipe.materialize(source, out, device=args.device, **options)
    if not keep:
        shutil.rmtree(out)
    return result.images / result.seconds


def command(*words):
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True).stdout


def whole(args, *words):
    """The seconds that a command takes, start-up included. Its last argument, the output, is added here."""
    spent = seconds(command, *words, args.folder / "out")
    shutil.rmtree(args.folder / "out")
    return spent


def job(args, source, *flags):
    return whole(args, "-m", "augpipe", "materialize", "--device", args.device, *flags, source)


def codecs_alone(args, copies):
    """Images a second if the cores only decoded what a photo's crops show, and encoded its copies, as augpipe does."""
    files, pool = [path.read_bytes() for path in args.data.glob("photos/*/*")], ThreadPool(cores())
    views, _ = next(augpipe.stream(args.data / "photos", policy="augpipe-photos", size=224, batch_size=len(files)))
    files = list(compress(files, triage(Blobs.of(files)).ordinary_jpegs()))
    files, shapes = Blobs.of(files), np.repeat(triage(Blobs.of(files)).routes[:, 1:], copies, 0)
    crops = draw_crops("random", False, key(0, np.arange(len(shapes))), shapes, (224, 224)).reshape(
        files.total, copies, -1
    )
    corners = crops[..., [TOP, LEFT]]
    regions = np.hstack([corners.min(1), (corners + crops[..., [HEIGHT, WIDTH]]).max(1)])
    firsts = [*range(0, files.total - 15, 16)] * (16 // copies + 1)

    def work(_):
        for first in firsts:
            triage(files.section(first, first + 16)).decode(np.arange(16), regions[first : first + 16])
            for _ in range(copies):
                Encoding("jpg").encode(np.ascontiguousarray(views[first : first + 16]), CPU, ThreadPool())

    return cores() * 16 * len(firsts) * copies / seconds(pool.map, work, range(cores()))


def compare(args, case, source, count, policy, copies, **others):
    """Whole commands, with the same policy and no pairing."""
    policy = args.data / f"policies/fast-autoaugment-{policy}.json"
    systems = {
        OURS: lambda: count * copies / job(args, source, "--policy", policy, "--copies", copies),
        "OpenCV script": lambda: count * copies / whole(args, OPENCV, source, policy, copies),
    }
    return side_by_side(f"{case}, {copies} {'copy' if copies == 1 else 'copies'}", systems | others, args.rounds)


def throughput(args):
    photos, cifar = repeat_photos(args.data, args.folder, count := 8000 * args.scale), args.data / "cifar10/test.npz"
    for source, policy in (args.data / "photos", "imagenet"), (cifar, "cifar10"):  # compiles the kernels
        job(args, source, "--copies", 1, "--policy", args.data / f"policies/fast-autoaugment-{policy}.json")
    for copies in 1, 16:  # on the CPU, DALI's auto_aug is the slower peer by far
        others = {LIMIT: partial(codecs_alone, args, copies)} if vector_decode.applies() else {}
        yield from compare(args, "Photos to 224 px JPEG", photos, count, "imagenet", copies, **others)
    yield from compare(args, "CIFAR-10 to PNG", cifar, len(np.load(cifar)["labels"]), "cifar10", 16)


def start_up(args):
    tiny, large = (repeat_photos(args.data, args.folder, count) for count in (8, 1200 * args.scale))
    job(args, tiny)
    yield from side_by_side("augpipe --help", {OURS: partial(seconds, command, "-m", "augpipe", "--help")}, 5, "s")
    yield from side_by_side("A whole job of 8 photos", {OURS: partial(job, args, tiny, "--copies", 1)}, 5, "s")
    report = command("-m", "augpipe", "bench", large, "--folder", args.folder, "--device", args.device, "--json")
    yield Row("augpipe bench: photos, 16 copies", OURS, json.loads(report)["images_per_second"])


if __name__ == "__main__":
    main(__doc__, throughput, start_up, extra=lambda parser: parser.set_defaults(device="cpu"))
