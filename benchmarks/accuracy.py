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
from augpipe.policy import OPS, Policy, Step
from augpipe.search.intensity import Intensity
from augpipe.search.matched import draw_candidates
from augpipe.search.sweeps import Point, Sweep, magnitudes_to_try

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


def random_policy(ops, intensity):
    """What the search would make if it took every magnitude for safe and scored nothing."""
    sweeps = [
        Sweep(op, [Point(values[-1], 0, True) for values in magnitudes_to_try(op)])
        for op in map(OPS.get, ops)
        if op.name != "HorizontalFlip"
    ]
    return Policy(tuple(intensity.applied_to(draw_candidates(sweeps, 1500, 2, np.random.default_rng(0)))), "random")


def with_cutout(policy, side):
    """As the authors of both published policies train on CIFAR-10: every image then loses a square of half its side."""
    closing = Step("CutoutAbs", 1, side // 2 - 1)  # it paints one pixel more than its value
    return Policy(tuple((*steps, closing) for steps in policy.sub_policies))


def measure(name, args, folder):
    train, test = folder / f"{name}.npz", folder / f"{name}-held-out.npz"
    for path, arrays in zip((train, test), DATASETS[name](args.data)):
        np.savez(path, **arrays)
    started = time.perf_counter()
    searched = augpipe.search_policy(train, epochs=args.epochs)
    seconds = time.perf_counter() - started
    published = Policy.load(
        args.data / f"policies/fast-autoaugment-{'imagenet' if name == 'imagenette' else 'cifar10'}.json"
    )
    arms = {"searched": searched, "published": published, "trivialaugment": Policy.load("trivialaugment")}
    found = searched.about["settings"]
    if found["cutout"]:  # then every arm gets one
        side = max(searched.about["data"]["size"])
        arms |= {arm: with_cutout(arms[arm], side) for arm in ("published", "trivialaugment")}
    arms["random"] = random_policy(
        found["ops"], Intensity(found["probability"], found["cutout"], OPS["Cutout"].wide[1])
    )
    if name == "cifar10" and "scratch" in args.arms:
        arms["scratch"] = augpipe.search_policy(train, model="scratch", epochs=args.epochs)
    named = [Policy(policy.sub_policies, arm) for arm, policy in arms.items() if arm in args.arms]
    training = {
        "model": "scratch",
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
    return {"search_seconds": seconds, "epochs": args.epochs, "errors": {it.arm: it.errors for it in outcomes}}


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
