"""Reshaping and the matrix product, on ops."""

from __future__ import annotations

from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.rules import as_dim, as_dims
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError
from tinytrt.lowering.checks import Needs, check_dtype, check_rank, operand_notes, respelled
from tinytrt.ops.base import TensorOp, replaced, without
from tinytrt.ops.contractions import Dot
from tinytrt.ops.views import Reshape, Transpose


def reshape(x: TensorOp, shape: Any) -> TensorOp:
    wanted, needs = rules.as_shape(shape), Needs("reshape", x)
    if wanted.count(-1) > 1:
        raise needs.fail("can work out only one size of -1")
    if -1 in wanted:
        dim = wanted.index(-1)
        known = sizes.product(needs.sizes(without(wanted, [dim])))
        if known == 0:
            raise needs.fail("cannot work out a size of -1 beside a size of 0")
        wanted = replaced(wanted, dim, x.type.size // known)
    wanted = needs.sizes(wanted)
    needs.equal(x.type.size, sizes.product(wanted), "must keep the number of elements")
    return needs.on(Reshape(x, wanted))


def permute(x: TensorOp, perm: Any) -> TensorOp:
    dims = tuple(as_dim(dim, x) for dim in rules.one_or_more(perm))
    if sorted(dims) != list(range(x.rank)):
        message = f"permute needs each dimension exactly once, but got {perm!r}."
        raise ArgumentError(message, notes=operand_notes([x]))
    return Transpose(x, dims)


def transpose(x: TensorOp, dim0: Any, dim1: Any) -> TensorOp:
    first, second = as_dim(dim0, x), as_dim(dim1, x)
    return Transpose(x, tuple({first: second, second: first}.get(d, d) for d in range(x.rank)))


def flat_if_none(x: TensorOp, dim: Any) -> tuple[TensorOp, int]:
    """An input and a dimension of it. As in NumPy, None means the only one of the flat input."""
    return (Reshape(x, (x.type.size,)), 0) if dim is None else (x, as_dim(dim, x))


def flatten(x: TensorOp, start_dim: Any, end_dim: Any) -> TensorOp:
    start, end = as_dim(start_dim, x), as_dim(end_dim, x) + 1
    if start >= end:
        raise ArgumentError(f"flatten needs start_dim <= end_dim, but got {start} and {end - 1}.")
    return Reshape(x, (*x.shape[:start], sizes.product(x.shape[start:end]), *x.shape[end:]))


def squeeze(x: TensorOp, dims: Any) -> TensorOp:
    needs = Needs("squeeze", x)
    gone = [d for d, size in enumerate(x.shape) if size == 1] if dims is None else as_dims(dims, x)
    if dims is None and any(rules.may_turn_out(size, 1) for size in x.shape):
        rules.unlike_an_int("squeeze")
    for dim in gone:
        needs.equal(
            x.shape[dim], 1, "removes only sizes equal to 1", "write x.squeeze() for all of those"
        )
    ones = [1 if dim in gone else size for dim, size in enumerate(x.shape)]
    return needs.on(Reshape(respelled(x, ones), without(x.shape, gone)))


def unsqueeze(x: TensorOp, dim: Any) -> TensorOp:
    at = as_dim(dim, x, extra=1)
    check_rank(x.rank + 1)
    return Reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def matmul(x: TensorOp, y: TensorOp, *, dtype: DType | None = None) -> TensorOp:
    needs = Needs("matmul", x, y)
    check_dtype("matmul", x, Dot.types)
    if not (x.rank and y.rank):
        raise needs.fail("does not take scalars", "use * to scale")
    inner = max(y.rank - 2, 0)
    flipped = y.rank > 1 and x.shape[-1] == y.shape[-1]
    hint = "the last sizes match; did you mean to transpose the right operand?" if flipped else None
    depth = needs.equal(x.shape[-1], y.shape[inner], "needs equal inner sizes", hint)
    x, y = respelled(x, (*x.shape[:-1], depth)), respelled(y, replaced(y.shape, inner, depth))
    batch: tuple[int, ...] = ()
    if x.rank > 1 and y.rank > 2:
        shape = needs.common([x.shape[:-2], y.shape[:-2]])
        x, y = (needs.stretch(each, shape + each.shape[-2:]) for each in (x, y))
        batch, inner = tuple(range(len(shape))), len(shape)
    return needs.on(Dot(x, y, (batch, batch), ((x.rank - 1,), (inner,)), dtype or x.dtype))
