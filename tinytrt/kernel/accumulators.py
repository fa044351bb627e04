"""The variables in which a loop reduces its terms, kept accurate however long the loop is."""

from __future__ import annotations

import functools

from tinytrt.ir.dtypes import DType, float32, float64, int32
from tinytrt.kernel import arithmetic
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.scalar import ScalarOp, const

_LONGEST_PLAIN_SUM = 64  # terms in one accumulator
_BLOCK = 16  # terms that each accumulator of a longer sum takes between flushes


class Accumulators:
    """`copies` independent accumulators, each of which takes at most `steps` terms.

    The error of a float32 sum grows with its length, and after 2**24 equal terms the sum stops
    growing at all. So a long sum is blocked: every few steps, the accumulators are flushed into a
    float64 total and start again from zero. Nearly all the additions are still in float32.
    """

    def __init__(
        self, builder: Builder, function: str, dtype: DType, lanes: int, copies: int, steps: int
    ) -> None:
        self._builder, self._function = builder, function
        self.identity = arithmetic.identity(function, dtype)
        self._partials = [builder.variable(self.identity, dtype, lanes) for _ in range(copies)]
        self._blocked = function == "add" and dtype is float32 and steps > _LONGEST_PLAIN_SUM
        if self._blocked:
            self._total = builder.variable(0, float64, lanes)
            self._steps_left = builder.variable(_BLOCK, int32)

    def get(self, copy: int) -> ScalarOp:
        return self._builder.get(self._partials[copy])

    def set(self, copy: int, value: ScalarOp) -> None:
        """Every step of the loop must set copy 0, which is where the steps are counted."""
        builder = self._builder
        builder.set(self._partials[copy], value)
        if not self._blocked or copy != 0:
            return
        builder.set(self._steps_left, left := builder.get(self._steps_left) - 1)
        with builder.when(left.eq(0)):
            builder.set(self._total, self._wide_sum())
            builder.set(self._steps_left, const(_BLOCK, int32))
            for partial in self._partials:
                builder.set(partial, const(0, float32))

    def result(self) -> ScalarOp:
        """Of a blocked sum, it is a float64, so that merging the lanes adds no rounding."""
        return self._wide_sum() if self._blocked else self._combined()

    def _combined(self) -> ScalarOp:
        combine = functools.partial(arithmetic.combine, self._function)
        return functools.reduce(combine, map(self._builder.get, self._partials))

    def _wide_sum(self) -> ScalarOp:
        return self._builder.get(self._total) + self._combined().to(float64)
