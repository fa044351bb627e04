"""Python's arithmetic on SymInts, SymFloats and SymBools, and the guards that are written in it.

A whole number is a size. A float or a truth value that is not yet known is a scalar op.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tinytrt.formats.torch.values import UnsupportedError, Value, cast
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, float64, int64
from tinytrt.ir.function import Condition
from tinytrt.ir.location import caller
from tinytrt.ir.sizes import Expr, Size
from tinytrt.lowering import evaluation, late_sizes, scopes, size_math
from tinytrt.lowering.checks import Needs
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.composites import FloorDivision


def as_size(x: Value) -> Size:
    """Truncates. What no expression in the known sizes can stand for is read as the call runs."""
    if not isinstance(x, TensorOp):
        return x if isinstance(x, Expr) else int(x)
    return late_sizes.read(late_sizes.elements(a.convert(x, int64), {})[0])


def item(x: TensorOp, like: Any) -> Value:
    """The element of `x` as the kind of number that `like` is, within a SymInt's bounds."""
    x = a.reshape(x, ())
    if isinstance(like, torch.SymFloat | float | torch.SymBool | bool):
        return _settled(a.convert(x, float64 if x.dtype.is_float else bool_))
    if isinstance(like, int) or evaluation.values(x, {}) is not None:
        return as_size(x)
    known = like.node.shape_env.bound_sympy(like.node.expr)
    least, greatest = int64.limits
    return scopes.read_size(x, int(max(known.lower, least)), int(min(known.upper, greatest)))


def require(needs: Needs, holds: Value, reason: str) -> None:
    """Raises now if `holds` is known to be false, and else at each call that makes it so."""
    truth = as_size(holds)
    if sizes.upper(truth) < 1 and not scopes.in_branch():
        raise needs.fail(reason)
    if not sizes.at_most(1, truth):
        needs.conditions.append(Condition(1, "<=", truth, f"{needs.name} {reason}", caller()))


def _settled(x: TensorOp) -> Value:
    known = evaluation.values(x, {})
    return x if known is None or known.dtype == object else known.item()


def _is_float(x: Value) -> bool:
    return isinstance(x, float) or (isinstance(x, TensorOp) and x.dtype.is_float)


def _is_symbolic(*values: Value) -> bool:
    return any(isinstance(x, Expr | TensorOp) for x in values)


def _arithmetic(
    plain: Callable[..., Any], on_sizes: Callable[..., Size | None], on_ops: Callable[..., TensorOp]
) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        if not _is_symbolic(*values):
            return plain(*values)
        if any(map(_is_float, values)):
            return on_ops(*(cast(x, float64) for x in values))
        size = on_sizes(*map(as_size, values))
        return as_size(on_ops(*(cast(x, int64) for x in values))) if size is None else size

    return apply


