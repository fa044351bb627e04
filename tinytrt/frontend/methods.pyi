# Written by `make reference`.
import builtins
from collections.abc import Sequence
from tinytrt.frontend.functions.images import Pairs
from tinytrt.frontend.functions.members import Count
from tinytrt.frontend.functions.reductions import Dims
from tinytrt.frontend.functions.reductions import TopK
from tinytrt.frontend.functions.statistics import Dims
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.tensor import IntLike
from tinytrt.frontend.tensor import ShapeLike
from tinytrt.frontend.tensor import Tensor
from tinytrt.frontend.tensor import TensorLike
from tinytrt.ir.sizes import Size
from tinytrt.runtime.devices import Device
from typing import Any
from typing import overload

class Methods:
    @property
    def T(self) -> Tensor:
        """The dimensions in reverse order."""
    def abs(self) -> Tensor:
        """The absolute value."""
    def absolute(self) -> Tensor:
        """The absolute value."""
    def acos(self) -> Tensor:
        """The inverse cosine, in radians. Beyond -1 and 1 it is NaN."""
    def acosh(self) -> Tensor:
        """The inverse hyperbolic cosine. Below 1 it is NaN."""
    def add(self, other: TensorLike) -> Tensor:
        """`input + other`."""
    def all(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether every element is true."""
    def allclose(self, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ...) -> builtins.bool:
        """Whether `abs(input - other) <= atol + rtol * abs(other)` holds everywhere."""
    def amax(self, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The greatest element, or NaN if there is one. Of two Tensors, it is `maximum`."""
    def amin(self, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The least element, or NaN if there is one. Of two Tensors, it is `minimum`."""
    def any(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether some element is true."""
    def append(self, values: Any, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """`cat([input, values], dim)`. If `dim` is None, both are flattened."""
    def arccos(self) -> Tensor:
        """The inverse cosine, in radians. Beyond -1 and 1 it is NaN."""
    def arccosh(self) -> Tensor:
        """The inverse hyperbolic cosine. Below 1 it is NaN."""
    def arcsin(self) -> Tensor:
        """The inverse sine, in radians. Beyond -1 and 1 it is NaN."""
    def arcsinh(self) -> Tensor:
        """The inverse hyperbolic sine."""
    def arctan(self) -> Tensor:
        """The inverse tangent, in radians."""
    def arctan2(self, other: TensorLike) -> Tensor:
        """The angle of the point whose y is `input` and whose x is `other`, from -pi to pi."""
    def arctanh(self) -> Tensor:
        """The inverse hyperbolic tangent. Beyond -1 and 1 it is NaN."""
    def argmax(self, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The int32 index of the first NaN, or else of the first maximum."""
    def argmin(self, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The int32 index of the first NaN, or else of the first minimum."""
    def argsort(self, dim: builtins.int | None = ..., descending: builtins.bool = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """The int32 indices that sort along `dim`. Equal elements keep their order."""
    def argwhere(self) -> Tensor:
        """The indices of the elements that are not 0, in row-major order, as int32 `[count, rank]`."""
    def array_equal(self, other: Tensor) -> builtins.bool:
        """Whether two Tensors have the same shape and the same elements."""
    def array_split(self, sections: builtins.int | ShapeLike, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Cuts into a number of parts of nearly one size, or before each of the given indices."""
    def asin(self) -> Tensor:
        """The inverse sine, in radians. Beyond -1 and 1 it is NaN."""
    def asinh(self) -> Tensor:
        """The inverse hyperbolic sine."""
    def astype(self, dtype: DTypeLike) -> Tensor:
        """Converts to another type. Float to integer truncates and saturates, and NaN gives 0."""
    def atan(self) -> Tensor:
        """The inverse tangent, in radians."""
    def atan2(self, other: TensorLike) -> Tensor:
        """The angle of the point whose y is `input` and whose x is `other`, from -pi to pi."""
    def atanh(self) -> Tensor:
        """The inverse hyperbolic tangent. Beyond -1 and 1 it is NaN."""
    def avgpool(self, kernel_dims: Sequence[builtins.int], stride: Sequence[builtins.int] | None = ..., padding: Pairs | None = ..., count_include_pad: builtins.bool = ...) -> Tensor:
        """The mean of each window, as for `maxpool`. Padding counts as zeros, unless told not to."""
    def bmm(self, other: Tensor) -> Tensor:
        """`input @ other`, with NumPy's rules for vectors and batches."""
    def bool(self) -> Tensor:
        """`to(bool)`."""
    @overload
    def broadcast_to(self, sizes: ShapeLike) -> Tensor:
        """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
    @overload
    def broadcast_to(self, *sizes: IntLike) -> Tensor:
        """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
    def cast(self, dtype: DTypeLike) -> Tensor:
        """Converts to another type. Float to integer truncates and saturates, and NaN gives 0."""
    def ceil(self) -> Tensor:
        """Rounds up."""
    def chunk(self, chunks: builtins.int, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """`split(input, chunks, dim)`, less the parts that are known to be empty."""
    def clamp(self, min: TensorLike | None = ..., max: TensorLike | None = ..., *, a_min: TensorLike | None = ..., a_max: TensorLike | None = ...) -> Tensor:
        """Limits each element to a range. Either end may be left open."""
    def clamp_max(self, max: TensorLike) -> Tensor:
        """`clip(max=max)`."""
    def clamp_min(self, min: TensorLike) -> Tensor:
        """`clip(min=min)`."""
    def clip(self, min: TensorLike | None = ..., max: TensorLike | None = ..., *, a_min: TensorLike | None = ..., a_max: TensorLike | None = ...) -> Tensor:
        """Limits each element to a range. Either end may be left open."""
    def clone(self, device: Device | str | None = ...) -> Tensor:
        """The same values in new memory on `device`, or by default where they are."""
    def contiguous(self) -> Tensor:
        """The Tensor itself: every Tensor is dense."""
    def copy(self, device: Device | str | None = ...) -> Tensor:
        """The same values in new memory on `device`, or by default where they are."""
    def cos(self) -> Tensor:
        """The cosine, of radians."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine."""
    def count_nonzero(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`(input != 0).sum(dim)`."""
    def cpu(self) -> Tensor:
        """`to('cpu')`."""
    def cuda(self) -> Tensor:
        """`to('gpu')`."""
    def cumprod(self, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """The running product along `dim`, or of all the elements in a row. Bools count as int32."""
    def cumsum(self, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """The running sum along `dim`, or of all the elements in a row."""
    def deg2rad(self) -> Tensor:
        """`input * pi / 180`."""
    def dequantize(self, scale: Any, dtype: DTypeLike, dim: builtins.int | None = ..., *, block_size: ShapeLike | None = ..., zero_point: Any = ..., axis: builtins.int | None = ...) -> Tensor:
        """`(input - zero_point) * scale` in a float type, with both as for `quantize`."""
    def detach(self) -> Tensor:
        """The Tensor itself: there are no gradients."""
    def diag(self, k: builtins.int = ..., *, diagonal: builtins.int = ...) -> Tensor:
        """A matrix with this vector on diagonal `k`; or of a matrix, that diagonal."""
    def diagonal(self, offset: IntLike = ..., dim1: builtins.int = ..., dim2: builtins.int = ..., *, axis1: builtins.int = ..., axis2: builtins.int = ...) -> Tensor:
        """The diagonal of two dimensions, as a last dimension. A positive `offset` is above it."""
    def diff(self, n: builtins.int = ..., dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
        """`input[1:] - input[:-1]` along `dim`, `n` times."""
    def dim(self) -> builtins.int:
        """`ndim`."""
    def div(self, other: TensorLike) -> Tensor:
        """`input / other`, but integers give float32."""
    def divide(self, other: TensorLike) -> Tensor:
        """`input / other`, but integers give float32."""
    def dot(self, other: TensorLike) -> Tensor:
        """`input @ other` for a vector or a matrix on the right, and `input * other` for scalars."""
    def double(self) -> Tensor:
        """`to(float64)`."""
    def empty_like(self, dtype: DTypeLike | None = ..., *, device: Device | str | None = ...) -> Tensor:
        """Zeros in the shape of `input`."""
    def eq(self, other: TensorLike) -> Tensor:
        """`input == other`."""
    def equal(self, other: Tensor) -> builtins.bool:
        """Whether two Tensors have the same shape and the same elements."""
    def erf(self) -> Tensor:
        """The error function."""
    def exp(self) -> Tensor:
        """`e` to the power of each element."""
    @overload
    def expand(self, sizes: ShapeLike) -> Tensor:
        """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
    @overload
    def expand(self, *sizes: IntLike) -> Tensor:
        """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept."""
    def expand_as(self, other: Tensor) -> Tensor:
        """`expand(other.shape)`."""
    def expand_dims(self, dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
        """Inserts a dimension of size 1."""
    def expm1(self) -> Tensor:
        """`exp(input) - 1`, which keeps its digits near 0."""
    def flatten(self, start_dim: builtins.int = ..., end_dim: builtins.int = ...) -> Tensor:
        """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    def flip(self, dim: builtins.int | Sequence[builtins.int] | None = ..., *more: builtins.int, axis: builtins.int | Sequence[builtins.int] | None = ..., dims: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
        """Reverses the order along some dimensions, by default all."""
    def fliplr(self) -> Tensor:
        """`flip(input, 1)`."""
    def flipud(self) -> Tensor:
        """`flip(input, 0)`."""
    def float(self) -> Tensor:
        """`to(float32)`."""
    def floor(self) -> Tensor:
        """Rounds down."""
    def floor_divide(self, other: TensorLike) -> Tensor:
        """`input // other`."""
    def full_like(self, value: TensorLike = ..., dtype: DTypeLike | None = ..., *, device: Device | str | None = ..., fill_value: TensorLike = ...) -> Tensor:
        """As `full`, with the shape of `input`, and by default its type."""
    def gather(self, dim: builtins.int = ..., index: Tensor = ..., *, axis: builtins.int = ...) -> Tensor:
        """Picks entries along `dim`, as `np.take` does. Negative indices count from the end."""
    def ge(self, other: TensorLike) -> Tensor:
        """`input >= other`."""
    def gelu(self, approximate: str = ...) -> Tensor:
        """The Gaussian error linear unit: exact, or with `approximate="tanh"` as in GPT-2."""
    def greater(self, other: TensorLike) -> Tensor:
        """`input > other`."""
    def greater_equal(self, other: TensorLike) -> Tensor:
        """`input >= other`."""
    def grid_sample(self, grid: Tensor, mode: str = ..., padding_mode: str = ..., align_corners: builtins.bool = ...) -> Tensor:
        """Reads `[batch, channels, height, width]` at each point of `[batch, rows, columns, 2]`."""
    def gt(self, other: TensorLike) -> Tensor:
        """`input > other`."""
    def half(self) -> Tensor:
        """`to(float16)`."""
    def hsplit(self, sections: builtins.int | ShapeLike) -> tuple[Tensor, ...]:
        """`array_split` along the columns."""
    def index_select(self, dim: builtins.int = ..., index: Tensor = ..., *, axis: builtins.int = ...) -> Tensor:
        """Picks entries along `dim`, as `np.take` does. Negative indices count from the end."""
    def int(self) -> Tensor:
        """`to(int32)`."""
    def iota_like(self, dim: builtins.int = ..., dtype: DTypeLike | None = ..., *, axis: builtins.int = ...) -> Tensor:
        """As `iota`, with the shape of `input`, and by default its type."""
    def irfft(self, n: IntLike | None = ..., dim: builtins.int = ..., norm: str | None = ..., *, axis: builtins.int = ...) -> Tensor:
        """The inverse of `rfft`: a real signal of length `n`, by default `2 * (frequencies - 1)`."""
    def is_floating_point(self) -> builtins.bool:
        """Whether its type is a float."""
    def isclose(self, other: TensorLike, rtol: builtins.float = ..., atol: builtins.float = ...) -> Tensor:
        """As `allclose`, for each element."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isin(self, values: Any) -> Tensor:
        """Whether each element equals one of `values`."""
    def isinf(self) -> Tensor:
        """Whether each element is infinite, of either sign."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    @property
    def itemsize(self) -> builtins.int:
        """The bytes of one element in memory."""
    def le(self, other: TensorLike) -> Tensor:
        """`input <= other`."""
    def leaky_relu(self, negative_slope: builtins.float = ...) -> Tensor:
        """`where(input > 0, input, input * negative_slope)`."""
    def less(self, other: TensorLike) -> Tensor:
        """`input < other`."""
    def less_equal(self, other: TensorLike) -> Tensor:
        """`input <= other`."""
    def linear(self, weight: Tensor, bias: Tensor | None = ...) -> Tensor:
        """`input @ weight.T + bias`."""
    def linspace(self, stop: TensorLike = ..., num: IntLike = ..., endpoint: builtins.bool = ..., dtype: DTypeLike = ..., *, device: Device | str | None = ..., end: TensorLike = ..., steps: IntLike = ...) -> Tensor:
        """`num` evenly spaced values from `start` to `stop`. An integer type rounds them down."""
    def log(self) -> Tensor:
        """The natural logarithm."""
    def log10(self) -> Tensor:
        """The logarithm to base 10."""
    def log1p(self) -> Tensor:
        """`log(1 + input)`, which keeps its digits near 0."""
    def log2(self) -> Tensor:
        """The logarithm to base 2."""
    def log_softmax(self, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """The logarithm of `softmax`, without its underflow."""
    def logical_and(self, other: TensorLike) -> Tensor:
        """Whether neither is 0."""
    def logical_not(self) -> Tensor:
        """`input == 0`."""
    def logical_or(self, other: TensorLike) -> Tensor:
        """Whether either is not 0."""
    def logical_xor(self, other: TensorLike) -> Tensor:
        """Whether exactly one is 0."""
    def logsumexp(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`log(sum(exp(input)))`, without its overflow."""
    def long(self) -> Tensor:
        """`to(int64)`."""
    def lt(self, other: TensorLike) -> Tensor:
        """`input < other`."""
    @property
    def mT(self) -> Tensor:
        """The last two dimensions swapped."""
    def masked_fill(self, mask: Tensor, value: TensorLike) -> Tensor:
        """`input`, with `value` where `mask` is true."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """`input[mask]`, with the mask broadcast."""
    def matmul(self, other: Tensor) -> Tensor:
        """`input @ other`, with NumPy's rules for vectors and batches."""
    def max(self, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The greatest element, or NaN if there is one. Of two Tensors, it is `maximum`."""
    def maximum(self, rhs: TensorLike) -> Tensor:
        """The greater of each pair, or NaN if either is. Of two sizes, it is a size."""
    def maxpool(self, kernel_dims: Sequence[builtins.int], stride: Sequence[builtins.int] | None = ..., padding: Pairs | None = ...) -> Tensor:
        """The maximum of each window over the last dimensions. Padding never wins."""
    def mean(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, dtype: DTypeLike | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The mean, in `dtype` if given. That of integers truncates, and that of bools is float32."""
    def median(self, dim: builtins.int | None = ..., keepdim: builtins.bool = ..., *, axis: builtins.int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The middle of `input.sort(dim)`, or as in NumPy the mean of the middle two."""
    def min(self, dim: Dims | Tensor = ..., keepdim: builtins.bool = ..., *, axis: Dims | Tensor = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The least element, or NaN if there is one. Of two Tensors, it is `minimum`."""
    def minimum(self, rhs: TensorLike) -> Tensor:
        """The lesser of each pair, or NaN if either is. Of two sizes, it is a size."""
    def mm(self, other: Tensor) -> Tensor:
        """`input @ other`, with NumPy's rules for vectors and batches."""
    def mod(self, other: TensorLike) -> Tensor:
        """`input % other`."""
    def moveaxis(self, source: builtins.int, destination: builtins.int) -> Tensor:
        """Moves one dimension, and keeps the others in order."""
    def movedim(self, source: builtins.int, destination: builtins.int) -> Tensor:
        """Moves one dimension, and keeps the others in order."""
    def mul(self, other: TensorLike) -> Tensor:
        """`input * other`."""
    def multiply(self, other: TensorLike) -> Tensor:
        """`input * other`."""
    def mv(self, other: Tensor) -> Tensor:
        """`input @ other`, with NumPy's rules for vectors and batches."""
    def nan_to_num(self, *, nan: builtins.float = ..., posinf: builtins.float | None = ..., neginf: builtins.float | None = ...) -> Tensor:
        """Replaces NaN by 0, and the infinities by the type's greatest and least finite values."""
    def narrow(self, dim: builtins.int = ..., start: IntLike = ..., length: IntLike = ..., *, axis: builtins.int = ...) -> Tensor:
        """`input[start : start + length]` along `dim`. It must hold that many."""
    @property
    def nbytes(self) -> Any:
        """`size * itemsize`."""
    def ne(self, other: TensorLike) -> Tensor:
        """`input != other`."""
    def neg(self) -> Tensor:
        """`-input`."""
    def negative(self) -> Tensor:
        """`-input`."""
    @overload
    def new_ones(self, shape: ShapeLike, dtype: DTypeLike | None = ...) -> Tensor:
        """`ones`, by default of this Tensor's type."""
    @overload
    def new_ones(self, *shape: IntLike, dtype: DTypeLike | None = ...) -> Tensor:
        """`ones`, by default of this Tensor's type."""
    @overload
    def new_zeros(self, shape: ShapeLike, dtype: DTypeLike | None = ...) -> Tensor:
        """`zeros`, by default of this Tensor's type."""
    @overload
    def new_zeros(self, *shape: IntLike, dtype: DTypeLike | None = ...) -> Tensor:
        """`zeros`, by default of this Tensor's type."""
    def nms(self, scores: Tensor, iou_threshold: TensorLike) -> Tensor:
        """Non-maximum suppression: the int32 indices of the boxes that are kept, best score first."""
    def nonzero(self) -> Tensor:
        """The indices of the elements that are not 0, in row-major order, as int32 `[count, rank]`."""
    def norm(self, ord: builtins.float | str | None = ..., dim: Dims = ..., keepdim: builtins.bool = ..., *, p: builtins.float | str | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The root of the sum of squares, or a norm of another order."""
    def normalize(self, p: builtins.float = ..., dim: Dims = ..., eps: builtins.float = ..., *, axis: Dims = ...) -> Tensor:
        """`input` over its norm along `dim`, or over `eps` if that is greater."""
    def not_equal(self, other: TensorLike) -> Tensor:
        """`input != other`."""
    def numel(self) -> Any:
        """The number of elements: an int, or a `DimensionSize` if it is dynamic."""
    def one_hot(self, num_classes: IntLike = ..., dtype: DTypeLike = ...) -> Tensor:
        """Adds a last dimension that is 1 at each element's value, and 0 elsewhere."""
    def ones_like(self, dtype: DTypeLike | None = ..., *, device: Device | str | None = ...) -> Tensor:
        """Ones in the shape of `input`."""
    def outer(self, vec2: Tensor) -> Tensor:
        """The product of each element of one vector with each of another."""
    def pad(self, pad: IntLike | ShapeLike | Sequence[ShapeLike] = ..., mode: str = ..., value: TensorLike = ..., *, constant_values: TensorLike = ..., pad_width: IntLike | ShapeLike | Sequence[ShapeLike] = ...) -> Tensor:
        """Adds `(low, high)` elements around each dimension, or one number of them on every side."""
    @overload
    def permute(self, perm: Sequence[builtins.int] = ..., *, dims: Sequence[builtins.int] = ...) -> Tensor:
        """Reorders the dimensions."""
    @overload
    def permute(self, *perm: IntLike, dims: Sequence[builtins.int] = ...) -> Tensor:
        """Reorders the dimensions."""
    def pow(self, exponent: TensorLike) -> Tensor:
        """`input ** exponent`."""
    def power(self, exponent: TensorLike) -> Tensor:
        """`input ** exponent`."""
    def prod(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The product."""
    def ptp(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The maximum less the minimum."""
    def quantize(self, scale: Any, dtype: DTypeLike, dim: builtins.int | None = ..., *, block_size: ShapeLike | None = ..., zero_point: Any = ..., axis: builtins.int | None = ...) -> Tensor:
        """`round(input / scale) + zero_point`, saturated to int8, uint8, int4 or float8."""
    def rad2deg(self) -> Tensor:
        """`input * 180 / pi`."""
    def rand_like(self, dtype: DTypeLike | None = ...) -> Tensor:
        """`rand` in the shape of `input`, and by default its type."""
    def randn_like(self, dtype: DTypeLike | None = ...) -> Tensor:
        """`randn` in the shape of `input`, and by default its type."""
    def ravel(self, start_dim: builtins.int = ..., end_dim: builtins.int = ...) -> Tensor:
        """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    def reciprocal(self) -> Tensor:
        """`divide(1, input)`."""
    def relu(self) -> Tensor:
        """`maximum(input, 0)`."""
    def remainder(self, other: TensorLike) -> Tensor:
        """`input % other`."""
    def repeat(self, repeats: IntLike | Sequence[builtins.int], dim: builtins.int | None = ..., *more: builtins.int, axis: builtins.int | None = ...) -> Tensor:
        """Repeats each element along `dim`, as `np.repeat` does. PyTorch's method is `tile`."""
    def repeat_interleave(self, repeats: IntLike | Sequence[builtins.int], dim: builtins.int | None = ..., *more: builtins.int, axis: builtins.int | None = ...) -> Tensor:
        """Repeats each element along `dim`, as `np.repeat` does. PyTorch's method is `tile`."""
    @overload
    def reshape(self, shape: ShapeLike | Sequence[Size]) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    @overload
    def reshape(self, *shape: IntLike) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape(other.shape)`."""
    def resize(self, shape_or_scales: ShapeLike | Sequence[builtins.float] | None = ..., mode: str = ..., align_corners: builtins.bool = ..., *, output_shape: ShapeLike | None = ..., scales: Sequence[builtins.float] | None = ...) -> Tensor:
        """Interpolates, as `torch.nn.functional.interpolate` does: "nearest", "linear" or "cubic"."""
    def rfft(self, n: IntLike | None = ..., dim: builtins.int = ..., norm: str | None = ..., *, axis: builtins.int = ...) -> Tensor:
        """The `n // 2 + 1` frequencies of a real signal along `dim`, as `np.fft.rfft` gives them."""
    def roll(self, shift: IntLike | ShapeLike = ..., dim: builtins.int | Sequence[builtins.int] | None = ..., *, axis: builtins.int | Sequence[builtins.int] | None = ..., shifts: IntLike | ShapeLike = ..., dims: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
        """Moves elements along `dim`, and those that pass the end come back at the start."""
    def round(self, decimals: builtins.int = ...) -> Tensor:
        """Rounds to the nearest whole number, or to some decimal places, and a half to the even one."""
    def rsqrt(self) -> Tensor:
        """One over the square root."""
    def scaled_dot_product_attention(self, key: Tensor, value: Tensor, attn_mask: Tensor | None = ..., is_causal: builtins.bool = ..., scale: builtins.float | None = ...) -> Tensor:
        """`softmax(query @ keyᵀ * scale + mask) @ value`, on `[..., heads, length, size]`."""
    def scatter(self, dim: builtins.int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: builtins.int = ...) -> Tensor:
        """`input`, with each element of `src` put at its `index` along `dim`, as in PyTorch."""
    def scatter_add(self, dim: builtins.int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: builtins.int = ...) -> Tensor:
        """As `scatter`, but adds, in the order of the indices."""
    def searchsorted(self, values: TensorLike, side: str = ..., *, right: builtins.bool = ...) -> Tensor:
        """The int32 index at which each value would go into a sorted vector, before its equals."""
    def sigmoid(self) -> Tensor:
        """`1 / (1 + exp(-input))`."""
    def sign(self) -> Tensor:
        """-1, 0 or 1. Zeros and NaN stay as they are."""
    def silu(self) -> Tensor:
        """`input * sigmoid(input)`."""
    def sin(self) -> Tensor:
        """The sine, of radians."""
    def sinh(self) -> Tensor:
        """The hyperbolic sine."""
    @property
    def size(self) -> Count:
        """The number of elements. Called, as `x.size()` or `x.size(dim)`, it gives the shape or a size."""
    def softmax(self, dim: builtins.int | None = ..., *, dtype: DTypeLike | None = ..., axis: builtins.int | None = ...) -> Tensor:
        """Exponentials, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN."""
    def softplus(self) -> Tensor:
        """`log(1 + exp(input))`, without its overflow."""
    def sort(self, dim: builtins.int | None = ..., descending: builtins.bool = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """The elements in order along `dim`. NaN is the greatest."""
    def split(self, num_split_or_sizes: builtins.int | ShapeLike, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """Cuts into a number of chunks, their size rounded up; or into chunks of the given sizes."""
    def sqrt(self) -> Tensor:
        """The square root."""
    def square(self) -> Tensor:
        """`input * input`."""
    def squeeze(self, dims: builtins.int | Sequence[builtins.int] | None = ..., *, axis: builtins.int | Sequence[builtins.int] | None = ..., dim: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
        """Removes dimensions of size 1; by default, all whose size is always 1."""
    def std(self, dim: Dims = ..., keepdim: builtins.bool = ..., correction: builtins.int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ..., ddof: builtins.int = ..., unbiased: builtins.int = ...) -> Tensor:
        """The standard deviation: the root of `var`. NumPy's default is `correction=0`."""
    def stft(self, n_fft: IntLike, hop_length: IntLike | None = ..., win_length: IntLike | None = ..., window: Tensor | None = ..., center: builtins.bool = ..., pad_mode: str = ..., normalized: builtins.bool = ..., onesided: builtins.bool = ...) -> Tensor:
        """The transforms of frames of a real signal, with the parameters of `torch.stft`."""
    def sub(self, other: TensorLike) -> Tensor:
        """`input - other`."""
    def subtract(self, other: TensorLike) -> Tensor:
        """`input - other`."""
    def sum(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, dtype: DTypeLike | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum, in `dtype` or else the input's type. Bools count as int32."""
    def swapaxes(self, dim0: builtins.int | Sequence[builtins.int] | None = ..., dim1: builtins.int | None = ..., *more: builtins.int, axes: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
        """Swaps two dimensions. With none it reverses them all, and with a whole order it is `permute`."""
    def t(self) -> Tensor:
        """`T`."""
    def take(self, indices: Any, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """`gather(input, dim, indices)`. If `dim` is None, the input is flattened."""
    def take_along_axis(self, indices: Tensor, dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor:
        """Picks from each row along `dim` by its own row of `indices`, as `torch.gather` does."""
    def tan(self) -> Tensor:
        """The tangent, of radians."""
    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
    @overload
    def tile(self, reps: IntLike | ShapeLike) -> Tensor:
        """Repeats the whole input, `reps` times along each of the last dimensions."""
    @overload
    def tile(self, *reps: IntLike) -> Tensor:
        """Repeats the whole input, `reps` times along each of the last dimensions."""
    def to(self, *targets: Any, dtype: DTypeLike | None = ..., device: Device | str | None = ...) -> Tensor:
        """Casts to a type, moves to a device, or both. A Tensor stands for its type and its device."""
    def topk(self, k: IntLike, dim: builtins.int = ..., largest: builtins.bool = ..., *, axis: builtins.int = ...) -> TopK:
        """The `k` greatest or least `values` along `dim`, in order, and their int32 `indices`."""
    def trace(self, offset: IntLike = ...) -> Tensor:
        """`input.diagonal(offset).sum(-1)`."""
    def transpose(self, dim0: builtins.int | Sequence[builtins.int] | None = ..., dim1: builtins.int | None = ..., *more: builtins.int, axes: builtins.int | Sequence[builtins.int] | None = ...) -> Tensor:
        """Swaps two dimensions. With none it reverses them all, and with a whole order it is `permute`."""
    def tril(self, diagonal: IntLike = ..., *, k: IntLike = ...) -> Tensor:
        """Zeroes what is above a diagonal of the last two dimensions."""
    def triu(self, diagonal: IntLike = ..., *, k: IntLike = ...) -> Tensor:
        """Zeroes what is below a diagonal of the last two dimensions."""
    def trunc(self) -> Tensor:
        """Rounds toward zero."""
    def type(self, dtype: DTypeLike) -> Tensor:
        """Converts to another type. Float to integer truncates and saturates, and NaN gives 0."""
    def type_as(self, other: Tensor) -> Tensor:
        """`cast(other.dtype)`."""
    def unbind(self, dim: builtins.int = ..., *, axis: builtins.int = ...) -> tuple[Tensor, ...]:
        """The slices along `dim`, each without that dimension."""
    @overload
    def unflatten(self, dim: builtins.int = ..., sizes: ShapeLike = ..., *, axis: builtins.int = ...) -> Tensor:
        """Reshapes one dimension into several."""
    @overload
    def unflatten(self, dim: builtins.int = ..., *sizes: IntLike, axis: builtins.int = ...) -> Tensor:
        """Reshapes one dimension into several."""
    def unique(self, return_inverse: builtins.bool = ..., return_counts: builtins.bool = ..., dim: builtins.int | None = ..., *, axis: builtins.int | None = ...) -> Tensor | tuple[Tensor, ...]:
        """The distinct elements, or the distinct slices along `dim`, sorted. Each NaN is distinct."""
    def unsqueeze(self, dim: builtins.int = ..., *, axis: builtins.int = ...) -> Tensor:
        """Inserts a dimension of size 1."""
    def update_slice(self, update: Tensor, start: Sequence[IntLike | Tensor]) -> Tensor:
        """`input`, with `update` written at `start`: an int, a size or a scalar Tensor for each dim."""
    def var(self, dim: Dims = ..., keepdim: builtins.bool = ..., correction: builtins.int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ..., ddof: builtins.int = ..., unbiased: builtins.int = ...) -> Tensor:
        """The variance: the sum of squared deviations, over the count less `correction`."""
    @overload
    def view(self, shape: ShapeLike | Sequence[Size]) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    @overload
    def view(self, *shape: IntLike) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    def view_as(self, other: Tensor) -> Tensor:
        """`reshape(other.shape)`."""
    def vsplit(self, sections: builtins.int | ShapeLike) -> tuple[Tensor, ...]:
        """`array_split` along the rows."""
    def where(self, first: TensorLike, other: TensorLike) -> Tensor:
        """`mask.where(x, other)`, or as in PyTorch `x.where(mask, other)`: see the function `where`."""
    def zeros_like(self, dtype: DTypeLike | None = ..., *, device: Device | str | None = ...) -> Tensor:
        """Zeros in the shape of `input`."""
