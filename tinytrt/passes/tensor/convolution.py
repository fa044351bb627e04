"""Writes a convolution as matrix products, on an image whose channels are last."""

from __future__ import annotations

import functools
import itertools
import math

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import float32, int32
from tinytrt.lowering import shapes
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced, static
from tinytrt.ops.contractions import Convolution, Dot, PixelConvolution, is_in_memory
from tinytrt.ops.creation import Constant
from tinytrt.ops.reductions import Reduce, Window, Windows
from tinytrt.ops.views import (
    Assume,
    Broadcast,
    Concatenate,
    Pad,
    Reverse,
    Slice,
    Stored,
    Transpose,
)
from tinytrt.passes.target import Target
from tinytrt.passes.tensor.fold import folded
from tinytrt.passes.tensor.winograd import suits_winograd, winograd

_LANES = 16
_FEWEST_OUTPUTS = 8  # Fewer output channels would not fill a vector.
_SHORTEST_RUN = 12  # contiguous elements of a patch
_LONG_TAP, _DILATED_TAP = 96, 32  # channels, that repay a call of the microkernel for each tap
_LARGE = 1 << 22  # multiply-adds, which on a GPU repay the launches that copy the operands
_COPIED_BYTES = 16  # what a GPU's thread copies at once
_LONG_WINDOW, _LONG_ROW = 7, 24  # pixels
_MOST_PADDING = 3  # times the channels
_MOST_OVERLAPS = 32  # products that one element of a result adds up


def with_channels_last(
    op: Convolution, image: TensorOp, is_moved: bool, is_final: bool, target: Target
) -> TensorOp | None:
    """The result with its channels last, or None if the convolution is better left as it is.

    `is_moved` says that the image is in memory with its channels last already, and `is_final`
    that no other convolution follows.
    """
    has_type = op.dtype.is_float or (op.dtype is int32 and not target.multiprocessors)
    if not (has_type and op.windows and op.kernel.type.is_static):
        return None
    if 0 in (*op.kernel.shape, *op.shape, *op.image.shape):
        return None
    if _suits_overlap_add(op, is_moved):
        return _overlap_add(op, image, is_moved or bool(target.multiprocessors))
    if not target.multiprocessors and (count := _groups_in_a_vector(op)) > 1:
        op = _with_joined_groups(op, count)
    kernel = a.move_dim(op.kernel, 1, op.rank - 1)  # outputs, taps, channels
    if target.multiprocessors and _suits_gpu(op) and (is_moved or not _is_plain(op)):
        return _implicit_product(op, image, kernel, is_moved)
    if not target.multiprocessors and (count := _pixels_in_a_vector(op)) > 1:
        return _side_by_side(op, image, count)
    is_worth_moving = _is_worth_moving(op, is_final, bool(target.multiprocessors))
    if not _can_move(op) or not (is_moved or is_worth_moving):
        return None
    if _is_depthwise(op):
        return _depthwise(op, image, kernel)
    if suits_winograd(op):
        return winograd(op, image, kernel)
    return _product_of_patches(op, image, kernel, skips=not target.multiprocessors)


def with_stored_operands(op: Convolution, is_moved: bool, target: Target) -> TensorOp | None:
    """For a convolution that keeps its layout. None if its operands are better left as they are."""
    if not target.multiprocessors and _suits_planes(op):
        return _plane_by_plane(op)
    if is_moved:  # One copy costs less than a gather for each tap.
        return op.rebuilt([Stored(op.image), op.kernel])
    for_library = target.multiprocessors and _is_large(op) and not _is_plain(op)
    if for_library and op.dtype.is_float and not all(map(is_in_memory, op.operands)):
        return op.rebuilt([x if is_in_memory(x) else Stored(x) for x in op.operands])
    return None


def _is_plain(op: Convolution) -> bool:
    """Whether it is a plain product in either layout, as a 1x1 convolution is."""
    return all(window == Window(1) for window in op.windows)


