"""Tensors and sizes, with their operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinytrt.compiler import eager
from tinytrt.compiler.graph import Data, Unset, reachable
from tinytrt.frontend import data as leaves
from tinytrt.frontend import indexing, rules, shaping
from tinytrt.frontend.methods import Methods
from tinytrt.frontend.rules import DTypeLike
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import (
    ArgumentError,
    BoundsError,
    DTypeError,
    ShapeError,
    TraceError,
    entry_point,
)
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Size
from tinytrt.lowering import bits, checks, size_math
from tinytrt.ops import algebra as a
from tinytrt.ops import pointwise
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision
from tinytrt.ops.creation import Literal
from tinytrt.ops.views import Reshape
from tinytrt.runtime import dlpack
from tinytrt.runtime.devices import Device

Method = Callable[[Any, Any], "Tensor"]
Kind = type[pointwise.Arithmetic]


def _binary(
    symbol: str, build: Callable[[TensorOp, TensorOp], TensorOp], types: Sequence[DType]
) -> tuple[Method, Method]:
    """An operator, and its reflection."""

    def method(x: Any, y: Any) -> Tensor:
        left, right = operands(symbol, x, y)
        checks.check_dtype(symbol, left, types)
        return wrap(build(*checks.broadcast(symbol, (left, right))))

    return entry_point(method), entry_point(lambda y, x: method(x, y))


def _arithmetic(symbol: str, kind: Kind, on_bools: Kind | None = None) -> tuple[Method, Method]:
    def build(x: TensorOp, y: TensorOp) -> TensorOp:
        return (on_bools if on_bools and x.type.dtype is dtypes.bool_ else kind)((x, y))

    return _binary(symbol, build, dtypes.ALL if on_bools else kind.types)


def _comparison(symbol: str, direction: str) -> Method:
    compare = _binary(symbol, lambda x, y: pointwise.Compare(x, y, direction), dtypes.ALL)[0]
    if direction not in ("EQ", "NE"):
        return compare
    # Python falls back on identity, so that `tensor == None` is False.
    return lambda x, y: compare(x, y) if _is_operand(y) else NotImplemented


def _shift_right(x: TensorOp, count: TensorOp) -> TensorOp:
    shift = bits.shift_right_arithmetic if x.dtype.kind == "int" else bits.shift_right_logical
    return shift(x, count)


def _unary(symbol: str, kind: Kind) -> Callable[[Any], Tensor]:
    return entry_point(lambda x: wrap(kind((checks.check_dtype(symbol, x._op, kind.types),))))


class Tensor(Methods):
    """An array that is computed only when its value is needed.

    `data` is a number, nested lists, a NumPy array or scalar, or any DLPack array. Numbers give
    float32, int32 or bool. A dense array is shared, not copied.

    Tensors have NumPy's operators and indexing. Two Tensors of different types do not mix, and a
    Python number, a list or an integer array takes the Tensor's type. On integers, `/` truncates.

    Each function whose first parameter is a Tensor is a method too. `view`, `astype` and `clamp`
    are other names for `reshape`, `cast` and `clip`.

    >>> x = tp.Tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x + 1)[0].tolist(), x.T.sum(axis=1).tolist()
    ([8.0, 11.0], [4.0, 6.0])
    """

    _op: TensorOp
    name: str | None = None
    __array_priority__ = 100  # makes `ndarray + Tensor` call `Tensor.__radd__`

    @entry_point
    def __init__(
        self,
        data: Any,
        dtype: DTypeLike | None = None,
        device: Device | str | None = None,
        name: str | None = None,
    ) -> None:
        dtype = None if dtype is None else rules.as_dtype(dtype)
        device = None if device is None else Device(device)
        op: TensorOp
        if isinstance(data, Tensor):
            op = data._op if device in (None, data.device) else data.copy(device)._op
        elif leaves.is_array(data):
            op = leaves.from_array(data, device)
        else:
            op = leaves.from_numbers(data, dtype, device)
        self._op, self.name = a.convert(op, dtype or op.dtype), name
        self._op.location = self._op.location or caller()

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, with a `DimensionSize` for each dynamic dimension."""
        return tuple([n if isinstance(n, int) else DimensionSize(n) for n in self._op.type.shape])

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._op.type.dtype

    @property
    def rank(self) -> int:
        """The number of dimensions. `ndim` is the same."""
        return len(self._op.type.shape)

    ndim = rank

    @property
    def device(self) -> Device:
        """Where the data is, or where it will be computed."""
        if isinstance(self._op, Data):
            return self._op.buffer.device
        return eager.device_of([op for op in reachable([self._op]) if isinstance(op, Data)])

    # Values

    @entry_point
    def eval(self) -> Tensor:
        """Computes the value, frees the graph behind it, and returns this Tensor."""
        eager.evaluate(self._op)
        return self

    @entry_point
    def numpy(self) -> np.ndarray:
        """The value as an array, which on the CPU shares this Tensor's memory."""
        return eager.evaluate(self._op).array(self._op.type)

    @entry_point
    def tolist(self) -> Any:
        """The value as nested lists."""
        return self.numpy().tolist()

    @entry_point
    def item(self) -> Any:
        """The only element, as a Python number."""
        if isinstance(self._op, Literal):
            return self._op.value.value
        if isinstance(size := self._op.type.size, int) and size != 1:
            message = f"Only a Tensor of one element is a number or a truth value; this has {size}."
            raise ShapeError(
                message, notes=checks.operand_notes([self._op]), hint="reduce it first"
            )
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __floor__(self) -> IntLike:
        return self._rounded(math.floor, a.floor)

    def __ceil__(self) -> IntLike:
        return self._rounded(math.ceil, a.ceil)

    def _rounded(self, on_number: Callable[[Any], int], on_op: Callable[..., TensorOp]) -> IntLike:
        try:
            return on_number(self.item())
        except TraceError:
            if not self.dtype.is_float:  # In `math.ceil(n / 2)`, the `/` has truncated already.
                raise
            return DimensionSize(wrap(a.convert(on_op(self._op), dtypes.int64)))

    def __index__(self) -> int:
        checks.check_dtype("A size or an index", self._op, dtypes.INTEGERS)
        return self.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    @entry_point
    def __dlpack__(
        self,
        stream: Any = None,
        *,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        buffer = eager.evaluate(self._op)
        return dlpack.export(buffer, self._op.type, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.eval().device)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._op, Unset):
            return wrap, (Unset(self._op.type),)
        return Tensor, (self.numpy(), None, None, self.name)

    def __repr__(self) -> str:
        if isinstance(self._op, Unset):
            return f"unset parameter {self._op.type.describe()}"
        array = self.numpy()
        if array.dtype.isbuiltin != 1:  # NumPy would not align or round another library's type.
            array = array.astype(self.dtype.computed.numpy)
        values = np.array2string(array, separator=", ", prefix="tensor(")
        return f"tensor({values}, dtype={self.dtype}, device={self.device}, shape={self.shape})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    # Operators

    __add__, __radd__ = _arithmetic("+", pointwise.Add, on_bools=pointwise.Or)
    __sub__, __rsub__ = _arithmetic("-", pointwise.Subtract)
    __mul__, __rmul__ = _arithmetic("*", pointwise.Multiply, on_bools=pointwise.And)
    __truediv__, __rtruediv__ = _arithmetic("/", pointwise.Divide)
    __floordiv__, __rfloordiv__ = _binary(
        "//", lambda x, y: FloorDivision(x, y, False), dtypes.NUMBERS
    )
    __mod__, __rmod__ = _binary("%", lambda x, y: FloorDivision(x, y, True), dtypes.NUMBERS)
    _power, __rpow__ = _arithmetic("**", pointwise.Power)
    __and__, __rand__ = _arithmetic("&", pointwise.And)
    __or__, __ror__ = _arithmetic("|", pointwise.Or)
    __xor__, __rxor__ = _arithmetic("^", pointwise.Xor)
    __lshift__, __rlshift__ = _binary("<<", bits.shift_left, dtypes.INTEGERS)
    __rshift__, __rrshift__ = _binary(">>", _shift_right, dtypes.INTEGERS)
    __eq__, __ne__ = _comparison("==", "EQ"), _comparison("!=", "NE")  # type: ignore[assignment]
    __lt__, __le__ = _comparison("<", "LT"), _comparison("<=", "LE")
    __gt__, __ge__ = _comparison(">", "GT"), _comparison(">=", "GE")
    __neg__ = _unary("-", pointwise.Negate)
    __abs__ = _unary("abs", pointwise.Abs)
    __invert__ = _unary("~", pointwise.Not)
    __hash__ = object.__hash__

    def __pos__(self) -> Tensor:
        return self

    def __pow__(self, exponent: Any) -> Tensor:
        # Eager kernels take numbers as arguments, so no pass could turn these into products.
        if isinstance(exponent, int | float) and exponent in (2, 3) and self.dtype.is_float:
            return self * self if exponent == 2 else self * self * self
        return self._power(exponent)

    @entry_point
    def __matmul__(self, other: Any) -> Tensor:
        return wrap(shaping.matmul(*operands("matmul", self, other)))

    @entry_point
    def __rmatmul__(self, other: Any) -> Tensor:
        return wrap(shaping.matmul(*operands("matmul", other, self)))

    @entry_point
    def __getitem__(self, key: Any) -> Tensor:
        keys: list[Any] = []
        for each in key if isinstance(key, tuple) else (key,):
            if isinstance(each, bool | np.bool_):
                raise BoundsError("An index cannot be True or False.")
            if isinstance(each, list | tuple | range):
                each = Tensor(each, None if len(each) else dtypes.int32)
            plain = isinstance(each, DimensionSize | np.generic) or not leaves.is_array(each)
            keys.append(each if plain else operand(each))
        return wrap(indexing.index(self._op, keys))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentError("A Tensor cannot be changed.", hint="use tp.update_slice or tp.where")

    def __contains__(self, value: Any) -> bool:
        return _is_operand(value) and bool((self == value).any())

    def __len__(self) -> int:
        if not self.rank:
            raise ArgumentError("A scalar Tensor has no length, and no elements to iterate over.")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))


