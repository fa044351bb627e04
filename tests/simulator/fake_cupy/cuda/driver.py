"""The CUDA driver's function attributes."""

import operator

from ._errors import INVALID_HANDLE, INVALID_VALUE, CUDADriverError, driver_error
from .device import ATTRIBUTES
from .function import loaded

__all__ = ["CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES", "CUDADriverError", "funcSetAttribute"]

CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def funcSetAttribute(f, attribute, value):
    function = loaded.get(operator.index(f))
    if function is None:
        raise driver_error(INVALID_HANDLE, f"{f:#x} is not a loaded function")
    if attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        raise NotImplementedError(f"the stand-in has no function attribute {attribute}")
    if not 0 <= operator.index(value) <= ATTRIBUTES["MaxSharedMemoryPerBlockOptin"]:
        raise driver_error(INVALID_VALUE, f"a block cannot have {value} bytes of shared memory")
    function.shared_limit = value
