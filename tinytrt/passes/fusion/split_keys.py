"""Splits attention with too few queries to fill a GPU, as in decoding, into two kernels.

The first attends to each part of the keys separately (as in flash-decoding). The second rescales
the parts' results to a common maximum, adds them in a fixed order, and runs the epilogue.
"""

from __future__ import annotations

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import float32
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import rewrite
from tinytrt.ir.sizes import Size
from tinytrt.ir.types import TensorType
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.kernel.scalar import ScalarOp, apply, index_value, select
from tinytrt.passes.fusion.parts import fold, kernel, ops_of, with_epilogue
from tinytrt.passes.target import Target
from tinytrt.program.fused import Fused

_MAXIMUM, _TOTAL, _SUMS = 0, 1, 4  # offsets in a row. The sums are aligned to 16 bytes.


def split_keys(module: Module, target: Target) -> None:
    def split(op: Op) -> Op | None:
        if not isinstance(op, Fused) or type(attention := op.body.ops[0]) is not fused.Attention:
            return None
        if (count := target.key_parts(attention)) == 1:
            return None
        parts = _Parts(attention, count)
        given = dict(zip(op.body.args, op.inputs, strict=False))
        given[parts.read] = kernel(parts.attend(), given, parts.written, "its keys are split")
        return kernel(parts.combine(), given, op.body.args[-1], op.refusal)

    rewrite(module.main.body, split)


class _Parts:
    """The two kernels. For each part and query they exchange a maximum, a total and the sums."""

    def __init__(self, op: fused.Attention, count: int) -> None:
        self.op, self.part = op, sizes.axis("part", count)
        self.shape = (count, op.batch.extent, op.row.extent, _SUMS + op.column.extent)
        of = TensorType(self.shape, float32)
        self.written, self.read = Pointer(of, written=True), Pointer(of)

    def _offset(self, place: Size) -> Size:
        return sizes.linearize((self.part, self.op.batch, self.op.row, place), self.shape)

    def attend(self) -> fused.PartialAttention:
        def storing(*places: Size) -> Block:
            values = [fused.Dotted(float32) for _ in places]
            pairs = zip(values, map(self._offset, places), strict=True)
            return Block(values, [Store(self.written, *pair) for pair in pairs])

        fields = dict(zip(self.op.attr_names, self.op.attrs, strict=True))
        fields["epilogue"] = storing(_SUMS + self.op.column)
        return fused.PartialAttention(
            **fields, part=self.part, statistics=storing(_MAXIMUM, _TOTAL)
        )

    def combine(self) -> fused.Nest:
        op = self.op
        shift = fused.softmax_shift(fold("max", self.part, self._load(_MAXIMUM)))
        before = ops_of(shift)

        def rescaled_sum(place: Size) -> ScalarOp:
            term = self._load(place) * apply("exp", self._load(_MAXIMUM) - shift)
            return fold("add", self.part, term, before)

        total, dotted = rescaled_sum(_TOTAL), rescaled_sum(_SUMS + op.column)
        # With no keys the result is 0, not 0/0.
        defined = total > 0 if op.zeroes_nan else index_value(op.key.extent) > 0
        result = select(defined, dotted / total, 0)
        return with_epilogue(op, result, before)

    def _load(self, place: Size) -> ScalarOp:
        return Load(self.read, self._offset(place))
