"""Exchange with other array libraries.

NumPy and CuPy make and consume the capsules. They do not know all of our types, so those travel
as unsigned integers, with the capsule's type code rewritten on the way.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Any

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, DTypeError, TinyTRTError
from tinytrt.ir.types import TensorType
from tinytrt.runtime import buffers, sharing
from tinytrt.runtime.buffers import Buffer
from tinytrt.runtime.devices import CPU, Device

# From dlpack.h: DLDeviceType, DLDataTypeCode, the flags, and where capsules keep the last two.
_HOST, _CUDA, _PINNED, _MANAGED = 1, sharing.CUDA_DEVICE, 3, 13
_UNSIGNED = 1
_CODES = {dtypes.bfloat16: 4, dtypes.float8: 10}
_READ_ONLY, _IS_COPIED = 1, 2
_VERSIONED = b"dltensor_versioned"
_CODE_OFFSET = {b"dltensor": 20, _VERSIONED: 52}
_FLAGS_OFFSET = 24
_NOT_DENSE = "An array to write into must be dense, aligned and in row-major order."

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


def _flags(capsule: object) -> ctypes.c_uint64:
    """An unversioned capsule has none: they read as zero, and setting them does nothing."""
    if _capsule_name(capsule) != _VERSIONED:
        return ctypes.c_uint64()
    return ctypes.c_uint64.from_address(_capsule_pointer(capsule, _VERSIONED) + _FLAGS_OFFSET)


class _AsUnsigned:
    """Wraps a producer, relabels bfloat16 and float8 as integers, and notes the type and flags."""

    def __init__(self, producer: Any) -> None:
        self.producer = producer
        self.__dlpack_device__ = producer.__dlpack_device__
        self.dtype: DType | None = None
        self.flags = 0

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        code, self.flags = _type_code(capsule), _flags(capsule).value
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
                return _import_from_gpu(producer, Device(f"gpu:{index}"), kind == _MANAGED, share)
            array = np.from_dlpack(producer)
            _refuse_copy(share, producer)
        except TinyTRTError:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"This {type(source).__name__} cannot be read: {error}") from None
        dtype = producer.dtype
    of = TensorType(array.shape, dtype or dtype_of(array))
    buffer = buffers.from_array(np.asarray(array))
    if share and array.size and not buffer.foreign:
        raise ArgumentError(_NOT_DENSE)
    return buffer, of


def _import_from_gpu(
    producer: _AsUnsigned, device: Device, managed: bool, share: bool
) -> tuple[Buffer, TensorType]:
    gpu = device._gpu
    with gpu.current():
        array = gpu.cupy.from_dlpack(sharing.request_capsule(gpu, producer))
        sharers = [sharing.lender(gpu, producer.producer, array, managed=managed)]
    of = TensorType(array.shape, producer.dtype or dtype_of(array))
    if not array.nbytes:
        return buffers.allocate(device, 0), of
    _refuse_copy(share, producer)
    if not array.flags.c_contiguous:
        if share:
            raise ArgumentError(_NOT_DENSE)
        with sharing.ordered_with(gpu, sharers), gpu.on_our_stream():
            dense = gpu.cupy.ascontiguousarray(array)
        return Buffer(device, dense.data.ptr, dense.nbytes, dense), of
    buffer = Buffer(device, array.data.ptr, array.nbytes, array)
    buffer.foreign, buffer.sharers = True, sharers
    buffer.writable = not producer.flags & _READ_ONLY
    return buffer, of


def _refuse_copy(share: bool, producer: _AsUnsigned) -> None:
    if share and producer.flags & _IS_COPIED:
        name = type(producer.producer).__name__
        raise ArgumentError(f"This {name} exports a copy of itself, so it cannot be written into.")


def hand_back(buffer: Buffer) -> None:
    """Finishes a write into another library's array. The host waits if no stream of its does."""
    buffer.check()  # That library would not raise for a bad index.
    if any(each.managed or not each.stream for each in buffer.sharers or ()):
        buffer.device._gpu.synchronize()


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
    if not buffer.writable and (max_version or (0, 0)) < (1, 0):
        if copy is False:
            raise ExportError("A read-only Tensor needs DLPack 1.0, or else a copy.")
        copy = True
    if copy:
        buffer = buffer.copy(device)
    buffer.check()
    carrier = of._replace(dtype=dtypes.UNSIGNED[of.dtype.bits]) if of.dtype in _CODES else of
    if device is CPU:
        capsule = buffer.array(carrier).__dlpack__(max_version=max_version)
    else:
        capsule = _export_from_gpu(buffer, carrier, stream, max_version)
    if of.dtype in _CODES:
        _type_code(capsule).value = _CODES[of.dtype]
    _flags(capsule).value |= (_IS_COPIED if copy else 0) | (0 if buffer.writable else _READ_ONLY)
    return capsule


def _export_from_gpu(
    buffer: Buffer, of: TensorType, stream: Any, max_version: tuple[int, int] | None
) -> Any:
    if stream is not None and not (isinstance(stream, int) and stream >= sharing.NO_STREAM):
        raise ArgumentError(f"A DLPack stream is None, -1 or a handle, but got {stream!r}.")
    gpu = buffer.device._gpu
    with gpu.current():
        owner: Any = buffer
        if stream != sharing.NO_STREAM:
            consumer = sharing.consumer(gpu, stream)
            with gpu.lock, buffers.using([buffer]):
                gpu.order(gpu.stream.ptr, consumer.stream or sharing.DEFAULT_STREAM)
                buffer.sharers = buffer.sharers or []
                buffer.sharers.append(consumer)
            owner = _Export()
            weakref.finalize(owner, _take_back, buffer, buffer.sharers, consumer).atexit = False
        memory = gpu.cuda.UnownedMemory(buffer.address, buffer.nbytes, owner, gpu.index)
        array = gpu.cupy.ndarray(of.shape, of.dtype.numpy, gpu.cuda.MemoryPointer(memory, 0))
        return array.__dlpack__(stream=sharing.NO_STREAM, max_version=max_version)


class _Export:
    """Lives until the consumer drops its array."""


def _take_back(buffer: Buffer, sharers: list[sharing.Sharer], consumer: sharing.Sharer) -> None:
    """The consumer's work may still be queued, so whatever reuses the memory must come after it."""
    gpu = buffer.device._gpu
    if os.getpid() != gpu.process:
        return
    with gpu.current():
        for stream in sharing.streams_of(gpu, [consumer]):
            gpu.order(stream, gpu.stream.ptr)
    if buffer.foreign:
        gpu.hold(buffer)
    sharers.remove(consumer)
