# Written by `make reference`.
import builtins
from collections.abc import Sequence
from tinytrt import ir as ir
from tinytrt import random as random
from tinytrt import types as types
from tinytrt.executable.compiling import compile as compile
from tinytrt.executable.compiling import lower as lower
from tinytrt.executable.executable import Executable as Executable
from tinytrt.executable.jit import jit as jit
from tinytrt.executable.lowered import Lowered as Lowered
from tinytrt.executable.profile import Profile as Profile
from tinytrt.formats.jax import from_jax as from_jax
from tinytrt.formats.onnx.module import from_onnx as from_onnx
from tinytrt.formats.stablehlo.export import to_stablehlo as to_stablehlo
from tinytrt.formats.stablehlo.program import from_stablehlo as from_stablehlo
from tinytrt.formats.torch.entry import from_torch as from_torch
from tinytrt.frontend.functions.arranging import eye as eye
from tinytrt.frontend.functions.arranging import meshgrid as meshgrid
from tinytrt.frontend.functions.arranging import one_hot as one_hot
from tinytrt.frontend.functions.arranging import searchsorted as searchsorted
from tinytrt.frontend.functions.control import cond as cond
from tinytrt.frontend.functions.control import fori_loop as fori_loop
from tinytrt.frontend.functions.control import scan as scan
from tinytrt.frontend.functions.control import switch as switch
from tinytrt.frontend.functions.control import while_loop as while_loop
from tinytrt.frontend.functions.creation import asarray as asarray
from tinytrt.frontend.functions.creation import ones_like as ones_like
from tinytrt.frontend.functions.creation import tensor as tensor
from tinytrt.frontend.functions.creation import zeros_like as zeros_like
from tinytrt.frontend.functions.custom import custom_op as custom_op
from tinytrt.frontend.functions.elementary import acos as acos
from tinytrt.frontend.functions.elementary import acosh as acosh
from tinytrt.frontend.functions.elementary import asin as asin
from tinytrt.frontend.functions.elementary import asinh as asinh
from tinytrt.frontend.functions.elementary import atan as atan
from tinytrt.frontend.functions.elementary import atan2 as atan2
from tinytrt.frontend.functions.elementary import atanh as atanh
from tinytrt.frontend.functions.elementary import cosh as cosh
from tinytrt.frontend.functions.elementary import expm1 as expm1
from tinytrt.frontend.functions.elementary import isfinite as isfinite
from tinytrt.frontend.functions.elementary import isinf as isinf
from tinytrt.frontend.functions.elementary import log10 as log10
from tinytrt.frontend.functions.elementary import log1p as log1p
from tinytrt.frontend.functions.elementary import log2 as log2
from tinytrt.frontend.functions.elementary import pow as pow
from tinytrt.frontend.functions.elementary import sinh as sinh
from tinytrt.frontend.functions.elementary import softplus as softplus
from tinytrt.frontend.functions.elementary import square as square
from tinytrt.frontend.functions.elementary import tan as tan
from tinytrt.frontend.functions.host import allclose as allclose
from tinytrt.frontend.functions.host import copy as copy
from tinytrt.frontend.functions.host import equal as equal
from tinytrt.frontend.functions.images import avgpool as avgpool
from tinytrt.frontend.functions.images import maxpool as maxpool
from tinytrt.frontend.functions.images import resize as resize
from tinytrt.frontend.functions.indexed import update_slice as update_slice
from tinytrt.frontend.functions.pointwise import abs as abs
from tinytrt.frontend.functions.pointwise import cast as cast
from tinytrt.frontend.functions.pointwise import ceil as ceil
from tinytrt.frontend.functions.pointwise import cos as cos
from tinytrt.frontend.functions.pointwise import erf as erf
from tinytrt.frontend.functions.pointwise import exp as exp
from tinytrt.frontend.functions.pointwise import floor as floor
from tinytrt.frontend.functions.pointwise import gelu as gelu
from tinytrt.frontend.functions.pointwise import isnan as isnan
from tinytrt.frontend.functions.pointwise import log as log
from tinytrt.frontend.functions.pointwise import masked_fill as masked_fill
from tinytrt.frontend.functions.pointwise import maximum as maximum
from tinytrt.frontend.functions.pointwise import minimum as minimum
from tinytrt.frontend.functions.pointwise import relu as relu
from tinytrt.frontend.functions.pointwise import round as round
from tinytrt.frontend.functions.pointwise import rsqrt as rsqrt
from tinytrt.frontend.functions.pointwise import sigmoid as sigmoid
from tinytrt.frontend.functions.pointwise import sign as sign
from tinytrt.frontend.functions.pointwise import silu as silu
from tinytrt.frontend.functions.pointwise import sin as sin
from tinytrt.frontend.functions.pointwise import sqrt as sqrt
from tinytrt.frontend.functions.pointwise import tanh as tanh
from tinytrt.frontend.functions.pointwise import where as where
from tinytrt.frontend.functions.products import einsum as einsum
from tinytrt.frontend.functions.products import matmul as matmul
from tinytrt.frontend.functions.products import outer as outer
from tinytrt.frontend.functions.products import scaled_dot_product_attention as scaled_dot_product_attention
from tinytrt.frontend.functions.reductions import Dims
from tinytrt.frontend.functions.reductions import TopK
from tinytrt.frontend.functions.sampling import grid_sample as grid_sample
from tinytrt.frontend.functions.selection import nms as nms
from tinytrt.frontend.functions.selection import nonzero as nonzero
from tinytrt.frontend.functions.shapes import flatten as flatten
from tinytrt.frontend.functions.signals import stft as stft
from tinytrt.frontend.functions.statistics import Dims
from tinytrt.frontend.functions.synonyms import e as e
from tinytrt.frontend.functions.synonyms import inf as inf
from tinytrt.frontend.functions.synonyms import linalg as linalg
from tinytrt.frontend.functions.synonyms import nan as nan
from tinytrt.frontend.functions.synonyms import newaxis as newaxis
from tinytrt.frontend.functions.synonyms import pi as pi
from tinytrt.frontend.inputs import Bounds as Bounds
from tinytrt.frontend.inputs import DimensionInputInfo as DimensionInputInfo
from tinytrt.frontend.inputs import InputInfo as InputInfo
from tinytrt.frontend.inputs import NamedDimension as NamedDimension
from tinytrt.frontend.modules.base import Module as Module
from tinytrt.frontend.modules.base import Sequential as Sequential
from tinytrt.frontend.modules.layers import Conv as Conv
from tinytrt.frontend.modules.layers import ConvTranspose as ConvTranspose
from tinytrt.frontend.modules.layers import Embedding as Embedding
from tinytrt.frontend.modules.layers import Linear as Linear
from tinytrt.frontend.modules.norms import BatchNorm as BatchNorm
from tinytrt.frontend.modules.norms import GroupNorm as GroupNorm
from tinytrt.frontend.modules.norms import InstanceNorm as InstanceNorm
from tinytrt.frontend.modules.norms import LayerNorm as LayerNorm
from tinytrt.frontend.modules.norms import RMSNorm as RMSNorm
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.tensor import DimensionSize as DimensionSize
from tinytrt.frontend.tensor import IntLike
from tinytrt.frontend.tensor import ShapeLike
from tinytrt.frontend.tensor import Tensor as Tensor
from tinytrt.frontend.tensor import TensorLike
from tinytrt.ir.dtypes import DType as dtype
from tinytrt.ir.dtypes import bfloat16 as bfloat16
from tinytrt.ir.dtypes import bool_ as bool
from tinytrt.ir.dtypes import float16 as float16
from tinytrt.ir.dtypes import float16 as half
from tinytrt.ir.dtypes import float32 as float
from tinytrt.ir.dtypes import float32 as float32
from tinytrt.ir.dtypes import float64 as double
from tinytrt.ir.dtypes import float64 as float64
from tinytrt.ir.dtypes import float8 as float8
from tinytrt.ir.dtypes import floating as floating
from tinytrt.ir.dtypes import int16 as int16
from tinytrt.ir.dtypes import int32 as int32
from tinytrt.ir.dtypes import int4 as int4
from tinytrt.ir.dtypes import int64 as int64
from tinytrt.ir.dtypes import int64 as long
from tinytrt.ir.dtypes import int8 as int8
from tinytrt.ir.dtypes import integer as integer
from tinytrt.ir.dtypes import uint16 as uint16
from tinytrt.ir.dtypes import uint32 as uint32
from tinytrt.ir.dtypes import uint64 as uint64
from tinytrt.ir.dtypes import uint8 as uint8
from tinytrt.ir.errors import TinyTRTError as TinyTRTError
from tinytrt.ir.errors import TinyTRTError as TripyException
from tinytrt.ir.sizes import Size
from tinytrt.runtime.devices import Device
from tinytrt.runtime.devices import Device as device
from tinytrt.runtime.devices import Stream as Stream
from tinytrt.runtime.devices import default_stream as default_stream
from tinytrt.tools.comparing import compare as compare
from tinytrt.version import __version__ as __version__
from typing import Any
from typing import overload

