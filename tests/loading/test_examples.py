from importlib.util import find_spec

import numpy as np
import pytest
from helpers import ROOT
from loading.support import python

import augpipe


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Red, green and blue images, whose class is their colour."""
    folder, labels = tmp_path_factory.mktemp("colours"), np.arange(1500) % 3
    images = np.broadcast_to(np.eye(3, dtype=np.uint8)[labels][:, None, None] * 255, (1500, 16, 16, 3))
    np.savez(folder / "a.npz", images=images, labels=labels)
    augpipe.materialize(folder / "a.npz", folder / "out", policy=None, copies=2, pairing=0.5)
    return folder / "out"


@pytest.mark.parametrize(
    ("name", "processes"),
    [
        ("pytorch", 1),
        ("pytorch", 2),
        ("lightning", 1),
        ("accelerate", 1),
        ("transformers", 1),
        ("jax", 1),
        ("tensorflow", 1),
    ],
)
def test_the_training_examples_learn(colours, tmp_path, name, processes):
    if not find_spec(name.removeprefix("py")):
        pytest.skip(f"needs {name}")
    done = python(ROOT / f"examples/train_{name}.py", colours, 6, processes=processes, cwd=tmp_path)
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("epoch")]
    assert len(losses) == 6 and losses[-1] < 0.7 * losses[0]
