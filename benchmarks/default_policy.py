"""Derives `augpipe-gentle`, the default for photos, by density matching on the training images of finetune.py's sets.

    python benchmarks/default_policy.py DATA augpipe/policy/builtin/augpipe-gentle.json

A default meets data that nobody has looked at, in a training too short to repay a strong policy. So it has only ops
that can be made as weak as one likes, each as far as it leaves the held-out loss of every set nearly as it was.
No warp passes that test, as a model that never saw a black edge minds a shift of 1%. Adding turns of up to 10 degrees
all the same did harm in training too.
"""

import argparse
from pathlib import Path

import numpy as np
from finetune import SETS, unpacked

from augpipe import __version__
from augpipe.kernels.devices import CPU
from augpipe.options import ModelOptions
from augpipe.policy import OPS, Policy, Step
from augpipe.search.workbench import Workbench

GRADED = "Brightness", "Contrast", "Color", "Sharpness"
SHARES = np.array([0, 0.05, 0.1, 0.2, 0.4])  # of the way from doing nothing to the end of an op's wide range
MOST_LOSS = 1.05  # times that on untouched images
POSITIONS, VALUES, PROBABILITY = np.arange(120), 8, 0.5


def harmless_end(op, end, probes):
    """The furthest value towards `end` that no set's model minds."""
    values = op.neutral + SHARES * (end - op.neutral)
    tried = Policy([[Step(op.name, 1, value)] for value in values.tolist()])
    losses = np.array([probe.judge(tried, POSITIONS, each=True).loss.mean(1) for probe in probes])
    return np.interp(MOST_LOSS, np.maximum.accumulate((losses / losses[:, :1]).max(0)), values).round(2)


def derive(data):
    probes = []
    for name in SETS:
        with unpacked(data, name) as folder:
            probes.append(Workbench.load(folder / "train", ModelOptions.parse({}), CPU).probe()[0])
    ranges = {name: [harmless_end(OPS[name], end, probes) for end in OPS[name].wide] for name in GRADED}
    values = {name: np.linspace(*ends, VALUES).round(3).tolist() for name, ends in ranges.items()}
    sub_policies = [[Step(name, PROBABILITY, value)] for name in values for value in values[name]]
    return Policy(
        sub_policies, about={"generator": f"made by augpipe {__version__}", "data": {"name": ", ".join(SETS)}}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    derive(args.data).save(args.out)