def add(input: TensorLike, other: TensorLike) -> Tensor:
    """`input + other`."""
def all(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether every element is true."""
def any(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether some element is true."""
def append(input: Tensor, values: Any, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """`cat([input, values], dim)`. If `dim` is None, both are flattened."""
def arange(start: Any = ..., stop: Any = ..., step: Any = ..., dtype: DTypeLike = ..., *, device: Device | str | None = ..., end: Any = ...) -> Tensor:
    """`arange(stop)` or `arange(start, stop, step)`: evenly spaced values, without `stop`."""
def argmax(input: Tensor, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The int32 index of the first NaN, or else of the first maximum."""
def argmin(input: Tensor, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The int32 index of the first NaN, or else of the first minimum."""
def argsort(input: Tensor, dim: builtins.int | None = ..., descending: builtins.bool = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """The int32 indices that sort along `dim`. Equal elements keep their order."""
def array_split(input: Tensor, sections: builtins.int | ShapeLike, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Cuts into a number of parts of nearly one size, or before each of the given indices."""
def chunk(input: Tensor, chunks: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """`split(input, chunks, dim)`, less the parts that are known to be empty."""
def clip(input: Tensor, min: TensorLike | None = ..., max: TensorLike | None = ..., *, a_min: TensorLike | None = ..., a_max: TensorLike | None = ...) -> Tensor:
    """Limits each element to a range. Either end may be left open."""
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the columns. A vector is one column."""
def concatenate(tensors: Sequence[Tensor], dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """Joins Tensors along one of their dimensions. If `dim` is None, they are flattened."""
def count_nonzero(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """`(input != 0).sum(dim)`."""
def cumprod(input: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """The running product along `dim`, or of all the elements in a row. Bools count as int32."""
def cumsum(input: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """The running sum along `dim`, or of all the elements in a row."""
def deg2rad(input: TensorLike) -> Tensor:
    """`input * pi / 180`."""
def dequantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: builtins.int | None = ..., *, block_size: ShapeLike | None = ..., zero_point: Any = ..., axis: builtins.int | None = ...) -> Tensor:
    """`(input - zero_point) * scale` in a float type, with both as for `quantize`."""
def diag(input: Tensor, k: builtins.int = ..., *, diagonal: builtins.int = ...) -> Tensor:
    """A matrix with this vector on diagonal `k`; or of a matrix, that diagonal."""
def diagonal(input: Tensor, offset: IntLike = ..., dim1: builtins.int = ..., dim2: builtins.int = ..., *, axis1: builtins.int = ..., axis2: builtins.int = ...) -> Tensor:
    """The diagonal of two dimensions, as a last dimension. A positive `offset` is above it."""
def diff(input: Tensor, n: builtins.int = ..., dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
    """`input[1:] - input[:-1]` along `dim`, `n` times."""
def divide(input: TensorLike, other: TensorLike) -> Tensor:
    """`input / other`, but integers give float32."""
def dot(input: Tensor, other: TensorLike) -> Tensor:
    """`input @ other` for a vector or a matrix on the right, and `input * other` for scalars."""
def eq(input: TensorLike, other: TensorLike) -> Tensor:
    """`input == other`."""
@overload
def expand(input: Tensor, sizes: ShapeLike) -> Tensor:
    """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
@overload
def expand(input: Tensor, *sizes: IntLike) -> Tensor:
    """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
def flip(input: Tensor, dim: builtins.int | Sequence[builtins.int] | None = ..., *more: builtins.int, axis: builtins.int | Sequence[builtins.int] | None = ..., dims: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
    """Reverses the order along some dimensions, by default all."""
def fliplr(input: Tensor) -> Tensor:
    """`flip(input, 1)`."""
def flipud(input: Tensor) -> Tensor:
    """`flip(input, 0)`."""
def floor_divide(input: TensorLike, other: TensorLike) -> Tensor:
    """`input // other`."""
def full(shape: ShapeLike, value: TensorLike = ..., dtype: DTypeLike = ..., *, device: Device | str | None = ..., fill_value: TensorLike = ...) -> Tensor:
    """A Tensor whose every element is `value`, which may be a scalar Tensor."""
def full_like(input: Tensor, value: TensorLike = ..., dtype: DTypeLike | None = ..., *, device: Device | str | None = ..., fill_value: TensorLike = ...) -> Tensor:
    """As `full`, with the shape of `input`, and by default its type."""
def gather(input: Tensor, dim: builtins.int = ..., index: Tensor = ..., *, axis: builtins.int = ...) -> Tensor:
    """Picks entries along `dim`, as `np.take` does. Negative indices count from the end."""
def ge(input: TensorLike, other: TensorLike) -> Tensor:
    """`input >= other`."""
def gt(input: TensorLike, other: TensorLike) -> Tensor:
    """`input > other`."""
def hsplit(input: Tensor, sections: builtins.int | ShapeLike) -> tuple[Tensor, ...]:
    """`array_split` along the columns."""
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the columns, or of vectors end to end."""
def iota(shape: ShapeLike, dim: builtins.int = ..., dtype: DTypeLike = ..., *, axis: builtins.int = ...) -> Tensor:
    """A Tensor whose elements are their own index along `dim`."""
def iota_like(input: Tensor, dim: builtins.int = ..., dtype: DTypeLike | None = ..., *, axis: builtins.int = ...) -> Tensor:
    """As `iota`, with the shape of `input`, and by default its type."""
def irfft(input: Tensor, n: IntLike | None = ..., dim: builtins.int = ..., norm: str | None = ..., *, axis: builtins.int = ...) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, by default `2 * (frequencies - 1)`."""
def isclose(input: Tensor, other: TensorLike, rtol: builtins.float = ..., atol: builtins.float = ...) -> Tensor:
    """As `allclose`, for each element."""
def isin(input: Tensor, values: Any) -> Tensor:
    """Whether each element equals one of `values`."""
def le(input: TensorLike, other: TensorLike) -> Tensor:
    """`input <= other`."""
def leaky_relu(input: Tensor, negative_slope: builtins.float = ...) -> Tensor:
    """`where(input > 0, input, input * negative_slope)`."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = ...) -> Tensor:
    """`input @ weight.T + bias`."""
def linspace(start: TensorLike, stop: TensorLike = ..., num: IntLike = ..., endpoint: builtins.bool = ..., dtype: DTypeLike = ..., *, device: Device | str | None = ..., end: TensorLike = ..., steps: IntLike = ...) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`. An integer type rounds them down."""
def log_softmax(input: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
def logical_and(input: Tensor, other: TensorLike) -> Tensor:
    """Whether neither is 0."""
def logical_not(input: Tensor) -> Tensor:
    """`input == 0`."""
def logical_or(input: Tensor, other: TensorLike) -> Tensor:
    """Whether either is not 0."""
def logical_xor(input: Tensor, other: TensorLike) -> Tensor:
    """Whether exactly one is 0."""
def logsumexp(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """`log(sum(exp(input)))`, without its overflow."""
def lt(input: TensorLike, other: TensorLike) -> Tensor:
    """`input < other`."""
def manual_seed(seed: builtins.int) -> None:
    """Makes `rand`, `randn` and `randint` repeatable."""
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """`input[mask]`, with the mask broadcast."""
def max(input: Tensor, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The greatest element, or NaN if there is one. Of two Tensors, it is `maximum`."""
def mean(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, dtype: DTypeLike | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The mean, in `dtype` if given. That of integers truncates, and that of bools is float32."""
def median(input: Tensor, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The middle of `input.sort(dim)`, or as in NumPy the mean of the middle two."""
def min(input: Tensor, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The least element, or NaN if there is one. Of two Tensors, it is `minimum`."""
def mod(input: TensorLike, other: TensorLike) -> Tensor:
    """`input % other`."""
def moveaxis(input: Tensor, source: builtins.int, destination: builtins.int) -> Tensor:
    """Moves one dimension, and keeps the others in order."""
def mul(input: TensorLike, other: TensorLike) -> Tensor:
    """`input * other`."""
def nan_to_num(input: Tensor, *, nan: builtins.float = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ...) -> Tensor:
    """Replaces NaN by 0, and the infinities by the type's greatest and least finite values."""
def narrow(input: Tensor, dim: builtins.int = ..., start: IntLike = ..., length: IntLike = ..., *, axis: builtins.int = ...) -> Tensor:
    """`input[start : start + length]` along `dim`. It must hold that many."""
def ne(input: TensorLike, other: TensorLike) -> Tensor:
    """`input != other`."""
def negative(input: Tensor) -> Tensor:
    """`-input`."""
def norm(input: Tensor, ord: builtins.float | str | None = ..., dim: Dims = ..., keepdim: builtins.bool = ..., *, p: builtins.float | str | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The root of the sum of squares, or a norm of another order."""
def normalize(input: Tensor, p: builtins.float = ..., dim: Dims = ..., eps: builtins.float = ..., *, axis: Dims = ...) -> Tensor:
    """`input` over its norm along `dim`, or over `eps` if that is greater."""
def numel(input: Tensor) -> Any:
    """The number of elements: an int, or a `DimensionSize` if it is dynamic."""
@overload
def ones(shape: ShapeLike, dtype: DTypeLike = ..., *, device: Device | str | None = ...) -> Tensor:
    """A Tensor of ones."""
@overload
def ones(*shape: IntLike, dtype: DTypeLike = ..., device: Device | str | None = ...) -> Tensor:
    """A Tensor of ones."""
def pad(input: Tensor, pad: IntLike | ShapeLike | Sequence[ShapeLike] = ..., mode: str = ..., value: TensorLike = ..., *, constant_values: TensorLike = ..., pad_width: IntLike | ShapeLike | Sequence[ShapeLike] = ...) -> Tensor:
    """Adds `(low, high)` elements around each dimension, or one number of them on every side."""
@overload
def permute(input: Tensor, perm: Sequence[builtins.int] = ..., *, dims: Sequence[builtins.int] = ...) -> Tensor:
    """Reorders the dimensions."""
@overload
def permute(input: Tensor, *perm: IntLike, dims: Sequence[builtins.int] = ...) -> Tensor:
    """Reorders the dimensions."""
def prod(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The product."""
def ptp(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The maximum less the minimum."""
def quantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: builtins.int | None = ..., *, block_size: ShapeLike | None = ..., zero_point: Any = ..., axis: builtins.int | None = ...) -> Tensor:
    """`round(input / scale) + zero_point`, saturated to int8, uint8, int4 or float8."""
def rad2deg(input: TensorLike) -> Tensor:
    """`input * 180 / pi`."""
@overload
def rand(shape: ShapeLike, dtype: DTypeLike = ..., *, device: Device | str | None = ...) -> Tensor:
    """Uniform numbers from 0 to 1. It cannot be compiled: see `random`."""
@overload
def rand(*shape: IntLike, dtype: DTypeLike = ..., device: Device | str | None = ...) -> Tensor:
    """Uniform numbers from 0 to 1. It cannot be compiled: see `random`."""
def rand_like(input: Tensor, dtype: DTypeLike | None = ...) -> Tensor:
    """`rand` in the shape of `input`, and by default its type."""
def randint(low: builtins.int, high: Any = ..., size: ShapeLike | None = ..., dtype: DTypeLike = ...) -> Tensor:
    """As `rand`, with integers from `low` up to, but without, `high`. `low` may be left out."""
@overload
def randn(shape: ShapeLike, dtype: DTypeLike = ..., *, device: Device | str | None = ...) -> Tensor:
    """As `rand`, with standard normal numbers."""
@overload
def randn(*shape: IntLike, dtype: DTypeLike = ..., device: Device | str | None = ...) -> Tensor:
    """As `rand`, with standard normal numbers."""
def randn_like(input: Tensor, dtype: DTypeLike | None = ...) -> Tensor:
    """`randn` in the shape of `input`, and by default its type."""
def randperm(n: builtins.int) -> Tensor:
    """As `rand`, with the integers below `n` in a random order."""
def reciprocal(input: Tensor) -> Tensor:
    """`divide(1, input)`."""
def repeat(input: Tensor, repeats: IntLike | Sequence[builtins.int], dim: builtins.int | None = ..., *more: builtins.int, axis: builtins.int | None = ...) -> Tensor:
    """Repeats each element along `dim`, as `np.repeat` does. PyTorch's method is `tile`."""
@overload
def reshape(input: Tensor, shape: ShapeLike | Sequence[Size]) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out."""
@overload
def reshape(input: Tensor, *shape: IntLike) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out."""
def rfft(input: Tensor, n: IntLike | None = ..., dim: builtins.int = ..., norm: str | None = ..., *, axis: builtins.int = ...) -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal along `dim`, as `np.fft.rfft` gives them."""
def roll(input: Tensor, shift: IntLike | ShapeLike = ..., dim: builtins.int | Sequence[builtins.int] | None = ..., *, axis: builtins.int | Sequence[builtins.int] | None = ..., shifts: IntLike | ShapeLike = ..., dims: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
    """Moves elements along `dim`, and those that pass the end come back at the start."""
def scatter(input: Tensor, dim: builtins.int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: builtins.int = ...) -> Tensor:
    """`input`, with each element of `src` put at its `index` along `dim`, as in PyTorch."""
def scatter_add(input: Tensor, dim: builtins.int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: builtins.int = ...) -> Tensor:
    """As `scatter`, but adds, in the order of the indices."""
def softmax(input: Tensor, dim: builtins.int | None = ..., *, dtype: DTypeLike | None = ..., axis: builtins.int | None = ...) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN."""
def sort(input: Tensor, dim: builtins.int | None = ..., descending: builtins.bool = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """The elements in order along `dim`. NaN is the greatest."""
def split(input: Tensor, num_split_or_sizes: builtins.int | ShapeLike, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """Cuts into a number of chunks, their size rounded up; or into chunks of the given sizes."""
def squeeze(input: Tensor, dims: builtins.int | Sequence[builtins.int] | None = ..., *, axis: builtins.int | Sequence[builtins.int] | None = ..., dim: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
    """Removes dimensions of size 1; by default, all whose size is always 1."""
def stack(tensors: Sequence[Tensor], dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
    """Joins Tensors of one shape along a new dimension."""
def std(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., correction: builtins.int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ..., ddof: builtins.int = ..., unbiased: builtins.int = ...) -> Tensor:
    """The standard deviation: the root of `var`. NumPy's default is `correction=0`."""
def sub(input: TensorLike, other: TensorLike) -> Tensor:
    """`input - other`."""
def sum(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, dtype: DTypeLike | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The sum, in `dtype` or else the input's type. Bools count as int32."""
def take(input: Tensor, indices: Any, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """`gather(input, dim, indices)`. If `dim` is None, the input is flattened."""
def take_along_axis(input: Tensor, indices: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
    """Picks from each row along `dim` by its own row of `indices`, as `torch.gather` does."""
@overload
def tile(input: Tensor, reps: IntLike | ShapeLike) -> Tensor:
    """Repeats the whole input, `reps` times along each of the last dimensions."""
@overload
def tile(input: Tensor, *reps: IntLike) -> Tensor:
    """Repeats the whole input, `reps` times along each of the last dimensions."""
def topk(input: Tensor, k: IntLike, dim: builtins.int = ..., largest: builtins.bool = ..., *, axis: builtins.int = ...) -> TopK:
    """The `k` greatest or least `values` along `dim`, in order, and their int32 `indices`."""
def trace(input: Tensor, offset: IntLike = ...) -> Tensor:
    """`input.diagonal(offset).sum(-1)`."""
def transpose(input: Tensor, dim0: builtins.int | Sequence[builtins.int] | None = ..., dim1: builtins.int | None = ..., *more: builtins.int, axes: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
    """Swaps two dimensions. With none it reverses them all, and with a whole order it is `permute`."""
def tril(tensor: Tensor, diagonal: IntLike = ..., *, k: IntLike = ...) -> Tensor:
    """Zeroes what is above a diagonal of the last two dimensions."""
def triu(tensor: Tensor, diagonal: IntLike = ..., *, k: IntLike = ...) -> Tensor:
    """Zeroes what is below a diagonal of the last two dimensions."""
def trunc(input: Tensor) -> Tensor:
    """Rounds toward zero."""
def unbind(input: Tensor, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
    """The slices along `dim`, each without that dimension."""
@overload
def unflatten(input: Tensor, dim: builtins.int = ..., sizes: ShapeLike = ..., *, axis: builtins.int = ...) -> Tensor:
    """Reshapes one dimension into several."""
@overload
def unflatten(input: Tensor, dim: builtins.int = ..., *sizes: IntLike, axis: builtins.int = ...) -> Tensor:
    """Reshapes one dimension into several."""
def unique(input: Tensor, return_inverse: builtins.bool = ..., return_counts: builtins.bool = ..., dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or the distinct slices along `dim`, sorted. Each NaN is distinct."""
def unsqueeze(input: Tensor, dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
    """Inserts a dimension of size 1."""
def var(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., correction: builtins.int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ..., ddof: builtins.int = ..., unbiased: builtins.int = ...) -> Tensor:
    """The variance: the sum of squared deviations, over the count less `correction`."""
def vsplit(input: Tensor, sections: builtins.int | ShapeLike) -> tuple[Tensor, ...]:
    """`array_split` along the rows."""
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the rows. A vector is one row."""
@overload
def zeros(shape: ShapeLike, dtype: DTypeLike = ..., *, device: Device | str | None = ...) -> Tensor:
    """A Tensor of zeros."""
@overload
def zeros(*shape: IntLike, dtype: DTypeLike = ..., device: Device | str | None = ...) -> Tensor:
    """A Tensor of zeros."""

absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
argwhere = nonzero
array = tensor
array_equal = equal
as_tensor = asarray
bmm = matmul
broadcast_to = expand
cat = concatenate
clamp = clip
clone = copy
concat = concatenate
div = divide
empty = zeros
empty_like = zeros_like
expand_dims = unsqueeze
from_numpy = asarray
greater = gt
greater_equal = ge
identity = eye
index_select = gather
less = lt
less_equal = le
mm = matmul
movedim = moveaxis
multiply = mul
mv = matmul
neg = negative
not_equal = ne
power = pow
ravel = flatten
remainder = mod
repeat_interleave = repeat
subtract = sub
swapaxes = transpose
__all__ = ['BatchNorm', 'Bounds', 'Conv', 'ConvTranspose', 'DimensionInputInfo', 'DimensionSize',
    'Embedding', 'Executable', 'GroupNorm', 'InputInfo', 'InstanceNorm', 'LayerNorm', 'Linear',
    'Lowered', 'Module', 'NamedDimension', 'Profile', 'RMSNorm', 'Sequential', 'Stream', 'Tensor',
    'TinyTRTError', 'TripyException', '__version__', 'abs', 'absolute', 'acos', 'acosh', 'add',
    'all', 'allclose', 'amax', 'amin', 'any', 'append', 'arange', 'arccos', 'arccosh', 'arcsin',
    'arcsinh', 'arctan', 'arctan2', 'arctanh', 'argmax', 'argmin', 'argsort', 'argwhere', 'array',
    'array_equal', 'array_split', 'as_tensor', 'asarray', 'asin', 'asinh', 'atan', 'atan2', 'atanh',
    'avgpool', 'bfloat16', 'bmm', 'bool', 'broadcast_to', 'cast', 'cat', 'ceil', 'chunk', 'clamp',
    'clip', 'clone', 'column_stack', 'compare', 'compile', 'concat', 'concatenate', 'cond', 'copy',
    'cos', 'cosh', 'count_nonzero', 'cumprod', 'cumsum', 'custom_op', 'default_stream', 'deg2rad',
    'dequantize', 'device', 'diag', 'diagonal', 'diff', 'div', 'divide', 'dot', 'double', 'dtype',
    'e', 'einsum', 'empty', 'empty_like', 'eq', 'equal', 'erf', 'exp', 'expand', 'expand_dims',
    'expm1', 'eye', 'flatten', 'flip', 'fliplr', 'flipud', 'float', 'float16', 'float32', 'float64',
    'float8', 'floating', 'floor', 'floor_divide', 'fori_loop', 'from_jax', 'from_numpy',
    'from_onnx', 'from_stablehlo', 'from_torch', 'full', 'full_like', 'gather', 'ge', 'gelu',
    'greater', 'greater_equal', 'grid_sample', 'gt', 'half', 'hsplit', 'hstack', 'identity',
    'index_select', 'inf', 'int16', 'int32', 'int4', 'int64', 'int8', 'integer', 'iota',
    'iota_like', 'ir', 'irfft', 'isclose', 'isfinite', 'isin', 'isinf', 'isnan', 'jit', 'le',
    'leaky_relu', 'less', 'less_equal', 'linalg', 'linear', 'linspace', 'log', 'log10', 'log1p',
    'log2', 'log_softmax', 'logical_and', 'logical_not', 'logical_or', 'logical_xor', 'logsumexp',
    'long', 'lower', 'lt', 'manual_seed', 'masked_fill', 'masked_select', 'matmul', 'max',
    'maximum', 'maxpool', 'mean', 'median', 'meshgrid', 'min', 'minimum', 'mm', 'mod', 'moveaxis',
    'movedim', 'mul', 'multiply', 'mv', 'nan', 'nan_to_num', 'narrow', 'ne', 'neg', 'negative',
    'newaxis', 'nms', 'nonzero', 'norm', 'normalize', 'not_equal', 'numel', 'one_hot', 'ones',
    'ones_like', 'outer', 'pad', 'permute', 'pi', 'pow', 'power', 'prod', 'ptp', 'quantize',
    'rad2deg', 'rand', 'rand_like', 'randint', 'randn', 'randn_like', 'random', 'randperm', 'ravel',
    'reciprocal', 'relu', 'remainder', 'repeat', 'repeat_interleave', 'reshape', 'resize', 'rfft',
    'roll', 'round', 'rsqrt', 'scaled_dot_product_attention', 'scan', 'scatter', 'scatter_add',
    'searchsorted', 'sigmoid', 'sign', 'silu', 'sin', 'sinh', 'softmax', 'softplus', 'sort',
    'split', 'sqrt', 'square', 'squeeze', 'stack', 'std', 'stft', 'sub', 'subtract', 'sum',
    'swapaxes', 'switch', 'take', 'take_along_axis', 'tan', 'tanh', 'tensor', 'tile',
    'to_stablehlo', 'topk', 'trace', 'transpose', 'tril', 'triu', 'trunc', 'types', 'uint16',
    'uint32', 'uint64', 'uint8', 'unbind', 'unflatten', 'unique', 'unsqueeze', 'update_slice',
    'var', 'vsplit', 'vstack', 'where', 'while_loop', 'zeros', 'zeros_like']
