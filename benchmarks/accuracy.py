"""Does the searched policy train a better model? Test error of `augpipe evaluate`'s network, by policy.

python benchmarks/accuracy.py DATA [cifar10 gtsrb fashion imagenette] [--width N] [--epochs N] [--json FILE]
"""

import argparse
import gzip
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import augpipe
from augpipe.options.search import PAPER_OPS
from augpipe.policy import OPS, Policy
from augpipe.search.intensity import Intensity
from augpipe.search.matched import draw_candidates
from augpipe.search.safety import Point, Sweep, magnitudes_to_try

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
ARMS = ("searched", "published", "trivialaugment", "random", "scratch")
FIRST_SEED = 1  # the search's settings were chosen with training seed 100, on validation data


def without_validation(folder, count):
    """`count` of the test images were that validation data, and are left out."""
    train, test = (dict(np.load(folder / f"{part}.npz")) for part in ("train", "test"))
    rest = np.random.default_rng(0).permutation(len(test["labels"]))[count:]
    return train, test | {name: test[name][rest] for name in ("images", "labels")}


def cifar10(data):
    return without_validation(data / "cifar10", 3000)


def gtsrb(data):
    return without_validation(data / "gtsrb", 2500)


def fashion(data):
    def part(name, count):
        images, labels = (
            gzip.decompress((FASHION / f"{name}-{kind}-ubyte.gz").read_bytes())
            for kind in ("images-idx3", "labels-idx1")
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
        return {"images": pixels[:count], "labels": np.frombuffer(labels, np.uint8, offset=8)[:count]}

    return part("train", 4000), part("t10k", 10_000)


def imagenette(data):
    paths = sorted(data.glob("imagenette/*/*"))
    images = np.stack([Image.open(path).convert("RGB") for path in paths])
    labels, test = (
        np.unique([path.parent.name for path in paths], return_inverse=True)[1],
        np.arange(len(paths)) % 10 < 3,
    )
    return tuple({"images": images[part], "labels": labels[part]} for part in (~test, test))


DATASETS = {load.__name__: load for load in (cifar10, gtsrb, fashion, imagenette)}


def random_policy(searched):
    """What the search would make if it took every magnitude for safe and scored nothing, firing as often."""
    settings = searched.about["settings"]
    intensity = Intensity(settings["probability"], settings["cutout"], OPS["Cutout"].wide[1])
    sweeps = [
        Sweep(op, [Point(values[-1], 0, True) for values in magnitudes_to_try(op)]) for op in map(OPS.get, PAPER_OPS)
    ]
    return Policy(tuple(intensity.applied_to(draw_candidates(sweeps, 1500, 2, np.random.default_rng(0)))), "random")


def measure(name, args, folder):
    train, test = folder / f"{name}.npz", folder / f"{name}-held-out.npz"
    for path, arrays in zip((train, test), DATASETS[name](args.data)):
        np.savez(path, **arrays)
    started = time.perf_counter()
    searched = augpipe.search_policy(train)
    seconds = time.perf_counter() - started
    published = Policy.load(
        args.data / f"policies/fast-autoaugment-{'imagenet' if name == 'imagenette' else 'cifar10'}.json"
    )
    arms = {"searched": searched, "published": published, "trivialaugment": Policy.load("trivialaugment")}
    arms["random"] = random_policy(searched)
    if name == "cifar10" and "scratch" in args.arms:
        arms["scratch"] = augpipe.search_policy(train, model="scratch")
    named = [Policy(policy.sub_policies, arm) for arm, policy in arms.items() if arm in args.arms]
    training = {
        "seeds": args.seeds,
        "seed": FIRST_SEED,
        "epochs": args.epochs,
        "width": args.width,
        "batch_size": args.batch_size,
        "flip": name != "gtsrb",
    }
    outcomes = augpipe.evaluate(train, test, named, **training)
    print(f"{name}: search {seconds:.0f} s, {args.epochs} epochs")
    for outcome in outcomes:
        print(f"  {outcome.arm:22} {outcome.mean:6.2f} +/- {outcome.spread:.2f}  {outcome.errors}", flush=True)
    return {"search_seconds": seconds, "epochs": args.epochs, "errors": dict(outcomes)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("datasets", nargs="*", default=list(DATASETS))
    parser.add_argument("--epochs", type=int, default=150)
    parser.add_argument("--width", type=int)
    parser.add_argument("--batch-size", type=int, default=125)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS, help="trained beside no policy")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = {name: measure(name, args, Path(folder)) for name in args.datasets}
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
