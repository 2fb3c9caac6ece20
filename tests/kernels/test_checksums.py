"""CRC-32 against zlib's."""

import os
import subprocess
import sys
import zlib

import numpy as np

from augpipe.blobs import Blobs
from augpipe.kernels.checksums import checksums


def test_every_length_and_alignment_gives_zlibs_value():
    rng = np.random.default_rng(0)
    items = [rng.bytes(size) for size in (*range(300), 4095, 4096, 100_001)]
    assert checksums(Blobs.of(items)).tolist() == [zlib.crc32(item) for item in items]


def test_a_processor_without_carry_less_multiplication_gives_the_same(tmp_path):
    script = f"""
import runpy, numba
from augpipe.kernels.simd import can_fold
assert not numba.njit(lambda: can_fold())()
runpy.run_path({__file__!r})["test_every_length_and_alignment_gives_zlibs_value"]()
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain, check=True)
