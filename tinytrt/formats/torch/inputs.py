"""What an exported program takes: its arguments, and the bounds and guards on their sizes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from tinytrt.formats.torch import containers, scalars
from tinytrt.formats.torch.values import TYPES, Value
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import DimensionInputInfo, InputInfo, NamedDimension
from tinytrt.frontend.tensor import operand
from tinytrt.ir.errors import ArgumentError, DTypeError
from tinytrt.ir.sizes import Size, minimum
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.ops.base import TensorOp

_LARGEST = 2**31 - 1  # stands in for the bound that a dimension was exported without
_NOT_ONE = r"[^<=>]+ (!= 1|> 1|>= 2)|2 <= [^<=>]+"
_python = PythonPrinter().doprint


class Inputs:
    """Make it after the graph is read, since a decomposition may add guards."""

    def __init__(self, program: ExportedProgram) -> None:
        nodes = program.graph.find_nodes(op="placeholder")
        self.examples = [
            spec.arg.value if isinstance(spec.arg, ConstantArgument) else node.meta["val"]
            for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True)
            if spec.kind is InputKind.USER_INPUT
        ]
        args, kwargs = containers.plain(
            pytree.tree_unflatten(self.examples, program.call_spec.in_spec)
        )
        known = program.module_call_graph[0].signature.forward_arg_names
        self._positional = known[: len(args)] if known else [f"args_{n}" for n in range(len(args))]
        self._patterns = dict(zip(self._positional, args, strict=True)) | kwargs
        self.labels = [
            trees.label(name, tree, path)
            for name, tree in self._patterns.items()
            for path, _ in trees.leaves(tree)
        ]
        self._ranges = program.range_constraints
        # A symbol here may be 1 only if those listed are too, and never if none is listed.
        self.not_one_without: dict[Any, list[Any]] = {}
        self._relaxed: dict[str, str] = {}  # what is checked in a guard's place
        self._guards = [
            text for text in program._guards_code if not re.search(r"\.st(ride|orage)", text)
        ]
        mode = detect_fake_mode([node.meta.get("val") for node in nodes])
        env = mode and mode.shape_env
        self._relations = [env.replace(guard.expr) for guard in env.guards] if env else []

    def order_as(self, original: inspect.Signature) -> None:
        """Lets keywords be passed by position too, as far as none of the original's is skipped."""
        for each in list(original.parameters.values())[len(self._positional) :]:
            if each.kind is not each.POSITIONAL_OR_KEYWORD or each.name not in self._patterns:
                break
            self._positional.append(each.name)

    def allow_ones(self, values: Mapping[Any, int]) -> None:
        """These sizes are known to work, so their 1s may pass a guard against a derived 1."""
        leaves = [
            SimpleNamespace(shape=[size_at(n, values) for n in x.shape])
            if isinstance(x, torch.Tensor)
            else size_at(x, values)
            for x in self.examples
        ]
        names = {str(symbol): n for symbol, n in values.items()} | {"L": self._locals(leaves)}
        all_one = " and ".join(f"{symbol} == 1" for symbol, n in values.items() if n == 1)
        for guard in self._guards_on(values.keys()):
            if re.fullmatch(_NOT_ONE, guard) and not scalars.evaluate(guard, names):
                self._relaxed[guard] = f"{self._relaxed.get(guard, guard)} or {all_one}"

    def _guards_on(self, symbols: Set[Any]) -> list[str]:
        relations = [_python(x) for x in self._relations if x.free_symbols <= symbols]
        return list(dict.fromkeys([*self._guards, *relations]))

    def signature(self) -> inspect.Signature:
        kinds = dict.fromkeys(self._positional, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        keywords = {
            name: inspect.Parameter.KEYWORD_ONLY for name in self._patterns if name not in kinds
        }
        parameters = (inspect.Parameter(*each, default=None) for each in (kinds | keywords).items())
        return inspect.Signature(list(parameters))

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Value]:
        """A call's leaves, as ops, sizes and constants. What was baked in may be left out."""
        takes = f"The model takes ({', '.join(self.signature().parameters)})"
        try:
            given = self.signature().bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{takes}: {error}.") from None
        leaves: list[Any] = []
        for name, pattern in self._patterns.items():
            if name not in given and any(_varies(x) for _, x in trees.leaves(pattern)):
                raise ArgumentError(f"{takes}, but got no {name}.")
            leaves += containers.leaves_like(
                pattern, containers.plain(given.get(name, pattern)), name
            )
        return list(map(_value, self.labels, leaves, self.examples))

    def checked(self, leaves: Sequence[Value], needs: Needs) -> list[Value]:
        """Sizes that PyTorch knows to be equal are spelled alike."""
        symbols: dict[Any, Any] = {}
        fitted = []
        for label, x, example in zip(self.labels, leaves, self.examples, strict=True):
            own = Needs(f"The input {label}", *[x] if isinstance(x, TensorOp) else [])
            if isinstance(example, torch.Tensor):
                if x.rank != example.ndim:
                    raise own.fail(f"must have {example.ndim} dimensions, but has {x.rank}")
                places = (f" in dimension {dim}" for dim in range(x.rank))
                sizes = zip(x.shape, example.shape, places, strict=True)
                x = respelled(x, [self._fit(own, symbols, *each) for each in sizes])
            elif isinstance(example, torch.SymInt):
                x = self._fit(own, symbols, x, example, "")
            fitted.append(x)
            needs.conditions += own.conditions

        for symbol, peers in self.not_one_without.items():
            for peer in peers:
                rule = "takes another path if a size is 1 while one that was traced alike is not"
                needs.at_most(minimum(symbols[peer], 2), symbols[symbol], rule)
        names = {str(symbol): size for symbol, size in symbols.items()} | {
            "L": self._locals(fitted)
        }
        for guard in self._guards_on(symbols.keys()):
            holds = scalars.evaluate(self._relaxed.get(guard, guard), names)
            shown = re.sub(r"L\['(\w+)'\]", r"\1", guard).replace(".size()", ".shape")
            scalars.require(needs, holds, f"was exported only for {shown}")
        return fitted

    def _fit(
        self, needs: Needs, symbols: dict[Any, Size], size: Size, example: Any, where: str
    ) -> Size:
        if isinstance(example, int) or example.node.expr.is_number:
            needs.equal(int(example), size, f"needs the size {example}{where}")
            return int(example)
        expr = example.node.expr
        if len(unknown := list(expr.free_symbols - symbols.keys())) == 1:
            # PyTorch derives a dimension from another only as `factor * symbol + offset`.
            factor, offset = expr.coeff(unknown[0]), expr.subs(unknown[0], 0)
            if factor.is_Integer and factor > 0:
                rest = scalars.evaluate(_python(offset), {str(s): n for s, n in symbols.items()})
                symbols[unknown[0]] = (size - rest) // int(factor)
        least, greatest = self.bounds(expr)
        if self._never_one(expr):
            needs.at_most(
                2, size, f"cannot have a size of 1{where}, for which the model takes another path"
            )
        needs.at_most(least, size, f"was exported for sizes from {least}{where}")
        if greatest is not None:
            needs.at_most(size, greatest, f"was exported for sizes up to {greatest}{where}")
        if not expr.free_symbols <= symbols.keys():
            return size
        wanted = scalars.evaluate(_python(expr), {str(s): n for s, n in symbols.items()})
        needs.equal(wanted, size, f"was exported with a size{where} that follows from others")
        return wanted if expr.is_Symbol else size

    def _never_one(self, expr: Any) -> bool:
        return self.not_one_without.get(expr) == []

    def bounds(self, expr: Any) -> tuple[int, int | None]:
        """PyTorch traces a size as if it were at least 2, and then lets 0 and 1 pass too."""
        known = self._ranges.get(expr)
        least = int(known.lower) if known and known.lower > 2 else 0
        return least, int(known.upper) if known and known.upper < 2**63 - 2 else None

    def _locals(self, leaves: Sequence[Value]) -> dict[str, Any]:
        """The arguments, under each of the names that a guard may have for them."""
        given = iter(leaves)
        named = trees.map_leaves(lambda _: next(given), self._patterns)
        starred: dict[str, dict[int, Any]] = {}
        for name in self._positional:
            if match := re.fullmatch(r"(.+)_(\d+)", name):
                starred.setdefault(match[1], {})[int(match[2])] = named[name]
        return {"flat_args": leaves, "kwargs": named} | starred | named

    def infos(self, dimensions: Mapping[str, Any]) -> dict[str, Any]:
        """Each argument for `compile`. A dynamic size is named after the first that has it."""
        named: dict[Any, NamedDimension] = {}

        def dimension(name: str, size: Any) -> Any:
            if isinstance(size, int) or size.node.expr.is_number:
                return int(size)
            if size.node.expr not in named:
                least, greatest = self.bounds(size.node.expr)
                least, greatest = (
                    max(least, 1 + self._never_one(size.node.expr)),
                    greatest or _LARGEST,
                )
                typical = min(max(size.node.hint or least, least), greatest)
                given = rules.one_or_more(dimensions.get(name, (least, typical, greatest)))
                triple = rules.as_list(
                    given * 3 if len(given) == 1 else given, f"The (min, opt, max) of {name}", 3
                )
                named[size.node.expr] = NamedDimension(name, *triple)
            return named[size.node.expr]

        def info(label: str, x: Any) -> Any:
            if isinstance(x, torch.Tensor):
                shape = [
                    dimension(f"{label}.shape[{dim}]", size) for dim, size in enumerate(x.shape)
                ]
                return InputInfo(shape, TYPES[x.dtype])
            size = dimension(label, x) if isinstance(x, torch.SymInt) else x
            return DimensionInputInfo(size.bounds) if isinstance(size, NamedDimension) else size

        infos = iter(list(map(info, self.labels, self.examples)))
        names = [each.name for each in named.values()]
        if not dimensions.keys() <= set(names):
            raise ArgumentError(
                f"The model's dynamic axes are {names}, but got {list(dimensions)}."
            )
        return trees.map_leaves(lambda _: next(infos), self._patterns)


def size_at(size: Any, values: Mapping[Any, int]) -> Any:
    return int(size.node.expr.subs(values)) if isinstance(size, torch.SymInt) else size


def _varies(example: Any) -> bool:
    return isinstance(example, torch.Tensor | torch.SymInt)


def _value(label: str, given: Any, example: Any) -> Value:
    if isinstance(example, torch.SymInt):
        return rules.as_size(given, label)
    if not isinstance(example, torch.Tensor):
        if data.is_array(given) or (given != example and repr(given) != repr(example)):
            raise ArgumentError(
                f"{label} must be {example!r}, as it was when the model was exported."
            )
        return example
    if not data.is_array(given):
        raise ArgumentError(f"{label} must be a Tensor or an array, but got {given!r}.")
    x = operand(given.detach() if isinstance(given, torch.Tensor) else given)
    if x.dtype is not (dtype := TYPES[example.dtype]):
        hint = f"cast it, as in tp.cast(x, tp.{dtype})"
        raise DTypeError(f"The input {label} must be {dtype}, but is {x.dtype}.", hint=hint)
    return x
