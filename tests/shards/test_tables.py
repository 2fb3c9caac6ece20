import ast
import io

import numpy as np
import pytest

import augpipe
from augpipe.shards.tables import _saved_arrays, table_bytes


@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize(("kind", "shape"), [(int, ()), (int, (1,)), (int, (40,)), (float, ()), (float, (3,))])
def test_a_table_reads_as_numpy_reads_it(count, kind, shape):
    rng = np.random.default_rng(count)
    labels, partners = rng.uniform(-1, 1000, (2, count, *shape)).astype(kind)
    offsets, sizes, crcs = rng.integers(1 << 30, size=(3, count))
    file = io.BytesIO(data := table_bytes(offsets, sizes, labels, crcs, partners))
    for array in _saved_arrays(data):
        expected = np.load(file)
        assert array.dtype == expected.dtype and np.array_equal(array, expected)
    assert file.tell() == len(data)


def test_streaming_parses_no_python(photos, tmp_path, monkeypatch):
    """Before Python 3.11.8, `ast.parse` raises SystemError now and then when two threads are in it."""
    augpipe.materialize(photos, tmp_path / "out", copies=2, size=32, pairing=0.5)
    expected = [batch[1].tolist() for batch in augpipe.stream(tmp_path / "out", details=True, epochs=5)]
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = [batch[1].tolist() for batch in augpipe.stream(tmp_path / "out", details=True, epochs=5)]
    assert found == expected
