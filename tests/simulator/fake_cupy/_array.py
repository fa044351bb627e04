"""Device arrays. NumPy does the indexing, on a view of the simulated memory."""

import math
import operator
import warnings
from types import SimpleNamespace

import numpy as np

from .. import allocations
from ..errors import Misuse
from ..ordering import Work
from . import _dlpack
from .cuda.device import current_id, visiting
from .cuda.memory import MemoryPointer, UnownedMemory, alloc
from .cuda.stream import LEGACY, get_current_stream, queue_of


class ndarray:
    __module__ = "cupy"

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        dtype = np.dtype(dtype)
        if min(shape, default=0) < 0:
            raise ValueError("negative dimensions are not allowed")
        if memptr is None:
            memptr = alloc(math.prod(shape) * dtype.itemsize)
        elif not isinstance(memptr, MemoryPointer):
            raise TypeError(f"memptr must be a MemoryPointer, but is {type(memptr).__name__}")
        self.data = memptr
        self._host = _host_view(memptr, shape, dtype, strides, order)

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    flags = property(lambda self: self._host.flags)
    device = property(lambda self: self.data.device)
    T = property(lambda self: self._alias(self._host.T))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a device array does not become a NumPy array implicitly; use .get()")

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not all(it is None or it is ... or isinstance(it, int | slice) for it in key):
            raise NotImplementedError("the stand-in has only basic indexing")
        # With an ellipsis NumPy gives a view, never a scalar.
        return self._alias(self._host[key if ... in key else (*key, ...)])

    def view(self, dtype=None):
        return self._alias(self._host.view(self.dtype if dtype is None else dtype))

    def get(self, stream=None, order="C"):
        result = np.empty_like(self._host, order=order)
        with visiting(self.device.id):
            stream = stream or get_current_stream()
            _copy(result, self, stream)
            stream.synchronize()
        return result

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"expected a NumPy array of {self.dtype}")
        with visiting(self.device.id):
            _copy(self, arr.reshape(self.shape).copy(), stream or get_current_stream())

    def copy(self, order="C"):
        with visiting(self.device.id):
            result = ndarray(self.shape, self.dtype, order=order)
            _copy(result, self, get_current_stream())
        return result

    def __dlpack_device__(self):
        return _dlpack.CUDA, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is not None and (not isinstance(stream, int) or stream < -1):
            raise ValueError(f"{stream!r} is not a DLPack stream for CUDA")
        if stream == 0:
            warnings.warn("stream 0 is ambiguous in DLPack; use 1", stacklevel=2)
        # The consumer waits for the current stream of the current device, whatever ours is.
        current = get_current_stream()
        if stream != -1 and (stream or LEGACY) != (current.ptr or LEGACY):
            queue_of(stream or LEGACY).wait(current.record()._clock)
        if dl_device == (_dlpack.CPU, 0) and copy is not False:
            return _dlpack.to_capsule(self.get(), dl_device, max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("CuPy copies on export only towards the CPU")
        return _dlpack.to_capsule(self._host, self.__dlpack_device__(), max_version)

    def _alias(self, view: np.ndarray) -> "ndarray":
        offset = view.ctypes.data - self.data.ptr if view.size else 0
        return ndarray(view.shape, view.dtype, self.data + offset, view.strides)


def _copy(to: ndarray | np.ndarray, source: ndarray | np.ndarray, stream) -> None:
    """Queues a copy. As in CuPy, the queued work does not keep either array from being freed."""

    def place(array):
        if isinstance(array, np.ndarray):
            return array, []
        allocation = allocations.find(array.data.ptr)
        storage = allocation._storage
        offset = array.data.ptr - storage.ctypes.data
        view = np.ndarray(array.shape, array.dtype, storage, offset, array.strides)
        return view, [allocation.history]

    if to.size:
        (target, writes), (origin, reads) = place(to), place(source)
        work = Work("CuPy's copy", lambda: np.copyto(target, origin, "unsafe"), reads, writes)
        queue_of(stream.ptr).submit(lambda: work)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if a.device.id == current_id() and (dtype is None or a.dtype == dtype):
            return a
        a = a.get()
    source = np.asarray(a, dtype)
    if source.dtype.kind not in "biufc" and source.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {source.dtype}")
    # Like CuPy, keep a column-major source column-major.
    result = ndarray(source.shape, source.dtype, order="F" if source.flags.fnc else "C")
    _copy(result, source.copy(), get_current_stream())
    return result


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"expected a device array, but got {type(a).__name__}")
    if a.flags.c_contiguous and (dtype is None or a.dtype == dtype):
        return a if a.ndim else a[None]
    if a.device.id != current_id():
        raise ValueError(f"the array is on device {a.device.id}, but {current_id()} is current")
    result = ndarray(a.shape, dtype or a.dtype)
    _copy(result, a, get_current_stream())
    return result


def from_dlpack(array, *, device=None, copy=None):
    if not hasattr(array, "__dlpack_device__"):
        return _from_capsule(array)
    if device is not None:
        raise NotImplementedError("from_dlpack() does not support device yet")
    device_type, device_id = array.__dlpack_device__()
    if device_type not in (_dlpack.CUDA, _dlpack.MANAGED):
        raise TypeError(f"CuPy cannot import from DLPack device type {device_type}")
    with visiting(device_id):
        stream = get_current_stream().ptr or LEGACY
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
        except TypeError:  # The producer predates DLPack 1.0.
            if copy is not None:
                raise
            capsule = array.__dlpack__(stream=stream)
    return _from_capsule(capsule)


def _from_capsule(capsule) -> ndarray:
    """Like CuPy, this ignores the read-only flag."""
    owner, device_id = _dlpack.from_capsule(capsule)
    # CuPy gets this size wrong. Zero makes sure that nobody relies on it.
    memory = UnownedMemory(owner.ctypes.data if owner.size else 0, 0, owner, device_id)
    return ndarray(owner.shape, owner.dtype, MemoryPointer(memory, 0), owner.strides)


def _host_view(pointer: MemoryPointer, shape, dtype, strides, order) -> np.ndarray:
    """A NumPy view of device memory, which keeps `pointer` and its owner alive."""
    if not math.prod(shape):
        return np.empty(shape, dtype)
    allocation = allocations.find(pointer.ptr)
    if allocation is None or allocation.device_id != pointer.device_id:
        raise Misuse(f"{pointer.ptr:#x} is not live memory of device {pointer.device_id}")
    interface = {"data": (allocation.address, False), "shape": (allocation.size,), "typestr": "|u1"}
    whole = np.asarray(SimpleNamespace(__array_interface__=interface, pointer=pointer))
    try:
        return np.ndarray(shape, dtype, whole, pointer.ptr - allocation.address, strides, order)
    except (TypeError, ValueError) as error:
        raise Misuse(f"{dtype}{list(shape)} overruns its {allocation.size} bytes") from error
