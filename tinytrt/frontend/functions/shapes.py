"""Functions that rearrange elements. Compiled, they are index arithmetic and cost no kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinytrt.frontend import rules, shaping
from tinytrt.frontend.functions.creation import scalar
from tinytrt.frontend.rules import as_dim, as_size
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import IntLike, ShapeLike, Tensor, TensorLike, operand, operands, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError, BoundsError, TraceError
from tinytrt.ir.sizes import Size
from tinytrt.lowering import indexing, scopes, selection, shapes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, replaced
from tinytrt.ops.views import Concatenate, Pad, Reverse

_PAD_MODES = {mode: mode for mode in ("reflect", "edge", "wrap")}
_PAD_MODES |= {"replicate": "edge", "circular": "wrap"}  # PyTorch's names


@tensor_function
def reshape(input: Tensor, shape: ShapeLike | Sequence[Size]) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out.

    >>> tp.reshape(tp.arange(6), (2, -1)).shape
    (2, 3)
    """
    return wrap(shaping.reshape(operand(input), shape))


@tensor_function
def permute(input: Tensor, perm: Sequence[int]) -> Tensor:
    """Reorders the dimensions.

    >>> tp.permute(tp.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return wrap(shaping.permute(operand(input), perm))


@tensor_function
def transpose(
    input: Tensor, dim0: int | Sequence[int] | None = None, dim1: int | None = None, *more: int
) -> Tensor:
    """Swaps two dimensions. With none it reverses them all, and with a whole order it is `permute`.

    >>> tp.transpose(tp.Tensor([[1, 2]]), 0, 1).tolist()
    [[1], [2]]
    """
    x = operand(input)
    if dim1 is None:
        return wrap(shaping.permute(x, range(x.rank)[::-1] if dim0 is None else dim0))
    return wrap(
        shaping.permute(x, (dim0, dim1, *more)) if more else shaping.transpose(x, dim0, dim1)
    )


@tensor_function
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`, both included.

    >>> tp.flatten(tp.ones((2, 3, 4)), 1).shape
    (2, 12)
    """
    return wrap(shaping.flatten(operand(input), start_dim, end_dim))


