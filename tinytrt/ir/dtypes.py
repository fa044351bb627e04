"""Element types, and single numbers of them."""

from __future__ import annotations

import functools
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

Kind = Literal["float", "int", "uint", "bool"]


class DType(type):
    """The type of a Tensor's elements, with a `name` and an `itemsize` in bytes.

    The types are `float32`, `float16`, `bfloat16`, `float64`, `float8` (e4m3fn), `int4`, `int8`,
    `int16`, `int32`, `int64`, `uint8`, `uint16`, `uint32`, `uint64` and `bool`.

    >>> isinstance(tp.float16, tp.dtype), tp.float16.name, tp.float16.itemsize
    (True, 'float16', 2)
    """

    name: str
    itemsize: float
    short: str  # as MLIR spells it
    kind: Kind
    bits: int
    numpy: np.dtype[Any]  # also the form in a buffer, where an int4 takes a whole byte

    def __repr__(cls) -> str:
        return cls.__name__

    @property
    def is_float(cls) -> bool:
        return cls.kind == "float"

    @property
    def is_integer(cls) -> bool:
        return cls.kind in ("int", "uint")

    @property
    def limits(cls) -> tuple[Any, Any]:
        """The least and the greatest finite value."""
        if cls.is_float:
            greatest = _greatest_float(cls.numpy)
            return -greatest, greatest
        if cls.kind == "int":
            return -(1 << cls.bits - 1), (1 << cls.bits - 1) - 1
        return 0, (1 << cls.bits) - 1

    @property
    def computed(cls) -> DType:
        """The type that kernels compute with in place of this one."""
        if cls.is_float and cls.bits < 32:
            return float32
        return int8 if cls is int4 else cls


@functools.cache
def _greatest_float(of: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(of).max)


class floating(metaclass=DType):
    """The base class of the floating-point types.

    >>> issubclass(tp.bfloat16, tp.floating)
    True
    """


class integer(metaclass=DType):
    """The base class of the integer types.

    >>> issubclass(tp.int4, tp.integer), issubclass(tp.bool, tp.integer)
    (True, False)
    """


def _define(name: str, short: str, kind: Kind, bits: int, numpy: type) -> DType:
    bases = {"float": (floating,), "bool": ()}.get(kind, (integer,))
    itemsize = 0.5 if bits == 4 else np.dtype(numpy).itemsize
    fields = {"name": name, "short": short, "kind": kind, "bits": bits, "itemsize": itemsize}
    # Pickle finds a class by its module and qualified name.
    home = {"__module__": __name__, "__qualname__": "bool_" if kind == "bool" else name}
    return DType(name, bases, {**fields, **home, "numpy": np.dtype(numpy)})


float64 = _define("float64", "f64", "float", 64, np.float64)
float32 = _define("float32", "f32", "float", 32, np.float32)
float16 = _define("float16", "f16", "float", 16, np.float16)
bfloat16 = _define("bfloat16", "bf16", "float", 16, ml_dtypes.bfloat16)
float8 = _define("float8", "f8E4M3FN", "float", 8, ml_dtypes.float8_e4m3fn)
int64 = _define("int64", "i64", "int", 64, np.int64)
int32 = _define("int32", "i32", "int", 32, np.int32)
int16 = _define("int16", "i16", "int", 16, np.int16)
int8 = _define("int8", "i8", "int", 8, np.int8)
int4 = _define("int4", "i4", "int", 4, ml_dtypes.int4)
uint64 = _define("uint64", "ui64", "uint", 64, np.uint64)
uint32 = _define("uint32", "ui32", "uint", 32, np.uint32)
uint16 = _define("uint16", "ui16", "uint", 16, np.uint16)
uint8 = _define("uint8", "ui8", "uint", 8, np.uint8)
bool_ = _define("bool", "i1", "bool", 1, np.bool_)

FLOATS: tuple[DType, ...] = (float32, float16, bfloat16, float64, float8)
INTEGERS: tuple[DType, ...] = (int32, int64, int16, int8, int4, uint8, uint16, uint32, uint64)
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, bool_)
FROM_NUMPY = {dtype.numpy: dtype for dtype in ALL}
UNSIGNED = {8: uint8, 16: uint16, 32: uint32, 64: uint64}


class Number(NamedTuple):
    """A typed number, compared by its bits, so that 0.0 is not -0.0 and NaN is itself."""

    dtype: DType
    data: bytes

    @staticmethod
    def of(value: Any, dtype: DType) -> Number:
        if type(value) in (int, float) and -128 < value < 128:  # Every float type holds these.
            return Number(dtype, np.array(value, dtype.numpy).tobytes())
        with np.errstate(over="ignore"):
            return Number(dtype, np.array(value, dtype.numpy).tobytes())

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype.numpy).reshape(())

    @property
    def value(self) -> Any:
        return self.array.item()

    def __str__(self) -> str:
        return f"dense<{str(self.array[()]).lower()}>"
