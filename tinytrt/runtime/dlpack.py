"""Exchange with other array libraries.

NumPy and CuPy make and consume the capsules. They do not know all of our types, so those travel
as unsigned integers, with the capsule's type code rewritten on the way.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, DTypeError, TinyTRTError
from tinytrt.ir.types import TensorType
from tinytrt.runtime import buffers
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device

# From dlpack.h: DLDeviceType, DLDataTypeCode, and where each kind of capsule keeps the latter.
_HOST, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_UNSIGNED = 1
_CODES = {dtypes.bfloat16: 4, dtypes.float8: 10}
_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ExportError(TinyTRTError, BufferError):
    """DLPack's consumers expect a BufferError."""


def _type_code(capsule: object) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSET[name])


class _AsUnsigned:
    """A producer whose bfloat16 and float8 look like integers, and which remembers the truth."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.__dlpack_device__ = producer.__dlpack_device__
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        code = _type_code(capsule)
        self.dtype = next((t for t, value in _CODES.items() if value == code.value), None)
        if self.dtype:
            code.value = _UNSIGNED
        return capsule


def dtype_of(array: Any) -> DType:
    found = dtypes.FROM_NUMPY.get(array.dtype.newbyteorder("="))
    if found is None:
        raise DTypeError(f"Arrays of {array.dtype} are not supported.")
    return found


def import_array(source: Any, *, share: bool = False) -> tuple[Buffer, TensorType]:
    """A dense array's own memory, or else a copy, which `share` forbids."""
    array, dtype = source, None
    if isinstance(source, np.ma.MaskedArray):
        raise ArgumentError("A masked array would lose its mask.", hint="pass array.filled(value)")
    if not isinstance(source, np.ndarray):
        producer = _AsUnsigned(source)
        try:
            kind, index = source.__dlpack_device__()
            if kind not in (_HOST, _PINNED, _CUDA, _MANAGED):
                raise ArgumentError(f"Arrays on DLPack device type {int(kind)} are not supported.")
            if kind in (_CUDA, _MANAGED):
                buffer, of = _import_from_gpu(producer, Device(f"gpu:{index}"), share)
                buffer.lender = type(source) if kind == _CUDA else None
                return buffer, of
            array = np.from_dlpack(producer)
        except TinyTRTError:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"This {type(source).__name__} cannot be read: {error}") from None
        dtype = producer.dtype
    of = TensorType(array.shape, dtype or dtype_of(array))
    buffer = buffers.from_array(np.asarray(array))
    _check_shared(share and array.size and not buffer.foreign)
    return buffer, of


def _import_from_gpu(
    producer: _AsUnsigned, device: Device, share: bool
) -> tuple[Buffer, TensorType]:
    gpu = device._gpu
    with gpu.current():  # The producer makes our stream wait for its own.
        array = gpu.cupy.from_dlpack(producer)
        of = TensorType(array.shape, producer.dtype or dtype_of(array))
        if not array.nbytes:
            return buffers.allocate(device, 0), of
        if not array.flags.c_contiguous:
            _check_shared(share)
            strided, array = array, gpu.cupy.ascontiguousarray(array)
            gpu.hold(strided)
    buffer = Buffer(device, array.data.ptr, array.nbytes, array)
    buffer.foreign = True
    return buffer, of


def _check_shared(copied: object) -> None:
    if copied:
        raise ArgumentError("An array to write into must be dense, aligned and in row-major order.")


def hand_back(buffer: Buffer) -> None:
    """Has the library that owns a buffer wait for what we are writing to it.

    Only its `from_dlpack` tells which stream it is using. If it has none, the host waits instead.
    """
    buffer.check()  # The owner will not.
    if buffer.device is CPU:
        return
    gpu, classes = buffer.device._gpu, buffer.lender.__mro__ if buffer.lender else ()
    gpu.hold(buffer)
    for each in classes:
        library = sys.modules.get(each.__module__.partition(".")[0])
        if "__dlpack__" in vars(each) and (take := getattr(library, "from_dlpack", None)):
            take(_Bytes(buffer))
            return
    with gpu.current():
        gpu.stream.synchronize()


class _Bytes:
    """A producer of a buffer's bytes."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def __dlpack_device__(self) -> tuple[int, int]:
        return device_code(self.buffer.device)

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **_: Any) -> Any:
        of = TensorType((self.buffer.nbytes,), dtypes.uint8)
        return export(self.buffer, of, stream, max_version, None, None)


def device_code(device: Device) -> tuple[int, int]:
    return (_HOST, 0) if device is CPU else (_CUDA, device.index)


def export(
    buffer: Buffer,
    of: TensorType,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    if of.dtype is dtypes.int4:
        raise ExportError("DLPack cannot carry unpacked int4.", hint="cast to int8 first")
    device = buffer.device
    if dl_device is not None and tuple(dl_device) != device_code(device):
        if dl_device[0] != _HOST or copy is False:
            raise ExportError(f"A Tensor on {device} cannot be exported to device {dl_device}.")
        device, copy = CPU, True
    # An unversioned capsule cannot say that its memory is read-only.
    if copy or not (buffer.writable or copy is False or (max_version or (0, 0)) >= (1, 0)):
        buffer = buffer.copy(device)
    buffer.check()
    carrier = dtypes.UNSIGNED[of.dtype.bits] if of.dtype in _CODES else of.dtype
    if device is CPU:
        capsule = buffer.array(of._replace(dtype=carrier)).__dlpack__(max_version=max_version)
    else:
        gpu = device._gpu
        with gpu.current():  # The consumer's stream waits for ours.
            memory = gpu.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer, device.index)
            array = gpu.cupy.ndarray(of.shape, carrier.numpy, gpu.cuda.MemoryPointer(memory, 0))
            capsule = array.__dlpack__(stream=stream, max_version=max_version)
    if of.dtype in _CODES:
        _type_code(capsule).value = _CODES[of.dtype]
    return capsule
