# Written by `make reference`.
import builtins
from collections.abc import Sequence
from tinytrt import ir as ir
from tinytrt import random as random
from tinytrt import types as types
from tinytrt.executable.compiling import compile as compile
from tinytrt.executable.compiling import lower as lower
from tinytrt.executable.executable import Executable as Executable
from tinytrt.executable.lowered import Lowered as Lowered
from tinytrt.executable.profile import Profile as Profile
from tinytrt.formats.onnx.module import from_onnx as from_onnx
from tinytrt.formats.stablehlo.export import to_stablehlo as to_stablehlo
from tinytrt.formats.stablehlo.program import from_stablehlo as from_stablehlo
from tinytrt.formats.torch.entry import from_torch as from_torch
from tinytrt.frontend.functions.arranging import diagonal as diagonal
from tinytrt.frontend.functions.arranging import eye as eye
from tinytrt.frontend.functions.arranging import linspace as linspace
from tinytrt.frontend.functions.arranging import meshgrid as meshgrid
from tinytrt.frontend.functions.arranging import one_hot as one_hot
from tinytrt.frontend.functions.arranging import searchsorted as searchsorted
from tinytrt.frontend.functions.control import cond as cond
from tinytrt.frontend.functions.control import fori_loop as fori_loop
from tinytrt.frontend.functions.control import scan as scan
from tinytrt.frontend.functions.control import switch as switch
from tinytrt.frontend.functions.control import while_loop as while_loop
from tinytrt.frontend.functions.creation import arange as arange
from tinytrt.frontend.functions.creation import asarray as asarray
from tinytrt.frontend.functions.creation import full as full
from tinytrt.frontend.functions.creation import full_like as full_like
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
from tinytrt.frontend.functions.pointwise import clip as clip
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
from tinytrt.frontend.functions.sampling import grid_sample as grid_sample
from tinytrt.frontend.functions.selection import nms as nms
from tinytrt.frontend.functions.selection import nonzero as nonzero
from tinytrt.frontend.functions.shapes import flatten as flatten
from tinytrt.frontend.functions.shapes import pad as pad
from tinytrt.frontend.functions.shapes import transpose as transpose
from tinytrt.frontend.functions.shapes import tril as tril
from tinytrt.frontend.functions.shapes import triu as triu
from tinytrt.frontend.functions.signals import stft as stft
from tinytrt.frontend.functions.statistics import Dims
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
from tinytrt.ir.dtypes import float32 as float32
from tinytrt.ir.dtypes import float64 as float64
from tinytrt.ir.dtypes import float8 as float8
from tinytrt.ir.dtypes import floating as floating
from tinytrt.ir.dtypes import int16 as int16
from tinytrt.ir.dtypes import int32 as int32
from tinytrt.ir.dtypes import int4 as int4
from tinytrt.ir.dtypes import int64 as int64
from tinytrt.ir.dtypes import int8 as int8
from tinytrt.ir.dtypes import integer as integer
from tinytrt.ir.dtypes import uint16 as uint16
from tinytrt.ir.dtypes import uint32 as uint32
from tinytrt.ir.dtypes import uint64 as uint64
from tinytrt.ir.dtypes import uint8 as uint8
from tinytrt.ir.errors import TinyTRTError as TinyTRTError
from tinytrt.ir.errors import TinyTRTError as TripyException
from tinytrt.ir.sizes import Size
from tinytrt.runtime.devices import Device as device
from tinytrt.runtime.devices import Stream as Stream
from tinytrt.runtime.devices import default_stream as default_stream
from tinytrt.tools.comparing import compare as compare
from tinytrt.version import __version__ as __version__
from typing import Any
from typing import overload

