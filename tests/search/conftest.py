import numpy as np
import pytest
from search.made_up_sets import arrows, tints


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for name, arrays in {"arrows": arrows(400), "arrows-test": arrows(200, 1), "tints": tints(300)}.items():
        np.savez(root / name, **arrays)
    return root


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.card("torch's CUDA"))])
def device(request):
    """torch cannot run on the stand-in for a GPU."""
    return request.param