def _on_sizes(
    compute: Callable[[Size, Size], Size | bool | None], name: str, reflected: bool = False
) -> Any:
    """Stays symbolic if both sides are sizes and `compute` can tell; if not, acts as a Tensor."""

    def method(self: DimensionSize, other: Any) -> Any:
        if isinstance(other, DimensionSize | int | np.integer):
            pair = (self._size, rules.as_size(other, "A size"))
            result = compute(*(pair[::-1] if reflected else pair))
            if isinstance(result, bool):
                return wrap(a.literal(result, dtypes.bool_))
            inexact = compute in (size_math.truncate, size_math.raise_to) and result is None
            if compute is size_math.truncate and not inexact:
                inexact = pair[reflected] % pair[not reflected] != 0
            if inexact:
                rules.unlike_an_int("A fraction")
            if result is not None:
                size = DimensionSize(result)
                size._truncated = inexact or self._truncated or getattr(other, "_truncated", False)
                return size
        if isinstance(other, float | np.floating):  # As with an int, the result is a float.
            exact = getattr(Tensor, name)(wrap(a.size(self._size, dtypes.float64)), other)
            return _Float(exact._op) if exact.dtype.is_float else exact
        return getattr(Tensor, name)(self, other)

    return method


def _both_ways(compute: Callable[[Size, Size], Size | None], name: str) -> tuple[Any, Any]:
    return _on_sizes(compute, f"__{name}__"), _on_sizes(compute, f"__r{name}__", reflected=True)


