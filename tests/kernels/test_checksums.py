"""CRC-32 against zlib's."""

import os
import subprocess
import sys
import zlib

import numpy as np
import pytest

from augpipe.blobs import Blobs
from augpipe.kernels.checksums import checksums
from augpipe.kernels.simd import cpu_has


def test_every_length_and_alignment_gives_zlibs_value():
    rng = np.random.default_rng(0)
    items = [rng.bytes(size) for size in (*range(400), 4095, 4096, 100_001)]
    assert checksums(Blobs.of(items)).tolist() == [zlib.crc32(item) for item in items]


@pytest.mark.parametrize("features", ["", "+pclmul"])
def test_a_processor_with_narrow_or_no_carry_less_multiplication_gives_the_same(features, tmp_path):
    if features and not cpu_has("pclmul"):
        pytest.skip("this processor has none")
    script = f"""
import runpy, numba
from augpipe.kernels.simd import has_carryless_product
assert numba.njit(lambda: has_carryless_product())() == {bool(features)}
runpy.run_path({__file__!r})["test_every_length_and_alignment_gives_zlibs_value"]()
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain, check=True)
