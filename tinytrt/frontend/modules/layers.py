"""Linear layers, embeddings and convolutions. Weights are laid out as in PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.frontend import rules, shaping
from tinytrt.frontend.functions.images import Pairs, pairs, positives
from tinytrt.frontend.functions.quantization import dequantize, quantize
from tinytrt.frontend.modules.base import Module, fitting, parameter
from tinytrt.frontend.rules import DTypeLike, as_int
from tinytrt.frontend.tensor import Tensor, operand, operands, wrap
from tinytrt.ir.dtypes import DType, float32
from tinytrt.ir.errors import ArgumentError, DTypeError, ShapeError, entry_point
from tinytrt.ir.types import TensorType
from tinytrt.lowering import indexing
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.quantization import QUANTIZED
from tinytrt.lowering.windows import convolve, convolve_transposed
from tinytrt.ops.reductions import Window
from tinytrt.ops.views import Transpose


class Linear(Module):
    """`x @ weightᵀ + bias`, with `weight` of shape `(out_features, in_features)`.

    With `quant_dtype`, the weight is rounded to that type by `weight_scale`: a scalar, or one for
    each index of `weight_quant_dim`. With no such dim, it may be a matrix, with one for each block
    of the weight: `(out_features, in_features // 32)` for groups of 32 inputs. If `input_scale` is
    set, the input is rounded too.

    >>> layer = tp.Linear(2, 1)
    >>> layer.weight, layer.bias = tp.Tensor([[1.0, 10.0]]), tp.Tensor([0.5])
    >>> layer(tp.Tensor([[1.0, 2.0]])).tolist()
    [[21.5]]
    """

    @entry_point
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        dtype: DTypeLike = float32,
        quant_dtype: DTypeLike | None = None,
        weight_quant_dim: int | None = None,
    ) -> None:
        self.dtype, self.weight_quant_dim = rules.as_dtype(dtype), weight_quant_dim
        self.quant_dtype = None if quant_dtype is None else rules.as_dtype(quant_dtype)
        self.weight = parameter((out_features, in_features), dtype)
        self.bias = parameter((out_features,), dtype) if bias else None
        self.weight_scale: Tensor | None = None
        self.input_scale: Tensor | None = None
        if quant_dtype is not None:
            if self.quant_dtype not in QUANTIZED:
                raise DTypeError(
                    f"quant_dtype must be one of {QUANTIZED}, but got {quant_dtype!r}."
                )
            dims = (
                () if weight_quant_dim is None else rules.as_dims(weight_quant_dim, self.weight._op)
            )
            self.weight_scale = parameter([self.weight.shape[dim] for dim in dims], dtype)
            self._declared["input_scale"] = parameter((), dtype)._op.type

    def _fitting(self, name: str, value: Any, wanted: TensorType) -> Tensor:
        """With no `weight_quant_dim`, the scale that is given decides the blocks."""
        if name.endswith("weight_scale") and self.weight_quant_dim is None:
            shape = tuple(getattr(value, "shape", ()))
            wanted = wanted._replace(shape=shape if len(shape) == 2 else ())
            pairs = zip(self.weight.shape, wanted.shape, strict=False)
            if any(not blocks or size % blocks for size, blocks in pairs):
                message = f"{name} must divide the weight's shape {self.weight.shape} into blocks"
                raise ShapeError(f"{message}, but has the shape {shape}.")
        return fitting(name, value, wanted)

    def _rounded(self, x: Tensor, scale: Any, dtype: DType, dim: int | None) -> Tensor:
        block = None
        if len(scale.shape) == 2:
            block = [size // count for size, count in zip(x.shape, scale.shape, strict=True)]
        stored = quantize(x, scale, dtype, dim, block_size=block)
        return dequantize(stored, scale, self.dtype, dim, block_size=block)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if self.quant_dtype is not None:
            if self.input_scale is not None:
                if self.weight_quant_dim in (1, -1):
                    raise ArgumentError("An input_scale cannot go with weight_quant_dim=1.")
                x = self._rounded(x, self.input_scale, self.quant_dtype, None)
            weight = self._rounded(
                weight, self.weight_scale, self.quant_dtype, self.weight_quant_dim
            )
        rows, matrix = operands("Linear", x, weight)
        needs = Needs("Linear", rows, matrix)
        needs.equal(rows.shape[-1] if rows.rank else 0, matrix.shape[1], "needs in_features last")
        product = wrap(shaping.matmul(rows, Transpose(matrix, (1, 0))))
        return product if self.bias is None else product + self.bias


class Embedding(Module):
    """Looks up rows of `weight`. An id outside the table raises.

    >>> table = tp.Embedding(3, 1)
    >>> table.weight = tp.Tensor([[10.0], [20.0], [30.0]])
    >>> table(tp.Tensor([2, 0])).tolist()
    [[30.0], [10.0]]
    """

    @entry_point
    def __init__(self, num_embeddings: int, embedding_dim: int, dtype: DTypeLike = float32) -> None:
        self.dtype = rules.as_dtype(dtype)
        self.weight = parameter((num_embeddings, embedding_dim), dtype)

    def forward(self, x: Tensor) -> Tensor:
        return wrap(indexing.gather(self.weight._op, 0, operand(x)))


class _Convolution(Module):
    @entry_point
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_dims: Sequence[int],
        stride: Sequence[int] | None = None,
        padding: Pairs | None = None,
        dilation: Sequence[int] | None = None,
        groups: int | None = None,
        bias: bool = True,
        dtype: DTypeLike = float32,
    ) -> None:
        kernel = positives(kernel_dims, "kernel_dims")
        if len(kernel) > 3:
            raise ArgumentError(f"A kernel has 1 to 3 dimensions, but got {kernel}.")
        self.dtype, self.padding = rules.as_dtype(dtype), pairs(padding, len(kernel))
        self.stride = positives(stride, "stride", len(kernel))
        self.dilation = positives(dilation, "dilation", len(kernel))
        self.groups = 1 if groups is None else as_int(groups, "groups")
        channels = [as_int(out_channels, "out_channels"), as_int(in_channels, "in_channels")]
        if self.groups < 1 or any(count % self.groups for count in channels):
            raise ArgumentError(
                f"groups must be positive and divide both channel counts, but is {groups}."
            )
        first, second = channels[::-1] if isinstance(self, ConvTranspose) else channels
        self.weight = parameter((first, second // self.groups, *kernel), dtype)
        self.bias = parameter((out_channels,), dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        name, transposed = type(self).__name__, isinstance(self, ConvTranspose)
        x, weight = operands(name, input, self.weight)
        dims = zip(weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        windows = [Window(size, stride, *pair, dilation) for size, stride, pair, dilation in dims]
        bias = None
        if self.bias is not None:
            outputs = weight.shape[1] * self.groups if transposed else weight.shape[0]
            bias = fitting("bias", self.bias, weight.like([outputs]))._op
        lowering = convolve_transposed if transposed else convolve
        return wrap(lowering(name, x, weight, bias, windows, self.groups))


class Conv(_Convolution):
    """Convolution in 1 to 3 dimensions. Padding is a `(low, high)` pair for each.

    >>> conv = tp.Conv(1, 1, (2,), padding=[(1, 0)], bias=False)
    >>> conv.weight = tp.Tensor([[[-1.0, 1.0]]])
    >>> conv(tp.Tensor([[[1.0, 3.0, 6.0]]])).tolist()
    [[[1.0, 2.0, 3.0]]]
    """


class ConvTranspose(_Convolution):
    """The transpose of `Conv`, with the same arguments. Its padding crops the result.

    >>> up = tp.ConvTranspose(1, 1, (2,), stride=(2,), bias=False)
    >>> up.weight = tp.Tensor([[[1.0, 10.0]]])
    >>> up(tp.Tensor([[[1.0, 2.0]]])).tolist()
    [[[1.0, 10.0, 2.0, 20.0]]]
    """
