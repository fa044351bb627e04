"""Normalization layers. They work in float32 at least, and round once at the end."""

from __future__ import annotations

from collections.abc import Sequence

from tinytrt.frontend import rules
from tinytrt.frontend.modules.base import Module, parameter
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import float32
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.lowering import norms
from tinytrt.lowering.checks import Needs, check_dtype, respelled
from tinytrt.ops.base import TensorOp


class _Norm(Module):
    bias: Tensor | None

    def __init__(
        self, shape: int | Sequence[int], dtype: DTypeLike, eps: float, bias: bool = True
    ) -> None:
        self.dtype, self.eps = rules.as_dtype(dtype), rules.as_float(eps, "eps")
        self.weight = parameter(shape, dtype)
        if bias:
            self.bias = parameter(shape, dtype)

    def _input(self, input: Tensor, first: int) -> TensorOp:
        """Checks that the input's dimensions from `first` on start with the weight's."""
        name = type(self).__name__
        x, weight = operands(name, input, self.weight)
        needs = Needs(name, check_dtype(name, x, dtypes.FLOATS), weight)
        first += x.rank if first < 0 else 0
        if not 0 <= first <= x.rank - weight.rank:
            raise needs.fail("needs an input with more dimensions")
        shape = list(x.shape)
        for dim, size in enumerate(weight.shape, first):
            shape[dim] = needs.equal(
                shape[dim], size, f"needs the weight's size in dimension {dim}"
            )
        return needs.on(respelled(x, shape))

    def _affine(self) -> tuple[TensorOp, TensorOp | None]:
        bias = getattr(self, "bias", None)
        return self.weight._op, None if bias is None else bias._op


class _Trailing(_Norm):
    @entry_point
    def __init__(
        self, normalized_shape: int | Sequence[int], dtype: DTypeLike = float32, eps: float = 1e-5
    ) -> None:
        super().__init__(normalized_shape, dtype, eps, bias=isinstance(self, LayerNorm))
        self.normalized_shape = self.weight.shape

    def forward(self, x: Tensor) -> Tensor:
        name, checked = type(self).__name__, self._input(x, -self.weight.rank)
        first, center = checked.rank - self.weight.rank, isinstance(self, LayerNorm)
        return wrap(norms.layer_norm(name, checked, first, *self._affine(), self.eps, center))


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
        self, num_groups: int, num_channels: int, dtype: DTypeLike = float32, eps: float = 1e-5
    ) -> None:
        self.num_groups = rules.as_int(num_groups, "num_groups")
        self.num_channels = rules.as_int(num_channels, "num_channels")
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"num_groups must divide {num_channels} channels, but is {num_groups}."
            )
        super().__init__(num_channels, dtype, eps)

    def forward(self, x: Tensor) -> Tensor:
        name, checked = type(self).__name__, self._input(x, 1)
        return wrap(norms.group_norm(name, checked, self.num_groups, *self._affine(), self.eps))


class InstanceNorm(GroupNorm):
    """`GroupNorm` with a group for each channel.

    >>> norm = tp.InstanceNorm(1, eps=0)
    >>> norm.weight, norm.bias = tp.ones((1,)), tp.zeros((1,))
    >>> norm(tp.Tensor([[[1.0, 5.0]]])).tolist()
    [[[-1.0, 1.0]]]
    """

    @entry_point
    def __init__(self, num_channels: int, dtype: DTypeLike = float32, eps: float = 1e-5) -> None:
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
    def __init__(self, num_features: int, dtype: DTypeLike = float32, eps: float = 1e-5) -> None:
        self.num_features = rules.as_int(num_features, "num_features")
        super().__init__(num_features, dtype, eps)
        self.running_mean = parameter(num_features, dtype)
        self.running_var = parameter(num_features, dtype)

    def forward(self, x: Tensor) -> Tensor:
        checked, running = self._input(x, 1), (self.running_mean._op, self.running_var._op)
        return wrap(norms.batch_norm("BatchNorm", checked, 1, *self._affine(), *running, self.eps))
