"""Exports the `stablehlo` stage as standard StableHLO, whose ops are more general and verbose."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tinytrt.formats.stablehlo.writer import (
    Value,
    Writer,
    declared,
    is_static,
    names,
    structured,
    types_of,
)
from tinytrt.frontend.tracing import trace
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import bool_, int32, int64, uint64
from tinytrt.ir.errors import TinyTRTError, entry_point
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.sizes import Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.kernel.arithmetic import identity
from tinytrt.ops import control, pointwise, views
from tinytrt.ops.base import Composite, TensorOp, replaced
from tinytrt.ops.contractions import Convolution, Dot
from tinytrt.ops.creation import Constant, Iota, Literal, SizeValue
from tinytrt.ops.indexing import CheckIndex, Gather, Scatter, Status, UpdateSlice
from tinytrt.ops.reductions import CumulativeProduct, CumulativeSum, Reduce, ReduceWindow, Window
from tinytrt.ops.sorting import SortWords
from tinytrt.ops.threefry import Threefry
from tinytrt.passes.tensor.simplify import splat
from tinytrt.runtime.devices import CPU
from tinytrt.weights import loading

_FUNCTIONS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_FUNCTIONS["fmax"] = "maximum"  # Only softmax uses it, and either maximum gives it the same result.
_FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"


@entry_point
def to_stablehlo(
    func: Callable[..., Any], *, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> str:
    """Traces a function or a Module as `compile` does, and gives StableHLO text that XLA accepts.

    `@main` takes the run-time parameters in order, a size as an integer scalar. Weights are
    constants in the text. Indices out of range are clamped, where `compile` would raise.

    >>> text = tp.to_stablehlo(tp.tanh, args=[tp.InputInfo(((1, 2, 8), 3), tp.float32)])
    >>> print(text.splitlines()[1].strip())
    func.func @main(%arg0: tensor<?x3xf32>) -> (tensor<?x3xf32>) {
    >>> tp.from_stablehlo(text)(tp.zeros((1, 3))).tolist()
    [[0.0, 0.0, 0.0]]
    """
    traced, out = trace(func, args, kwargs), Writer()
    body = traced.module.main.body
    expected = traced.signature.expected
    parameters = [_parameter(out, f"%arg{i}", each) for i, each in enumerate(expected)]
    pairs = zip(parameters, expected, strict=True)
    results = _block(out, body, [x for x, each in pairs if isinstance(each, TensorType)])
    head, types = declared(parameters), types_of(results)
    lines = [*out.lines, f"return {names(results)} : {types}"]
    text = "".join(f"    {line}\n" for line in lines)
    return f"module {{\n  func.func @main({head}) -> ({types}) {{\n{text}  }}\n}}\n"


def _block(out: Writer, block: Block, args: Sequence[Value]) -> list[Value]:
    """Writes the ops of a block, and gives the values that it returns."""
    rewrite(block, _in_plain_ops)
    remove_dead_ops(block)
    values: dict[Any, Any] = dict(zip(block.args, args, strict=True))
    for op in block.ops[:-1]:
        if isinstance(op.type, TensorType) and op.type.size == 0:
            values[op] = out.full(op.shape, 0, op.dtype)
        else:
            values[op] = _export(op, out, *(values[x] for x in op.operands))
    return [values[x] for x in block.ops[-1].operands]


def _in_plain_ops(op: Any) -> TensorOp | None:
    if isinstance(op, Threefry):
        return op.expanded()
    return op.decompose() if isinstance(op, Composite) else None


def _parameter(out: Writer, name: str, expected: TensorType | Size) -> Value:
    if not isinstance(expected, TensorType):
        narrow = max(-sizes.lower(expected), sizes.upper(expected)) <= int32.limits[1]
        value = Value(name, TensorType((), int32 if narrow else int64))
        out.sizes[expected] = (
            out.convert(value, int64) if isinstance(expected, Symbol) else out.size(expected)
        )
        return value
    value = Value(name, expected)
    for dim, size in enumerate(expected.shape):
        if isinstance(size, Symbol) and size not in out.sizes:
            found = out.op("get_dimension_size", [value], TensorType((), int32), dimension=dim)
            out.sizes[size] = out.convert(found, int64)
    return value


@functools.singledispatch
def _export(op: Any, out: Writer, *inputs: Value) -> Any:
    raise TinyTRTError(
        f"{op.name} has no form in StableHLO that XLA could run.", location=op.location
    )


def _rule(kind: type, write: Callable[..., Any]) -> None:
    _export.register(kind, write)


_rule(Literal, lambda op, out: out.number(op.value, op.dtype))
_rule(Status, lambda op, out: out.number(0, op.dtype))
_rule(SizeValue, lambda op, out: out.convert(out.size(op.value), op.dtype))
_rule(Iota, lambda op, out: out.convert(out.iota(op.shape, op.dim), op.dtype))
_rule(views.Reshape, lambda op, out, x: out.reshape(x, op.shape))
_rule(views.Assume, lambda op, out, x: out.reshape(x, op.shape))
_rule(views.Stored, lambda op, out, x: x)
_rule(views.Broadcast, lambda op, out, x: out.broadcast(x, op.dims, op.shape))
_rule(views.Slice, lambda op, out, x: out.slice(x, op.starts, op.strides, op.shape))
_rule(views.Pad, lambda op, out, x, value: out.pad(x, value, op.low, op.high))
_rule(views.Transpose, lambda op, out, x: out.op("transpose", [x], op.type, permutation=op.dims))
_rule(views.Reverse, lambda op, out, x: out.op("reverse", [x], op.type, dimensions=op.dims))
_rule(views.Concatenate, lambda op, out, *xs: out.op("concatenate", xs, op.type, dimension=op.dim))
_rule(pointwise.Compare, lambda op, out, x, y: out.compare(x, op.direction, y))
_rule(pointwise.Select, lambda op, out, *inputs: out.apply("select", *inputs))
_rule(pointwise.Convert, lambda op, out, x: out.convert(x, op.dtype))
_rule(pointwise.Bitcast, lambda op, out, x: out.op("bitcast_convert", [x], op.type))


@_export.register
def _weight(op: Constant, out: Writer) -> Value:
    return out.array(loading.load([op.value], CPU)[0].array(op.type), op.type)


@_export.register
def _arithmetic(op: pointwise.Arithmetic, out: Writer, *inputs: Value) -> Value:
    if (
        op.dtype.kind == "uint" and type(op) is pointwise.Abs
    ):  # abs and sign take only signed types.
        return inputs[0]
    if op.dtype.kind == "uint" and type(op) is pointwise.Sign:
        return out.apply("minimum", inputs[0], out.full(op.shape, 1, op.dtype))
    if op.dtype.is_integer and type(op) is pointwise.Power:
        exponent = splat(op.inputs[1])
        if exponent is None or not 0 <= exponent.value < 64:
            return _integer_power(out, *inputs)
    return out.apply(op.name, *inputs)


def _integer_power(out: Writer, x: Value, y: Value) -> Value:
    """By squaring, since XLA's own power is wrong for large exponents."""
    zero, one = (out.full(x.shape, value, x.dtype) for value in (0, 1))
    result, square, rest = one, x, y
    for _ in range(x.dtype.bits):
        odd = out.compare(out.apply("and", rest, one), "NE", zero)
        result = out.apply("select", odd, out.apply("multiply", result, square), result)
        square = out.apply("multiply", square, square)
        rest = out.apply("shift_right_logical", rest, one)
    if x.dtype.kind == "uint":
        return result
    # A negative power is 0, except of 1 and -1.
    other = out.compare(out.apply("abs", x), "NE", one)
    return out.apply("select", out.apply("and", other, out.compare(y, "LT", zero)), zero, result)


# Reductions, which accumulate in float32 at least


def _combiner(out: Writer, function: str, x: Value) -> tuple[list[Value], str]:
    wide = x.dtype.computed
    operands = [out.convert(x, wide), out.number(identity(function, wide), wide)]
    return operands, out.region(wide, functools.partial(out.apply, _FUNCTIONS[function]))


@_export.register
def _reduce(op: Reduce, out: Writer, x: Value) -> Value:
    operands, region = _combiner(out, op.applies, x)
    of = TensorType(op.shape, operands[0].dtype)
    return out.convert(out.op("reduce", operands, of, region, dimensions=op.dims), op.dtype)


def _padding(op: Any, windows: Sequence[Window]) -> str:
    if not is_static(*windows):
        raise TinyTRTError("StableHLO has no windows of dynamic size.", location=op.location)
    edges = [[window.low, window.high] for window in windows]
    return f"dense<{edges or ''}> : tensor<{len(edges)}x2xi64>"


def _padded(
    out: Writer, x: Value, value: Any, windows: tuple[Window, ...]
) -> tuple[Value, tuple[Window, ...]]:
    """Applies padding of dynamic size beforehand, since an attribute cannot hold it."""
    leading = (0,) * (len(x.shape) - len(windows))
    low, high = (*leading, *(w.low for w in windows)), (*leading, *(w.high for w in windows))
    if is_static(low, high):
        return x, windows
    x = out.pad(x, out.number(value, x.dtype), low, high)
    return x, tuple(window._replace(low=0, high=0) for window in windows)


def _slide(op: Any, out: Writer, x: Value, function: str, windows: tuple[Window, ...]) -> Value:
    windows = (Window(1),) * (op.rank - len(windows)) + windows
    wide = x.dtype.computed
    x, windows = _padded(out, out.convert(x, wide), identity(function, wide), windows)
    operands, region = _combiner(out, function, x)
    result = out.op(
        "reduce_window",
        operands,
        TensorType(op.shape, operands[0].dtype),
        region,
        window_dimensions=[window.size for window in windows],
        window_strides=[window.stride for window in windows],
        window_dilations=[window.dilation for window in windows],
        padding=_padding(op, windows),
    )
    return out.convert(result, op.dtype)


_rule(ReduceWindow, lambda op, out, x: _slide(op, out, x, op.applies, op.windows))


def _running(op: Any, out: Writer, x: Value, function: str, neutral: float) -> Value:
    if isinstance(length := op.shape[op.dim], int):
        rest = (Window(1),) * (op.rank - op.dim - 1)
        return _slide(op, out, x, function, (Window(length, low=length - 1), *rest))
    # No window has a dynamic size, so each round takes in the totals from twice as far back.
    total, none = out.convert(x, op.dtype.computed), (0,) * op.rank
    filler = out.number(neutral if op.dtype.is_float else int(neutral), total.dtype)
    for level in range((sizes.upper(length) - 1).bit_length()):
        distance = sizes.minimum(length, 1 << level)
        moved = out.pad(total, filler, replaced(none, op.dim, distance), none)
        earlier = out.slice(moved, none, (1,) * op.rank, op.shape)
        total = out.apply("add" if function == "add" else "multiply", total, earlier)
    return out.convert(total, op.dtype)


_rule(CumulativeSum, lambda op, out, x: _running(op, out, x, "add", -0.0))
_rule(CumulativeProduct, lambda op, out, x: _running(op, out, x, "mul", 1))


@_export.register
def _sort(op: SortWords, out: Writer, x: Value) -> Value:
    less = out.region(op.dtype, lambda left, right: out.compare(left, "LT", right))
    return out.op("sort", [x], op.type, less, dimension=op.rank - 1)


# Products


def _product(name: str, op: Any, out: Writer, inputs: Sequence[Value], **attrs: Any) -> Value:
    of = TensorType(op.shape, op.dtype.computed)
    alike = inputs[0].dtype is inputs[1].dtype and inputs[0].dtype.bits >= 16
    inputs = inputs if alike else [out.convert(x, of.dtype) for x in inputs]
    return out.convert(
        out.op(name, inputs, of, precision_config=_FULL_PRECISION, **attrs), op.dtype
    )


@_export.register
def _dot(op: Dot, out: Writer, *inputs: Value) -> Value:
    numbers = structured(
        "dot",
        lhs_batching_dimensions=op.batching_dims[0],
        rhs_batching_dimensions=op.batching_dims[1],
        lhs_contracting_dimensions=op.contracting_dims[0],
        rhs_contracting_dimensions=op.contracting_dims[1],
    )
    return _product("dot_general", op, out, inputs, dot_dimension_numbers=numbers)


@_export.register
def _convolution(op: Convolution, out: Writer, x: Value, kernel: Value) -> Value:
    x, windows = _padded(out, x, 0, op.windows) if set(op.spacing) == {1} else (x, op.windows)
    image = ", ".join(map(str, range(op.rank - 2)))
    return _product(
        "convolution",
        op,
        out,
        [x, kernel],
        dimension_numbers=f"#stablehlo.conv<[b, f, {image}]x[o, i, {image}]->[b, f, {image}]>",
        window_strides=[window.stride for window in op.windows],
        padding=_padding(op, windows),
        lhs_dilation=op.spacing,
        rhs_dilation=[window.dilation for window in op.windows],
        feature_group_count=op.groups,
        batch_group_count=1,
    )


# Indexing


def _signed(out: Writer, indices: Value) -> Value:
    if indices.dtype is uint64:
        indices = out.apply("minimum", indices, out.full(indices.shape, int64.limits[1], uint64))
    return out.convert(indices, int64)


@_export.register
def _check_index(op: CheckIndex, out: Writer, x: Value, status: Value) -> Value:
    x = _signed(out, x)
    if not op.wraps:
        return x
    wrapped = out.apply("add", x, out.spread_size(op.extent, op.shape))
    return out.apply("select", out.compare(x, "LT", out.spread_size(0, op.shape)), wrapped, x)


def _coordinates(out: Writer, indices: Value, dim: int) -> Value:
    """The full coordinates for each of `indices`, along a new last dimension."""
    shape, rank = (*indices.shape, 1), len(indices.shape)
    parts = [out.reshape(indices, shape) if d == dim else out.iota(shape, d) for d in range(rank)]
    return out.op("concatenate", parts, TensorType((*indices.shape, rank), int64), dimension=rank)


@_export.register
def _gather(op: Gather, out: Writer, x: Value, indices: Value) -> Value:
    indices, rank = _signed(out, indices), len(indices.shape)
    selected: Sequence[int] = [op.dim]
    offsets = [dim for dim in range(op.rank) if not op.dim <= dim < op.dim + rank]
    if op.batched:
        indices, selected, offsets = _coordinates(out, indices, op.dim), range(rank), []
    numbers = structured(
        "gather",
        offset_dims=offsets,
        collapsed_slice_dims=selected,
        start_index_map=selected,
        index_vector_dim=rank,
    )
    # A slice of 1 would not fit a dimension that turns out to be empty.
    window = [sizes.minimum(n, 1) if dim in selected else n for dim, n in enumerate(x.shape)]
    if is_static(window):
        return out.op(
            "gather", [x, indices], op.type, dimension_numbers=numbers, slice_sizes=window
        )
    operands = [x, indices, out.vector(window)]
    return out.op("dynamic_gather", operands, op.type, dimension_numbers=numbers)


@_export.register
def _scatter(op: Scatter, out: Writer, x: Value, indices: Value, updates: Value) -> Value:
    indices, dims = _signed(out, indices), range(op.rank)
    bounds = [out.size(0), out.size(op.shape[op.dim] - 1)]
    indices = out.op("clamp", [bounds[0], indices, bounds[1]], indices.type)
    numbers = structured(
        "scatter",
        inserted_window_dims=dims,
        scatter_dims_to_operand_dims=dims,
        index_vector_dim=op.rank,
    )
    operands, name = (
        [x, _coordinates(out, indices, op.dim), updates],
        _FUNCTIONS.get(op.applies or ""),
    )
    region = out.region(op.dtype, lambda old, new: out.apply(name, old, new) if name else new)
    return out.op("scatter", operands, op.type, region, scatter_dimension_numbers=numbers)


@_export.register
def _update_slice(op: UpdateSlice, out: Writer, x: Value, update: Value, *starts: Value) -> Value:
    if op.parent and isinstance(op.parent.parent, control.ControlFlow):
        # XLA checks that the update fits even in a region that never runs.
        fitting = tuple(map(sizes.minimum, update.shape, x.shape))
        if fitting != update.shape:
            update = out.slice(update, (0,) * op.rank, (1,) * op.rank, fitting)
    return out.op("dynamic_update_slice", [x, update, *(_signed(out, s) for s in starts)], op.type)


# Control flow. StableHLO's regions see the values outside them, so captures are not passed in.

_rule(control.Result, lambda op, out, results: results[op.position])
_rule(control.Check, lambda op, out: None)
_rule(control.ReadSize, lambda op, out, x: out.define(op.defines, x))


@_export.register
def _while(op: control.While, out: Writer, *inputs: Value) -> list[Value]:
    types = op.type.members
    initial, captured = inputs[: len(types)], inputs[len(types) :]

    def region(block: Block) -> str:
        return out.block(types, lambda *state: _block(out, block, (*state, *captured)))

    return out.several("while", initial, types, [region(op.cond), region(op.do)])


@_export.register
def _for(op: control.For, out: Writer, *inputs: Value) -> list[Value]:
    initial, captured = inputs[: len(op.carried)], inputs[len(op.carried) :]
    first, end = out.size(0), out.size(op.defines.extent)

    def do(counter: Value, *state: Value) -> list[Value]:
        out.define(op.defines, counter)
        following = _block(out, op.do, (*state, *captured))
        return [out.apply("add", counter, out.size(1)), *following]

    types = [first.type, *op.type.members]
    cond = out.block(types, lambda counter, *state: [out.compare(counter, "LT", end)])
    return out.several("while", [first, *initial], types, [cond, out.block(types, do)])[1:]


@_export.register
def _case(op: control.Case, out: Writer, index: Value, *captured: Value) -> list[Value]:
    regions = [out.block([], functools.partial(_block, out, each, captured)) for each in op.branch]
    if index.dtype is bool_:
        return out.several("if", [index], op.type.members, regions[::-1])
    return out.several("case", [index], op.type.members, regions)