class DimensionSize(Tensor):
    """A size that may not be known until a compiled function runs.

    It does integer arithmetic, stands wherever a size does, and acts as a scalar int32 Tensor.
    As an int would, it takes the type of a Tensor beside it, and becomes a float beside a float.

    `data` is an int, a size or a scalar integer Tensor, which may depend on a compiled function's
    inputs. No bound is needed; the call raises if the size exceeds a `max` that is given.

    >>> def second_half(x):
    ...     return x[x.shape[0] // 2 :]
    >>> fast = tp.compile(second_half, args=[tp.InputInfo(((1, 4, 8),), tp.int32)])
    >>> fast(tp.Tensor([1, 2, 3, 4])).tolist(), int(tp.DimensionSize(3) * 2)
    ([3, 4], 6)
    """

    _size: Size
    _truncated = False  # It came from a `/` that an int would not have truncated.

    @entry_point
    def __init__(self, data: Any, name: str | None = None, *, max: int | None = None) -> None:
        most = None if max is None else rules.as_int(max, "max")
        self._size, self.name = rules.as_size(data, "A DimensionSize", most), name
        if most is not None and not sizes.at_most(self._size, most):
            if isinstance(self._size, int):
                raise ShapeError(f"This size must be at most {most}, but is {self._size}.")
            self._size = rules.as_size(wrap(a.size(self._size, dtypes.int64)), "A size", most)
        size = self._size
        fits = not isinstance(size, int) or abs(size) < 1 << 31
        self._op = rules.size_value(size, dtypes.int32 if fits else dtypes.int64)
        self._op.location = caller()

    @entry_point
    def item(self) -> int:
        if isinstance(self._size, int):
            return self._size
        raise TraceError(
            f"The size {self._size} is dynamic, so it is not known while compiling.",
            hint="use it as it is: it does arithmetic, and stands wherever a size does",
        )

    def __repr__(self) -> str:
        return repr(self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        return DimensionSize, (self.item(),)

    def __neg__(self) -> DimensionSize:
        return DimensionSize(-self._size)

    def __abs__(self) -> DimensionSize:
        return DimensionSize(sizes.maximum(self._size, -self._size))

    __add__, __radd__ = _both_ways(operator.add, "add")
    __sub__, __rsub__ = _both_ways(operator.sub, "sub")
    __mul__, __rmul__ = _both_ways(operator.mul, "mul")
    __floordiv__, __rfloordiv__ = _both_ways(size_math.floor_divide, "floordiv")
    __truediv__, __rtruediv__ = _both_ways(size_math.truncate, "truediv")
    __mod__, __rmod__ = _both_ways(size_math.modulo, "mod")
    __pow__, __rpow__ = _both_ways(size_math.raise_to, "pow")
    __eq__ = _on_sizes(lambda x, y: size_math.equal(x, y, True), "__eq__")
    __ne__ = _on_sizes(lambda x, y: size_math.equal(x, y, False), "__ne__")
    __lt__ = _on_sizes(lambda x, y: size_math.at_most(x + 1, y), "__lt__")
    __le__ = _on_sizes(size_math.at_most, "__le__")
    __gt__ = _on_sizes(lambda x, y: size_math.at_most(y + 1, x), "__gt__")
    __ge__ = _on_sizes(lambda x, y: size_math.at_most(y, x), "__ge__")

    def __hash__(self) -> int:
        return hash(self.item())  # A dynamic size raises, or a dict lookup would always miss.


class _Float(Tensor):
    """A float computed from sizes. Like a Python float, it takes the other operand's type."""

    def __init__(self, exact: TensorOp) -> None:
        self._exact, self._op = exact, wrap(a.convert(exact, dtypes.float32))._op


IntLike = int | DimensionSize
ShapeLike = Sequence[IntLike]
TensorLike = Tensor | int | float


def wrap(op: TensorOp) -> Tensor:
    """A Tensor for the result of a function, made on the user's current line."""
    if op.location is not None:  # Another Tensor has this op, and a result must own its memory.
        op = Reshape(op, op.shape)
    op.location = caller()
    tensor = object.__new__(Tensor)
    tensor._op = op
    return tensor


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, np.generic) and value.dtype in dtypes.FROM_NUMPY
    )


