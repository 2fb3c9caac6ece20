"""The CUDA backend without a GPU.

Each kernel goes through CuPy's own transpiler. NVRTC compiles the result for an H100, which proves that it
is valid CUDA; g++ compiles the same text against the small header below, which lets it run thread by thread.
"""

import ctypes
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


@cache
def build(kernel, types):
    cuda = _compile.transpile(translate(kernel)._func, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)
    preamble = "".join(f"#include <cupy/{name}>\n" for name in ("complex.cuh", "carray.cuh", "atomics.cuh"))
    options = (*cuda.options, *include_options(), "-arch=sm_90", "--device-as-default-execution-space")
    assert _NVRTCProgram(preamble + cuda.code, method="cubin").compile(options)[0]
    body = "\n".join(line for line in cuda.code.splitlines() if not line.startswith("#include"))
    arguments = ", ".join(f"*({kind}*)args[{n}]" for n, kind in enumerate(types))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        command = ["g++", "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=HEADER + body + LAUNCHER % (cuda.func_name, arguments), text=True, check=True)
        return ctypes.CDLL(str(library))


class HostCuda(GridBackend):
    name = "gpu"
    description = "CUDA kernels, on the host"
    _building = threading.Lock()

    def launch(self, kernel, items, lanes, *args):
        types, values = [], []
        for arg in args:
            if isinstance(arg, np.ndarray):
                assert arg.flags.c_contiguous
                types.append(_cuda_types.CArray(arg.dtype, arg.ndim, True, True))
                values.append(np.array([arg.ctypes.data, *arg.shape], np.int64))
            else:
                types.append(_cuda_types.Scalar(arg.dtype))
                values.append(np.array([arg]))
        with self._building:
            library = build(kernel, tuple(types))
        grid, block = launch_shape(items, lanes)
        library.launch((ctypes.c_void_p * len(values))(*(v.ctypes.data for v in values)), *grid[:2], block[0])