@tensor_function
def squeeze(input: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    """Removes dimensions of size 1; by default, all whose size is always 1.

    >>> tp.squeeze(tp.ones((1, 2, 1)), (0, 2)).shape
    (2,)
    """
    return wrap(shaping.squeeze(operand(input), dims))


@tensor_function
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Inserts a dimension of size 1.

    >>> tp.unsqueeze(tp.ones((2,)), -1).shape
    (2, 1)
    """
    return wrap(shaping.unsqueeze(operand(input), dim))


@tensor_function
def expand(input: Tensor, sizes: ShapeLike) -> Tensor:
    """Stretches dimensions of size 1, and adds dimensions in front. A size of -1 is kept.

    >>> tp.expand(tp.Tensor([[1], [2]]), (-1, 2)).tolist()
    [[1, 1], [2, 2]]
    """
    x, wanted = operand(input), rules.as_shape(sizes)
    needs, added = Needs("expand", x), len(wanted) - x.rank
    kept = [x.shape[d - added] if n == -1 and d >= added >= 0 else n for d, n in enumerate(wanted)]
    return wrap(needs.on(needs.stretch(x, needs.sizes(kept))))


@tensor_function
def repeat(
    input: Tensor, repeats: IntLike | Sequence[int], dim: int | None = None, *more: int
) -> Tensor:
    """Repeats each element along `dim`, as `np.repeat` does. PyTorch's method is `tile`.

    >>> tp.repeat(tp.Tensor([1, 2]), 2, 0).tolist()
    [1, 1, 2, 2]
    """
    x = operand(input)
    if more or (isinstance(dim, int) and dim >= max(x.rank, 1)):
        given = ", ".join(map(str, (repeats, dim, *more)))
        message = f"repeat takes a count, and a dimension below {x.rank}, but got {given}."
        raise BoundsError(message, hint=f"for PyTorch's meaning, write x.tile({given})")
    x, dim = shaping.flat_if_none(x, dim)
    needs = Needs("repeat", x)
    x = a.reshape(x, x.shape or (1,))
    if isinstance(repeats, Tensor) and repeats.rank == 1 and repeats._op.shape != (1,):
        try:
            repeats = repeats.tolist()
        except TraceError:
            if not scopes.is_tracing():
                raise
            return wrap(selection.repeat_each(x, operand(repeats), dim))
    counts = needs.sizes(list(map(_count, rules.one_or_more(repeats))))
    if len(counts) != 1:
        needs.equal(x.shape[dim], len(counts), "needs one count, or one for each element")
        picks = [i for i, count in enumerate(counts) for _ in range(rules.as_int(count, "A count"))]
        return wrap(needs.on(indexing.gather(x, dim, Tensor(picks, dtypes.int64)._op)))
    return wrap(needs.on(shapes.repeat(x, counts[0], dim)))


def _count(value: Any) -> Size:
    return as_size(value, "A count")


@tensor_function
def flip(input: Tensor, dim: int | Sequence[int] | None = None, *more: int) -> Tensor:
    """Reverses the order along some dimensions, by default all.

    >>> tp.flip(tp.Tensor([1, 2, 3])).tolist()
    [3, 2, 1]
    """
    x = operand(input)
    return wrap(Reverse(x, rules.as_dims((dim, *more) if more else dim, x)))


def pieces_of(name: str, tensors: Any) -> list[TensorOp]:
    if not (given := rules.as_list(tensors, f"The first argument of {name}")):
        raise ArgumentError(f"{name} needs at least one Tensor.")
    return operands(name, *given)


def _join(needs: Needs, pieces: Sequence[TensorOp], dim: int) -> Tensor:
    shape = list(pieces[0].shape)
    for piece in pieces:
        if piece.rank != len(shape) or not shape:
            raise needs.fail("needs Tensors of one rank, and no scalars")
        for d, size in enumerate(piece.shape):
            if d != dim:
                shape[d] = needs.equal(shape[d], size, f"needs equal sizes in dimension {d}")
    alike = tuple(respelled(x, replaced(shape, dim, x.shape[dim])) for x in pieces)
    return wrap(needs.on(Concatenate(alike, dim)))


@tensor_function
def concatenate(tensors: Sequence[Tensor], dim: int | None = 0) -> Tensor:
    """Joins Tensors along one of their dimensions. If `dim` is None, they are flattened.

    >>> tp.concatenate([tp.Tensor([1]), tp.Tensor([2, 3])], 0).tolist()
    [1, 2, 3]
    """
    pieces = pieces_of("concatenate", tensors)
    if dim is None:
        pieces, dim = [shaping.flatten(piece, 0, -1) for piece in pieces], 0
    return _join(Needs("concatenate", *pieces), pieces, as_dim(dim, pieces[0]))


@tensor_function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins Tensors of one shape along a new dimension.

    >>> tp.stack([tp.Tensor([1, 2]), tp.Tensor([3, 4])], dim=1).tolist()
    [[1, 3], [2, 4]]
    """
    pieces = pieces_of("stack", tensors)
    needs, dim = Needs("stack", *pieces), as_dim(dim, pieces[0], extra=1)
    if len({piece.rank for piece in pieces}) > 1:
        raise needs.fail("needs Tensors of one rank")
    return _join(needs, [shaping.unsqueeze(piece, dim) for piece in pieces], dim)


@tensor_function
def split(input: Tensor, num_split_or_sizes: int | ShapeLike, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts into a number of chunks, their size rounded up; or into chunks of the given sizes.

    >>> [chunk.tolist() for chunk in tp.split(tp.Tensor([1, 2, 3]), 2)]
    [[1, 2], [3]]
    """
    x = operand(input)
    dim, needs = as_dim(dim, x), Needs("split", x)
    if not x.rank:
        raise needs.fail("cannot cut a scalar")
    whole, given = x.shape[dim], rules.one_or_more(num_split_or_sizes)
    if not rules.is_many(num_split_or_sizes):
        if (count := rules.as_int(rules.if_whole(given[0]), "The number of chunks")) < 1:
            raise ArgumentError(f"split needs at least one chunk, but got {count}.")
        each = sizes.ceil_div(whole, count)
        lengths = tuple(sizes.clamp(whole - i * each, 0, each) for i in range(count))
    else:
        lengths = needs.sizes(list(map(_count, given)))
        needs.equal(
            sizes.total(lengths),
            whole,
            "needs sizes that add up to the dimension's",
            "to cut at indices, as np.split does, write array_split",
        )
    x, start, chunks = needs.on(x), 0, []
    for length in lengths:
        chunks.append(wrap(a.narrow(x, dim, start if length != 0 else 0, length)))
        start += length  # type: ignore[assignment]
    return tuple(chunks)


@tensor_function
def pad(
    input: Tensor,
    pad: IntLike | ShapeLike | Sequence[ShapeLike],
    mode: str = "constant",
    value: TensorLike = 0,
) -> Tensor:
    """Adds `(low, high)` elements around each dimension, or one number of them on every side.

    They are `value`, or as NumPy's modes "reflect", "edge" and "wrap" give them, at any width.

    >>> tp.pad(tp.Tensor([1, 2, 3]), [(1, 2)], mode="reflect").tolist()
    [2, 1, 2, 3, 2, 1]
    """
    x = operand(input)
    needs, pairs = Needs("pad", x), _padding(pad, x.rank)
    low, high = (needs.sizes([_count(pair[side]) for pair in pairs]) for side in (0, 1))
    if mode == "constant":
        return wrap(needs.on(Pad(x, scalar("pad", value, x.dtype), low, high)))
    if mode not in _PAD_MODES:
        raise ArgumentError(f"mode must be 'constant', 'reflect', 'edge' or 'wrap', not {mode!r}.")
    for dim, (before, after) in enumerate(zip(low, high, strict=True)):
        if before or after:
            x = shapes.extend(needs, x, dim, before, after, _PAD_MODES[mode])
    return wrap(needs.on(x))


def _padding(pad: Any, rank: int) -> list[list[Any]]:
    """A pair for each dimension."""
    what, given = "The padding, a (low, high) pair for each dimension,", rules.one_or_more(pad)
    if given and not any(map(rules.is_many, given)):
        if len(given) == 1 or (len(given), rank) == (2, 1):
            return [[given[0], given[-1]]] * rank
        # NumPy would put a lone pair around every dimension, and PyTorch around the last.
        theirs = list(zip(given[::2], given[1::2], strict=False))[::-1]
        spelled = [(0, 0)] * (rank - len(theirs)) + theirs
        hint = f"for PyTorch's meaning, write {spelled}"
        hint += f"; for NumPy's, {theirs * rank}" if len(given) == 2 else ""
        raise ArgumentError(f"{what} cannot be a flat list, but got {pad!r}.", hint=hint)
    return [rules.as_list(x, "A (low, high) pair", 2) for x in rules.as_list(given, what, rank)]


def _triangle(name: str, tensor: Any, diagonal: Any, upper: bool) -> Tensor:
    x = operand(tensor)
    dtype = dtypes.int32 if all(map(sizes.fits_int32, x.shape[-2:])) else dtypes.int64
    offset = sizes.clamp(as_size(diagonal, "diagonal"), *dtype.limits)
    return wrap(shapes.triangle(name, x, a.size(offset, dtype), upper))


@tensor_function
def tril(tensor: Tensor, diagonal: IntLike = 0) -> Tensor:
    """Zeroes what is above a diagonal of the last two dimensions.

    >>> tp.tril(tp.ones((2, 2), tp.int32)).tolist()
    [[1, 0], [1, 1]]
    """
    return _triangle("tril", tensor, diagonal, upper=False)


@tensor_function
def triu(tensor: Tensor, diagonal: IntLike = 0) -> Tensor:
    """Zeroes what is below a diagonal of the last two dimensions.

    >>> tp.triu(tp.ones((2, 2), tp.int32), 1).tolist()
    [[0, 1], [0, 0]]
    """
    return _triangle("triu", tensor, diagonal, upper=True)
