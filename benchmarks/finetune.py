"""Does a policy pay when a pretrained model is fine-tuned on few images? Test error by policy and length.

    python benchmarks/finetune.py DATA FOLDER [--sets ...] [--steps ...] [--arms ...] [--seeds ...] [--table]

Each run is appended to FOLDER/runs.jsonl and never repeated, so the same command resumes.
"""

import argparse
import hashlib
import json
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from finetune_trainer import BATCH, SIDE, fine_tune, judge, read

import augpipe
from augpipe.policy import Policy, Step

SETS = ("flowers", "trash", "hands", "steel")


def trivial_augment():
    """Its shifts of up to 32 px are meant for 224 px, and shrink with the images."""

    def scaled(step):
        return Step(step.op, step.p, step.value * SIDE / 224) if step.op.startswith("Translate") else step

    return Policy([list(map(scaled, steps)) for steps in Policy.load("trivialaugment").sub_policies])


def describe(name, steps, seed, policy, least, flip):
    """All that decides a run's result. Arms that come to the same thing share their runs."""
    digest = hashlib.sha256(json.dumps(policy.sub_policies).encode()).hexdigest()[:12]
    return {"set": name, "steps": steps, "seed": seed, "policy": digest, "crop": least, "flip": flip}


def measure(path, run, policy):
    train, test = cache(read)(path)
    right, loss = judge(fine_tune(train, policy, run["crop"], run["flip"], run["steps"], run["seed"]), test)
    tuning = np.arange(len(test)) % 3 == 0
    losses = {"tuning": round(float(loss[tuning].mean()), 4), "report": round(float(loss[~tuning].mean()), 4)}
    return run | {"loss": losses, "right": "".join("01"[verdict] for verdict in right.tolist())}
