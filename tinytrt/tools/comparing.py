"""Finds the first value on which the optimized program differs from the unoptimized one."""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import eager, pipeline
from tinytrt.compiler.graph import reachable, to_module
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import InputInfo
from tinytrt.frontend.tensor import DimensionSize, Tensor
from tinytrt.frontend.tracing import trace
from tinytrt.ir.errors import entry_point
from tinytrt.ir.function import Function
from tinytrt.ir.location import above
from tinytrt.ir.rewrite import users
from tinytrt.lowering import scopes
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.indexing import Status
from tinytrt.runtime.buffers import Buffer, allocate
from tinytrt.runtime.devices import Device, default_device


class ModuleComparison(NamedTuple):
    difference: float  # the greatest in a value that leaves the module, over its greatest element
    overflows: int  # how many of its values do
    line: str  # of the value with that difference


class _ByModule(dict[str, ModuleComparison]):
    def __repr__(self) -> str:
        from tabulate import tabulate  # Importing it would slow `import tinytrt`.

        rows = [(path or ".", f"{x.difference:.1e}", *x[1:]) for path, x in self.items()]
        return tabulate(rows, ("module", *ModuleComparison._fields), "plain", disable_numparse=True)


@dataclass(frozen=True)
class Comparison:
    """True if no value differs and none overflows."""

    departure: str | None
    overflow: str | None
    _by_module: Any = field(default=None, compare=False)

    @entry_point
    def by_module(self, depth: int | None = None) -> dict[str, ModuleComparison]:
        """Runs both programs again. `depth` cuts the modules' paths to that many parts."""
        return self._by_module(None if depth is None else rules.as_int(depth, "`depth`"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Comparison, (self.departure, self.overflow)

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
    the module's path and the source line, or is None. The result prints both, and is true if there
    is neither. Its `by_module(depth=None)` gives, for each module's path, the greatest relative
    `difference` in what leaves the module, that value's `line`, and the count of `overflows`.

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
    overflow = next(filter(None, (_overflow(op, reference) for op in values)), None)
    return Comparison(departure, overflow, functools.partial(_by_module, function, values, run))


def _by_module(
    function: Function, values: list[Any], run: Callable[..., list[np.ndarray]], depth: int | None
) -> _ByModule:
    def module(op: Any) -> str | None:
        return above(op.location.module, depth) if op.location else None

    used_by, reference = users(function.body), dict(zip(values, run(values, False), strict=True))
    computed = [op for op in values if op.operands and op.location]
    leaving = [op for op in computed if any(module(each) != module(op) for each in used_by[op])]
    overflows = collections.Counter(module(op) for op in computed if _overflow(op, reference))
    found = _ByModule()
    for op, got in zip(leaving, run(leaving, True) if leaving else (), strict=True):
        path, wanted = above(op.location.module, depth), reference[op]
        difference = _distance(got, wanted, 0) / (_greatest(wanted) or 1)
        if path not in found or difference >= found[path].difference:
            found[path] = ModuleComparison(difference, overflows[path], op.location.line)
    return found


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
    return gap if gap > tolerance * _greatest(wanted) else 0


def _greatest(x: np.ndarray) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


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
    module = f"\n  in: {op.location.module}" if op.location and op.location.module else ""
    return f"{op.name} {what} {op.type.describe()}.{line}{module}"
