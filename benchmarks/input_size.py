"""Does the default model rank candidates at a small input size as it does at its own?

Spearman's correlation of candidates' losses with those at 224 px, beside that of a second run at 224.
"""

import numpy as np
from harness import Row, main
from scipy.stats import spearmanr

from augpipe.kernels.devices import backend_for
from augpipe.options import ModelOptions
from augpipe.policy import Policy
from augpipe.search.workbench import Workbench


def agreement(args):
    from accuracy import random_policy

    candidates = Policy(random_policy(1.0).sub_policies[:100])
    for name, small in ("cifar10/train.npz", 64), ("flowers", 128):
        losses = []
        for size, seed in (224, 0), (224, 1), (small, 1):
            options = ModelOptions.parse({"input_size": size, "seed": seed, "max_images": 600, "fit_steps": 20})
            probe, _ = Workbench.load(args.data / name, options, backend_for(args.device)).probe()
            losses.append(probe.judge(candidates, np.arange(30), each=True).loss.mean(1))
        for size, other in zip((224, small), losses[1:]):
            yield Row(f"{name}, {size} px", "against 224 px", spearmanr(losses[0], other).statistic, "correlation")


if __name__ == "__main__":
    main(__doc__, agreement)
