"""Telling which sample and which copy a loader has given."""

import os
import subprocess
import sys
import zlib

import cupy
import numpy as np
from helpers import numbers_in, read_samples

COUNT = 103
# What the `paired` dataset gives in a training of six epochs: copies 0 and 1 are plain, and the others paired.
PHASES = [0, 2, 3, 4, 2, 1]
OFFLINE = {
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def on_host(arrays):
    return [array if isinstance(array, np.ndarray) else cupy.asnumpy(array) for array in arrays]


def numbers(batches):
    return [number for images, _ in batches for number in numbers_in(images)]


def by_checksum(out):
    """Each stored sample, by the CRC of its HWC pixels."""
    return {zlib.crc32(sample["pixels"].tobytes()): sample for sample in read_samples(out)}


def copies_in(batches, out):
    """The copy that each batch is from."""
    stored = by_checksum(out)
    copies = [{stored[zlib.crc32(image.tobytes())]["copy"] for image in np.asarray(images)} for images, _ in batches]
    assert all(len(found) == 1 for found in copies), "a batch mixes copies"
    return [min(found) for found in copies]


def python(*args, processes=1, cwd=None):
    """Runs a script, under torchrun on loopback if there are several processes."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *(launcher if processes > 1 else []), *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | OFFLINE, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr[-6000:]
    return done
