"""Runs a user's function once, on Tensors that have no values, and keeps what it computes."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tinytrt.compiler.graph import Data, Unset, reachable, to_module, unknown_value
from tinytrt.frontend import rules, trees
from tinytrt.frontend.inputs import Info, InputInfo
from tinytrt.frontend.modules import paths
from tinytrt.frontend.modules.base import Module, settled_weights
from tinytrt.frontend.signature import Signature
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir import function
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ArgumentError, TraceError
from tinytrt.ir.types import TensorType
from tinytrt.lowering import scopes
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.control import ReadSize
from tinytrt.ops.creation import Constant
from tinytrt.ops.weights import Weight
from tinytrt.weights import store


class Trace(NamedTuple):
    module: function.Module
    signature: Signature
    results: Any  # the function's containers, with None, or whether a leaf is a DimensionSize
    weights: dict[str, tuple[TensorType, Weight | None]]  # of a Module; None for a fixed one
    fixed: dict[str, TensorOp]  # weights that are symbolic, or whose values the trace evaluated
    guards: tuple[function.Condition, ...] = ()  # keep a program from a file within its buffers


def trace(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Trace:
    if not callable(func):
        raise ArgumentError(f"Only a function or a Module can be compiled, but got {func!r}.")
    if isinstance(args, Tensor) or not isinstance(kwargs, Mapping | None):
        raise ArgumentError("`args` must be a list, and `kwargs` a dict.")
    args, kwargs = rules.as_list(args, "`args`"), dict(kwargs or {})
    if isinstance(func, Module) and not (args or kwargs):
        args = func._declared_inputs()
    owner = getattr(func, "__self__", func)
    state = settled_weights(owner) if isinstance(owner, Module) else {}
    reads = {name: op.reads for name, op in state.items() if isinstance(op, Data)}
    called = (
        func.forward
        if isinstance(func, Module) and type(func).__call__ is Module.__call__
        else func
    )
    places = _argument_places(called, args, kwargs)
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    signature = Signature({name: given[place] for name, place in places.items()})

    stand_ins = list(map(_stand_in, signature.infos, signature.expected))
    twins: dict[Op, Any] = {
        x._op: x._op.rebuilt(()) for x in stand_ins if isinstance(x._op, Argument)
    }
    unused = iter(stand_ins)
    for place in map(places.get, signature.parameters):
        given[place] = trees.map_leaves(
            lambda leaf: next(unused) if isinstance(leaf, Info) else leaf, given[place], share=True
        )
    modules = [x for x in (owner, *given.values()) if isinstance(x, Module)]
    with scopes.tracing(signature.symbols), paths.naming(modules):
        returned = func(*map(given.get, range(len(args))), **{key: given[key] for key in kwargs})
        results = _result_ops(returned, func)
        ops = reachable(results)
    known = {*signature.symbols, *(op.defines for op in ops if isinstance(op, ReadSize))}
    fixed = {name: op for name, op in state.items() if getattr(op, "reads", -1) != reads.get(name)}

    baked: dict[Op, Weight] = {}

    def twin(op: Any, operands: list[Op]) -> Op:
        if isinstance(op, Data):
            baked[op] = store.original(op.live_buffer(), op.type)
            return Constant(baked[op])
        if isinstance(op, Unset | Argument) and op not in twins:
            raise unknown_value(op)
        if not known.issuperset(function.free_symbols(op)):
            message = "A dynamic size of another compiled function, or of a loop, was kept"
            raise TraceError(f"{message}, and used here.")
        return twins.get(op) or op.rebuilt(operands)

    module = to_module(ops, results, list(twins.values()), list(signature.symbols), twin)
    named = {
        name: (op.type, None if name in fixed else baked.get(op) or Weight(op.type))
        for name, op in state.items()
    }
    shapes = trees.map_leaves(
        lambda x: None if x is None else isinstance(x, DimensionSize), returned
    )
    return Trace(module, signature, shapes, named, fixed)


def _argument_places(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, int | str]:
    """Each argument's name, and its place in `args` or `kwargs`, in the function's order."""
    signature = inspect.signature(lambda *args, **kwargs: None)
    with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
        signature = inspect.signature(func)
    try:
        bound = signature.bind(*range(len(args)), **{name: name for name in kwargs})
    except TypeError as error:
        name = getattr(func, "__qualname__", type(func).__name__)
        raise ArgumentError(f"`args` and `kwargs` do not fit {name}: {error}.") from None
    named: dict[str, int | str] = {}
    for name, source in bound.arguments.items():
        if isinstance(source, tuple):
            members = {f"{name}{i}": each for i, each in enumerate(source)}
        else:
            members = source if isinstance(source, dict) else {name: source}
        for key, each in members.items():
            while key in named:
                key += "_"
            named[key] = each
    return named


def _stand_in(info: Info, expected: Any) -> Tensor:
    if isinstance(info, InputInfo):
        return wrap(Argument(expected, info.donate))
    return DimensionSize(expected)


def _result_ops(returned: Any, func: Callable[..., Any]) -> list[Any]:
    name = getattr(func, "__name__", type(func).__name__)
    rule = "A compiled function must return a Tensor, or a tuple, list or dict of Tensors"
    found = trees.present(returned)
    if not found:
        raise TraceError(f"{rule}, but {name} returned {returned!r}.")
    for path, leaf in found:
        if not isinstance(leaf, Tensor):
            where = trees.label("result", returned, path)
            raise TraceError(f"{rule}, but the {where} of {name} is of type {type(leaf).__name__}.")
    return [leaf._op for _, leaf in found]
