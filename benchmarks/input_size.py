"""Does the default model rank candidates at a small input size as it does at its own?

Spearman's correlation of candidates' losses with those of two runs at 224 px. Each run has its own seed, and so
its own split, model and probe images.
"""

from itertools import product

import numpy as np
from accuracy import random_policy
from harness import Row, main
from scipy.stats import spearmanr

from augpipe.kernels.devices import backend_for
from augpipe.options import ModelOptions
from augpipe.options.search import PAPER_OPS
from augpipe.policy import Policy
from augpipe.search.intensity import Intensity
from augpipe.search.workbench import Workbench


def agreement(args):
    candidates = Policy(random_policy(PAPER_OPS, Intensity(1, 0, 0)).sub_policies[:100])

    def losses(name, size, seed):
        options = ModelOptions.parse({"input_size": size, "seed": seed, "max_images": 2000})
        probe, _ = Workbench.load(args.data / name, options, backend_for(args.device)).probe()
        return probe.judge(candidates, np.arange(40), each=True).loss.mean(1)

    for name in "cifar10/train.npz", "imagenette":
        own = [losses(name, 224, seed) for seed in (0, 1)]
        yield Row(f"{name}, 224 px", "against 224 px", spearmanr(*own).statistic, "correlation")
        for size in 128, 64:
            pairs = product(own, [losses(name, size, seed) for seed in (2, 3)])
            mean = np.mean([spearmanr(*pair).statistic for pair in pairs])
            yield Row(f"{name}, {size} px", "against 224 px", mean, "correlation")


if __name__ == "__main__":
    main(__doc__, agreement)
