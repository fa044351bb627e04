"""Ops that rearrange elements. A view and its copy are the same here."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true as is_known

from tinytrt.formats.torch.ops.registry import Example, frontend, op
from tinytrt.formats.torch.values import Value, cast
from tinytrt.frontend import indexing, shaping
from tinytrt.frontend.functions import shapes as fn
from tinytrt.frontend.rules import as_dim, as_dims
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType, int64
from tinytrt.ir.sizes import Size
from tinytrt.lowering import arranging, bits, shapes
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced, without
from tinytrt.ops.indexing import Gather
from tinytrt.ops.views import Reverse

op(
    "alias alias_copy clone contiguous detach detach_ detach_copy lift_fresh lift_fresh_copy "
    "resolve_conj resolve_neg conj conj_physical real positive"
)(lambda x: x)
op("view.default view_copy.default reshape _unsafe_view _reshape_copy")(shaping.reshape)
op("view_as reshape_as")(lambda x, like: shaping.reshape(x, like.shape))
op("_reshape_alias")(lambda x, shape, strides: shaping.reshape(x, shape))
op("flatten.using_ints")(shaping.flatten)
op("unsqueeze unsqueeze_copy")(shaping.unsqueeze)
op("permute permute_copy")(shaping.permute)
op("transpose.int transpose_copy.int swapaxes swapdims")(shaping.transpose)
op("t t_copy numpy_T")(lambda x: shapes.permuted(x, range(x.rank)[::-1]))
op("mT")(lambda x: shaping.transpose(x, -2, -1))
op("repeat tile")(arranging.tile)
op("flip")(lambda x, dims: Reverse(x, as_dims(dims, x)))
op("tril")(lambda x, diagonal: frontend(fn.tril, x, diagonal))
op("triu")(lambda x, diagonal: frontend(fn.triu, x, diagonal))
op("expand_as")(lambda x, like, *, needs: needs.stretch(x, like.shape))
op("copy")(lambda x, source, non_blocking, *, needs: needs.stretch(source, x.shape))
op("stack")(lambda xs, dim, *, out: frontend(fn.stack, [cast(x, out) for x in xs], dim))
op("prims::broadcast_in_dim")(lambda x, shape, dims: shapes.spread(x, dims, shape))


@op("view.dtype view_copy.dtype", lambda e: torch.bool not in (e.self.dtype, e.dtype))
def reinterpret(x: TensorOp, dtype: torch.dtype, *, out: DType) -> TensorOp:
    if out.bits > x.dtype.bits:
        x = shaping.reshape(x, (*x.shape[:-1], -1, out.bits // x.dtype.bits))
    result = bits.bitcast(x, out)
    return shaping.flatten(result, -2, -1) if result.rank > x.rank else result


@op("unflatten.int")
def unflatten(x: TensorOp, dim: int, shape: list[Size]) -> TensorOp:
    dim = as_dim(dim, x)
    rest = sizes.product(size for size in shape if size != -1)
    shape = [x.shape[dim] // rest if size == -1 else size for size in shape]
    return shaping.reshape(x, replaced(x.shape, dim, *shape))


@op("squeeze squeeze_copy")
def squeeze(x: TensorOp, dims: Value = None, *, needs: Needs, example: Example) -> TensorOp:
    """The rank cannot depend on a size, so each must be 1 or not as it was in the example."""
    gone = []
    for dim in as_dims(dims, x):
        if isinstance(traced := example.self.shape[dim], int) and traced == 1:
            gone.append(dim)
        else:
            distance = sizes.maximum(x.shape[dim] - 1, 1 - x.shape[dim])
            needs.at_most(1, distance, "would remove a dynamic dimension whose size is 1")
    return shaping.squeeze(x, gone)


@op("expand expand_copy broadcast_to")
def expand(x: TensorOp, shape: list[Size], *, implicit: bool = False) -> TensorOp:
    return frontend(fn.expand, x, shape)


@op("repeat_interleave.self_int")
def repeat_each(x: TensorOp, count: Size, dim: int | None, *, output_size: Value) -> TensorOp:
    x = shaping.flatten(x, 0, -1) if dim is None else x
    return shapes.repeat(x, count, as_dim(dim or 0, x))


@op("cat concat concatenate")
def concatenate(xs: list[TensorOp], dim: int, *, out: DType) -> TensorOp:
    kept = [cast(x, out) for x in xs if x.shape != (0,)]  # An empty vector joins any rank.
    return frontend(fn.concatenate, kept, dim) if kept else xs[0]


def _indexed(x: TensorOp, dim: int, key: Value) -> TensorOp:
    return indexing.index(x, [*[slice(None)] * as_dim(dim, x), key])


op("select.int select_copy.int")(_indexed)


@op("slice.Tensor slice_copy.Tensor")
def sliced(x: TensorOp, dim: int, start: Value, end: Value, step: Size) -> TensorOp:
    return _indexed(x, dim, slice(start, end, step))


@op("narrow.default narrow_copy")
def narrow(x: TensorOp, dim: int, start: Size, length: Size, *, needs: Needs) -> TensorOp:
    dim = as_dim(dim, x)
    start += x.shape[dim] * sizes.clamp(-start, 0, 1)
    start, length = needs.sizes([start, length])
    needs.at_most(start + length, x.shape[dim], "needs a range within its dimension")
    return a.narrow(x, dim, start if length != 0 else 0, length)


@op("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes split.sizes")
def split_into(x: TensorOp, lengths: list[Size], dim: int) -> list[TensorOp]:
    return frontend(fn.split, x, lengths, dim)


@op("split.Tensor split_copy.Tensor unsafe_split.Tensor")
def split(x: TensorOp, length: Size, dim: int, *, needs: Needs, example: Example) -> list[TensorOp]:
    before, whole = len(example.result) - 1, x.shape[as_dim(dim, x)]
    rule = f"must give {before + 1} pieces, as it did when traced"
    needs.at_most(whole, (before + 1) * length, rule)
    if before and whole != 0:
        needs.at_most(before * length + 1, whole, rule)
    return split_into(x, [length] * before + [whole - before * length], dim)


@op("chunk unsafe_chunk")
def chunk(x: TensorOp, count: int, dim: int, *, needs: Needs, example: Example) -> list[TensorOp]:
    length = sizes.ceil_div(x.shape[as_dim(dim, x)], count)
    return split(x, length, dim, needs=needs, example=example)


@op("unbind.int unbind_copy.int")
def unbind(x: TensorOp, dim: int, *, example: Example) -> list[TensorOp]:
    dim, count = as_dim(dim, x), len(example.result)
    pieces = split_into(x, [1] * count, dim) if count else []
    return [a.reshape(piece, without(piece.shape, [dim])) for piece in pieces]


@op("diagonal.default diagonal_copy")
def diagonal(x: TensorOp, offset: int, first: int, second: int) -> TensorOp:
    return arranging.diagonal(x, offset, as_dim(first, x), as_dim(second, x))


@op("roll", lambda e: len(e.shifts) == len(e.dims))
def roll(x: TensorOp, shifts: list[Size], dims: list[int]) -> TensorOp:
    for shift, dim in zip(shifts, dims, strict=True):
        x = arranging.roll(x, shift, as_dim(dim, x)) if x.rank else x
    return x


def strided_positions(shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> TensorOp:
    positions = a.broadcast(a.size(offset, int64), tuple(shape))
    for dim, stride in enumerate(strides):
        positions = a.add(positions, a.mul(a.iota(tuple(shape), dim, int64), a.size(stride, int64)))
    return positions


@op("unfold unfold_copy")
def unfold(x: TensorOp, dim: int, size: Size, step: Size, *, needs: Needs) -> TensorOp:
    if not x.rank:
        return a.broadcast(x, (size,))
    dim = as_dim(dim, x)
    needs.at_most(size, x.shape[dim], "needs a window that fits")
    positions = strided_positions(((x.shape[dim] - size) // step + 1, size), (step, 1), 0)
    return a.move_dim(Gather(x, positions, dim), dim + 1, x.rank)


def _memory_order(x: torch.Tensor) -> list[int] | None:
    """Its dimensions, outermost first, if its elements fill their memory with no gap or overlap."""
    order = list(range(x.ndim))
    if all(isinstance(n, int) for n in x.stride()):
        order.sort(key=x.stride, reverse=True)
    step = 1
    for dim in reversed(order):
        if not (is_known(x.shape[dim] == 1) or is_known(x.stride(dim) == step)):
            return None
        step *= x.shape[dim]
    return order


def within_dense(e: Example) -> bool:
    """Whether the view reads only the tensor's own elements, as far as static sizes tell."""
    start = 0 if e.storage_offset is None else e.self.storage_offset()
    if not isinstance(start, int) or _memory_order(e.self) is None:
        return False
    first = (0 if e.storage_offset is None else e.storage_offset) - start
    last = first + sum((size - 1) * stride for size, stride in zip(e.size, e.stride, strict=True))
    outside = is_known(first < 0) or is_known(last >= e.self.numel())
    return not outside or any(is_known(size == 0) for size in e.size)


