"""Finds the first value on which the optimized program differs from the unoptimized one."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import eager, pipeline
from tinytrt.compiler.graph import reachable, to_module
from tinytrt.frontend import data, trees
from tinytrt.frontend.inputs import InputInfo
from tinytrt.frontend.tensor import DimensionSize, Tensor
from tinytrt.frontend.tracing import trace
from tinytrt.ir.errors import entry_point
from tinytrt.ir.function import Function
from tinytrt.lowering import scopes
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.indexing import Status
from tinytrt.runtime.buffers import Buffer, allocate
from tinytrt.runtime.devices import Device, default_device


@dataclass(frozen=True)
class Comparison:
    """True if no value differs and none overflows."""

    departure: str | None
    overflow: str | None

    def __bool__(self) -> bool:
        return not (self.departure or self.overflow)

    def __repr__(self) -> str:
        findings = "\n".join(filter(None, (self.departure, self.overflow)))
        return findings or "The optimized program agrees with the reference, and nothing overflows."


@entry_point
def compare(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Runs `func` on these arguments both optimized and at level 0, on the default device.

    The result's `departure` names the first value on which the two disagree by more than rounding
    explains, and its `overflow` the first that is too large for a 16-bit or 8-bit float. Each has
    the source line, or is None. The result prints both, and is true if there is neither.

    >>> report = tp.compare(lambda x: x * x / x, tp.Tensor([300.0], tp.float16))
    >>> print(report.overflow.splitlines()[0])
    stablehlo.multiply is the first to overflow: 9e+04 does not fit float16[1].
    """
    device, tensors = default_device(), {}

    def described(leaf: Any) -> Any:
        if isinstance(leaf, DimensionSize | np.generic) or not data.is_array(leaf):
            return leaf
        tensor = Tensor(leaf)
        info = InputInfo(tensor.shape, tensor.dtype)
        tensors[id(info)] = eager.evaluate(tensor._op).on(device)
        return info

    traced = trace(func, *trees.map_leaves(described, (args, kwargs), share=True))
    function = traced.module.main
    run = functools.partial(
        _run, function, [tensors[id(i)] for i in traced.signature.infos], device
    )
    values = [op for op in (*function.body.args, *function.body.ops) if _has_value(op)]
    reference = dict(zip(values, run(values, optimize=False), strict=True))
    tolerance = max([1e-4, *(16 * _epsilon(op) for op in values if op.dtype.bits == 16)])

    @functools.cache
    def departs(op: TensorOp) -> float:
        """Compiles `op` as the only result, so that its operands are fused as before."""
        return _distance(run([op], optimize=True)[0], reference[op], tolerance)

    results = dict(zip(function.returned, run(function.returned, optimize=True), strict=True))
    departure = None
    for result, got in results.items():
        if distance := _distance(got, reference[result], tolerance):
            first = _earliest(result, departs)
            by = departs(first) or distance
            departure = _finding(first, f"is the first to depart, by {by:.3g}, in")
            break
    return Comparison(
        departure, next(filter(None, (_overflow(op, reference) for op in values)), None)
    )


def _has_value(op: Any) -> bool:
    return isinstance(op, TensorOp) and not isinstance(op, Status)


def _epsilon(op: TensorOp) -> float:
    return float(ml_dtypes.finfo(op.dtype.numpy).eps) if op.dtype.is_float else 0


def _run(
    function: Function,
    inputs: list[Buffer],
    device: Device,
    wanted: Sequence[TensorOp],
    optimize: bool,
) -> list[np.ndarray]:
    arguments: dict[Any, Argument] = {each: Argument(each.type) for each in function.body.args}
    with scopes.tracing() as scope:
        scope.definitions |= {
            op.defines: op for op in function.body.ops if isinstance(op, ReadSize)
        }
        module = to_module(
            reachable(wanted),
            wanted,
            list(arguments.values()),
            (),
            lambda op, operands: arguments.get(op) or op.rebuilt(operands),
        )
    target = select.target_for(device)
    program = select.load(pipeline.lower(module, target, optimize), target, device, optimize)
    sized = program.sized({})
    outputs = [allocate(device, nbytes) for nbytes in sized.result_bytes]
    sized = program.run(sized, inputs, outputs, program.statuses, None)
    arrays = (buffer.array(of) for buffer, of in zip(outputs, sized.results, strict=True))
    return [
        x.astype(op.dtype.computed.numpy, copy=False) for x, op in zip(arrays, wanted, strict=True)
    ]


def _distance(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> float:
    """The greatest difference, or 0 if it is small relative to the greatest element."""
    differs = (got != wanted) & ((got == got) | (wanted == wanted))
    with np.errstate(all="ignore"):
        gaps = np.abs(got[differs].astype(np.float64) - wanted[differs])
    gap = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
    if wanted.dtype.kind != "f":
        return max(gap, float(differs.any()))
    return gap if gap > tolerance * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) else 0


def _earliest(op: TensorOp, departs: Callable[[TensorOp], float]) -> TensorOp:
    """A value that differs though its operands do not. Each probe compiles, so this bisects."""
    while suspect := next((x for x in op.operands if _has_value(x) and departs(x)), None):
        before = [each for each in reachable([suspect]) if _has_value(each)]
        op = before[
            bisect.bisect_left(before, True, hi=len(before) - 1, key=lambda x: departs(x) > 0)
        ]
    return op


def _overflow(op: TensorOp, reference: dict[Any, np.ndarray]) -> str | None:
    if not (op.dtype.is_float and op.dtype.bits < 32 and op.operands and hasattr(op, "reference")):
        return None
    if not (lost := ~np.isfinite(reference[op])).any():
        return None
    with np.errstate(all="ignore"):
        inputs = (
            reference[x].astype(np.float64) if x.dtype.is_float else reference[x]
            for x in op.operands
        )
        exact = np.broadcast_to(op.reference(*inputs), lost.shape)[lost]
    # An infinity that float64 gives too, as in a mask, is not an overflow.
    if not (finite := exact[np.isfinite(exact)]).size:
        return None
    return _finding(
        op, f"is the first to overflow: {finite[np.abs(finite).argmax()]:.3g} does not fit"
    )


def _finding(op: TensorOp, what: str) -> str:
    line = f"\n{op.location.underlined()}" if op.location else ""
    return f"{op.name} {what} {op.type.describe()}.{line}"
