"""Matrix products and attention."""

from __future__ import annotations

import collections
import math
import re
from typing import Any

from tinytrt.frontend import shaping
from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, operand, operands, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs, check_dtype
from tinytrt.lowering.shapes import repeat
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import Softmax
from tinytrt.ops.contractions import Dot
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.views import Slice, Transpose


@tensor_function
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`, with NumPy's rules for vectors and batches.

    >>> tp.matmul(tp.Tensor([[1.0, 2.0]]), tp.Tensor([3.0, 4.0])).tolist()
    [11.0]
    """
    return wrap(shaping.matmul(*operands("matmul", input, other)))


@tensor_function
def outer(vec1: Tensor, vec2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another.

    >>> tp.outer(tp.Tensor([1, 2]), tp.Tensor([1, 10])).tolist()
    [[1, 10], [2, 20]]
    """
    x, y = operands("outer", vec1, vec2)
    if (x.rank, y.rank) != (1, 1):
        raise Needs("outer", x, y).fail("needs two vectors")
    return wrap(a.mul(shaping.unsqueeze(check_dtype("outer", x, dtypes.NUMBERS), 1), y))


@tensor_function
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ keyᵀ * scale + mask) @ value`, on `[..., heads, length, size]`.

    A bool mask is true where a query may look; any other is added. With `is_causal`, query `i` sees
    keys 0 to `i`. There may be fewer key heads than query heads, each serving a group of them.

    >>> x = tp.Tensor([[[0.0], [0.0]]])
    >>> tp.scaled_dot_product_attention(x, x, tp.Tensor([[[2.0], [4.0]]]), is_causal=True).tolist()
    [[[2.0], [3.0]]]
    """
    name = "scaled_dot_product_attention"
    q, k, v = operands(name, query, key, value)
    needs, work = Needs(name, q, k, v), check_dtype(name, q, dtypes.FLOATS).dtype.computed
    if min(q.rank, k.rank, v.rank) < 2:
        raise needs.fail("needs at least two dimensions")
    needs.equal(q.shape[-1], k.shape[-1], "needs queries and keys of one size")
    needs.equal(k.shape[-2], v.shape[-2], "needs as many values as keys")
    k, v = (_repeat_heads(needs, each, q) for each in (k, v))
    scores = shaping.matmul(q, shaping.transpose(k, -1, -2), dtype=work)
    if scale is None and isinstance(q.shape[-1], int):
        scale = 1 / math.sqrt(q.shape[-1] or 1)
    factor = a.rsqrt(a.size(q.shape[-1], work)) if scale is None else operand(scale, work)
    scores = a.mul(scores, needs.stretch(a.convert(factor, work), scores.shape))
    if attn_mask is not None:
        mask = check_dtype("attn_mask", operand(attn_mask), (q.dtype, work, dtypes.bool_))
        mask = needs.stretch(mask, scores.shape)
        allows = mask.dtype is dtypes.bool_
        scores = a.select(mask, scores, -math.inf) if allows else a.add(scores, a.widen(mask))
    if is_causal:
        rows, columns = (a.iota(scores.shape[-2:], dim, dtypes.int32) for dim in (0, 1))
        scores = a.select(a.compare(columns, "LE", rows), scores, -math.inf)
    return wrap(needs.on(shaping.matmul(Softmax(scores, (scores.rank - 1,)), v, dtype=q.dtype)))


def _repeat_heads(needs: Needs, x: TensorOp, q: TensorOp) -> TensorOp:
    """Repeats each key or value head for the queries that share it."""
    if min(x.rank, q.rank) < 3 or q.shape[-3] == 1:
        return x
    heads, wanted = x.shape[-3], q.shape[-3]
    if not isinstance(heads, int) or heads in (0, 1, wanted):
        return x
    needs.equal(wanted % heads, 0, "needs no query heads left over by the key heads")
    return repeat(x, wanted // heads, x.rank - 3)


Labelled = tuple[TensorOp, list[str]]


@tensor_function
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Einstein summation, as in NumPy. Operands are contracted from left to right.

    >>> x = tp.Tensor([[1, 2], [3, 4]])
    >>> tp.einsum("ij,kj->ik", x, x).tolist(), tp.einsum("ii", x).item()
    ([[5, 11], [11, 25]], 5)
    """
    ops = _einsum_operands(operands)
    needs = Needs("einsum", *ops)
    labels, wanted = _parse(needs, equation, ops)
    extents: dict[str, Size] = {}
    for op, names in zip(ops, labels, strict=True):
        for name, size in zip(names, op.shape, strict=True):
            (extents[name],) = needs.common([(extents.get(name, 1),), (size,)])
    shaped = [
        needs.stretch(op, tuple(extents[n] for n in names))
        for op, names in zip(ops, labels, strict=True)
    ]
    terms = [_diagonals(a.widen(op), names) for op, names in zip(shaped, labels, strict=True)]
    result = terms[0]
    for position, term in enumerate(terms[1:], 2):
        later = {*wanted, *(name for _, names in terms[position:] for name in names)}
        result = _contract(
            _sum_others(result, {*later, *term[1]}), _sum_others(term, {*later, *result[1]}), later
        )
    op, names = _sum_others(result, set(wanted))
    return wrap(needs.on(a.convert(Transpose(op, tuple(map(names.index, wanted))), ops[0].dtype)))