@op("as_strided as_strided_copy", within_dense)
def as_strided(
    x: TensorOp,
    shape: list[Size],
    strides: list[Size],
    offset: Value,
    *,
    needs: Needs,
    example: Example,
) -> TensorOp:
    memory = shaping.flatten(shapes.permuted(x, _memory_order(example.self) or ()), 0, -1)
    first = 0 if offset is None else offset - example.self.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    reads = sizes.minimum(sizes.product(needs.sizes(shape)), 1)
    needs.at_most(0, reads * first, "needs a view within its input")
    needs.at_most(reads * (last + 1), x.type.size, "needs a view within its input")
    return Gather(memory, strided_positions(shape, strides, first), 0)


def _edges(x: TensorOp, padding: list[Size]) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
    """PyTorch lists the last dimension first."""
    rest = (0,) * (x.rank - len(padding) // 2)
    return (*rest, *padding[-2::-2]), (*rest, *padding[::-2])


@op("constant_pad_nd")
def pad_constant(x: TensorOp, padding: list[Size], value: Value) -> TensorOp:
    return shapes.pad(x, cast(value, x.dtype), *_edges(x, padding))


_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@op("pad", lambda e: e.mode != "circular" or all(isinstance(n, int) and n >= 0 for n in e.pad))
def pad(x: TensorOp, padding: list[Size], mode: str, value: Value, *, needs: Needs) -> TensorOp:
    if mode == "constant":
        return pad_constant(x, padding, 0 if value is None else value)
    for dim, edges in enumerate(zip(*_edges(x, padding), strict=True)):
        low, high = (sizes.maximum(n, 0) for n in edges)
        if low != 0 or high != 0:
            x = shapes.extend(needs, x, dim, low, high, _MODES[mode])
    return pad_constant(x, [sizes.minimum(n, 0) for n in padding], 0)


op("reflection_pad1d reflection_pad2d reflection_pad3d")(
    lambda x, padding, *, needs: pad(x, padding, "reflect", None, needs=needs)
)
op("replication_pad1d replication_pad2d replication_pad3d")(
    lambda x, padding, *, needs: pad(x, padding, "replicate", None, needs=needs)
)
