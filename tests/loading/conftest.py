import numpy as np
import pytest
from helpers import numbered_arrays
from loading.support import COUNT

import augpipe


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return numbered_arrays(tmp_path_factory.mktemp("numbered") / "a.npz", COUNT)


@pytest.fixture(scope="session")
def plain(source):
    """Two unaugmented copies of the numbered images, and the next 20 numbers for validation."""
    with np.load(numbered_arrays(held_out := source.with_name("held-out.npz"), COUNT + 20)) as arrays:
        later = {name: array[COUNT:] for name, array in arrays.items()}
    np.savez(held_out, **later)
    augpipe.materialize(source, source.with_name("plain"), policy=None, copies=2, shards=2, validation=held_out)
    return source.with_name("plain")


@pytest.fixture(scope="session")
def paired(photos, tmp_path_factory):
    """Two plain and three paired copies of the 60 photos. With a patch, even mutual partners differ."""
    out = tmp_path_factory.mktemp("paired")
    augpipe.materialize(photos, out, copies=5, pairing=0.6, patch=0.7, size=16)
    return out