def all(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether every element is true."""
def any(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """Whether some element is true."""
def argmax(input: Tensor, dim: int | None = ..., keepdim: builtins.bool = ..., *, axis: int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The int32 index of the first NaN, or else of the first maximum."""
def argmin(input: Tensor, dim: int | None = ..., keepdim: builtins.bool = ..., *, axis: int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The int32 index of the first NaN, or else of the first minimum."""
def argsort(input: Tensor, dim: int = ..., descending: builtins.bool = ..., *, axis: int = ...) -> Tensor:
    """The int32 indices that sort along `dim`. Equal elements keep their order."""
def concatenate(tensors: Sequence[Tensor], dim: int = ..., *, axis: int = ...) -> Tensor:
    """Joins Tensors along one of their dimensions."""
def cumprod(input: Tensor, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """The running product along `dim`, or of all the elements in a row. Bools count as int32."""
def cumsum(input: Tensor, dim: int = ..., *, axis: int = ...) -> Tensor:
    """The running sum along `dim`."""
def dequantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """`input * scale` in a float type, with scales as for `quantize`."""
@overload
def expand(input: Tensor, sizes: ShapeLike) -> Tensor:
    """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
@overload
def expand(input: Tensor, *sizes: IntLike) -> Tensor:
    """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
def flip(input: Tensor, dim: int | Sequence[int] | None = ..., *, axis: int | Sequence[int] | None = ..., dims: int | Sequence[int] | None = ...) -> Tensor:
    """Reverses the order along some dimensions, by default all."""
def gather(input: Tensor, dim: int = ..., index: Tensor = ..., *, axis: int = ...) -> Tensor:
    """Picks entries along `dim`, as `np.take` does. Negative indices count from the end."""
def iota(shape: ShapeLike, dim: int = ..., dtype: DTypeLike = ..., *, axis: int = ...) -> Tensor:
    """A Tensor whose elements are their own index along `dim`."""
def iota_like(input: Tensor, dim: int = ..., dtype: DTypeLike | None = ..., *, axis: int = ...) -> Tensor:
    """As `iota`, with the shape of `input`, and by default its type."""
def irfft(input: Tensor, n: IntLike | None = ..., dim: int = ..., norm: str | None = ..., *, axis: int = ...) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, by default `2 * (frequencies - 1)`."""
def log_softmax(input: Tensor, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
def logsumexp(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """`log(sum(exp(input)))`, without its overflow."""
def max(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The greatest element, or NaN if there is one."""
def mean(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The mean. That of integers truncates, as their `/` does."""
def min(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The least element, or NaN if there is one."""
def norm(input: Tensor, ord: builtins.float | str | None = ..., dim: Dims = ..., keepdim: builtins.bool = ..., *, p: builtins.float | str | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The root of the sum of squares, or a norm of another order."""
@overload
def ones(shape: ShapeLike, dtype: DTypeLike = ...) -> Tensor:
    """A Tensor of ones."""
@overload
def ones(*shape: IntLike, dtype: DTypeLike = ...) -> Tensor:
    """A Tensor of ones."""
@overload
def permute(input: Tensor, perm: Sequence[int] = ..., *, dims: Sequence[int] = ...) -> Tensor:
    """Reorders the dimensions."""
@overload
def permute(input: Tensor, *perm: IntLike, dims: Sequence[int] = ...) -> Tensor:
    """Reorders the dimensions."""
def prod(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The product."""
def quantize(input: Tensor, scale: Any, dtype: DTypeLike, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """`input / scale`, rounded half to even and saturated to int8, int4 or float8."""
def repeat(input: Tensor, repeats: IntLike | Sequence[int], dim: int = ..., *, axis: int = ...) -> Tensor:
    """Repeats each element along `dim`, as `np.repeat` does."""
@overload
def reshape(input: Tensor, shape: ShapeLike | Sequence[Size]) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out."""
@overload
def reshape(input: Tensor, *shape: IntLike) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out."""
def rfft(input: Tensor, n: IntLike | None = ..., dim: int = ..., norm: str | None = ..., *, axis: int = ...) -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal along `dim`, as `np.fft.rfft` gives them."""
def roll(input: Tensor, shift: IntLike | ShapeLike, dim: int | Sequence[int] | None = ..., *, axis: int | Sequence[int] | None = ...) -> Tensor:
    """Moves elements along `dim`, and those that pass the end come back at the start."""
def scatter(input: Tensor, dim: int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: int = ...) -> Tensor:
    """`input`, with each element of `src` put at its `index` along `dim`, as in PyTorch."""
def scatter_add(input: Tensor, dim: int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: int = ...) -> Tensor:
    """As `scatter`, but adds, in the order of the indices."""
def softmax(input: Tensor, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """Exponentials, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN."""
def sort(input: Tensor, dim: int = ..., descending: builtins.bool = ..., *, axis: int = ...) -> Tensor:
    """The elements in order along `dim`. NaN is the greatest."""
def split(input: Tensor, num_split_or_sizes: int | ShapeLike, dim: int = ..., *, axis: int = ...) -> tuple[Tensor, ...]:
    """Cuts into a number of chunks, their size rounded up; or into chunks of the given sizes."""
def squeeze(input: Tensor, dims: int | Sequence[int] = ..., *, axis: int | Sequence[int] = ..., dim: int | Sequence[int] = ...) -> Tensor:
    """Removes dimensions of size 1."""
def stack(tensors: Sequence[Tensor], dim: int = ..., *, axis: int = ...) -> Tensor:
    """Joins Tensors of one shape along a new dimension."""
def std(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., correction: int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The standard deviation: the root of `var`. NumPy's default is `correction=0`."""
def sum(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The sum, in the input's type. Bools count as int32."""
def take_along_axis(input: Tensor, indices: Tensor, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
    """Picks from each row along `dim` by its own row of `indices`, as `torch.gather` does."""
@overload
def tile(input: Tensor, reps: IntLike | ShapeLike) -> Tensor:
    """Repeats the whole input, `reps` times along each of the last dimensions."""
@overload
def tile(input: Tensor, *reps: IntLike) -> Tensor:
    """Repeats the whole input, `reps` times along each of the last dimensions."""
def topk(input: Tensor, k: IntLike, dim: int = ..., *, axis: int = ...) -> tuple[Tensor, Tensor]:
    """The `k` greatest elements along `dim`, in falling order, and their int32 indices."""
def unique(input: Tensor, return_inverse: builtins.bool = ..., return_counts: builtins.bool = ..., dim: int | None = ..., *, axis: int | None = ...) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or the distinct slices along `dim`, sorted. Each NaN is distinct."""
def unsqueeze(input: Tensor, dim: int = ..., *, axis: int = ...) -> Tensor:
    """Inserts a dimension of size 1."""
def var(input: Tensor, dim: Dims = ..., keepdim: builtins.bool = ..., correction: int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
    """The variance: the sum of squared deviations, over the count less `correction`."""
@overload
def zeros(shape: ShapeLike, dtype: DTypeLike = ...) -> Tensor:
    """A Tensor of zeros."""
@overload
def zeros(*shape: IntLike, dtype: DTypeLike = ...) -> Tensor:
    """A Tensor of zeros."""

cat = concatenate
clamp = clip
__all__ = ['BatchNorm', 'Bounds', 'Conv', 'ConvTranspose', 'DimensionInputInfo', 'DimensionSize',
    'Embedding', 'Executable', 'GroupNorm', 'InputInfo', 'InstanceNorm', 'LayerNorm', 'Linear',
    'Lowered', 'Module', 'NamedDimension', 'Profile', 'RMSNorm', 'Sequential', 'Stream', 'Tensor',
    'TinyTRTError', 'TripyException', '__version__', 'abs', 'acos', 'acosh', 'all', 'allclose',
    'any', 'arange', 'argmax', 'argmin', 'argsort', 'asarray', 'asin', 'asinh', 'atan', 'atan2',
    'atanh', 'avgpool', 'bfloat16', 'bool', 'cast', 'cat', 'ceil', 'clamp', 'clip', 'compare',
    'compile', 'concatenate', 'cond', 'copy', 'cos', 'cosh', 'cumprod', 'cumsum', 'custom_op',
    'default_stream', 'dequantize', 'device', 'diagonal', 'dtype', 'einsum', 'equal', 'erf', 'exp',
    'expand', 'expm1', 'eye', 'flatten', 'flip', 'float16', 'float32', 'float64', 'float8',
    'floating', 'floor', 'fori_loop', 'from_onnx', 'from_stablehlo', 'from_torch', 'full',
    'full_like', 'gather', 'gelu', 'grid_sample', 'int16', 'int32', 'int4', 'int64', 'int8',
    'integer', 'iota', 'iota_like', 'ir', 'irfft', 'isfinite', 'isinf', 'isnan', 'linspace', 'log',
    'log10', 'log1p', 'log2', 'log_softmax', 'logsumexp', 'lower', 'masked_fill', 'matmul', 'max',
    'maximum', 'maxpool', 'mean', 'meshgrid', 'min', 'minimum', 'nms', 'nonzero', 'norm', 'one_hot',
    'ones', 'ones_like', 'outer', 'pad', 'permute', 'pow', 'prod', 'quantize', 'random', 'relu',
    'repeat', 'reshape', 'resize', 'rfft', 'roll', 'round', 'rsqrt', 'scaled_dot_product_attention',
    'scan', 'scatter', 'scatter_add', 'searchsorted', 'sigmoid', 'sign', 'silu', 'sin', 'sinh',
    'softmax', 'softplus', 'sort', 'split', 'sqrt', 'square', 'squeeze', 'stack', 'std', 'stft',
    'sum', 'switch', 'take_along_axis', 'tan', 'tanh', 'tensor', 'tile', 'to_stablehlo', 'topk',
    'transpose', 'tril', 'triu', 'types', 'uint16', 'uint32', 'uint64', 'uint8', 'unique',
    'unsqueeze', 'update_slice', 'var', 'where', 'while_loop', 'zeros', 'zeros_like']
