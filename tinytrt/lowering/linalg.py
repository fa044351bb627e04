"""Linear algebra on the last two dimensions."""

from __future__ import annotations

from tinytrt.ir.dtypes import FLOATS, int32
from tinytrt.ir.sizes import Size
from tinytrt.lowering import control
from tinytrt.lowering.checks import Needs, check_dtype, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import ArgExtreme
from tinytrt.ops.indexing import Gather


def determinant(name: str, x: TensorOp) -> TensorOp:
    """By elimination with partial pivoting. Its loop needs a trace or `eager.staged`."""
    needs = Needs(name, check_dtype(name, x, FLOATS))
    if x.rank < 2:
        raise needs.fail("needs at least two dimensions")
    n, batch = needs.equal(x.shape[-2], x.shape[-1], "needs square matrices"), x.shape[:-2]
    matrices = a.widen(needs.on(respelled(x, (*batch, n, n))))
    product = a.full((*batch, 1, 1), 1, matrices.dtype)
    if n != 0:
        (_, product), _ = control.for_loop(n, _eliminate, [matrices, product])
    return needs.on(a.convert(a.reshape(product, batch), x.dtype))


def _eliminate(step: Size, state: Ops) -> tuple[Ops, Ops]:
    """Clears one column below the diagonal. Rows up to this step's are not read again."""
    matrices, product = state
    rows, columns, k = matrices.rank - 2, matrices.rank - 1, a.size(step, int32)
    number = a.iota((matrices.shape[rows], 1), 0, int32)
    magnitudes = a.select(
        a.compare(number, "GE", k), a.abs_(a.narrow(matrices, columns, step, 1)), -1
    )
    best = a.reshape(ArgExtreme(magnitudes, "max", rows), product.shape)
    replaced_row = a.narrow(matrices, rows, step, 1)
    pivot_row = Gather(matrices, a.broadcast(best, replaced_row.shape), rows, True)
    pivot = a.narrow(pivot_row, columns, step, 1)
    swapped = a.select(a.compare(number, "EQ", best), replaced_row, matrices)
    factors = a.div(
        a.narrow(swapped, columns, step, 1), a.select(a.compare(pivot, "EQ", 0), 1, pivot)
    )
    signed = a.select(a.compare(best, "EQ", k), pivot, a.neg(pivot))
    return [a.sub(swapped, a.mul(factors, pivot_row)), a.mul(product, signed)], []


def solve_triangular(name: str, matrix: TensorOp, b: TensorOp, upper: bool, unit: bool) -> TensorOp:
    """Solves `matrix @ x = b` by substitution. Its loop needs a trace or `eager.staged`.

    Only one triangle is read, and with `unit` the diagonal is taken to be ones.
    """
    needs, rows = Needs(name, check_dtype(name, matrix, FLOATS), b), b.shape[-2]
    batch = needs.common([matrix.shape[:-2], b.shape[:-2]])
    matrix = a.widen(needs.stretch(matrix, (*batch, rows, rows)))
    x, dim = needs.on(a.widen(needs.stretch(b, (*batch, *b.shape[-2:])))), len(batch)

    def substitute(step: Size, state: Ops) -> tuple[Ops, Ops]:
        column, row = a.narrow(matrix, dim + 1, step, 1), a.narrow(state[0], dim, step, 1)
        row = row if unit else a.div(row, a.narrow(column, dim, step, 1))
        number, here = a.iota((rows, 1), 0, int32), a.size(step, int32)
        open_ = a.compare(number, "LT" if upper else "GT", here)
        rest = a.select(open_, a.sub(state[0], a.mul(column, row)), state[0])
        return [a.select(a.compare(number, "EQ", here), row, rest)], []

    if x.type.size != 0:
        (x,), _ = control.for_loop(rows, substitute, [x], reverse=upper)
    return a.convert(x, b.dtype)
