"""Ops that are defined by their decomposition. They compute in float32 or wider."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import FLOATS, NUMBERS, int32
from tinytrt.ir.types import TensorType
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, Samples, TensorOp, without
from tinytrt.ops.creation import SizeValue
from tinytrt.ops.pointwise import erf_reference, ordering_zeros
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Broadcast

Dims = tuple[int, ...]

GELU_CUBIC = 0.044715  # the coefficient of x³ in the approximation with tanh


def _name(name: str) -> str:
    return f'stablehlo.composite "tinytrt.{name}"'


def _spread(reduced: TensorOp, dims: Dims, x: TensorOp) -> TensorOp:
    """A reduction of `x`, repeated along the dimensions that it removed."""
    return Broadcast(reduced, tuple(dim for dim in range(x.rank) if dim not in dims), x.shape)


def _mean(x: TensorOp, dims: Dims) -> TensorOp:
    count = sizes.product(x.shape[dim] for dim in dims)
    return a.div(Reduce(x, "add", dims), SizeValue(count, x.dtype))


def _centered(x: TensorOp, dims: Dims) -> TensorOp:
    return a.sub(x, _spread(_mean(x, dims), dims, x))


def _sigmoid(x: TensorOp) -> TensorOp:
    small = a.exp(a.neg(a.abs_(x)))  # cannot overflow
    return a.div(a.select(a.compare(x, "LT", 0), small, 1), a.add(small, 1))


class Unary(Composite):
    x: TensorOp

    types = FLOATS

    def infer(self) -> TensorType:
        return self.x.type

    def decompose(self) -> TensorOp:
        return a.convert(self.compute(a.widen(self.x)), self.dtype)

    @abstractmethod
    def compute(self, x: TensorOp) -> TensorOp: ...


class Relu(Unary, name=_name("relu")):
    types = NUMBERS

    def compute(self, x: TensorOp) -> TensorOp:
        return a.maximum(x, 0)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return ordering_zeros(np.maximum)(x, np.zeros_like(x))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Relu(new(3, new.n))


class Sigmoid(Unary, name="stablehlo.logistic"):
    def compute(self, x: TensorOp) -> TensorOp:
        return _sigmoid(x)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x.astype(np.float64)))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Sigmoid(new(3, new.n))


class Silu(Unary, name=_name("silu")):
    def compute(self, x: TensorOp) -> TensorOp:
        return a.mul(x, _sigmoid(x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x / (1 + np.exp(-x.astype(np.float64)))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Silu(new(3, new.n))


class Softplus(Unary, name=_name("softplus")):
    def compute(self, x: TensorOp) -> TensorOp:
        return a.add(a.maximum(x, 0), a.log1p(a.exp(a.neg(a.abs_(x)))))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x.astype(np.float64), 0)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Softplus(new(3, new.n))


class Mish(Unary, name=_name("mish")):
    def compute(self, x: TensorOp) -> TensorOp:
        # With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2). From 20 on, that is 1.
        power = a.exp(a.minimum(x, 20))
        n = a.mul(power, a.add(power, 2))
        return a.mul(x, a.div(n, a.add(n, 2)))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x * np.tanh(np.logaddexp(x.astype(np.float64), 0))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Mish(new(3, new.n))


class Gelu(Unary, name=_name("gelu")):
    approximate: bool

    def compute(self, x: TensorOp) -> TensorOp:
        if not self.approximate:
            return a.mul(a.mul(x, 0.5), a.add(a.erf(a.mul(x, math.sqrt(0.5))), 1))
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
        scale = 2 * math.sqrt(2 / math.pi)
        return a.mul(x, _sigmoid(a.mul(x, a.add(a.mul(a.mul(x, x), GELU_CUBIC * scale), scale))))

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(np.float64)
        if self.approximate:
            return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return x / 2 * (1 + erf_reference(x / math.sqrt(2)))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Gelu(new(3, new.n), approximate) for approximate in (False, True))


class Softmax(Unary, name=_name("softmax")):
    dims: Dims
    log: bool = False

    def compute(self, x: TensorOp) -> TensorOp:
        # A NaN reaches the result through the sum, so the maximum need not look for one.
        shifted = a.sub(x, _spread(Reduce(x, "fmax", self.dims), self.dims, x))
        powers = a.exp(shifted)
        if not self.log:
            return a.mul(powers, _spread(a.div(1, Reduce(powers, "add", self.dims)), self.dims, x))
        # The maximum's own 1 stays out of the sum, so that a result near 0 keeps its digits.
        is_peak = a.compare(shifted, "EQ", 0)
        ties = a.sub(Reduce(a.convert(is_peak, x.dtype), "add", self.dims), 1)
        rest = a.add(Reduce(a.select(is_peak, 0, powers), "add", self.dims), ties)
        return a.sub(shifted, _spread(a.log1p(rest), self.dims, x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = x.astype(np.float64) - x.max(self.dims, keepdims=True, initial=-np.inf)
        logs = shifted - np.logaddexp.reduce(shifted, self.dims, keepdims=True)
        return logs if self.log else np.exp(logs)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Softmax(new(3, new.n), dims) for dims in [(1,), (0,), (0, 1)])
        yield Softmax(new(3, new.n), (1,), True)


class Normalize(Unary, name=_name("normalize")):
    """Scales to a mean square of 1, after subtracting the mean if `center` is set."""

    dims: Dims
    epsilon: float
    center: bool

    def compute(self, x: TensorOp) -> TensorOp:
        x = _centered(x, self.dims) if self.center else x
        scale = a.rsqrt(a.add(_mean(a.mul(x, x), self.dims), self.epsilon))
        return a.mul(x, _spread(scale, self.dims, x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(np.float64)
        x = x - x.mean(self.dims, keepdims=True) if self.center else x
        return x / np.sqrt(np.square(x).mean(self.dims, keepdims=True) + self.epsilon)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield Normalize(new(new.n, 40), (1,), 1e-5, True)
        yield Normalize(new(2, 3, new.n + 1), (1, 2), 1e-5, False)


class Statistic(Unary):
    dims: Dims

    def infer(self) -> TensorType:
        return self.x.like(without(self.x.shape, self.dims))


class Mean(Statistic, name=_name("mean")):
    """The mean of integers truncates."""

    types = tuple(dtype for dtype in NUMBERS if dtype.is_float or dtype.bits < 64)

    def compute(self, x: TensorOp) -> TensorOp:
        return _mean(x if x.dtype.is_float else a.convert(x, dtypes.int64), self.dims)

    def reference(self, x: np.ndarray) -> np.ndarray:
        mean = x.mean(self.dims, np.float64)
        return mean if self.dtype.is_float else mean.astype(x.dtype)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Mean(new(3, new.n + 1), dims) for dims in [(1,), (0,)])


class Variance(Statistic, name=_name("variance")):
    correction: float

    def compute(self, x: TensorOp) -> TensorOp:
        if self.dtype is dtypes.float32:
            # Far from zero, the rounding of a float32 mean would show in the result.
            x = a.convert(x, dtypes.float64)
        centered = _centered(x, self.dims)
        count = SizeValue(sizes.product(x.shape[dim] for dim in self.dims), x.dtype)
        freedom = a.maximum(a.sub(count, self.correction), 0)
        return a.div(Reduce(a.mul(centered, centered), "add", self.dims), freedom)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.var(self.dims, np.float64, ddof=self.correction)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield from (Variance(new(3, new.n + 2), (dim,), dim) for dim in (0, 1))


class ArgExtreme(Composite, name=_name("arg_extreme")):
    """The index of the first NaN, or else of the first maximum or minimum."""

    x: TensorOp
    applies: str
    dim: int

    def infer(self) -> TensorType:
        return TensorType(without(self.x.shape, [self.dim]), int32)

    def decompose(self) -> TensorOp:
        x, dims = a.widen(self.x), (self.dim,)
        found = a.compare(x, "EQ", _spread(Reduce(x, self.applies, dims), dims, x))
        found = a.or_(found, a.compare(x, "NE", x)) if x.dtype.is_float else found
        return Reduce(a.select(found, a.iota(x.shape, self.dim, int32), 2**31 - 1), "min", dims)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.applies == "max" else np.argmin)(x, self.dim)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        yield ArgExtreme(new(3, new.n + 1), "max", 1)
        yield ArgExtreme(new(3, new.n), "min", 0)


class FloorDivision(Composite, name=_name("floor_division")):
    """Python's `//`, or with `remainder` its `%`."""

    x: TensorOp
    y: TensorOp
    remainder: bool

    types = NUMBERS

    def infer(self) -> TensorType:
        self.check(self.x.type == self.y.type, "needs operands of one type")
        return self.x.type

    def decompose(self) -> TensorOp:
        x, y = a.widen(self.x), a.widen(self.y)
        rest = a.rem(x, y)
        exact, negative = a.compare(rest, "EQ", 0), a.compare(y, "LT", 0)
        overshot = a.and_(a.not_(exact), a.xor(a.compare(rest, "LT", 0), negative))
        if self.remainder:
            result = a.select(overshot, a.add(rest, y), rest)
            if x.dtype.is_float:  # A zero takes the divisor's sign too.
                zero = a.select(negative, -0.0, a.full(x.shape, 0.0, x.dtype))
                result = a.select(exact, zero, result)
        else:
            quotient = a.div(a.sub(x, rest) if x.dtype.is_float else x, y)
            result = a.select(overshot, a.sub(quotient, 1), quotient)
            if x.dtype.is_float:
                plain = a.div(x, y)
                result = a.select(a.compare(result, "EQ", 0), a.mul(plain, 0), a.round_(result))
                result = a.select(a.compare(y, "EQ", 0), plain, result)
        return a.convert(result, self.dtype)

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.mod(x, y) if self.remainder else np.floor_divide(x, y)

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        x, dtype = new(3, new.n), new.dtype
        divisors = [
            new(3, new.n) if dtype.is_float else new.integers(3, new.n, low=1, high=7, dtype=dtype)
        ]
        divisors += [a.neg(divisors[0])] if dtype.kind == "int" else []
        yield from (FloorDivision(x, y, remainder) for y in divisors for remainder in (False, True))
