"""The CUDA kernels without a GPU.

Each kernel goes through CuPy's own transpiler. NVRTC compiles the result for an H100, which proves that it
is valid CUDA; g++ compiles the same text against the small header below, which lets it run thread by thread.
"""

import ctypes
import hashlib
import platform
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import cupy
import numpy as np
from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda.compiler import _NVRTCProgram
from cupyx.jit import _compile, _cuda_types

from augpipe.kernels.cache import folders
from augpipe.kernels.cuda import launch_shape, translate
from augpipe.kernels.grid_backend import GridBackend

HEADER = r"""
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <array>
#include <tuple>
#define __device__
#define __global__
namespace STD = std;
using std::abs; using std::isnan;
struct Dim { unsigned x, y, z; };
static thread_local Dim blockIdx, threadIdx, blockDim, gridDim;
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T _floor_divide(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
template <class T> T atomicAdd(T* at, T value) { T old = *at; *at += value; return old; }
template <class T, int N, bool, bool> struct CArray {
    T* data; std::array<long long, N> sizes;
    auto shape() const { return sizes; }
    auto get_shape() const { return sizes; }
    long long checked(long long i, int axis) const {
        if (i < 0 || i >= sizes[axis]) { fprintf(stderr, "index %lld is out of bounds\n", i); abort(); }
        return i;
    }
    T& operator[](long long i) const { static_assert(N == 1); return data[checked(i, 0)]; }
    template <class I> T& _indexing(I index) const {
        long long at = 0; int axis = 0;
        std::apply([&](auto... i) { ((at = at * sizes[axis] + checked(i, axis), axis++), ...); }, index);
        return data[at];
    }
};
"""

# Blocks run last to first, so that nothing can depend on their order.
LAUNCHER = """
extern "C" void launch(void** args, unsigned items, unsigned blocks, unsigned threads) {
    gridDim = {items, blocks, 1}; blockDim = {threads, 1, 1};
    for (blockIdx.x = items; blockIdx.x--;) for (blockIdx.y = blocks; blockIdx.y--;)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) %s(%s);
}
"""


def include_options():
    own = Path(cupy.__file__).parent / "_core/include"
    return [f"-I{folder}" for folder in (own, *own.glob("cupy/_cccl/*"), find_nvidia_header_directory("cudart"))]


_building = threading.Lock()


def build(function, types, fused=False):
    """`run(grid, block, values)` for a translated kernel. `fused` contracts multiply and add, as NVRTC does."""
    with _building:
        library = _library(function, types, fused)

    def run(grid, block, values):
        assert all(value.flags.c_contiguous for value in values)
        fields = [np.array([v.ctypes.data, *v.shape] if isinstance(v, np.ndarray) else [v]) for v in values]
        library.launch((ctypes.c_void_p * len(fields))(*(field.ctypes.data for field in fields)), *grid[:2], block[0])

    return run


@cache
def _transpiled(function, types):
    return _compile.transpile(function, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)


@cache
def _library(function, types, fused):
    """Kept on disk under a hash of all that goes into it."""
    cuda = _transpiled(function, types)
    body = "\n".join(line for line in cuda.code.splitlines() if not line.startswith("#include"))
    arguments = ", ".join(f"*({kind}*)args[{n}]" for n, kind in enumerate(types))
    source = HEADER + body + LAUNCHER % (cuda.func_name, arguments)
    flags = ["-ffp-contract=fast", *["-mfma"] * (platform.machine() == "x86_64")] if fused else ["-ffp-contract=off"]
    command = ["g++", "-std=c++17", "-O2", *flags, "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o"]

    def compile_for_h100(path):
        preamble = "".join(f"#include <cupy/{name}>\n" for name in ("complex.cuh", "carray.cuh", "atomics.cuh"))
        options = (*cuda.options, *include_options(), "-arch=sm_90", "--device-as-default-execution-space")
        path.write_bytes(_NVRTCProgram(preamble + cuda.code, method="cubin").compile(options)[0])

    def compile_for_host(path):
        subprocess.run([*command, path], input=source, text=True, check=True)

    _cached((cuda.code, cupy.__version__, cupy.cuda.nvrtc.getVersion()), compile_for_h100)
    return ctypes.CDLL(str(_cached((source, command), compile_for_host)))


def _cached(inputs, make):
    path = folders()[-1] / f"test-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(draft := Path(scratch, "kernel"))
            draft.replace(path)
    return path


class HostCuda(GridBackend):
    """Runs each CUDA kernel at once on NumPy's arrays, rounding every step as Pillow does."""

    name = "gpu"
    description = "CUDA kernels, on the host"

    def launch(self, kernel, items, lanes, *args):
        types = tuple(
            _cuda_types.CArray(arg.dtype, arg.ndim, True, True)
            if isinstance(arg, np.ndarray)
            else _cuda_types.Scalar(arg.dtype)
            for arg in args
        )
        build(translate(kernel)._func, types)(*launch_shape(items, lanes), args)
