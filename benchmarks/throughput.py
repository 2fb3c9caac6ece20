"""`materialize` beside two peers, from files to synced shards."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import peers
from harness import OURS, Row, main, repeat_photos, seconds, side_by_side

import augpipe


def materialize(args, source, keep=None, **options):
    """Images a second from the call to its return: indexing and the manifest count, compiling does not."""
    out = keep or args.folder / "out"
    result = augpipe.materialize(source, out, device=args.device, **options)
    if not keep:
        shutil.rmtree(out)
    return result.images / result.seconds


def throughput(args):
    path = args.data / "policies/fast-autoaugment-imagenet.json"
    policy = augpipe.Policy.load(path)
    materialize(args, args.data / "photos", policy=path, copies=2, pairing=0.5)
    for copies, paired, count in (1, 1, 4800), (8, 6, 1200):
        source = repeat_photos(args.data, args.folder, count * args.scale)
        items = [(file, int(file.parent.name[-1])) for file in sorted(source.glob("*/*"))]
        ours = partial(materialize, args, source, policy=path, copies=copies, pairing=paired / copies)
        systems = {OURS: ours, "Pillow + webdataset": partial(peers.pillow, items, args.folder, policy, copies, paired)}
        systems["DALI auto_aug"] = partial(peers.dali, items[: len(items) // 2], args.folder, args.device, copies)
        if args.device == "gpu":
            ours(encoder="kernels")
            systems[f"{OURS} --encoder kernels"] = partial(ours, encoder="kernels")
        yield from side_by_side(
            f"Photos to 224 px JPEG, {copies} {'copy' if copies == 1 else 'copies'}", systems, args.rounds
        )

    source, path = args.data / "cifar10/test.npz", args.data / "policies/fast-autoaugment-cifar10.json"
    arrays = np.load(source)
    items = list(zip(arrays["images"], arrays["labels"].tolist()))[: 1000 * args.scale]
    ours = partial(materialize, args, source, policy=path, copies=16, pairing=0.75)
    ours()
    peer = partial(peers.pillow, items, args.folder, augpipe.Policy.load(path), 16, 12)
    yield from side_by_side("CIFAR-10 to PNG, 16 copies", {OURS: ours, "Pillow + webdataset": peer}, args.rounds)


def start_up(args):
    def command(*words):
        return subprocess.run(
            [sys.executable, "-m", "augpipe", *map(str, words)], check=True, capture_output=True
        ).stdout

    def job(source, *flags):
        spent = seconds(command, "materialize", source, args.folder / "out", "--device", args.device, "--json", *flags)
        shutil.rmtree(args.folder / "out")
        return spent

    tiny, large = (repeat_photos(args.data, args.folder, count) for count in (8, 1200 * args.scale))
    job(tiny)
    yield from side_by_side("augpipe --help", {OURS: partial(seconds, command, "--help")}, 5, "s")
    yield from side_by_side("CLI: a whole job of 8 photos", {OURS: partial(job, tiny, "--copies", 1)}, 5, "s")
    yield Row("CLI: photos, 16 copies, with start-up", OURS, 16 * 1200 * args.scale / job(large))
    yield Row(
        "augpipe bench: photos, 16 copies",
        OURS,
        json.loads(command("bench", large, "--folder", args.folder, "--device", args.device, "--json"))[
            "images_per_second"
        ],
    )


if __name__ == "__main__":
    main(__doc__, throughput, start_up)
