"""From Python values and other libraries' arrays to the leaves of a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinytrt.compiler.graph import Data
from tinytrt.frontend import rules
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, DTypeError, TinyTRTError
from tinytrt.ir.types import TensorType
from tinytrt.lowering import checks
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.pointwise import Convert
from tinytrt.runtime import buffers, dlpack
from tinytrt.runtime.devices import CPU, Device, default_device

_DEFAULTS = {"b": dtypes.bool_, "i": dtypes.int32, "u": dtypes.int32, "f": dtypes.float32}


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or isinstance(value, np.generic)


def default_dtype(number: bool | int | float) -> DType:
    return _DEFAULTS["b" if isinstance(number, bool) else "i" if isinstance(number, int) else "f"]


def from_array(array: Any, device: Device | None = None) -> Data:
    buffer, of = dlpack.import_array(np.array(array) if isinstance(array, np.generic) else array)
    checks.check_rank(len(of.shape))
    return Data(buffer.on(device or buffer.device), of, bool(device) or buffer.device is not CPU)


def copy_of(array: Any, device: Device | None = None) -> Data:
    """The array's value as it is now. A lazy Tensor that shared it would see later writes."""
    data = from_array(array, device)
    if data.buffer.foreign:
        data.buffer = data.buffer.copy(data.buffer.device)
    return data


def adapted(value: Any, op: Any, dtype: DType) -> TensorOp:
    """A list or an array, whose leaf is `op`, in `dtype` if that holds its kind of number."""
    if op.dtype is dtype or dtype is dtypes.bool_ or (op.dtype.is_float and not dtype.is_float):
        return op
    array = op.buffer.array(op.type) if is_array(value) else np.array(value)
    for extreme in (array.min(), array.max()) if array.size else ():
        rules.number(extreme.item(), dtype)
    return from_numbers(array, dtype, None)


def from_numbers(data: Any, dtype: DType | None, device: Device | None) -> Data:
    try:
        array = np.array(data)
        if (
            array.dtype.kind == "f" and dtype is dtypes.uint64
        ):  # NumPy makes floats of small and huge integers together.
            array = np.array(data, np.uint64)
    except TinyTRTError:
        raise
    except (ValueError, OverflowError) as error:
        raise ArgumentError(
            f"A Tensor cannot be made of this {type(data).__name__}: {error}"
        ) from None
    if array.dtype not in dtypes.FROM_NUMPY:
        raise ArgumentError(
            "A Tensor is made of real numbers of up to 64 bits, nested lists of them, or an array, "
            f"but got a {type(data).__name__} that holds something else."
        )
    given = TensorType(array.shape, dtypes.FROM_NUMPY[array.dtype])
    dtype = dtype or _DEFAULTS.get(array.dtype.kind, given.dtype)
    checks.check_rank(array.ndim)
    if given.dtype.is_integer and dtype.is_integer and array.size:
        for extreme in (int(array.min()), int(array.max())):
            if not dtype.limits[0] <= extreme <= dtype.limits[1]:
                message = f"The number {extreme} does not fit the type {dtype}."
                raise DTypeError(message, hint="pass a wider dtype")
    buffer = buffers.copy_of(Convert(Argument(given), dtype).evaluate(array))
    return Data(buffer.on(device or default_device()), given._replace(dtype=dtype), bool(device))
