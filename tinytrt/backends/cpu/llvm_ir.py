"""Kernels as LLVM IR text: `void kernel(i64* arguments, i64 first_task, i64 end_task)`.

LLVM's optimizer does not run on this, so it is written as it should be executed. In particular,
each piece of index arithmetic goes in the outermost loop that has its operands.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tinytrt.backends.cpu.machine import Machine
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Axis, Call, Size
from tinytrt.ir.types import ScalarType
from tinytrt.kernel import loops, scalar
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind
from tinytrt.kernel.storage import stored

_FLOATS = {16: "half", 32: "float", 64: "double"}
# For each primitive: the instruction for floats, for signed and for unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{c: (f"fcmp o{c}", f"icmp s{c}", f"icmp u{c}") for c in ("lt", "le", "gt", "ge")},
}
_INTRINSICS = {"round": "roundeven", "abs": "fabs"}
_PRELUDE = """\
@nothing = private constant i64 0
declare double @erf(double)
declare <16 x float> @llvm.x86.avx512.mask.scalef.ps.512(<16 x float>, <16 x float>, <16 x float>, i16, i32)
"""  # noqa: E501


def module(kernels: list[Kernel], machine: Machine) -> str:
    width = machine.lanes * 32
    hints = f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
    functions = (_Function(kernel).text for kernel in kernels)
    head = f'target triple = "{machine.triple}"\n{_PRELUDE}'
    return "\n".join([head, *functions, f"attributes #0 = {{ nounwind {hints} }}\n"])


def _type(dtype: DType, lanes: int = 1) -> str:
    name = _FLOATS[dtype.bits] if dtype.is_float else f"i{dtype.bits}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _constant(number: Number, lanes: int) -> str:
    if number.dtype.is_float:  # LLVM spells every float with the bits of a double.
        text = "0x" + struct.pack(">d", number.value).hex().upper()
    else:
        text = str(int.from_bytes(number.data, "little", signed=True))
    return text if lanes == 1 else f"splat ({_type(number.dtype)} {text})"


@dataclass
class _Scope:
    """The body of a loop or branch. Its parent's lines are still open while it is written."""

    lines: list[str] = field(default_factory=list)
    known: dict[Any, str] = field(default_factory=dict)


