"""Breaks composites, wide concatenations, long reductions, scatters and top-k into simpler ops."""

from __future__ import annotations

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import Shape
from tinytrt.kernel import arithmetic
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Composite, Pointwise, TensorOp, replaced
from tinytrt.ops.contractions import Dot
from tinytrt.ops.indexing import Gather, Scatter
from tinytrt.ops.reductions import Reduce, ReduceWindow, Windows
from tinytrt.ops.sorting import ArgSort, SortWords
from tinytrt.ops.views import Broadcast, Concatenate, Pad, Reshape, Stored, Transpose
from tinytrt.passes.target import Target

WIDEST_CONCATENATION = 8
LONG_ROW = 1 << 16
FEW_ROWS = 64
_SHORTEST_CHUNK, _CHUNK = 1 << 8, 1 << 12
_DEEPEST_PRODUCT = 1 << 18
_LARGE = 1 << 19  # elements, which are worth sharing among all of a GPU's multiprocessors
_LARGE_SORT = 1 << 18  # words
_COLUMNS_IN_A_BLOCK = 8
_NARROWEST_BLOCK = 32  # threads
_LONG_SCATTER = 1024  # updates, which would take longer one by one than it takes to sort them
SORT_TILES = (1024, 2048, 4096)  # the words that a block may take


def decompose(module: Module, target: Target) -> None:
    # On a GPU, the results of reductions in chunks, and what is computed from those alone.
    statistics: set[Op] = set()

    def smaller(op: Op) -> Op | None:
        if target.multiprocessors and _is_statistic(op, statistics):
            statistics.add(op)
        match op:
            case Broadcast() if op.x in statistics and sizes.typical(op.type.size) >= _LARGE:
                # If its readers computed the statistic, they would have as few rows as it has.
                return Broadcast(Stored(op.x), op.dims, op.to)
            case SortWords():
                return _best_of_tiles(op, target)
            case Scatter() if not op.grouped:
                return _in_order_of_indices(op, target)
            case ReduceWindow():
                return _as_reduction(op, target)
            case Composite():
                return op.decompose()
            case Concatenate() if len(op.pieces) > WIDEST_CONCATENATION:
                return _concatenate_in_groups(op)
            case Reduce():
                return _split_long_reduction(op, target)
            case Dot() if type(op) is Dot:
                return _split_deep_product(op)
        return None

    rewrite(module.main.body, smaller)


def _is_statistic(op: Op, known: set[Op]) -> bool:
    if isinstance(op, Reduce):
        return isinstance(op.x, Reduce) and sizes.typical(op.type.size) < _CHUNK
    return isinstance(op, Pointwise | Reshape) and any(x in known for x in op.operands)


def is_long_sort(rows: Size, length: Size, target: Target) -> bool:
    """Whether a row is too long for one block of a GPU, or a block for each leaves it idle."""
    count, typical = sizes.typical(rows), sizes.typical(length)
    large = typical > min(SORT_TILES) and count * typical >= _LARGE_SORT
    few = count < target.multiprocessors
    return bool(target.multiprocessors) and (typical > max(SORT_TILES) or (large and few))