def _suits_gpu(op: Convolution) -> bool:
    is_wide = sizes.typical(op.kernel.shape[0]) >= _FEWEST_OUTPUTS * op.groups
    return is_wide and (isinstance(op.kernel, Constant) or _is_large(op))


def _is_large(op: Convolution) -> bool:
    return sizes.typical(op.type.size * sizes.product(op.kernel.shape[1:])) >= _LARGE


def _implicit_product(
    op: Convolution, image: TensorOp, kernel: TensorOp, is_moved: bool
) -> TensorOp:
    """A GPU pads the image as it loads each tile, 16 bytes of one pixel at a time.

    So if the image must be copied anyway, it gets channels of zeros, up to a multiple of that.
    """
    last, channels = op.rank - 1, sizes.upper(kernel.shape[-1])
    spare = -channels % (_COPIED_BYTES // op.dtype.numpy.itemsize)
    if not is_moved and op.groups == 1 and channels < channels + spare <= _MOST_PADDING * channels:
        none, zero = (0,) * op.rank, a.literal(0, op.dtype)
        image, kernel = (Pad(x, zero, none, replaced(none, last, spare)) for x in (image, kernel))
    kernel = folded(kernel) if isinstance(op.kernel, Constant) else Stored(kernel)
    image, kernel = (a.move_dim(x, last, 1) for x in (Stored(image), kernel))
    product = PixelConvolution(image, kernel, op.windows, op.spacing, op.groups, channels_last=True)
    return a.move_dim(product, 1, last)


def _only_slides(op: Convolution) -> bool:
    """Whether it neither spaces out its image nor crops it."""
    crops = any(sizes.lower(end) < 0 for w in op.windows for end in (w.low, w.high))
    return set(op.spacing) == {1} and not crops


def _has_plain_patches(op: Convolution) -> bool:
    return isinstance(op.kernel, Constant) and _only_slides(op)


def _is_depthwise(op: Convolution) -> bool:
    """Whether each input channel has a few filters of its own."""
    outputs, channels = static(op.kernel.shape[:2])
    return op.groups > 1 and channels == 1 and outputs < _FEWEST_OUTPUTS * op.groups


def _can_move(op: Convolution) -> bool:
    if not _has_plain_patches(op):
        return False
    (outputs,) = static(op.kernel.shape[:1])
    if _is_depthwise(op):
        return outputs >= _FEWEST_OUTPUTS
    return outputs >= _FEWEST_OUTPUTS * op.groups and (op.groups == 1 or _run(op) >= _SHORTEST_RUN)


def _run(op: Convolution) -> int:
    """How many elements of a patch are contiguous."""
    along = op.windows[-1]
    return sizes.typical(op.kernel.shape[1] * (along.size if along.dilation == 1 else 1))


def _is_worth_moving(op: Convolution, is_final: bool, on_gpu: bool) -> bool:
    """With few channels, as an RGB image has, the product is as fast with them second.

    That holds if its rows have a known length, and it is a gain if nothing wants the result moved.
    """
    if _is_plain(op):  # A few pixels, as in squeeze and excitation, would leave most lanes idle.
        pixels = sizes.typical(sizes.product(op.shape[2:]))
        return not on_gpu and (pixels <= 2 * _LANES or not is_final)
    if (is_final or op.groups < _LANES) and not on_gpu and _suits_planes(op):
        # Along a row each tap is a load of its own, where pixels with channels last share theirs.
        shares = op.windows[-1].size == _LONG_WINDOW and op.groups >= 2 * _LANES
        return sizes.typical(op.shape[-1]) < _LONG_ROW or _has_long_window(op) or shares
    may_stay = is_final and all(isinstance(length, int) for length in op.shape[3:])
    return op.groups > 1 or _run(op) >= _SHORTEST_RUN or not (may_stay or on_gpu)


def _groups_in_a_vector(op: Convolution) -> int:
    """For groups that are too narrow for a product, the fewest that are wide enough together."""
    outputs, channels = static(op.kernel.shape[:2])
    each = outputs // op.groups
    if each >= _FEWEST_OUTPUTS or channels == 1 or not _has_plain_patches(op) or not _is_large(op):
        return 1
    least = max(-(-_FEWEST_OUTPUTS // each), -(-_SHORTEST_RUN // _run(op)))
    counts = (n for n in range(least, _LANES // each + 1) if op.groups % n == 0)
    return next(counts, 1) if op.dtype.is_float else 1


def _with_joined_groups(op: Convolution, count: int) -> Convolution:
    """Each `count` groups become one, whose weights are block-diagonal."""
    outputs, channels, *taps = static(op.kernel.shape)
    shape = (op.groups // count, count, outputs // op.groups, count, channels * math.prod(taps))
    blocks = Broadcast(a.reshape(op.kernel, (*shape[:3], shape[4])), (0, 1, 2, 4), shape)
    on_diagonal = a.compare(a.iota(shape, 1, int32), "EQ", a.iota(shape, 3, int32))
    kernel = a.reshape(a.select(on_diagonal, blocks, 0), (outputs, count * channels, *taps))
    return Convolution(op.image, folded(kernel), op.windows, op.spacing, op.groups // count)


def _pixels_in_a_vector(op: Convolution) -> int:
    """For few outputs and a wide window, how many neighbouring pixels should share a vector."""
    along, outputs = op.windows[-1], sizes.upper(op.shape[1])
    if not (_has_plain_patches(op) and op.groups == along.dilation == 1 and _is_large(op)):
        return 1
    count, size = _LANES // outputs, sizes.upper(along.size)
    is_dense = 2 * (size + (count - 1) * along.stride) <= max(count, 3) * size
    return count if is_dense and op.dtype.is_float else 1


def _side_by_side(op: Convolution, image: TensorOp, count: int) -> TensorOp:
    """A wider window with a longer stride, whose outputs are those of `count` pixels."""
    *across, along = op.windows
    last, none, zero = op.rank - 1, (0,) * op.rank, a.literal(0, op.dtype)
    reach = (count - 1) * along.stride
    moved = (
        Pad(op.kernel, zero, replaced(none, last, shift), replaced(none, last, reach - shift))
        for shift in range(0, reach + 1, along.stride)
    )
    kernel = Concatenate(tuple(moved), 0)
    window = Window(along.size + reach, count * along.stride, along.low, along.high + reach)
    wide = Convolution(op.image, kernel, (*across, window), op.spacing, 1)
    products = _product_of_patches(wide, image, a.move_dim(kernel, 1, last), skips=False)
    *lead, blocks, _ = products.shape
    pixels = a.reshape(products, (*lead, blocks * count, op.shape[1]))
    return a.narrow(pixels, last - 1, 0, op.shape[-1])


def _has_long_taps(op: Convolution) -> bool:
    (channels,) = static(op.kernel.shape[1:2])
    along = op.windows[-1]
    skips_much = 2 * sizes.typical(along.low + along.high) > sizes.typical(op.image.shape[-1])
    least = _DILATED_TAP if along.dilation > 1 or skips_much else _LONG_TAP
    divides = any(channels % run == 0 for run in range(least, 2 * _LONG_TAP + 1))
    return op.dtype is float32 and divides


def _patches(op: Convolution, image: TensorOp, skips: bool) -> TensorOp:
    """The image is stored, so that its patches can be read in place.

    It is stored padded, unless each tap is a long run anyway. A CPU then skips the padding.
    """
    if skips and _has_long_taps(op):
        return Windows(Stored(image), op.windows)
    low, high = ((0, *(getattr(w, end) for w in op.windows), 0) for end in ("low", "high"))
    if any(low + high):
        image = Pad(image, a.literal(0, op.dtype), low, high)
    return Windows(Stored(image), tuple(w._replace(low=0, high=0) for w in op.windows))


def _product_of_patches(
    op: Convolution, image: TensorOp, kernel: TensorOp, skips: bool
) -> TensorOp:
    last, depth = op.rank - 1, kernel.type.size // op.shape[1]
    pixels = (op.shape[0], *op.shape[2:])
    if op.groups == 1:
        rows = a.reshape(_patches(op, image, skips), (*pixels, depth))
        matrix = folded(a.reshape(kernel, (op.shape[1], depth)))
        return Dot(rows, matrix, ((), ()), ((last,), (1,)), op.dtype)
    # Each group is stored as an image of its own, in which a patch's rows are contiguous.
    groups = a.move_dim(a.reshape(image, (*image.shape[:-1], op.groups, kernel.shape[-1])), last, 0)
    images = a.reshape(groups, (op.groups * image.shape[0], *groups.shape[2:]))
    rows = a.reshape(_patches(op, images, skips), (op.groups, *pixels, depth))
    matrices = folded(a.reshape(kernel, (op.groups, op.shape[1] // op.groups, depth)))
    products = Dot(rows, matrices, ((0,), (0,)), ((op.rank,), (2,)), op.dtype)
    return a.reshape(a.move_dim(products, 0, last), (*pixels, op.shape[1]))


def _has_long_window(op: Convolution) -> bool:
    return sizes.upper(op.windows[-1].size) > _LONG_WINDOW


def _suits_planes(op: Convolution) -> bool:
    if not (op.dtype.is_float and op.kernel.type.is_static and op.windows and _only_slides(op)):
        return False
    return op.kernel.shape[:2] == (op.groups, 1) and 0 not in (*op.shape, *op.image.shape)


def _plane_by_plane(op: Convolution) -> TensorOp:
    """A depthwise convolution that keeps its channels second. The lanes run along a row."""
    planes = a.reshape(op.image, (op.shape[0] * op.groups, *op.image.shape[2:], 1))
    taps = op.kernel.shape[2:]
    patches = a.reshape(a.widen(_patches(op, planes, False)), (*op.shape, *taps))
    inside = tuple(range(op.rank, patches.rank))
    filters = a.reshape(a.widen(op.kernel), (op.groups, *taps))
    terms = a.mul(patches, Broadcast(filters, (1, *inside), patches.shape))
    return a.convert(Reduce(terms, "add", inside), op.dtype)


def _depthwise(op: Convolution, image: TensorOp, kernel: TensorOp) -> TensorOp:
    if op.shape[1] != op.groups:
        image = shapes.repeat(image, op.shape[1] // op.groups, op.rank - 1)
    # A long window would test each tap of each pixel, which costs more than a padded copy.
    is_long = _has_long_window(op)
    patches = a.widen(_patches(op, image, False) if is_long else Windows(Stored(image), op.windows))
    taps = folded(a.move_dim(a.reshape(kernel, kernel.shape[:-1]), 0, op.rank - 2))
    inside = tuple(range(op.rank - 1, patches.rank - 1))
    return a.convert(Reduce(a.mul(patches, a.widen(taps)), "add", inside), op.dtype)


def _overlaps(op: Convolution) -> list[int]:
    """Along each dimension, how many pixels of the image reach one pixel of the result."""
    return [-(-k // s) for k, s in zip(static(op.kernel.shape[2:]), op.spacing, strict=True)]


def _suits_overlap_add(op: Convolution, is_moved: bool) -> bool:
    """The patches of a transposed convolution are mostly zeros. One with few outputs would leave
    most lanes idle, and gets a column for each of its taps this way."""
    if any((w.stride, w.dilation) != (1, 1) for w in op.windows):
        return False
    outputs, channels = static(op.kernel.shape[:2])
    # With the channels second, a vector that spans two rows of pixels has to be gathered.
    gathers = op.rank > 3 and not _is_plain(op) and op.shape[-1] % _LANES != 0
    narrow = (is_moved or gathers) and outputs < _FEWEST_OUTPUTS and channels >= _FEWEST_OUTPUTS
    return (narrow or set(op.spacing) != {1}) and math.prod(_overlaps(op)) <= _MOST_OVERLAPS


def _overlap_add(op: Convolution, image: TensorOp, must_move: bool) -> TensorOp:
    """Multiplies each pixel by the whole kernel, and adds the products where they overlap."""
    products = _times_each_tap(op, image, must_move)
    overlaps, count = _overlaps(op), len(op.windows)
    batch, *lengths, _ = image.shape
    taps, outputs = static(op.kernel.shape[2:]), op.shape[1]
    zero, none = a.literal(0, products.dtype), (0,) * count
    terms: list[TensorOp] = []
    for shifts in itertools.product(*map(range, overlaps)):
        # These taps land in the block of `spacing` pixels that is `shifts` blocks further on.
        first = [shift * s for shift, s in zip(shifts, op.spacing, strict=True)]
        kept = [min(s, k - start) for s, k, start in zip(op.spacing, taps, first, strict=True)]
        shape = (batch, *lengths, *kept, outputs)
        part = Slice(products, (0, *none, *first, 0), (1,) * products.rank, shape)
        after = (n - 1 - shift for n, shift in zip(overlaps, shifts, strict=True))
        spare = (s - n for s, n in zip(op.spacing, kept, strict=True))
        terms.append(Pad(part, zero, (0, *shifts, *none, 0), (0, *after, *spare, 0)))
    blocks = functools.reduce(a.add, terms)
    paired = (dim for block in range(1, count + 1) for dim in (block, block + count))
    ordered = Transpose(blocks, (0, *paired, blocks.rank - 1))
    whole = [n * s for n, s in zip(blocks.shape[1:], op.spacing, strict=False)]

    # A window of one pixel pads the result or, where its padding is negative, crops it.
    lows = [w.low - (w.size - 1) for w in op.windows]
    ends = zip(lows, op.shape[2:], whole, strict=True)
    edges = tuple(Window(1, 1, low, wanted - length - low) for low, wanted, length in ends)
    cropped = Windows(a.reshape(ordered, (batch, *whole, outputs)), edges)
    result = a.reshape(cropped, (*cropped.shape[: count + 1], outputs))
    return a.convert(Assume(result, (batch, *op.shape[2:], outputs)), op.dtype)


def _times_each_tap(op: Convolution, image: TensorOp, must_move: bool) -> TensorOp:
    """As [batch, lengths..., taps..., outputs], with the taps in reverse."""
    outputs, channels, *taps = static(op.kernel.shape)
    pixels, last = image.shape[:-1], op.rank - 1
    each = outputs // op.groups
    mirrored = Reverse(op.kernel, tuple(range(2, op.rank)))
    grouped = a.reshape(mirrored, (op.groups, each, channels, math.prod(taps)))
    prepared = folded if isinstance(op.kernel, Constant) else Stored
    if channels == 1:
        factors = prepared(Transpose(grouped, (3, 0, 2, 1)))
        inputs = a.reshape(Stored(image), (*pixels, 1, op.groups, 1, 1))
        return a.reshape(a.mul(a.widen(inputs), a.widen(factors)), (*pixels, *taps, outputs))
    columns = math.prod(taps) * each
    matrices = prepared(a.reshape(Transpose(grouped, (0, 2, 3, 1)), (op.groups, channels, columns)))
    products: TensorOp
    if must_move or columns > _FEWEST_OUTPUTS:
        rows = a.reshape(Stored(image), (*pixels, op.groups, channels))
        products = Dot(rows, matrices, ((last,), (0,)), ((last + 1,), (1,)), op.dtype.computed)
    else:  # Pixels fill the lanes better than these few columns, and need no transposing.
        planes = a.reshape(op.image, (pixels[0], op.groups, channels, *pixels[1:]))
        by_column = Dot(matrices, planes, ((0,), (1,)), ((1,), (2,)), op.dtype.computed)
        products = a.move_dim(Stored(by_column), 1, op.rank)
    split = a.reshape(products, (op.groups, *pixels, *taps, each))
    return a.reshape(a.move_dim(split, 0, split.rank - 2), (*pixels, *taps, outputs))