def _on_floats(plain: Callable[..., Any], on_ops: Callable[..., Value]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        if not _is_symbolic(*values):
            return plain(*values)
        return on_ops(*(cast(x, float64) for x in values))

    return apply


def _rounding(plain: Callable[..., Any], on_op: Callable[..., TensorOp]) -> Callable[..., Value]:
    def apply(x: Value) -> Value:
        if not _is_symbolic(x):
            return plain(x)
        return as_size(on_op(x) if _is_float(x) else x)

    return apply


def _comparison(plain: Callable[..., Any], direction: str) -> Callable[..., Value]:
    def apply(x: Value, y: Value) -> Value:
        if not _is_symbolic(x, y):
            return plain(x, y)
        dtype = float64 if _is_float(x) or _is_float(y) else int64
        return _settled(a.compare(cast(x, dtype), direction, cast(y, dtype)))

    return apply


def _logic(plain: Callable[..., Any], on_ops: Callable[..., TensorOp]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        if not _is_symbolic(*values):
            return plain(*values)
        if any(isinstance(x, Expr) for x in values) and plain is not operator.not_:
            return as_size(on_ops(*(cast(x, int64) for x in values)))
        return _settled(on_ops(*(cast(x, bool_) for x in values)))

    return apply


def _choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    if not _is_symbolic(condition):
        return if_true if condition else if_false
    dtype = float64 if _is_float(if_true) or _is_float(if_false) else int64
    chosen = a.select(cast(condition, bool_), cast(if_true, dtype), cast(if_false, dtype))
    return chosen if dtype is float64 else as_size(chosen)


def _of_many(name: str) -> Callable[..., Value]:
    return lambda *values: functools.reduce(FUNCTIONS[name], values)


def _sum(*terms: Value) -> Value:
    return _of_many("add")(*torch.utils._pytree.tree_leaves(terms))


# By the name that `operator`, `math` or `torch` has for each.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": _arithmetic(operator.add, operator.add, a.add),
    "sub": _arithmetic(operator.sub, operator.sub, a.sub),
    "mul": _arithmetic(operator.mul, operator.mul, a.mul),
    "neg": _arithmetic(operator.neg, operator.neg, a.neg),
    "abs": _arithmetic(abs, lambda x: sizes.maximum(x, -x), a.abs_),
    "pow": _arithmetic(operator.pow, size_math.raise_to, a.power),
    "floordiv": _arithmetic(
        operator.floordiv, size_math.floor_divide, lambda x, y: FloorDivision(x, y, False)
    ),
    "mod": _arithmetic(operator.mod, size_math.modulo, lambda x, y: FloorDivision(x, y, True)),
    "sym_max": _arithmetic(max, sizes.maximum, a.maximum),
    "sym_min": _arithmetic(min, sizes.minimum, a.minimum),
    "truediv": _on_floats(operator.truediv, a.div),
    "sym_float": _on_floats(float, lambda x: x),
    "sym_sqrt": _on_floats(math.sqrt, a.sqrt),
    "sym_log2": _on_floats(math.log2, lambda x: a.div(a.log(x), math.log(2))),
    "sym_int": _rounding(int, lambda x: x),
    "floor": _rounding(math.floor, a.floor),
    "ceil": _rounding(math.ceil, a.ceil),
    "round": _rounding(round, a.round_),
    "and_": _logic(operator.and_, a.and_),
    "or_": _logic(operator.or_, a.or_),
    "sym_not": _logic(operator.not_, a.not_),
    "sym_ite": _choose,
    "sym_sum": _sum,
    "pos": _sum,
    "max": _of_many("sym_max"),
    "min": _of_many("sym_min"),
}
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    FUNCTIONS[_name] = _comparison(getattr(operator, _name), _name.upper())
for _name, _same in [
    ("trunc", "sym_int"), ("int", "sym_int"), ("float", "sym_float"), ("sqrt", "sym_sqrt"),
    ("log2", "sym_log2"), ("not_", "sym_not"),
]:  # fmt: skip
    FUNCTIONS[_name] = FUNCTIONS[_same]

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.Not: "not_", ast.And: "and_",
    ast.Or: "or_", ast.BitAnd: "and_", ast.BitOr: "or_", ast.Eq: "eq", ast.NotEq: "ne",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


def function_named(name: str) -> Callable[..., Value] | None:
    return FUNCTIONS.get(name.lstrip("_"))


def evaluate(text: str, names: Mapping[str, Any]) -> Value:
    """The value of an expression in sizes, as PyTorch prints its guards. Nothing in it is run."""

    def value(node: ast.AST) -> Value:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return names[node.id]
            case ast.Subscript():
                return value(node.value)[value(node.slice)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return value(tensor).shape
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), args):
                return FUNCTIONS[name.lstrip("_")](*map(value, args))
            case ast.IfExp():
                return _choose(value(node.test), value(node.body), value(node.orelse))
            case ast.UnaryOp():
                return FUNCTIONS[_OPERATORS[type(node.op)]](value(node.operand))
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return FUNCTIONS[_OPERATORS[type(kind)]](value(left), value(right))
            case ast.BoolOp():
                return _of_many(_OPERATORS[type(node.op)])(*map(value, node.values))
        raise LookupError(ast.unparse(node))

    try:
        return value(ast.parse(text, mode="eval").body)
    except LookupError as error:
        raise UnsupportedError(f"Cannot check {text}, because of {error}.") from None