class _Function:
    def __init__(self, kernel: Kernel) -> None:
        self.counter = itertools.count()
        self.scopes = [_Scope()]
        self.allocas = ["%discard = alloca i64"]
        self.names: dict[Any, str] = {}  # of ops and symbols
        self.depths: dict[Any, int] = {}  # the scopes that define them
        for position, argument in enumerate((*kernel.body.args, *kernel.sizes)):
            slot = self.emit(f"getelementptr i64, ptr %arguments, i64 {position}")
            kind = "ptr" if isinstance(argument, Op) else "i64"
            self.define(argument, self.emit(f"load {kind}, ptr {slot}"))
        self.loop(kernel.grid[0], "%first", "%end", kernel.body)
        lines = [*self.allocas, *self.scopes[0].lines, "ret void"]
        body = "\n".join(line if line.endswith(":") else f"  {line}" for line in lines)
        signature = f"void @{kernel.symbol}(ptr %arguments, i64 %first, i64 %end)"
        self.text = f"define {signature} #0 {{\n{body}\n}}\n"

    def fresh(self) -> str:
        return f"%v{next(self.counter)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def emit(self, text: str) -> str:
        name = self.fresh()
        self.line(f"{name} = {text}")
        return name

    def hoisted(self, text: str, depth: int) -> str:
        """A pure instruction, in the scope at `depth`, unless that scope has it already."""
        scope = self.scopes[depth]
        if text not in scope.known:
            scope.known[text] = self.fresh()
            scope.lines.append(f"{scope.known[text]} = {text}")
        return scope.known[text]

    def define(self, key: Any, name: str) -> None:
        self.names[key], self.depths[key] = name, len(self.scopes) - 1

    # Control flow

    def inside(self, body: Block, before: Callable[[], None] = lambda: None) -> list[str]:
        self.scopes.append(_Scope())
        before()
        for op in body.ops:
            if (name := self.op(op)) is not None:
                self.define(op, name)
        return self.scopes.pop().lines

    def labels(self, *roles: str) -> Iterator[str]:
        number = next(self.counter)
        return (f"{role}{number}" for role in roles)

    def loop(self, axis: Axis, first: str, end: str, body: Block) -> None:
        entry, head, latch, done = self.labels("entry", "loop", "latch", "done")
        index, following, more = self.fresh(), self.fresh(), self.fresh()
        lines = self.inside(body, lambda: self.define(axis, index))
        self.scopes[-1].lines += [
            f"br i1 {self.emit(f'icmp slt i64 {first}, {end}')}, label %{entry}, label %{done}",
            f"{entry}:",
            f"br label %{head}",
            f"{head}:",
            f"{index} = phi i64 [{first}, %{entry}], [{following}, %{latch}]",
            *lines,
            f"br label %{latch}",
            f"{latch}:",
            f"{following} = add nuw nsw i64 {index}, 1",
            f"{more} = icmp ne i64 {following}, {end}",
            f"br i1 {more}, label %{head}, label %{done}",
            f"{done}:",
        ]

    def branch(self, op: loops.If | loops.While) -> None:
        test, then, done = self.labels("test", "then", "done")
        lines = self.inside(op.body)
        self.scopes[-1].lines += [f"br label %{test}", f"{test}:"]
        condition, after = self.names[op.operands[0]], done
        if isinstance(op, loops.While):
            condition, after = self.emit(f"load i1, ptr {condition}"), test
        self.line(f"br i1 {condition}, label %{then}, label %{done}")
        self.scopes[-1].lines += [f"{then}:", *lines, f"br label %{after}", f"{done}:"]

    # Index arithmetic

    def depth(self, size: Size) -> int:
        return max((self.depths[each] for each in sizes.symbols(size)), default=0)

    def index(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        if isinstance(size, sizes.Symbol):
            return self.names[size]
        if isinstance(size, Call):
            return self.call(size)
        parts = self.parts(size)
        return functools.reduce(
            lambda x, y: (self.hoisted(f"add nsw i64 {x[0]}, {y[0]}", y[1]), y[1]), parts
        )[0]

    def parts(self, size: Size) -> list[tuple[str, int]]:
        """The terms with their depths: the outermost first, but the constant last."""
        found = []
        for monomial, c in sizes.terms(size).items():
            name = str(c)
            for atom in sorted(monomial, key=self.depth):
                factor = self.index(atom)
                name = (
                    factor
                    if name == "1"
                    else self.hoisted(f"mul nsw i64 {name}, {factor}", self.depth(atom))
                )
            found.append((name, max(map(self.depth, monomial), default=self.depth(size))))
        return sorted(found, key=lambda part: part[1])

    def call(self, size: Call) -> str:
        here = functools.partial(self.hoisted, depth=self.depth(size))
        left = self.index(size.left)
        if size.function in ("min", "max"):
            return here(
                f"call i64 @llvm.s{size.function}(i64 {left}, i64 {self.index(size.right)})"
            )
        right = self.index(sizes.maximum(size.right, 1))  # It may be hoisted out of an empty loop.
        if sizes.lower(size.left) >= 0:
            return here(f"{'udiv' if size.function == '//' else 'urem'} i64 {left}, {right}")
        # For a negative x, x // d is ~(~x // d).
        sign = here(f"ashr i64 {left}, 63")
        quotient = here(
            f"xor i64 {here(f'udiv i64 ' + here(f'xor i64 {left}, {sign}') + f', {right}')}, {sign}"
        )
        return (
            quotient
            if size.function == "//"
            else here(f"sub i64 {left}, {here(f'mul i64 {quotient}, {right}')}")
        )

    def address(self, buffer: Any, offset: Size) -> str:
        pointer, floor = self.names[buffer], self.depths[buffer]
        for name, depth in self.parts(offset):
            text = f"getelementptr {_type(stored(buffer.dtype))}, ptr {pointer}, i64 {name}"
            pointer = self.hoisted(text, max(depth, floor))
        return pointer

    # Values

    def value(self, op: Any, lanes: int) -> str:
        """The op's value with this many lanes, without its type."""
        if isinstance(op, scalar.Const):
            return _constant(op.value, lanes)
        if op.type.lanes == lanes:
            return self.names[op]
        dtype, here = op.type.dtype, functools.partial(self.hoisted, depth=self.depths[op])
        vector = _type(dtype, lanes)
        first = here(f"insertelement {vector} poison, {_type(dtype)} {self.names[op]}, i64 0")
        return here(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )

    def typed(self, op: Any, lanes: int | None = None) -> str:
        lanes = lanes or op.type.lanes
        return f"{_type(op.type.dtype, lanes)} {self.value(op, lanes)}"

    def op(self, op: Any) -> str | None:
        """Writes one op, and gives the name of its value if it has one."""
        match op:
            case scalar.Apply():
                return self.apply(op)
            case scalar.Const():
                return _constant(op.value, 1)
            case loops.Get():
                return self.emit(f"load {_type(*op.type)}, ptr {self.names[op.variable]}")
            case loops.Set():
                self.line(
                    f"store {self.typed(op.value, op.variable.type.lanes)}, ptr {self.names[op.variable]}"
                )
            case loops.Variable():
                name = self.alloca(_type(*op.type))
                self.line(f"store {self.typed(op.initial, op.type.lanes)}, ptr {name}")
                return name
            case loops.Scratch():
                return self.alloca(f"[{op.size} x {_type(stored(op.dtype))}], align 64")
            case loops.Read() | loops.ReadLanes():
                return self.read(op)
            case loops.Write() | loops.WriteLanes():
                self.write(op)
            case loops.Prefetch():
                address = self.address(op.buffer, op.offset)
                self.line(f"call void @llvm.prefetch(ptr {address}, i32 0, i32 2, i32 1)")
            case scalar.Cast():
                return self.emit(
                    f"{_cast(op.x.dtype, op.dtype)} {self.typed(op.x)} to {_type(*op.type)}"
                )
            case scalar.Bitcast():
                return self.emit(f"bitcast {self.typed(op.x)} to {_type(*op.type)}")
            case scalar.IndexValue():
                name = self.index(op.value)
                return name if op.dtype is dtypes.int64 else self.emit(f"trunc i64 {name} to i32")
            case scalar.Holds():
                tests = [
                    self.emit(f"icmp sge i64 {self.index(each)}, 0") for each in op.nonnegative
                ]
                return functools.reduce(lambda x, y: self.emit(f"and i1 {x}, {y}"), tests)
            case loops.LaneNumbers():
                return f"<{', '.join(f'i32 {i}' for i in range(op.width))}>"
            case loops.Permute() if op.lanes == 1:
                return self.emit(f"extractelement {self.typed(op.x)}, i64 {op.picks[0]}")
            case loops.Permute():
                picks = f"<{op.lanes} x i32> <{', '.join(f'i32 {i}' for i in op.picks)}>"
                return self.emit(f"shufflevector {self.typed(op.x)}, {self.typed(op.y)}, {picks}")
            case Bind():
                self.define(op.axis, self.names[op.value])
            case loops.For():
                self.loop(op.axis, "0", self.index(op.axis.extent), op.body)
            case _:
                self.branch(op)
        return None

    def alloca(self, kind: str) -> str:
        name = self.fresh()
        self.allocas.append(f"{name} = alloca {kind}")
        return name

    def apply(self, op: scalar.Apply) -> str:
        function, dtype, lanes = op.function, op.inputs[-1].dtype, op.lanes
        kind, column = _type(dtype, lanes), {"float": 0, "int": 1}.get(dtype.kind, 2)
        values = [self.value(each, lanes) for each in op.inputs]
        typed = ", ".join(self.typed(each, lanes) for each in op.inputs)
        if function in _INSTRUCTIONS:
            return self.emit(f"{_INSTRUCTIONS[function][column]} {kind} {', '.join(values)}")
        match function, dtype.is_float:
            case "select", _:
                return self.emit(f"select {typed}")
            case "neg", is_float:
                return self.emit(
                    f"fneg {typed}" if is_float else f"sub {kind} zeroinitializer, {values[0]}"
                )
            case "abs", False:
                return self.emit(f"call {kind} @llvm.abs({typed}, i1 false)")
            case "min" | "max", False:
                return self.emit(f"call {kind} @llvm.{' su'[column]}{function}({typed})")
            case "min" | "max", True:
                x, y = values
                wins = self.emit(f"fcmp o{'lt' if function == 'min' else 'gt'} {kind} {y}, {x}")
                return self.emit(
                    f"select {_type(dtypes.bool_, lanes)} {wins}, {kind} {y}, {kind} {x}"
                )
            case "scale", _:
                intrinsic = "@llvm.x86.avx512.mask.scalef.ps.512"
                return self.emit(f"call {kind} {intrinsic}({typed}, {kind} poison, i16 -1, i32 4)")
            case "erf", _:  # LLVM has no intrinsic for it.
                return self.each_lane(op.type, values[0], "call double @erf")
        return self.emit(f"call {kind} @llvm.{_INTRINSICS.get(function, function)}({typed})")

    def each_lane(self, of: ScalarType, x: str, call: str) -> str:
        kind, one, result = _type(*of), _type(of.dtype), "poison"
        if of.lanes == 1:
            return self.emit(f"{call}({one} {x})")
        for i in range(of.lanes):
            value = self.each_lane(
                ScalarType(of.dtype), self.emit(f"extractelement {kind} {x}, i64 {i}"), call
            )
            result = self.emit(f"insertelement {kind} {result}, {one} {value}, i64 {i}")
        return result

    # Memory

    def pointer(self, op: Any, lanes: int) -> tuple[str, str]:
        """The typed pointer, or vector of them, and the typed mask."""
        element, address = stored(op.buffer.dtype), self.address(op.buffer, op.offset)
        mask = self.typed(op.mask[0], lanes) if op.mask else f"<{lanes} x i1> splat (i1 true)"
        align = f"align {element.numpy.itemsize}"
        if isinstance(op, loops.Read | loops.Write):
            return f"ptr {align} {address}", mask
        each = self.emit(f"getelementptr {_type(element)}, ptr {address}, {self.typed(op.offsets)}")
        return f"<{lanes} x ptr> {align} {each}", mask

    def plain(self, op: Any, instead: str) -> str:
        """The pointer of an access with no vector mask. A masked scalar goes elsewhere."""
        address = self.address(op.buffer, op.offset)
        if op.mask:
            address = self.emit(f"select {self.typed(op.mask[0])}, ptr {address}, ptr {instead}")
        return f"ptr {address}, align {stored(op.buffer.dtype).numpy.itemsize}"

    def read(self, op: loops.Read | loops.ReadLanes) -> str:
        kind, adjacent = _type(*op.type), isinstance(op, loops.Read)
        if op.lanes == 1 or (adjacent and not op.mask):
            return self.emit(f"load {kind}, {self.plain(op, '@nothing')}")
        pointer, mask = self.pointer(op, op.lanes)
        intrinsic = f"@llvm.masked.{'load' if adjacent else 'gather'}"
        return self.emit(f"call {kind} {intrinsic}({pointer}, {mask}, {kind} zeroinitializer)")

    def write(self, op: loops.Write | loops.WriteLanes) -> None:
        lanes = op.width if isinstance(op, loops.Write) else op.offsets.lanes
        value, adjacent = self.typed(op.value, lanes), isinstance(op, loops.Write)
        if lanes == 1 or (adjacent and not op.mask):
            self.line(f"store {value}, {self.plain(op, '%discard')}")
        else:
            pointer, mask = self.pointer(op, lanes)
            self.line(
                f"call void @llvm.masked.{'store' if adjacent else 'scatter'}({value}, {pointer}, {mask})"
            )


def _cast(source: DType, to: DType) -> str:
    sign = "s" if source.kind == "int" else "u"
    if source.is_float and to.is_float:
        return "fpext" if to.bits > source.bits else "fptrunc"
    if source.is_float or to.is_float:
        return f"{sign}itofp" if to.is_float else f"fpto{'s' if to.kind == 'int' else 'u'}i"
    if to.bits > source.bits:
        return "sext" if sign == "s" else "zext"
    return "trunc" if to.bits < source.bits else "bitcast"
