"""Merges scheduled kernels that differ only in constants, so that they are compiled once.

The constants that differ become arguments, and so do sizes and loop counters that differ. Each
kernel keeps its instructions, since what a compiler needs for fast code must be equal: widths and
alignment of accesses, short and unrolled loops, and divisors that a thread would use repeatedly.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.ir.sizes import Atom, Axis, Call, Size, Symbol
from tinytrt.ir.types import TensorType
from tinytrt.kernel import calls, loops
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind, Pointer
from tinytrt.kernel.scalar import Apply, Const, Holds, IndexValue
from tinytrt.program.bufferized import Launch, LibraryCall

_SHORT_LOOP = 16  # steps
_MOST_ARGUMENTS = 64

Term = tuple[tuple[Atom, ...], Size]  # the factors that vary within a kernel, and their coefficient


def share_kernels(module: Module) -> None:
    launches: dict[str, list[Launch]] = {}
    for op in module.main.body.flattened():
        if isinstance(op, Launch):
            launches.setdefault(op.kernel, []).append(op)
    # A library call's kernel is compiled only if the library refuses.
    own = [k for k in module.body.ops[1:] if not isinstance(launches[k.symbol][0], LibraryCall)]
    pending = [group for alike in _groups(own, _op_kinds) for group in _groups(alike, _form)]
    kernels = {each.symbol: each for each in module.body.ops[1:]}
    while pending:
        merger = _Merger(group := pending.pop())
        if not merger.is_as_fast:
            half = len(group) // 2
            pending += [each for each in (group[:half], group[half:]) if len(each) > 1]
            continue
        for number, kernel in enumerate(group):
            del kernels[kernel.symbol]
            for launch in launches[kernel.symbol]:
                launch.kernel, launch.values = merger.kernel.symbol, merger.arguments(number)
        kernels[merger.kernel.symbol] = merger.kernel
    kept = (kernels[each.symbol] for each in module.body.ops[1:] if each.symbol in kernels)
    module.body.set_ops([module.main, *kept])


def _groups(kernels: list[Kernel], key: Any) -> list[list[Kernel]]:
    """Those of two or more that have equal keys."""
    found: dict[Hashable, list[Kernel]] = {}
    for kernel in kernels:
        found.setdefault(key(kernel), []).append(kernel)
    return [group for group in found.values() if len(group) > 1]


def _op_kinds(kernel: Kernel) -> Hashable:
    return tuple(map(type, kernel.walk()))


def _form(kernel: Kernel) -> Hashable:
    """All that must be equal for two kernels to be merged."""
    ops = [*kernel.body.args, *kernel.walk()]
    numbers = {op: number for number, op in enumerate(ops)}
    fixed = {operand for op in ops if _needs_constants(op) for operand in op.operands}
    return tuple(
        (op.attrs if op in fixed and isinstance(op, Const) else _fixed_part(op),
         *map(numbers.get, op.operands), *(len(each.ops) for each in op.regions))
        for op in ops
    )  # fmt: skip


def _needs_constants(op: Op) -> bool:
    """Whether the compiler does much better if it knows the values of this op's operands."""
    if isinstance(op, Apply):
        return op.function in ("div", "rem", "pow") or all(isinstance(x, Const) for x in op.inputs)
    return isinstance(op, calls.Call | calls.Intrinsic)


def _fixed_part(op: Any) -> Hashable:
    match op:
        case Kernel():
            kind = op.symbol.rpartition("_")[0]
            return kind, op.grid[1], op.shared_bytes, op.resident_blocks
        case Pointer():
            return op.dtype, op.written
        case Const() if op.dtype.bits >= 32:
            return op.dtype
        case loops.For():
            is_short = isinstance(op.axis.extent, int) and op.axis.extent <= _SHORT_LOOP
            waits = any(isinstance(inner, loops.Barrier) for inner in op.body.ops)
            is_unrolled = op.unroll or (is_short and not waits)
            return op.axis.name, op.unroll, op.axis if is_unrolled else _size_form(op.axis.extent)
        case Bind():
            return op.axis.name
        case Holds():
            return tuple(map(_size_form, op.nonnegative))
        case IndexValue():
            return _size_form(op.value), op.of
        case loops.Read() | loops.Write():
            alignment = math.gcd(op.width, *sizes.terms(op.offset).values())
            return _size_form(op.offset), op.width, alignment
        case loops.ReadLanes() | loops.WriteLanes() | calls.Address():
            return _size_form(op.offset)
    return () if op.regions else op.attrs


def _size_form(size: Size) -> str:
    return " + ".join(sorted(filter(None, _terms(size))))


@functools.lru_cache(maxsize=1 << 12)
def _terms(size: Size) -> dict[str, Term]:
    """The terms by their forms, which leave out what may become an argument."""
    coefficients: dict[tuple[Atom, ...], Size] = {}
    for monomial, c in sizes.terms(size).items():
        varying = tuple(sorted(filter(_axes, monomial), key=_atom_form))
        coefficient = c * sizes.product(atom for atom in monomial if not _axes(atom))
        coefficients[varying] = coefficients.get(varying, 0) + coefficient
    found: dict[str, Term] = {}
    for varying in sorted(coefficients, key=repr):
        form = "*".join(map(_atom_form, varying))
        while form in found:
            form += "'"
        found[form] = varying, coefficients[varying]
    return found


