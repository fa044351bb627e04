# Written by `make reference`.
import builtins
from collections.abc import Sequence
from tinytrt.frontend.functions.images import Pairs
from tinytrt.frontend.functions.members import Count
from tinytrt.frontend.functions.reductions import Dims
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
    def acos(self) -> Tensor:
        """The inverse cosine, in radians. Beyond -1 and 1 it is NaN."""
    def acosh(self) -> Tensor:
        """The inverse hyperbolic cosine. Below 1 it is NaN."""
    def all(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether every element is true."""
    def allclose(self, other: Tensor, rtol: builtins.float = ..., atol: builtins.float = ...) -> builtins.bool:
        """Whether `abs(input - other) <= atol + rtol * abs(other)` holds everywhere."""
    def any(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """Whether some element is true."""
    def argmax(self, dim: int | None = ..., keepdim: builtins.bool = ..., *, axis: int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The int32 index of the first NaN, or else of the first maximum."""
    def argmin(self, dim: int | None = ..., keepdim: builtins.bool = ..., *, axis: int | None = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The int32 index of the first NaN, or else of the first minimum."""
    def argsort(self, dim: int = ..., descending: builtins.bool = ..., *, axis: int = ...) -> Tensor:
        """The int32 indices that sort along `dim`. Equal elements keep their order."""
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
    def avgpool(self, kernel_dims: Sequence[int], stride: Sequence[int] | None = ..., padding: Pairs | None = ..., count_include_pad: builtins.bool = ...) -> Tensor:
        """The mean of each window, as for `maxpool`. Padding counts as zeros, unless told not to."""
    def cast(self, dtype: DTypeLike) -> Tensor:
        """Converts to another type. Float to integer truncates and saturates, and NaN gives 0."""
    def ceil(self) -> Tensor:
        """Rounds up."""
    def clamp(self, min: TensorLike | None = ..., max: TensorLike | None = ...) -> Tensor:
        """Limits each element to a range. Either end may be left open."""
    def clip(self, min: TensorLike | None = ..., max: TensorLike | None = ...) -> Tensor:
        """Limits each element to a range. Either end may be left open."""
    def contiguous(self) -> Tensor:
        """The Tensor itself: every Tensor is dense."""
    def copy(self, device: Device | str | None = ...) -> Tensor:
        """The same values in new memory on `device`, or by default where they are."""
    def cos(self) -> Tensor:
        """The cosine, of radians."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine."""
    def cumprod(self, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
        """The running product along `dim`, or of all the elements in a row. Bools count as int32."""
    def cumsum(self, dim: int = ..., *, axis: int = ...) -> Tensor:
        """The running sum along `dim`."""
    def dequantize(self, scale: Any, dtype: DTypeLike, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
        """`input * scale` in a float type, with scales as for `quantize`."""
    def diagonal(self, offset: IntLike = ..., dim1: int = ..., dim2: int = ...) -> Tensor:
        """The diagonal of two dimensions, as a last dimension. A positive `offset` is above it."""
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
    def expm1(self) -> Tensor:
        """`exp(input) - 1`, which keeps its digits near 0."""
    def flatten(self, start_dim: int = ..., end_dim: int = ...) -> Tensor:
        """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    def flip(self, dim: int | Sequence[int] | None = ..., *, axis: int | Sequence[int] | None = ..., dims: int | Sequence[int] | None = ...) -> Tensor:
        """Reverses the order along some dimensions, by default all."""
    def float(self) -> Tensor:
        """Casts to float32."""
    def floor(self) -> Tensor:
        """Rounds down."""
    def full_like(self, value: TensorLike, dtype: DTypeLike | None = ...) -> Tensor:
        """As `full`, with the shape of `input`, and by default its type."""
    def gather(self, dim: int = ..., index: Tensor = ..., *, axis: int = ...) -> Tensor:
        """Picks entries along `dim`, as `np.take` does. Negative indices count from the end."""
    def gelu(self, approximate: str = ...) -> Tensor:
        """The Gaussian error linear unit: exact, or with `approximate="tanh"` as in GPT-2."""
    def grid_sample(self, grid: Tensor, mode: str = ..., padding_mode: str = ..., align_corners: builtins.bool = ...) -> Tensor:
        """Reads `[batch, channels, height, width]` at each point of `[batch, rows, columns, 2]`."""
    def half(self) -> Tensor:
        """Casts to float16."""
    def iota_like(self, dim: int = ..., dtype: DTypeLike | None = ..., *, axis: int = ...) -> Tensor:
        """As `iota`, with the shape of `input`, and by default its type."""
    def irfft(self, n: IntLike | None = ..., dim: int = ..., norm: str | None = ..., *, axis: int = ...) -> Tensor:
        """The inverse of `rfft`: a real signal of length `n`, by default `2 * (frequencies - 1)`."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isinf(self) -> Tensor:
        """Whether each element is infinite, of either sign."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    def linspace(self, stop: TensorLike, num: IntLike = ..., endpoint: builtins.bool = ..., dtype: DTypeLike = ...) -> Tensor:
        """`num` evenly spaced values from `start` to `stop`. An integer type rounds them down."""
    def log(self) -> Tensor:
        """The natural logarithm."""
    def log10(self) -> Tensor:
        """The logarithm to base 10."""
    def log1p(self) -> Tensor:
        """`log(1 + input)`, which keeps its digits near 0."""
    def log2(self) -> Tensor:
        """The logarithm to base 2."""
    def log_softmax(self, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
        """The logarithm of `softmax`, without its underflow."""
    def logsumexp(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """`log(sum(exp(input)))`, without its overflow."""
    @property
    def mT(self) -> Tensor:
        """The last two dimensions swapped."""
    def masked_fill(self, mask: Tensor, value: TensorLike) -> Tensor:
        """`input`, with `value` where `mask` is true."""
    def matmul(self, other: Tensor) -> Tensor:
        """`input @ other`, with NumPy's rules for vectors and batches."""
    def max(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The greatest element, or NaN if there is one."""
    def maximum(self, rhs: TensorLike) -> Tensor:
        """The greater of each pair, or NaN if either is. Of two sizes, it is a size."""
    def maxpool(self, kernel_dims: Sequence[int], stride: Sequence[int] | None = ..., padding: Pairs | None = ...) -> Tensor:
        """The maximum of each window over the last dimensions. Padding never wins."""
    def mean(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The mean. That of integers truncates, as their `/` does."""
    def min(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The least element, or NaN if there is one."""
    def minimum(self, rhs: TensorLike) -> Tensor:
        """The lesser of each pair, or NaN if either is. Of two sizes, it is a size."""
    def nms(self, scores: Tensor, iou_threshold: TensorLike) -> Tensor:
        """Non-maximum suppression: the int32 indices of the boxes that are kept, best score first."""
    def nonzero(self) -> Tensor:
        """The indices of the elements that are not 0, in row-major order, as int32 `[count, rank]`."""
    def norm(self, ord: builtins.float | str | None = ..., dim: Dims = ..., keepdim: builtins.bool = ..., *, p: builtins.float | str | None = ..., axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The root of the sum of squares, or a norm of another order."""
    def numel(self) -> Any:
        """The number of elements: an int, or a `DimensionSize` if it is dynamic."""
    def one_hot(self, num_classes: IntLike = ..., dtype: DTypeLike = ...) -> Tensor:
        """Adds a last dimension that is 1 at each element's value, and 0 elsewhere."""
    def ones_like(self, dtype: DTypeLike | None = ...) -> Tensor:
        """Ones in the shape of `input`."""
    def outer(self, vec2: Tensor) -> Tensor:
        """The product of each element of one vector with each of another."""
    def pad(self, pad: Sequence[Sequence[IntLike]], mode: str = ..., value: TensorLike = ...) -> Tensor:
        """Adds `(low, high)` elements around each dimension: `value`, or with `"reflect"` a mirror."""
    @overload
    def permute(self, perm: Sequence[int] = ..., *, dims: Sequence[int] = ...) -> Tensor:
        """Reorders the dimensions."""
    @overload
    def permute(self, *perm: IntLike, dims: Sequence[int] = ...) -> Tensor:
        """Reorders the dimensions."""
    def pow(self, exponent: TensorLike) -> Tensor:
        """`input ** exponent`."""
    def prod(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The product."""
    def quantize(self, scale: Any, dtype: DTypeLike, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
        """`input / scale`, rounded half to even and saturated to int8, int4 or float8."""
    def relu(self) -> Tensor:
        """`maximum(input, 0)`."""
    def repeat(self, repeats: IntLike | Sequence[int], dim: int = ..., *, axis: int = ...) -> Tensor:
        """Repeats each element along `dim`, as `np.repeat` does."""
    @overload
    def reshape(self, shape: ShapeLike | Sequence[Size]) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    @overload
    def reshape(self, *shape: IntLike) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    def resize(self, output_shape: ShapeLike | None = ..., mode: str = ..., align_corners: builtins.bool = ..., *, scales: Sequence[builtins.float] | None = ...) -> Tensor:
        """Interpolates, as `torch.nn.functional.interpolate` does: "nearest", "linear" or "cubic"."""
    def rfft(self, n: IntLike | None = ..., dim: int = ..., norm: str | None = ..., *, axis: int = ...) -> Tensor:
        """The `n // 2 + 1` frequencies of a real signal along `dim`, as `np.fft.rfft` gives them."""
    def roll(self, shift: IntLike | ShapeLike, dim: int | Sequence[int] | None = ..., *, axis: int | Sequence[int] | None = ...) -> Tensor:
        """Moves elements along `dim`, and those that pass the end come back at the start."""
    def round(self) -> Tensor:
        """Rounds to the nearest whole number, and a half to the even one."""
    def rsqrt(self) -> Tensor:
        """One over the square root."""
    def scaled_dot_product_attention(self, key: Tensor, value: Tensor, attn_mask: Tensor | None = ..., is_causal: builtins.bool = ..., scale: builtins.float | None = ...) -> Tensor:
        """`softmax(query @ keyᵀ * scale + mask) @ value`, on `[..., heads, length, size]`."""
    def scatter(self, dim: int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: int = ...) -> Tensor:
        """`input`, with each element of `src` put at its `index` along `dim`, as in PyTorch."""
    def scatter_add(self, dim: int = ..., index: Tensor = ..., src: TensorLike = ..., *, axis: int = ...) -> Tensor:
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
    def softmax(self, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
        """Exponentials, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN."""
    def softplus(self) -> Tensor:
        """`log(1 + exp(input))`, without its overflow."""
    def sort(self, dim: int = ..., descending: builtins.bool = ..., *, axis: int = ...) -> Tensor:
        """The elements in order along `dim`. NaN is the greatest."""
    def split(self, num_split_or_sizes: int | ShapeLike, dim: int = ..., *, axis: int = ...) -> tuple[Tensor, ...]:
        """Cuts into a number of chunks, their size rounded up; or into chunks of the given sizes."""
    def sqrt(self) -> Tensor:
        """The square root."""
    def square(self) -> Tensor:
        """`input * input`."""
    def squeeze(self, dims: int | Sequence[int] = ..., *, axis: int | Sequence[int] = ..., dim: int | Sequence[int] = ...) -> Tensor:
        """Removes dimensions of size 1."""
    def std(self, dim: Dims = ..., keepdim: builtins.bool = ..., correction: int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The standard deviation: the root of `var`. NumPy's default is `correction=0`."""
    def stft(self, n_fft: IntLike, hop_length: IntLike | None = ..., win_length: IntLike | None = ..., window: Tensor | None = ..., center: builtins.bool = ..., pad_mode: str = ..., normalized: builtins.bool = ..., onesided: builtins.bool = ...) -> Tensor:
        """The transforms of frames of a real signal, with the parameters of `torch.stft`."""
    def sum(self, dim: Dims = ..., keepdim: builtins.bool = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The sum, in the input's type. Bools count as int32."""
    def take_along_axis(self, indices: Tensor, dim: int | None = ..., *, axis: int | None = ...) -> Tensor:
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
    def topk(self, k: IntLike, dim: int = ..., *, axis: int = ...) -> tuple[Tensor, Tensor]:
        """The `k` greatest elements along `dim`, in falling order, and their int32 indices."""
    def transpose(self, dim0: int, dim1: int) -> Tensor:
        """Swaps two dimensions."""
    def tril(self, diagonal: IntLike = ...) -> Tensor:
        """Zeroes what is above a diagonal of the last two dimensions."""
    def triu(self, diagonal: IntLike = ...) -> Tensor:
        """Zeroes what is below a diagonal of the last two dimensions."""
    def unique(self, return_inverse: builtins.bool = ..., return_counts: builtins.bool = ..., dim: int | None = ..., *, axis: int | None = ...) -> Tensor | tuple[Tensor, ...]:
        """The distinct elements, or the distinct slices along `dim`, sorted. Each NaN is distinct."""
    def unsqueeze(self, dim: int = ..., *, axis: int = ...) -> Tensor:
        """Inserts a dimension of size 1."""
    def update_slice(self, update: Tensor, start: Sequence[IntLike | Tensor]) -> Tensor:
        """`input`, with `update` written at `start`: an int, a size or a scalar Tensor for each dim."""
    def var(self, dim: Dims = ..., keepdim: builtins.bool = ..., correction: int = ..., *, axis: Dims = ..., keepdims: builtins.bool = ...) -> Tensor:
        """The variance: the sum of squared deviations, over the count less `correction`."""
    @overload
    def view(self, shape: ShapeLike | Sequence[Size]) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    @overload
    def view(self, *shape: IntLike) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
    def where(self, first: TensorLike, other: TensorLike) -> Tensor:
        """`mask.where(x, other)`, or as in PyTorch `x.where(mask, other)`: see the function `where`."""
    def zeros_like(self, dtype: DTypeLike | None = ...) -> Tensor:
        """Zeros in the shape of `input`."""
