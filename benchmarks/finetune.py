"""Does a policy pay when a pretrained model is fine-tuned on few images? Test error by policy and length.

    python benchmarks/finetune.py DATA FOLDER [--sets ...] [--steps ...] [--arms ...] [--seeds ...] [--table]

FOLDER keeps each search's policy, and each run in runs.jsonl. Nothing in it is done twice, so the same command resumes,
and several may fill one folder side by side. Every arm gets the crop and flips that the search names for the set.
Every third test image is for tuning; the table is of the others.
"""

import argparse
import hashlib
import json
import tarfile
import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from finetune_trainer import BATCH, SIDE, fine_tune, judge, read

import augpipe
from augpipe.policy import Policy, Step
from augpipe.search.dose import DoseRule
from augpipe.search.outcomes import compare

SETS = ("flowers", "trash", "hands", "steel")
ARMS = ("none", "trivialaugment", "default", "searched")


@cache
def images(data, name):
    return read(data / "finetune" / f"{name}.tar")


def trivial_augment():
    """Its shifts of up to 32 px are meant for 224 px, and shrink with the images."""

    def scaled(step):
        return Step(step.op, step.p, step.value * SIDE / 224) if step.op.startswith("Translate") else step

    return Policy([list(map(scaled, steps)) for steps in Policy.load("trivialaugment").sub_policies])


@contextmanager
def unpacked(data, name):
    """A folder with train/ and test/."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(data / "finetune" / f"{name}.tar") as archive:
        archive.extractall(folder, filter="data")
        yield Path(folder)


def searched(args, name, steps):
    """By the default search, which sees the training images alone.

    The length changes only how often its ops fire, so one search serves every length.
    """
    if not (path := args.folder / f"{name}.json").exists():
        if args.table:
            return None
        with unpacked(args.data, name) as folder:
            augpipe.search_policy(folder / "train", epochs=100).save(path)
    found, count = Policy.load(path), len(images(args.data, name)[0])
    chance = DoseRule.of(count, small=False).dose(round(steps * BATCH / count))
    sub_policies = [[step._replace(p=chance) for step in each] for each in found.sub_policies] if chance else [[]]
    return Policy(sub_policies, training=found.training)


def describe(name, steps, seed, policy, least, flip):
    """All that decides a run's result. Arms that come to the same thing share their runs."""
    digest = hashlib.sha256(json.dumps(policy.sub_policies).encode()).hexdigest()[:12]
    return {"set": name, "steps": steps, "seed": seed, "policy": digest, "crop": least, "flip": flip}


def verdicts(args, run, policy):
    """For each test image, "1" if that run got it right. None if the run is missing and only a table is wanted."""
    (journal := args.folder / "runs.jsonl").touch()
    for done in map(json.loads, journal.read_text().splitlines()):
        if run.items() <= done.items():
            return done["right"]
    if args.table:
        return None
    train, test = images(args.data, run["set"])
    right = judge(fine_tune(train, policy, run["crop"], run["flip"], run["steps"], run["seed"]), test)
    marks = "".join("01"[verdict] for verdict in right.tolist())
    with journal.open("a") as file:
        file.write(json.dumps(run | {"right": marks}) + "\n")
    return marks


def mistakes(args, name, steps, arm, found):
    """By seed, on the tuning or the reporting images."""
    policy = found if arm == "searched" else trivial_augment() if arm == "trivialaugment" else Policy.load(arm)
    crop, by_seed = (args.crop or found.training.crop_scale[0], found.training.flip), {}
    for seed in args.seeds:
        if marks := verdicts(args, describe(name, steps, seed, policy, *crop), policy):
            by_seed[seed] = (np.array(list(marks)) == "0")[(np.arange(len(marks)) % 3 == 0) == args.tuning]
    return by_seed


def print_row(name, steps, arm, wrong, baseline):
    seeds = sorted(wrong.keys() & baseline.keys())
    if not seeds:
        return print(f"{name:8} {steps:4} {arm:16} not run")
    outcome = compare(arm, *(np.array([runs[seed] for seed in seeds]) for runs in (wrong, baseline)))
    gain = f"gain {outcome.gain:+.2f}" + ("" if outcome.noise is None else f" +/- {outcome.noise}")
    gain *= arm != "none"
    print(
        f"{name:8} {steps:4} {arm:16} {outcome.mean:6.2f} +/- {outcome.spread or 0:.2f} {outcome.errors} {gain}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--steps", nargs="+", type=int, default=[200, 600])
    parser.add_argument("--arms", nargs="+", default=ARMS, help="searched, or any policy")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--crop", type=float, help="the least area of a crop, instead of the search's")
    parser.add_argument("--tuning", action="store_true", help="give errors on the tuning images")
    parser.add_argument("--table", action="store_true", help="print what has been run, and run nothing")
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    for steps, name in product(args.steps, args.sets):
        if found := searched(args, name, steps):
            baseline = mistakes(args, name, steps, "none", found)
            for arm in args.arms:
                print_row(name, steps, arm, mistakes(args, name, steps, arm, found), baseline)
