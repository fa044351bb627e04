"""DLPack for simulated devices. NumPy makes and consumes the capsules, and these functions
relabel the device, and the bfloat16 type, on the way out and in."""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from ..errors import Misuse

CPU, CUDA, MANAGED = 1, 2, 13
UINT, BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """How a DLTensor starts."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    ]


_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

# Prototypes of our own, since those on `ctypes.pythonapi` are shared with the code under test.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_capsule(array: np.ndarray, device: tuple[int, int], max_version: tuple[int, int] | None):
    """Exports `array` as if it lay on `device`."""
    if array.dtype == ml_dtypes.float8_e5m2:
        raise Misuse("CuPy would label float8_e5m2 as an ordinary 8-bit float")
    is_bfloat = array.dtype == ml_dtypes.bfloat16
    if array.dtype.kind not in "biufc" and not is_bfloat:
        raise BufferError(f"CuPy cannot export {array.dtype}")
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version)
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = device
    if is_bfloat:
        tensor.type_code = BFLOAT
    if not array.size:
        tensor.data = None
    return capsule


def from_capsule(capsule) -> tuple[np.ndarray, int]:
    """Consumes a CUDA capsule. Returns an array that owns it, and the id of its device."""
    tensor = _tensor(capsule)
    device_id, type_code = tensor.device_id, tensor.type_code
    if tensor.device_type != CUDA:
        raise BufferError(f"the capsule is of DLPack device type {tensor.device_type}, not CUDA")
    if type_code > 6:
        raise BufferError(f"CuPy cannot import DLPack type code {type_code}")
    tensor.device_type, tensor.device_id = CPU, 0
    if type_code == BFLOAT:
        tensor.type_code = UINT
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return (array.view(ml_dtypes.bfloat16) if type_code == BFLOAT else array), device_id


def _tensor(capsule) -> _Tensor:
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise ValueError("a DLPack capsule can be consumed only once")
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
