"""Kernels as LLVM IR text: `void kernel(i64* arguments, i64 first_task, i64 end_task)`."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

from tinytrt.backends.cpu.codegen.llvm_scopes import Scopes
from tinytrt.backends.cpu.codegen.microkernel import Either, Form, TileProduct
from tinytrt.backends.cpu.machine import Machine
from tinytrt.ir import dtypes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.types import ScalarType
from tinytrt.kernel import loops, scalar
from tinytrt.kernel.calls import Address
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
_ZERO_BYTES = 128  # bytes of zeros, which a masked-off load reads instead
# The lane numbers are a variable so that no mask is a constant. LLVM 22 turns a store of one known
# lane into a scalar store, and if it was also narrowing, that store is too wide.
# Calls to the C library go through the global offset table, which the loader places nearby.
_PRELUDE = f"""\
@lane_numbers = dso_local global <64 x i32> <{", ".join(f"i32 {i}" for i in range(64))}>
@nothing = private constant [{_ZERO_BYTES} x i8] zeroinitializer, align 64
declare double @erf(double) nonlazybind
declare <16 x float> @llvm.x86.avx512.mask.scalef.ps.512(<16 x float>, <16 x float>, <16 x float>, i16, i32)
!llvm.module.flags = !{{!0}}
!0 = !{{i32 7, !"RtLibUseGOT", i32 1}}
"""  # noqa: E501


def module(kernels: list[Kernel], machine: Machine) -> str:
    width = machine.lanes * 32
    hints = f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
    forms = (op.form for kernel in kernels for op in kernel.walk() if isinstance(op, TileProduct))
    functions = [
        *(_microkernel(form, machine) for form in dict.fromkeys(forms)),
        *(_Function(machine).kernel(k) for k in kernels),
    ]
    head = f'target triple = "{machine.triple}"\n{_PRELUDE}'
    return "\n".join([head, *functions, f"attributes #0 = {{ nounwind {hints} }}\n"])


@functools.cache
def _microkernel(form: Form, machine: Machine) -> str:
    return _Function(machine).subroutine(form.kernel())


def _type(dtype: DType, lanes: int = 1) -> str:
    name = _FLOATS[dtype.bits] if dtype.is_float else f"i{dtype.bits}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _constant(number: Number, lanes: int) -> str:
    if number.dtype.is_float:  # LLVM spells every float with the bits of a double.
        text = "0x" + struct.pack(">d", number.value).hex().upper()
    else:
        text = str(int.from_bytes(number.data, "little", signed=True))
    return text if lanes == 1 else f"splat ({_type(number.dtype)} {text})"


def _parameters(kernel: Kernel) -> list[tuple[Any, str]]:
    return [(each, "ptr") for each in kernel.body.args] + [(each, "i64") for each in kernel.sizes]


class _Function(Scopes):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.allocas = ["%discard = alloca i64"]

    def kernel(self, kernel: Kernel) -> str:
        for position, (argument, kind) in enumerate(_parameters(kernel)):
            slot = self.emit(f"getelementptr i64, ptr %arguments, i64 {position}")
            self.define(argument, self.emit(f"load {kind}, ptr {slot}"))
        with self.loop(kernel.grid[0], "%first", "%end"):
            self.block(kernel.body)
        return self.text(f"void @{kernel.symbol}(ptr %arguments, i64 %first, i64 %end)")

    def subroutine(self, kernel: Kernel) -> str:
        for argument, _ in _parameters(kernel):
            self.define(argument, self.fresh())
        self.block(kernel.body)
        given = ", ".join(f"{kind} {self.names[each]}" for each, kind in _parameters(kernel))
        return self.text(f"internal fastcc void @{kernel.symbol}({given})")

    def text(self, signature: str) -> str:
        lines = [*self.allocas, *self.lines, "ret void"]
        body = "\n".join(line if line.endswith(":") else f"  {line}" for line in lines)
        return f"define {signature} #0 {{\n{body}\n}}\n"

    def block(self, block: Block) -> None:
        for op in block.ops:
            if (name := self.op(op)) is not None:
                self.define(op, name)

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
                self.assign(op.variable, op.value)
            case loops.Variable():
                self.define(op, self.alloca(_type(*op.type)))
                self.assign(op, op.initial)
            case loops.Scratch():
                return self.alloca(f"[{op.size} x {_type(stored(op.dtype))}], align 64")
            case loops.Read() | loops.ReadLanes():
                return self.read(op)
            case loops.Write() | loops.WriteLanes():
                self.write(op)
            case loops.Prefetch():
                how = f"i32 {int(op.writes)}, i32 2, i32 1"  # into the second-level cache
                self.lines.append(f"call void @llvm.prefetch(ptr {self.start(op)}, {how})")
            case Address():
                return self.start(op)
            case Either():
                pointers = (f"ptr {self.names[each]}" for each in (op.if_true, op.if_false))
                return self.emit(f"select {self.typed(op.condition)}, {', '.join(pointers)}")
            case TileProduct():
                given = [f"ptr {self.names[each]}" for each in op.pointers]
                given += [f"i64 {self.index(each)}" for each in op.numbers]
                self.lines.append(f"call fastcc void @{op.form.symbol}({', '.join(given)})")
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
                return self.hoisted(f"load {_type(*op.type)}, ptr @lane_numbers", 0)
            case loops.Permute() if op.lanes == 1:
                return self.emit(f"extractelement {self.typed(op.x)}, i64 {op.picks[0]}")
            case loops.Permute():
                picks = f"<{op.lanes} x i32> <{', '.join(f'i32 {i}' for i in op.picks)}>"
                return self.emit(f"shufflevector {self.typed(op.x)}, {self.typed(op.y)}, {picks}")
            case loops.Lookup():
                entries = (_constant(Number.of(each, op.dtype), 1) for each in op.table)
                kind, table = _type(*op.type), ", ".join(f"float {each}" for each in entries)
                intrinsic = "@llvm.x86.avx512.permvar.sf.512"
                return self.emit(
                    f"call {kind} {intrinsic}({kind} <{table}>, {self.typed(op.index)})"
                )
            case Bind():
                self.define(op.axis, self.names[op.value])
            case loops.For():
                with self.loop(op.axis, "0", self.index(op.axis.extent)):
                    self.block(op.body)
            case _:
                with self.branch(self.names[op.operands[0]], repeats=isinstance(op, loops.While)):
                    self.block(op.body)
        return None

    def assign(self, variable: Op, value: Op) -> None:
        typed = self.typed(value, variable.type.lanes)
        self.lines.append(f"store {typed}, ptr {self.names[variable]}")

    def alloca(self, kind: str) -> str:
        name = self.fresh()
        self.allocas.append(f"{name} = alloca {kind}")
        return name

    def apply(self, op: scalar.Apply) -> str:
        function, dtype, lanes = op.function, op.inputs[-1].dtype, op.lanes
        kind = _type(dtype, lanes)
        values = [self.value(each, lanes) for each in op.inputs]
        typed = ", ".join(self.typed(each, lanes) for each in op.inputs)
        if function in _INSTRUCTIONS:
            column = {"float": 0, "int": 1}.get(dtype.kind, 2)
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
                sign = "s" if dtype.kind == "int" else "u"
                return self.emit(f"call {kind} @llvm.{sign}{function}({typed})")
            case "min" | "max", True:
                x, y = values
                wins = self.emit(f"fcmp o{'lt' if function == 'min' else 'gt'} {kind} {y}, {x}")
                return self.emit(
                    f"select {_type(dtypes.bool_, lanes)} {wins}, {kind} {y}, {kind} {x}"
                )
            case "scale", _:
                intrinsic = "@llvm.x86.avx512.mask.scalef.ps.512"
                return self.emit(f"call {kind} {intrinsic}({typed}, {kind} poison, i16 -1, i32 4)")
            case "permute", _:  # For each lane of the second operand, that lane of the first.
                name = "avx512.permvar.si.512" if lanes == 16 else "avx2.permd"
                return self.emit(f"call {kind} @llvm.x86.{name}({typed})")
            case "dot", _:
                return self.dot(op)
            case "dot_halves", _:
                return self.dot_halves(op)
            case "join_halves", _:
                return self.join_halves(op)
            case "erf", _:  # LLVM has no intrinsic for it.
                return self.each_lane(op.type, values[0], "call double @erf")
        return self.emit(f"call {kind} @llvm.{_INTRINSICS.get(function, function)}({typed})")

    def dot(self, op: scalar.Apply) -> str:
        """`fma`, where a lane of each factor holds two bfloat16, or else four bytes."""
        name, count, part = (
            ("avx512bf16.dpbf16ps", 2, "bfloat")
            if op.dtype.is_float
            else ("avx512.vpdpbusd", 4, "i8")
        )
        total = self.typed(op.inputs[2], op.lanes)
        factors = self.split_lanes(op.inputs[:2], op.lanes, count, part)
        intrinsic = f"@llvm.x86.{name}.{32 * op.lanes}"
        return self.emit(f"call {_type(*op.type)} {intrinsic}({total}, {factors})")

    def dot_halves(self, op: scalar.Apply) -> str:
        """The first step of `dot` without VNNI: a lane's two int16 each gain two products."""
        name = "avx512.pmaddubs.w.512" if op.lanes == 16 else "avx2.pmadd.ub.sw"
        halves = _type(dtypes.int16, 2 * op.lanes)
        factors = self.split_lanes(op.inputs[:2], op.lanes, 4, "i8")
        pairs = self.emit(f"call {halves} @llvm.x86.{name}({factors})")
        total = self.emit(f"add {self.split_lanes(op.inputs[2:], op.lanes, 2, 'i16')}, {pairs}")
        return self.emit(f"bitcast {halves} {total} to {_type(*op.type)}")

    def join_halves(self, op: scalar.Apply) -> str:
        """The sum of a lane's two int16, each times its half of the second operand."""
        name = "avx512.pmaddw.d.512" if op.lanes == 16 else "avx2.pmadd.wd"
        factors = self.split_lanes(op.inputs, op.lanes, 2, "i16")
        return self.emit(f"call {_type(*op.type)} @llvm.x86.{name}({factors})")

    def split_lanes(self, values: Sequence[Op], lanes: int, count: int, part: str) -> str:
        """The values as typed operands, in which each lane has become `count` narrower ones."""
        kind = f"<{count * lanes} x {part}>"
        casts = (self.emit(f"bitcast {self.typed(each, lanes)} to {kind}") for each in values)
        return ", ".join(f"{kind} {each}" for each in casts)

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

    def start(self, op: Any) -> str:
        return self.address(op.buffer, _type(stored(op.buffer.dtype)), op.offset)

    def pointer(self, op: Any, lanes: int) -> tuple[str, str]:
        """The typed pointer, or vector of them, and the typed mask."""
        element, address = stored(op.buffer.dtype), self.start(op)
        mask = self.typed(op.mask[0], lanes) if op.mask else f"<{lanes} x i1> splat (i1 true)"
        align = f"align {element.numpy.itemsize}"
        if isinstance(op, loops.Read | loops.Write):
            return f"ptr {align} {address}", mask
        each = self.emit(f"getelementptr {_type(element)}, ptr {address}, {self.typed(op.offsets)}")
        return f"<{lanes} x ptr> {align} {each}", mask

    def unmasked_pointer(self, op: Any, instead: str) -> str:
        """The pointer of an access with no vector mask, or `instead` if its scalar mask is off."""
        address = self.start_if(op, op.mask[0], instead) if op.mask else self.start(op)
        return f"ptr {address}, align {stored(op.buffer.dtype).numpy.itemsize}"

    def start_if(self, op: Any, condition: Any, instead: str) -> str:
        return self.emit(f"select {self.typed(condition)}, ptr {self.start(op)}, ptr {instead}")

    def read(self, op: loops.Read | loops.ReadLanes) -> str:
        kind, adjacent = _type(*op.type), isinstance(op, loops.Read)
        # A masked load is very slow where no page is mapped, as in the padding before an image.
        fits = op.lanes * op.dtype.numpy.itemsize <= _ZERO_BYTES
        if op.lanes == 1 or (adjacent and all(fits and mask.lanes == 1 for mask in op.mask)):
            return self.emit(f"load {kind}, {self.unmasked_pointer(op, '@nothing')}")
        match op.mask if adjacent and fits else ():
            case [scalar.Apply(function="and", inputs=[own, shared])] if shared.lanes == 1:
                address = self.start_if(op, shared, "@nothing")
                pointer, mask = f"ptr align 1 {address}", self.typed(own)
            case _:
                pointer, mask = self.pointer(op, op.lanes)
        intrinsic = f"@llvm.masked.{'load' if adjacent else 'gather'}"
        return self.emit(f"call {kind} {intrinsic}({pointer}, {mask}, {kind} zeroinitializer)")

    def write(self, op: loops.Write | loops.WriteLanes) -> None:
        lanes = op.width if isinstance(op, loops.Write) else op.offsets.lanes
        value, adjacent = self.typed(op.value, lanes), isinstance(op, loops.Write)
        if lanes == 1 or (adjacent and not op.mask):
            self.lines.append(f"store {value}, {self.unmasked_pointer(op, '%discard')}")
            return
        pointer, mask = self.pointer(op, lanes)
        masked = f"call void @llvm.masked.{'store' if adjacent else 'scatter'}"
        masked += f"({value}, {pointer}, {mask})"
        if not adjacent or self.machine.has("avx512bw"):
            self.lines.append(masked)
            return
        # Before AVX-512 a masked store takes many cycles, and most masks have every lane on.
        whole = self.emit(f"call i1 @llvm.vector.reduce.and({mask})")
        self.either(whole, f"store {value}, ptr {self.start(op)}, align 1", masked)


def _cast(source: DType, to: DType) -> str:
    sign = "s" if source.kind == "int" else "u"
    if source.is_float and to.is_float:
        return "fpext" if to.bits > source.bits else "fptrunc"
    if source.is_float or to.is_float:
        return f"{sign}itofp" if to.is_float else f"fpto{'s' if to.kind == 'int' else 'u'}i"
    if to.bits > source.bits:
        return "sext" if sign == "s" else "zext"
    return "trunc" if to.bits < source.bits else "bitcast"
