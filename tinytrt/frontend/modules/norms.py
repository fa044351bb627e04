"""Normalization layers. They work in float32 at least, and round once at the end."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.frontend import rules
from tinytrt.frontend.modules.base import Module, parameter
from tinytrt.frontend.rules import Needs, respelled
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType, float32
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.ir.types import Shape
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Normalize


class _Norm(Module):
    bias: Tensor | None

    def __init__(
        self, shape: int | Sequence[int], dtype: DType, eps: float, bias: bool = True
    ) -> None:
        self.dtype, self.eps = dtype, rules.as_float(eps, "eps")
        self.weight = parameter(shape, dtype)
        if bias:
            self.bias = parameter(shape, dtype)

    def _input(self, input: Tensor, first: int) -> TensorOp:
        """The input, widened. Its dimensions from `first` on must start with the weight's."""
        name = type(self).__name__
        x, weight = operands(name, input, self.weight)
        needs = Needs(name, rules.check_dtype(name, x, dtypes.FLOATS), weight)
        first += x.rank if first < 0 else 0
        if not 0 <= first <= x.rank - weight.rank:
            raise needs.fail("needs an input with more dimensions")
        shape = list(x.shape)
        for dim, size in enumerate(weight.shape, first):
            shape[dim] = needs.equal(
                shape[dim], size, f"needs the weight's size in dimension {dim}"
            )
        return a.widen(needs.on(respelled(x, shape)))

    def _affine(self, x: TensorOp, trailing: int = 0, split: Shape = ()) -> Tensor:
        """Scales and shifts. `x` ends in the weight's shape, or `split`, and `trailing` more."""
        x = a.mul(x, _column(self.weight, trailing, split))
        if (bias := getattr(self, "bias", None)) is not None:
            x = a.add(x, _column(bias, trailing, split))
        return wrap(a.convert(x, self.dtype))


def _column(values: Tensor, trailing: int, split: Shape = ()) -> TensorOp:
    return a.reshape(a.widen(values._op), (*(split or values._op.shape), *[1] * trailing))


class _Trailing(_Norm):
    @entry_point
    def __init__(
        self, normalized_shape: int | Sequence[int], dtype: DType = float32, eps: float = 1e-5
    ) -> None:
        super().__init__(normalized_shape, dtype, eps, bias=isinstance(self, LayerNorm))
        self.normalized_shape = self.weight.shape

    def forward(self, x: Tensor) -> Tensor:
        wide = self._input(x, -self.weight.rank)
        dims = tuple(range(wide.rank - self.weight.rank, wide.rank))
        return self._affine(Normalize(wide, dims, self.eps, isinstance(self, LayerNorm)))


class LayerNorm(_Trailing):
    """Normalizes the last dimensions to mean 0 and variance 1, then applies `weight` and `bias`.

    >>> norm = tp.LayerNorm(2, eps=0)
    >>> norm.weight, norm.bias = tp.ones((2,)), tp.zeros((2,))
    >>> norm(tp.Tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """


class RMSNorm(_Trailing):
    """Divides the last dimensions by their root mean square, then applies `weight`.

    >>> norm = tp.RMSNorm(2, eps=0)
    >>> norm.weight = tp.ones((2,))
    >>> norm(tp.Tensor([[4.0, -4.0]])).tolist()
    [[1.0, -1.0]]
    """


class GroupNorm(_Norm):
    """Normalizes each group of channels of `[batch, channels, ...]`, then scales each channel.

    >>> norm = tp.GroupNorm(1, 2, eps=0)
    >>> norm.weight, norm.bias = tp.ones((2,)), tp.zeros((2,))
    >>> norm(tp.Tensor([[[1.0], [5.0]]])).tolist()
    [[[-1.0], [1.0]]]
    """

    @entry_point
    def __init__(
        self, num_groups: int, num_channels: int, dtype: DType = float32, eps: float = 1e-5
    ) -> None:
        self.num_groups = rules.as_int(num_groups, "num_groups")
        self.num_channels = rules.as_int(num_channels, "num_channels")
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"num_groups must divide {num_channels} channels, but is {num_groups}."
            )
        super().__init__(num_channels, dtype, eps)

    def forward(self, x: Tensor) -> Tensor:
        wide = self._input(x, 1)
        batch, _, *rest = wide.shape
        grouped = a.reshape(
            wide, (batch, self.num_groups, self.num_channels // self.num_groups, *rest)
        )
        normal = Normalize(grouped, tuple(range(2, grouped.rank)), self.eps, True)
        return self._affine(normal, len(rest), grouped.shape[1:3]).reshape(wide.shape)


class InstanceNorm(GroupNorm):
    """`GroupNorm` with a group for each channel.

    >>> norm = tp.InstanceNorm(1, eps=0)
    >>> norm.weight, norm.bias = tp.ones((1,)), tp.zeros((1,))
    >>> norm(tp.Tensor([[[1.0, 5.0]]])).tolist()
    [[[-1.0, 1.0]]]
    """

    @entry_point
    def __init__(self, num_channels: int, dtype: DType = float32, eps: float = 1e-5) -> None:
        super().__init__(num_channels, num_channels, dtype, eps)


class BatchNorm(_Norm):
    """Normalizes each channel by `running_mean` and `running_var`, as in inference.

    >>> norm = tp.BatchNorm(1, eps=0)
    >>> norm.weight, norm.bias = tp.ones((1,)), tp.zeros((1,))
    >>> norm.running_mean, norm.running_var = tp.Tensor([1.0]), tp.Tensor([4.0])
    >>> norm(tp.Tensor([[5.0]])).tolist()
    [[2.0]]
    """

    @entry_point
    def __init__(self, num_features: int, dtype: DType = float32, eps: float = 1e-5) -> None:
        self.num_features = rules.as_int(num_features, "num_features")
        super().__init__(num_features, dtype, eps)
        self.running_mean = parameter(num_features, dtype)
        self.running_var = parameter(num_features, dtype)

    def forward(self, x: Tensor) -> Tensor:
        wide = self._input(x, 1)
        trailing = wide.rank - 2
        scale = a.rsqrt(a.add(_column(self.running_var, trailing), self.eps))
        return self._affine(
            a.mul(a.sub(wide, _column(self.running_mean, trailing)), scale), trailing
        )