def _is_operand(value: Any) -> bool:
    return isinstance(value, Tensor | int | float | list | tuple) or leaves.is_array(value)


def operand(value: Any, dtype: DType | None = None) -> TensorOp:
    """The op of a Tensor, or of a copy of an array. A number or a size takes `dtype`, if given."""
    if type(value) is Tensor:
        return value._op
    if isinstance(value, DimensionSize) and dtype and dtype is not dtypes.bool_:
        if value._truncated and dtype.is_float:
            message = f"`/` on sizes truncates, so the quotient {value} does not mix with {dtype}."
            raise DTypeError(message, hint="make one side a float, as in 1.0 / n; or write //")
        return rules.size_value(value._size, dtype)
    if isinstance(value, _Float) and dtype and dtype.is_float:
        return a.convert(value._exact, dtype)
    if isinstance(value, Tensor):
        return value._op
    if _is_number(value) and (dtype or not isinstance(value, np.generic)):
        number = value.item() if isinstance(value, np.generic) else value
        return rules.number(number, dtype or leaves.default_dtype(number))
    if not _is_operand(value):
        raise ArgumentError(f"Expected a Tensor, an array or a number, but got {_show(value)}.")
    return (wrap(leaves.copy_of(value)) if leaves.is_array(value) else Tensor(value))._op


def operands(name: str, *values: Any) -> list[TensorOp]:
    """The ops of values that must be of one type."""
    if type(values[0]) is Tensor and len(values) == 2:  # The usual cases take a short way.
        left, other = values[0]._op, values[1]
        if type(other) is Tensor and other._op.type.dtype is left.type.dtype:
            return [left, other._op]
        if type(other) in (int, float):
            return [left, rules.number(other, left.type.dtype)]
    own = [
        None if isinstance(x, DimensionSize | _Float) or _is_number(x) else operand(x)
        for x in values
    ]
    pairs = list(zip(values, own, strict=True))
    dtype = next((op.type.dtype for x, op in pairs if op and not _adapts(x, op)), None)
    dtype = dtype or checks.widest([op for op in own if op] or map(operand, values))
    ops = [
        operand(x, dtype) if not op else leaves.adapted(x, op, dtype) if _adapts(x, op) else op
        for x, op in pairs
    ]
    checks.same_dtype(name, ops)
    return ops


def _adapts(value: Any, op: TensorOp) -> bool:
    """Whether it takes the type of a Tensor beside it: it is a list, or an array of integers."""
    if isinstance(value, Tensor):
        return False
    return op.dtype.is_integer or isinstance(value, list | tuple)


def _show(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
