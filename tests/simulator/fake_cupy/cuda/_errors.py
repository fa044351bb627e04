"""CuPy's exception types, and the CUDA statuses that the stand-in reports."""

import cupy

CUDARuntimeError = cupy.cuda.runtime.CUDARuntimeError
OutOfMemoryError = cupy.cuda.memory.OutOfMemoryError

INVALID_VALUE = 1
INVALID_MEMCPY_DIRECTION = 21
INVALID_DEVICE = 101
INVALID_IMAGE = 200
NO_BINARY_FOR_GPU = 209
INVALID_HANDLE = 400
NOT_FOUND = 500
CAPTURE_UNSUPPORTED = 900
CAPTURE_INVALIDATED = 901


class CUDADriverError(RuntimeError):
    """The real class cannot be used: it asks the driver for its message."""

    def __init__(self, status):
        super().__init__(f"CUDA driver status {status}")
        self.status = status


def driver_error(status: int, reason: str) -> CUDADriverError:
    error = CUDADriverError(status)
    error.args = (f"{error}: {reason}",)
    return error