def _atom_form(atom: Any) -> str:
    if isinstance(atom, Axis):
        return atom.name
    is_constant_divisor = atom.function in ("//", "%") and isinstance(atom.right, int)
    if is_constant_divisor and _axes(atom) != {"block"}:
        return f"({_size_form(atom.left)}) {atom.function} {atom.right}"
    return f"({_size_form(atom.left)}) {atom.function} ({_size_form(atom.right)})"


def _axes(size: Size) -> set[str]:
    return {each.name for each in sizes.symbols(size) if isinstance(each, Axis)}


class _Merger:
    """Merges kernels of one form. With the `arguments` of one of them, the result equals it."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        taken = {size.name for kernel in kernels for size in kernel.sizes}
        self._names = (name for n in itertools.count() if (name := f"c{n}") not in taken)
        self._symbols: dict[tuple[Size, ...], Symbol] = {}  # by the value in each kernel
        self._axes: dict[str, Axis] = {}
        self._twins: dict[Op, Op] = {}  # for the first kernel's ops
        self._widens = False  # whether an index now needs 64 bits, as its bounds are looser
        first = kernels[0]
        grid = tuple(map(self._axis, zip(*(each.grid for each in kernels), strict=True)))
        body = self._block([each.body for each in kernels])
        self.kernel = Kernel(first.symbol, (), grid, body, *first.attrs[4:])
        self.kernel.sizes = loops.sizes_used(self.kernel)

    @property
    def is_as_fast(self) -> bool:
        return not self._widens and len(self.kernel.sizes) <= _MOST_ARGUMENTS

    def arguments(self, number: int) -> tuple[Size, ...]:
        given = {symbol: values[number] for values, symbol in self._symbols.items()}
        return tuple(given.get(each, each) for each in self.kernel.sizes)

    def _block(self, blocks: Sequence[Block]) -> Block:
        for pointers in zip(*(each.args for each in blocks), strict=True):
            largest = max(sizes.upper(each.size) for each in pointers)
            first = pointers[0]
            self._twins[first] = Pointer(TensorType((largest,), first.dtype), first.written)
        merged = Block([self._twins[each] for each in blocks[0].args])
        for ops in zip(*(each.ops for each in blocks), strict=True):
            if isinstance(ops[0], Const) and len({op.value for op in ops}) > 1:
                merged.append(new := self._bits(ops))
                if new.dtype is not ops[0].dtype:
                    merged.append(new.view(ops[0].dtype))
            else:
                attrs = map(self._attribute, zip(*(op.attrs for op in ops), strict=True))
                merged.append(ops[0].rebuilt(map(self._twins.get, ops[0].operands), tuple(attrs)))
            self._twins[ops[0]] = merged.ops[-1]
        return merged

    def _bits(self, constants: Sequence[Const]) -> IndexValue:
        words = tuple(int.from_bytes(op.value.data, "little", signed=True) for op in constants)
        word = dtypes.int32 if constants[0].dtype.bits == 32 else dtypes.int64
        return IndexValue(self._argument(words), word)

    def _attribute(self, values: tuple[Any, ...]) -> Any:
        first = values[0]
        if isinstance(first, Block):
            return self._block(values)
        if isinstance(first, Axis) and first.name not in self._axes:
            return self._axis(values)
        if type(first) is tuple:
            return tuple(map(self._attribute, zip(*values, strict=True)))
        is_size = isinstance(first, sizes.Expr) or any(each != first for each in values)
        return self._size(values) if is_size else first

    def _axis(self, axes: tuple[Axis, ...]) -> Axis:
        extents = tuple(each.extent for each in axes)
        self._axes[axes[0].name] = new = sizes.axis(axes[0].name, self._size(extents))
        return new

    def _size(self, values: tuple[Size, ...]) -> Size:
        terms, merged = list(map(_terms, values)), []
        for form in dict.fromkeys(itertools.chain(*terms)):
            # Only the constant term can be missing.
            factors, coefficients = zip(*(each.get(form, ((), 0)) for each in terms), strict=True)
            varying = sizes.product(map(self._atom, zip(*factors, strict=True)))
            merged.append(self._coefficient(coefficients) * varying)
        size = sizes.total(merged)
        if _axes(size) and not sizes.fits_int32(size) and any(map(sizes.fits_int32, values)):
            self._widens = True
        return size

    def _atom(self, atoms: tuple[Any, ...]) -> Size:
        if not isinstance(atoms[0], Call):
            return self._axes[atoms[0].name]
        left, right = zip(*((each.left, each.right) for each in atoms), strict=True)
        return sizes.CALLS[atoms[0].function](self._size(left), self._size(right))

    def _coefficient(self, values: tuple[Size, ...]) -> Size:
        """The common factor stays a constant, since it proves alignment."""
        if len(set(values)) == 1:
            return values[0]
        common = math.gcd(*(c for each in values for c in sizes.terms(each).values()))
        return common * self._argument(tuple(each // common for each in values))

    def _argument(self, values: tuple[Size, ...]) -> Symbol:
        if values not in self._symbols:
            low, high = min(map(sizes.lower, values)), max(map(sizes.upper, values))
            typical = sizes.typical(values[0])
            self._symbols[values] = sizes.symbol(next(self._names), low, typical, high)
        return self._symbols[values]
