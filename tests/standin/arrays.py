"""CuPy's own arrays over the stand-in's memory. What would run on the device is queued, and done by NumPy."""

import operator

import cupy
import cupyx
import numpy as np

from standin.machine import POISON, machine

_CupyArray = cupy.ndarray
_FUNCTIONS = "add arange concatenate cumsum full multiply ones stack subtract take where zeros zeros_like"
_OPERATORS = "add sub mul truediv floordiv eq ne lt le gt ge"
_METHODS = "astype cumsum max mean min sum"


def raw(array):
    return machine.view(array.data.ptr, array.shape, array.dtype, array.strides)


def require_current(array):
    if array.size and array.data.device_id != machine.current().id:
        raise ValueError(f"The array is on device {array.data.device_id}, not the current {machine.current().id}.")


def _replaced(value, convert):
    """`value`, with `convert` applied to the device arrays in it."""
    if isinstance(value, list | tuple):
        return type(value)(_replaced(item, convert) for item in value)
    if isinstance(value, dict):
        return {name: _replaced(item, convert) for name, item in value.items()}
    if isinstance(value, _CupyArray):
        require_current(value)
        return convert(value)
    return value


def queued(function):
    """A NumPy function as CuPy's: it returns at once, and its result is there when the stream has got that far."""

    def call(*args, out=None, **kwargs):
        if any(isinstance(arg, np.ndarray) and arg.ndim for arg in args):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        if out is None:
            blanks = _replaced((args, kwargs), lambda array: np.broadcast_to(array.dtype.type(0), array.shape))
            with np.errstate(all="ignore"):
                like = np.asarray(function(*blanks[0], **blanks[1]))
            out = DeviceArray(like.shape, like.dtype)
        args, kwargs, target = _replaced((args, kwargs, out), raw)
        machine.stream().enqueue(lambda: np.copyto(target, function(*args, **kwargs), "same_kind"))
        return out

    return call


class DeviceArray(_CupyArray):
    """A CuPy array. Views, shapes and pointers are CuPy's own, since they need no driver."""

    def get(self, stream=None, order="C", out=None, blocking=True):
        assert stream is None and order == "C"
        out, source = np.empty(self.shape, self.dtype) if out is None else out, raw(self)
        with cupy.cuda.Device(self.data.device_id):
            machine.counts["downloads"] += 1
            machine.stream().enqueue(lambda: np.copyto(out, source))
            if blocking:
                machine.stream().synchronize()
        return out

    def copy(self):
        return queued(np.copy)(self)

    def ravel(self):
        return _CupyArray.ravel(ascontiguousarray(self))

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if not any(isinstance(part, np.ndarray | _CupyArray | list) for part in parts):
            return super().__getitem__(index)
        return queued(operator.getitem)(self, parts)

    def __setitem__(self, index, value):
        target, index, value = _replaced((self, index, value), raw)
        machine.stream().enqueue(lambda: operator.setitem(target, index, value))

    def __dlpack_device__(self):
        return 1, 0  # the CPU: torch and JAX have no stand-in

    def __dlpack__(self, **options):
        with cupy.cuda.Device(self.data.device_id):
            machine.stream().synchronize()  # CuPy makes the consumer wait for the current stream, and no other
        view = raw(self).view(_View)
        view.owner = self
        return view.__dlpack__(**options)


class _View(np.ndarray):
    """A NumPy array that can keep an owner alive."""


def _in_place(function):
    return lambda self, other: queued(function)(self, other, out=self)


for _name in _OPERATORS.split():
    setattr(DeviceArray, f"__{_name}__", queued(getattr(operator, _name)))
    if hasattr(operator, f"i{_name}"):
        setattr(DeviceArray, f"__i{_name}__", _in_place(getattr(operator, _name)))
for _name in _METHODS.split():
    setattr(DeviceArray, _name, queued(getattr(np.ndarray, _name)))


def asarray(values, dtype=None):
    if isinstance(values, _CupyArray):
        return values if dtype in (None, values.dtype) else values.astype(dtype)
    values = np.array(values, dtype)
    target = raw(out := DeviceArray(values.shape, values.dtype))
    machine.counts["uploads"] += 1
    machine.stream().enqueue(lambda: np.copyto(target, values))
    return out


def ascontiguousarray(array):
    return array if array.flags.c_contiguous else array.copy()


def empty_like_pinned(array):
    return np.full(array.nbytes, POISON, np.uint8).view(array.dtype).reshape(array.shape)


def install(patch):
    for name in _FUNCTIONS.split():
        patch(cupy, name, queued(getattr(np, name)))
    patch(cupy, "ndarray", DeviceArray)
    patch(cupy, "empty", DeviceArray)
    patch(cupy, "empty_like", lambda array: DeviceArray(array.shape, array.dtype))
    patch(cupy, "asarray", asarray)
    patch(cupy, "ascontiguousarray", ascontiguousarray)
    patch(cupy, "asnumpy", lambda array: array.get() if isinstance(array, _CupyArray) else np.asarray(array))
    patch(cupyx, "empty_like_pinned", empty_like_pinned)