def _einsum_operands(given: tuple[Any, ...]) -> list[TensorOp]:
    if not given:
        raise ArgumentError("einsum needs at least one Tensor.")
    listed = len(given) == 1 and isinstance(given[0], list | tuple)
    ops = operands("einsum", *(given[0] if listed else given))
    check_dtype("einsum", ops[0], dtypes.NUMBERS)
    return ops


def _parse(needs: Needs, equation: Any, ops: list[TensorOp]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The dimensions of `...` get numbers."""
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    text = "".join(equation.split()) if isinstance(equation, str) else "?"
    if not re.fullmatch(rf"{term}(?:,{term})*(?:->{term})?", text):
        raise ArgumentError(f"{equation!r} is not an einsum equation such as 'ij,jk->ik'.")
    left, arrow, right = text.partition("->")
    if len(terms := left.split(",")) != len(ops):
        raise ArgumentError(f"{equation!r} is for {len(terms)} operands, but got {len(ops)}.")

    def spelled(letters: str, count: int) -> list[str]:
        before, dots, after = letters.partition("...")
        return [*before, *(str(n) for n in range(-count if dots else 0, 0)), *after]

    spare = [op.rank - len(each.replace(".", "")) for each, op in zip(terms, ops, strict=True)]
    if any(
        count < 0 or (count and "." not in each) for each, count in zip(terms, spare, strict=True)
    ):
        raise needs.fail(f"needs a letter in {equation!r} for each dimension")
    counts = collections.Counter(filter(str.isalpha, left))
    right = right if arrow else "..." + "".join(sorted(n for n in counts if counts[n] == 1))
    letters = right.replace(".", "")
    if len(set(letters)) < len(letters) or not counts.keys() >= set(letters):
        raise ArgumentError(
            f"The result of {equation!r} must use the operands' letters, once each."
        )
    return list(map(spelled, terms, spare)), spelled(right, max(spare))


def _diagonals(x: TensorOp, names: list[str]) -> Labelled:
    while twice := [name for name in names if names.count(name) > 1]:
        first = names.index(twice[0])
        second = names.index(twice[0], first + 1)
        rest = [dim for dim in range(x.rank) if dim not in (first, second)]
        lead, n = tuple(x.shape[dim] for dim in rest), x.shape[first]
        flat = a.reshape(Transpose(x, (*rest, first, second)), (*lead, n * n))
        x = Slice(flat, (0,) * flat.rank, (*[1] * len(lead), n + 1), (*lead, n))
        names = [*(names[dim] for dim in rest), twice[0]]
    return x, names


def _sum_others(term: Labelled, needed: set[str]) -> Labelled:
    x, names = term
    summed = tuple(dim for dim, name in enumerate(names) if name not in needed)
    return Reduce(x, "add", summed) if summed else x, [name for name in names if name in needed]


def _contract(left: Labelled, right: Labelled, later: set[str]) -> Labelled:
    (x, xs), (y, ys) = left, right
    batch = [name for name in xs if name in ys and name in later]
    depth = [name for name in xs if name in ys and name not in later]
    pairs = [(tuple(map(xs.index, group)), tuple(map(ys.index, group))) for group in (batch, depth)]
    names = [*batch, *(n for n in xs if n not in ys), *(n for n in ys if n not in xs)]
    return Dot(x, y, pairs[0], pairs[1], x.dtype), names
