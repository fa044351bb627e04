"""Runs StableHLO on lazy Tensors, which gives the same graph as tracing Python would."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinytrt.compiler import eager
from tinytrt.compiler.graph import Data, reachable, to_module
from tinytrt.formats.stablehlo.attributes import Reference, Type
from tinytrt.formats.stablehlo.ops import control  # Importing any of them fills RULES.
from tinytrt.formats.stablehlo.reader import RETURNS, Node, Region, Value, read
from tinytrt.formats.stablehlo.step import RULES, Body, Step
from tinytrt.frontend.tensor import Tensor, operand, wrap
from tinytrt.ir import function, sizes
from tinytrt.ir.core import Block, Op, postorder, sizes_in
from tinytrt.ir.errors import ArgumentError, DTypeError, ShapeError, entry_point
from tinytrt.ir.text.scanner import MOST_OPS, Source, TextLocation, blaming, error_at
from tinytrt.ir.types import Shape, TensorType
from tinytrt.lowering import scopes
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.control import Ops
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.creation import Constant
from tinytrt.ops.views import Assume, may_equal
from tinytrt.weights import store

_CALLS = ("func.call", "stablehlo.composite")
_VIEWS = ("stablehlo.reshape", "stablehlo.broadcast_in_dim", "stablehlo.transpose")


@entry_point
def from_stablehlo(text: str) -> Program:
    """A function on Tensors from StableHLO text, such as `jax.jit(f).lower(x).as_text()` gives.

    It takes the arguments of `@main` and returns a Tensor, or a tuple of several. It can be
    called as it is, or compiled, alone or as a part of another function.

    >>> double = tp.from_stablehlo('''
    ...     func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    ...       %0 = stablehlo.add %x, %x : tensor<2xf32>
    ...       return %0 : tensor<2xf32>
    ...     }''')
    >>> double(tp.Tensor([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """
    return read_program(text, "<stablehlo>")


def read_program(text: str, name: str) -> Program:
    """Errors call the text by `name`."""
    source = Source(text, name)
    functions = _functions(source)
    if "main" not in functions and len(functions) != 1:
        raise error_at(TextLocation(source, 0), "There is no function @main")
    return Program(functions, functions.get("main") or next(iter(functions.values())))


class Program:
    def __init__(self, functions: dict[str, Node], main: Node) -> None:
        self._functions, self._main = functions, main
        self._types = [arg.type for arg in main.regions[0].args]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(f"arg{i}", kind) for i in range(len(self._types))]
        self.__signature__ = inspect.Signature(parameters)
        self.__name__ = self.__qualname__ = f"@{main.attrs['sym_name']}"
        nodes = [node for each in functions.values() for node in each.walk()]
        self._has_control_flow = any(node.name in control.NAMES for node in nodes)
        values = (x for node in nodes for x in node.results)
        # With no dynamic size anywhere, what a call would refuse can be refused now.
        if not any(None in of.shape for of in (*self._types, *(x.type for x in values))):
            with scopes.tracing():
                _Run(functions).function(main, _stand_ins(main)[0])

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            given = self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self!r} got other arguments: {error}.") from None
        needs, ops = Needs(self.__name__), []
        for (name, value), of in zip(given.items(), self._types, strict=True):
            x = operand(value, of.dtype)
            if not _fits(x.type, of):
                kind = ShapeError if x.dtype is of.dtype else DTypeError
                raise kind(f"{name} of {self.__name__} must be {of}, but is {x.type.describe()}.")
            pairs = zip(x.shape, of.shape, strict=True)
            shape = [n if to is None else needs.equal(n, to, "needs this size") for n, to in pairs]
            ops.append(respelled(x, shape))
        build = functools.partial(_Run(self._functions, needs).function, self._main, ops)
        results = eager.staged(build) if self._has_control_flow else build()
        tensors: tuple[Tensor, ...] = tuple(map(wrap, results))
        return tensors[0] if len(tensors) == 1 else tensors

    def __repr__(self) -> str:
        return f"{self.__name__}({', '.join(map(str, self._types))})"


def _fits(actual: TensorType, declared: Type) -> bool:
    if actual.dtype is not declared.dtype or len(actual.shape) != len(declared.shape):
        return False
    pairs = zip(actual.shape, declared.shape, strict=True)
    return all(wanted is None or may_equal(size, wanted) for size, wanted in pairs)


def _stand_ins(node: Node) -> tuple[list[Any], list[sizes.Symbol]]:
    symbols: list[sizes.Symbol] = []

    def size(given: int | None) -> sizes.Size:
        if given is None:
            symbols.append(sizes.symbol(f"n{len(symbols)}", 0, 128, 2**31 - 1))
        return symbols[-1] if given is None else given

    types = [arg.type for arg in node.regions[0].args]
    return [Argument(TensorType(tuple(map(size, of.shape)), of.dtype)) for of in types], symbols


def _callees(node: Node) -> list[Reference]:
    """The functions that a node names."""
    attrs = (*node.attrs.values(), *node.bare * (node.name == "func.call"))
    flat = (x for attr in attrs for x in (attr if isinstance(attr, list) else [attr]))
    return [x for x in flat if isinstance(x, Reference) and node.name != "func.func"]


def _functions(source: Source) -> dict[str, Node]:
    """Reads them, and makes sure that inlining their calls will end, and soon."""
    functions = read(source, [*RULES, *_CALLS])
    calls: dict[Node, list[tuple[Node, Node]]] = {each: [] for each in functions.values()}
    for caller, found in calls.items():
        for node in caller.walk():
            last = [region.nodes[-1:] for region in node.regions]
            if not all(end and end[0].name in RETURNS for end in last):
                raise error_at(node.location, f"The body of {node.name} must end in a return")
            for name in _callees(node) if node.name.endswith(("call", "composite")) else ():
                if name not in functions:
                    raise error_at(node.location, f"The function @{name} is not defined")
                found.append((node, functions[name]))
    counts: dict[Node, int] = {}
    for caller in postorder(calls, lambda each: [callee for _, callee in calls[each]]):
        count = sum(1 for _ in caller.walk())
        for node, callee in calls[caller]:
            if callee not in counts:
                message = f"The call to @{callee.attrs['sym_name']} is recursive"
                raise error_at(node.location, message)
            count += counts[callee]
        if count > MOST_OPS:
            message = f"Once its calls are inlined, this has more than {MOST_OPS:,} ops, the limit"
            raise error_at(caller.location, message)
        counts[caller] = count
    return functions


@dataclass
class _Frame:
    nodes: Iterator[Node]
    values: dict[Value, TensorOp]
    call: Node | None = None  # that waits for the results


class _Run:
    def __init__(self, functions: dict[str, Node], needs: Needs | None = None) -> None:
        self.functions, self.needs = functions, needs or Needs("")
        self.known: dict[Op, Any] = {}
        self.count = 0  # A region counts each time that it is applied.
        self.made: list[TensorOp] = []  # outside regions, used or not
        self.visible: dict[Value, TensorOp] = {}  # to the regions of the op at hand

    def function(self, node: Node, args: Sequence[TensorOp]) -> list[TensorOp]:
        results = self._evaluate(node.regions[0], args, {}, None)
        with blaming(node.location, node.name):
            self._check(node, results, node.attrs["function_type"][1], None)
        conditions = tuple(dict.fromkeys(self.needs.conditions))
        return [Assume(x, x.shape, conditions) for x in results] if conditions else results

    def body(self, region: Region | str) -> Body:
        found = self.functions[region].regions[0] if isinstance(region, str) else region
        outer = self.visible

        def call(args: Sequence[TensorOp]) -> list[TensorOp]:
            return self._evaluate(found, args, outer, args[0].shape)

        return Body([arg.type.dtype for arg in found.args], call)

    def block(self, node: Node, region: Region, types: list[Type]) -> Callable[[Ops], Ops]:
        """A region of a loop or a branch. What it needs of sizes is checked only if it runs."""
        outer = self.visible

        def call(args: Ops) -> Ops:
            if len(args) != len(region.args):
                raise error_at(node.location, f"{node.name} has a region with other arguments")
            needs, made = self.needs, self.made
            self.needs, self.made = Needs(node.name), []
            results = self._evaluate(region, args, outer, None)
            self._check(region.nodes[-1], results, types, None)
            results = list(map(self.needs.on, results))
            self.needs, self.made = needs, made
            return results

        return call

    def callee(self, call: Node) -> Region:
        return self.functions[_callees(call)[0]].regions[0]

    def _evaluate(
        self, region: Region, args: Sequence[TensorOp], values: dict[Value, Any], over: Shape | None
    ) -> list[TensorOp]:
        """With `over`, each scalar stands for a tensor of that shape. Calls nest to any depth."""
        stack = [self._enter(region, args, values, over, None)]
        while True:
            frame = stack[-1]
            node, self.count = next(frame.nodes), self.count + 1
            if self.count > MOST_OPS:
                raise error_at(node.location, f"A program is limited to {MOST_OPS:,} ops")
            with blaming(node.location, node.name):
                operands = [frame.values[each] for each in node.operands]
                if over is not None:
                    operands = [a.broadcast(each, over) for each in operands]
                if node.name in RETURNS:
                    if (call := stack.pop().call) is None:
                        return operands
                    node, results = call, operands
                elif node.name in _CALLS and not _has_rule(node):
                    stack.append(self._enter(self.callee(node), operands, {}, over, node))
                    continue
                else:
                    self.visible = frame.values
                    results = self._translate(node, operands, over)
                self._check(node, results, [each.type for each in node.results], over)
                stack[-1].values.update(zip(node.results, results, strict=True))

    def _enter(
        self, region: Region, args: Sequence[TensorOp], values: Any, over: Any, call: Node | None
    ) -> _Frame:
        if call and not self._agree(args, [arg.type for arg in region.args], over):
            raise error_at(call.location, "The function takes other arguments than these")
        values.update(zip(region.args, args, strict=True))
        return _Frame(iter(region.nodes), values, call)

    def _translate(self, node: Node, operands: list[TensorOp], over: Shape | None) -> list[Any]:
        if node.name in _CALLS:
            node = replace(node, name=_composite_name(node), bare=[])
        rule = RULES[node.name]
        if over is not None:
            scalars = not any(each.type.shape for each in (*node.operands, *node.results))
            if scalars and node.name in _VIEWS:
                return operands
            if not (scalars and rule.pointwise):
                message = (
                    f"{node.name} is not supported in a region: only pointwise ops on scalars are"
                )
                raise error_at(node.location, message)
        self.needs.name = node.name
        made = rule.translate(Step(node, self), *operands)
        results = [made] if isinstance(made, TensorOp) else list(made)
        for result in results:
            if result not in operands:
                result.location = result.location or node.location
        if over is not None:
            return [a.broadcast(each, over) for each in results]
        self.made += results
        return results

    def _agree(self, ops: Sequence[TensorOp], types: list[Type], over: Shape | None) -> bool:
        actual = [op.type if over is None else op.like(()) for op in ops]
        return len(ops) == len(types) and all(map(_fits, actual, types))

    def _check(self, node: Node, ops: list[TensorOp], types: list[Type], over: Any) -> None:
        if not self._agree(ops, types, over):
            actual = ", ".join(str(op.type if over is None else op.like(())) for op in ops)
            declared = ", ".join(map(str, types))
            raise error_at(node.location, f"{node.name} gives ({actual}), but says ({declared})")


def _composite_name(node: Node) -> str:
    return str(node.attrs.get("name") or next(iter(node.bare), ""))


def _has_rule(node: Node) -> bool:
    """A composite of a CHLO op is taken whole: its decomposition is slower, and no more exact."""
    name = _composite_name(node)
    return node.name == "stablehlo.composite" and name.startswith("chlo.") and name in RULES


def as_module(text: str, name: str) -> function.Module:
    """The `stablehlo` stage of each function, with its calls inlined."""
    source = Source(text, name)
    functions = _functions(source)
    called = {name for each in functions.values() for n in each.walk() for name in _callees(n)}

    def twin(op: Any, operands: list[Op]) -> Op:
        if isinstance(op, Data):
            return Constant(store.original(op.live_buffer(), op.type))
        return op if isinstance(op, Argument) else op.rebuilt(operands)

    made = []
    for symbol, node in functions.items():
        if symbol not in called:
            args, symbols = _stand_ins(node)
            with scopes.tracing(symbols):
                results = (run := _Run(functions)).function(node, args)
                # Dead ops pass for results at first, so that they stay for a pass to find.
                roots, dead = run.made + results, len(run.made)
                made.append(new := to_module(reachable(roots), roots, args, symbols, twin).main)
            new.results, new.body.ops[-1].operands = new.results[dead:], new.returned[dead:]
            returned = {each for size in sizes_in(new.results) for each in sizes.symbols(size)}
            new.result_sizes = tuple(each for each in new.result_sizes if each in returned)
            new.symbol, new.location = str(symbol), node.location
    return function.Module(Block((), made))