def sort_tile(rows: Size, length: Size, target: Target, least: int = 0) -> int:
    """The longest tile, of at least `least` words, that gives each multiprocessor a block."""
    count, typical = sizes.typical(rows), sizes.typical(length)
    tiles = [each for each in SORT_TILES if each >= least]
    filling = (each for each in tiles if count * -(-typical // each) >= target.multiprocessors)
    return max(filling, default=min(tiles))


def _best_of_tiles(op: SortWords, target: Target) -> TensorOp | None:
    """The greatest few words of a long row are among the greatest few of each of its tiles."""
    *rows, length = op.shape
    kept, last = sizes.upper(op.count), op.rank - 1
    if not 0 < kept <= min(SORT_TILES) or not is_long_sort(sizes.product(rows), length, target):
        return None
    # In a small sort, the longest tiles leave the fewest words, and so save launches.
    least = 2 * kept if sizes.typical(op.type.size) >= _LARGE_SORT else max(SORT_TILES)
    tile = sort_tile(sizes.product(rows), length, target, least)
    if tile >= sizes.typical(length):
        return None
    tiles = SortWords(_chunked(op.x, last, tile, 0), kept)
    best = a.narrow(tiles, op.rank, tile - kept, kept)
    words = SortWords(a.reshape(best, (*rows, best.shape[last] * kept)), op.count)
    greatest = a.narrow(words, last, words.shape[last] - op.count, op.count)
    none = (0,) * op.rank
    return Pad(greatest, a.literal(0, op.dtype), replaced(none, last, length - op.count), none)


def _in_order_of_indices(op: Scatter, target: Target) -> TensorOp | None:
    """A scatter has a thread for each row. Sorted by index, it can have one for each update."""
    shape, dim, last = op.indices.shape, op.dim, op.rank - 1
    length, count = sizes.typical(shape[dim]), sizes.typical(op.indices.type.size)
    is_idle = count < length * _NARROWEST_BLOCK * target.multiprocessors
    is_long = length >= _LONG_SCATTER or count >= _LARGE // 4
    if not is_idle or not is_long or sizes.upper(shape[dim]) >= 2**31:
        return None
    indices = op.indices
    if isinstance(indices, Broadcast):  # Rows that have the same indices share one sort.
        own = dict(zip(indices.dims, indices.x.shape, strict=True)) | {dim: shape[dim]}
        indices = Broadcast(indices.x, indices.dims, tuple(own.get(d, 1) for d in range(op.rank)))
    keys = a.clip(a.convert(indices, dtypes.int64), 0, a.size(op.shape[dim] - 1, dtypes.int64))
    keys = a.convert(keys, dtypes.uint32) if sizes.upper(op.shape[dim]) < 2**32 else keys
    order = a.move_dim(ArgSort(a.move_dim(keys, dim, last), shape[dim], False), last, dim)
    ordered = a.broadcast(Stored(Gather(keys, order, dim, True)), shape)
    updates = Gather(op.updates, a.broadcast(order, shape), dim, True)
    return Scatter(op.x, ordered, updates, dim, op.applies, grouped=True)


def _as_reduction(op: ReduceWindow, target: Target) -> TensorOp | None:
    """A few large windows become a plain reduction, which can then be split."""
    count, lead = sizes.typical(op.type.size), op.rank - len(op.windows)
    inside = sizes.typical(sizes.product(window.size for window in op.windows))
    if not _filling_chunk(count, inside, target.multiprocessors):
        return None
    flat = a.reshape(op.x, (sizes.product(op.shape[:lead]), *op.x.shape[lead:]))
    low, high = (0, *(w.low for w in op.windows)), (0, *(w.high for w in op.windows))
    padded = Pad(flat, a.literal(arithmetic.identity(op.applies, op.dtype), op.dtype), low, high)
    windows = Windows(padded, tuple(w._replace(low=0, high=0) for w in op.windows))
    return a.reshape(Reduce(windows, op.applies, tuple(range(flat.rank, windows.rank))), op.shape)


def _concatenate_in_groups(op: Concatenate) -> TensorOp:
    """Each element of a concatenation tests every piece, so a wide one becomes a tree."""
    starts = range(0, len(op.pieces), WIDEST_CONCATENATION)
    groups = (op.pieces[start : start + WIDEST_CONCATENATION] for start in starts)
    return Concatenate(tuple(Concatenate(group, op.dim) for group in groups), op.dim)


def _split_long_reduction(op: Reduce, target: Target) -> TensorOp | None:
    """A few long rows or columns would leave most cores idle, so their chunks are reduced first."""
    length, count = sizes.product(op.x.shape[dim] for dim in op.dims), sizes.typical(op.type.size)
    down_columns = op.dims and op.dims[-1] < op.x.rank - 1
    typical = sizes.typical(length)
    if down_columns:
        filling = _filling_chunk(count, typical, _COLUMNS_IN_A_BLOCK * target.multiprocessors)
        if chunks := [each for each in (target.column_chunk(count, typical), filling) if each]:
            return _in_chunks(op, length, min(chunks), op.dims[-1] + 1 - len(op.dims))
    if filling := _filling_chunk(count, typical, target.multiprocessors):
        return _in_chunks(op, length, filling, op.rank)
    if typical <= LONG_ROW or count >= FEW_ROWS:
        return None
    by_rows = None if target.multiprocessors else _by_rows(op)
    return by_rows or _in_chunks(op, length, _CHUNK, op.rank)


def _by_rows(op: Reduce) -> TensorOp | None:
    """Takes the last dimensions as the chunks, if they will do. That leaves the layout open."""
    for count in range(1, len(op.dims)):
        inner, outer = op.dims[-count:], op.dims[:-count]
        length, rows = (sizes.product(op.x.shape[dim] for dim in each) for each in (inner, outer))
        if _SHORTEST_CHUNK <= sizes.typical(length) <= LONG_ROW and sizes.typical(rows) >= 16:
            partial = Reduce(a.widen(op.x), op.applies, inner)
            return a.convert(Reduce(partial, op.applies, outer), op.dtype)
    return None


def _filling_chunk(count: int, length: int, wanted: int) -> int | None:
    """For a large reduction with fewer results than `wanted`, a chunk that gives twice as many."""
    if count >= wanted or count * length < _LARGE:
        return None
    return min(1 << (count * length // (2 * wanted)).bit_length() - 1, _CHUNK)


def _in_chunks(op: Reduce, length: Size, chunk: int, at: int) -> TensorOp:
    """The partial results have a dimension of chunks, at `at` among those that are kept."""
    kept = [dim for dim in range(op.x.rank) if dim not in op.dims]
    ordered = Transpose(a.widen(op.x), (*kept[:at], *op.dims, *kept[at:]))
    rows = a.reshape(ordered, (*op.shape[:at], length, *op.shape[at:]))
    chunks = _chunked(rows, at, chunk, arithmetic.identity(op.applies, rows.dtype))
    partial = Reduce(chunks, op.applies, (at + 1,))
    return a.convert(Reduce(partial, op.applies, (at,)), op.dtype)


def _split_deep_product(op: Dot) -> TensorOp | None:
    """A matmul sums in float32 alone, so a very deep one becomes a sum of shallower products."""
    batch, rows, columns, depths = op.loops()
    depth = sizes.product(depths)
    if op.dtype.computed is not dtypes.float32 or sizes.upper(depth) <= _DEEPEST_PRODUCT:
        return None

    def operand(side: int, free: Shape) -> TensorOp:
        """As [batch..., chunks, free..., chunk]."""
        ordered = Transpose(op.operands[side], tuple(op.order(side)))
        flat = a.reshape(ordered, (*batch, *free, depth))
        chunks = _chunked(flat, flat.rank - 1, _CHUNK, 0)
        # A dynamic depth may turn out short, and its one chunk then needs no padding.
        trimmed = a.narrow(chunks, flat.rank, 0, sizes.minimum(depth, _CHUNK))
        return a.move_dim(trimmed, flat.rank - 1, len(batch))

    x, y, leading = operand(0, rows), operand(1, columns), tuple(range(len(batch) + 1))
    partial = Dot(x, y, (leading, leading), ((x.rank - 1,), (y.rank - 1,)), dtypes.float32)
    return a.convert(Reduce(partial, "add", (len(batch),)), op.dtype)


def _chunked(x: TensorOp, dim: int, chunk: int, filler: float) -> TensorOp:
    """Splits a dimension into chunks of this length, and pads the last one."""
    count, none = sizes.ceil_div(x.shape[dim], chunk), (0,) * x.rank
    padding = replaced(none, dim, count * chunk - x.shape[dim])
    padded = Pad(x, a.literal(filler, x.dtype), none, padding)
    return a.reshape(padded, replaced(x.shape, dim, count, chunk))
