"""Kernels as CUDA C++. It needs no headers, and no text of the user's reaches it.

A thread has no vector arithmetic, so each lane of a vector is a variable of its own. Only loads
and stores are vectorized, up to 16 bytes at once.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from tinytrt.backends.cuda.codegen import prelude
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Axis, Call, Size, Symbol
from tinytrt.kernel import calls, loops, scalar
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind, Pointer
from tinytrt.kernel.storage import stored
from tinytrt.passes.buffers.shared_memory import ALIGNMENT

_TYPES = {
    dtypes.float64: "double",
    dtypes.float32: "float",
    dtypes.float16: "unsigned short",
    dtypes.int64: "long long",
    dtypes.int32: "int",
    dtypes.int16: "short",
    dtypes.int8: "signed char",
    dtypes.uint64: "unsigned long long",
    dtypes.uint32: "unsigned",
    dtypes.uint16: "unsigned short",
    dtypes.uint8: "unsigned char",
    dtypes.bool_: "bool",
}
_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = {
    **_WRAPPING,
    **{"div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
_FUNCTIONS = {"abs": "fabs", "round": "rint", "rem": "fmod"}
_FROM_BITS = {dtypes.float32: "__uint_as_float", dtypes.float64: "__longlong_as_double"}
_TO_BITS = {dtypes.float32: "__float_as_uint", dtypes.float64: "__double_as_longlong"}


def program(kernels: list[Kernel]) -> str:
    text = "\n".join(_Function(kernel).text for kernel in kernels)
    return f"{prelude.needed_by(text)}\n{text}"


def _constant(number: Number) -> str:
    dtype, value = number.dtype, number.value
    if dtype.is_float and not math.isfinite(value):
        return f"{_FROM_BITS[dtype]}({int.from_bytes(number.data, 'little'):#x})"
    if dtype.is_float:
        text = str(number.array[()]) + ("f" if dtype is dtypes.float32 else "")
    elif dtype is dtypes.bool_ or (dtype is dtypes.int32 and value > dtype.limits[0]):
        text = str(value).lower()
    else:
        return f"({_TYPES[dtype]}){int.from_bytes(number.data, 'little')}ull"
    return f"({text})" if text.startswith("-") else text


def _index_type(size: Size) -> str:
    """64-bit arithmetic is slow on GPUs, so it is used only where the bounds need it."""
    return _TYPES[scalar.index_type(size)]


def _is_vector_access(op: Any) -> bool:
    wide = isinstance(op, loops.Read | loops.Write) and op.width > 1
    return wide or isinstance(op, loops.ReadLanes | loops.WriteLanes)


def _access_width(op: loops.Read | loops.Write) -> int:
    """How many lanes one instruction can move. Global and shared buffers start out aligned."""
    if not isinstance(op.buffer, Pointer | loops.Shared):
        return 1
    most = ALIGNMENT // op.buffer.dtype.numpy.itemsize
    return math.gcd(most, op.width, *sizes.terms(op.offset).values())


class _Function:
    def __init__(self, kernel: Kernel) -> None:
        self.counter = itertools.count()
        self.lines: list[str] = []
        self.indent = "  "
        self.names: dict[Any, str] = {}
        self.vectors: dict[Any, list[str]] = {}
        self.starts: dict[Any, str] = {}
        parameters = []
        for position, pointer in enumerate(kernel.body.args):
            self.names[pointer] = f"p{position}"
            element = ("" if pointer.written else "const ") + _TYPES[stored(pointer.dtype)]
            # Threads that sort see each other's writes, which `__restrict__` would rule out.
            parameters.append(f"{element}* {'' if pointer.written else '__restrict__ '}p{position}")
        for position, size in enumerate(kernel.sizes):
            parameters.append(f"long long size{position}")
            self.declare(size, f"s{position}", f"size{position}")
        block, thread = kernel.grid
        self.declare(block, "block", "blockIdx.x")
        self.declare(thread, "thread", "threadIdx.x")
        self.ops(kernel.body)
        # Unless told that one block is enough, the assembler spills to make room for more.
        has_accumulators = any(isinstance(op, loops.Scratch) for op in kernel.body.ops)
        resident = kernel.resident_blocks or int(has_accumulators)
        bounds = f"{thread.extent}, {resident}" if resident else thread.extent
        head = f'extern "C" __global__ void __launch_bounds__({bounds}) {kernel.symbol}'
        self.text = "\n".join([f"{head}({', '.join(parameters)}) {{", *self.lines, "}\n"])

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def declare(self, size: Symbol, name: str, value: str) -> None:
        self.names[size] = name
        self.line(f"const {_index_type(size)} {name} = {value};")

    def fresh(self, op: Any, prefix: str) -> str:
        self.names[op] = f"{prefix}{next(self.counter)}"
        return self.names[op]

    def nested(self, head: str, body: Block) -> None:
        self.line(f"{head} {{")
        self.indent += "  "
        self.ops(body)
        self.indent = self.indent[:-2]
        self.line("}")

    def lane(self, op: Any, lane: int) -> str:
        return self.vectors[op][lane] if op in self.vectors else self.names[op]

    def inputs(self, op: Any, lane: int = 0) -> list[str]:
        return [self.lane(each, lane) for each in op.operands]

    def name(self, op: Any, lanes: list[str]) -> None:
        if len(lanes) == 1:
            self.names[op] = lanes[0]
        else:
            self.vectors[op] = lanes

    def define(self, op: Any, kind: str, prefix: str, values: list[str]) -> None:
        stem = f"{prefix}{next(self.counter)}"
        names = [f"{stem}_{lane}" for lane in range(len(values))] if values[1:] else [stem]
        self.name(op, names)
        self.line(f"{kind} {', '.join(map('{} = {}'.format, names, values))};")

    def ops(self, block: Block) -> None:
        for op in block.ops:
            if _is_vector_access(op):
                self.base_address(op)
            match op:
                case scalar.Const():
                    self.names[op] = _constant(op.value)
                case loops.LaneNumbers():
                    self.name(op, list(map(str, range(op.width))))
                case loops.Permute():
                    lanes = [self.lane(x, lane) for x in op.operands for lane in range(x.lanes)]
                    self.name(op, [lanes[pick] for pick in op.picks])
                case loops.Read() if _access_width(op) > 1:
                    self.read_vector(op)
                case scalar.ScalarOp():
                    values = [self.expression(op, lane) for lane in range(op.lanes)]
                    self.define(op, f"const {_TYPES[op.dtype]}", "v", values)
                case _:
                    self.statement(op, self.inputs(op))

    def statement(self, op: Any, inputs: list[str]) -> None:
        match op:
            case loops.For():
                self.loop(op.axis, op)
            case loops.If() | loops.While():
                self.nested(f"{op.name.removeprefix('kernel.')} ({inputs[0]})", op.body)
            case loops.Variable():
                initial = [self.lane(op.initial, lane) for lane in range(op.type.lanes)]
                self.define(op, _TYPES[op.type.dtype], "r", initial)
            case loops.Set():
                lanes = range(op.variable.type.lanes)
                self.line(" ".join("{} = {};".format(*self.inputs(op, lane)) for lane in lanes))
            case loops.Write():
                self.write(op)
            case loops.WriteLanes():
                self.line(self.write_lanes(op, range(op.offsets.lanes)))
            case loops.Scratch():
                self.line(f"{_TYPES[stored(op.dtype)]} {self.fresh(op, 'local')}[{op.size}];")
            case loops.Shared():
                pointer = f"{_TYPES[stored(op.dtype)]}*"
                self.define(op, pointer, op.label, [f"({pointer})(shared + {op.offset})"])
            case calls.Address():
                self.names[op] = f"(&{inputs[0]}[{self.index(op.offset)}])"
            case calls.Call():
                self.line(f"{op.function}({', '.join(inputs)});")
            case Bind():
                self.declare(op.axis, op.axis.name, inputs[0])
            case _:
                assert isinstance(op, loops.Barrier), op.name
                self.line("__syncthreads();")

    def base_address(self, op: Any) -> None:
        """Computes the lanes' base address once. Inside their guards, each would recompute it."""
        self.starts[op] = name = f"a{next(self.counter)}"
        self.line(f"auto* {name} = &{self.names[op.buffer]}[{self.index(op.offset)}];")

    def element(self, op: Any, lane: int) -> str:
        if op not in self.starts:
            return f"{self.names[op.buffer]}[{self.index(op.offset)}]"
        scattered = isinstance(op, loops.ReadLanes | loops.WriteLanes)
        return f"{self.starts[op]}[{self.lane(op.offsets, lane) if scattered else lane}]"

    def guarded(self, op: Any, lanes: range, statement: str) -> str:
        tests = dict.fromkeys(self.lane(mask, lane) for mask in op.mask for lane in lanes)
        return f"if ({' && '.join(tests)}) {statement}" if tests else statement

    def read_vector(self, op: loops.Read) -> None:
        count, names = _access_width(op), []
        pack = f"Pack<{_TYPES[op.dtype]}, {count}>"
        for first in range(0, op.width, count):
            name, lanes = f"v{next(self.counter)}", range(first, first + count)
            names += [f"{name}.at[{lane}]" for lane in range(count)]
            self.line(f"{pack} {name} = {{}};")
            whole = f"{name} = *(const {pack}*)&{self.element(op, first)};"
            self.line(self.guarded(op, lanes, whole))
            if any(mask.lanes > 1 for mask in op.mask):
                by_lane = (f"{names[lane]} = {self.expression(op, lane)};" for lane in lanes)
                self.line(f"else {{ {' '.join(by_lane)} }}")
        self.name(op, names)

    def write(self, op: loops.Write) -> None:
        if (count := _access_width(op)) == 1:
            self.line(self.write_lanes(op, range(op.width)))
            return
        pack = f"Pack<{_TYPES[op.value.dtype]}, {count}>"
        for first in range(0, op.width, count):
            lanes = range(first, first + count)
            values = ", ".join(f"({_TYPES[op.value.dtype]}){self.lane(op.value, i)}" for i in lanes)
            whole = f"*({pack}*)&{self.element(op, first)} = {pack}{{{{{values}}}}};"
            self.line(self.guarded(op, lanes, whole))
            if any(mask.lanes > 1 for mask in op.mask):
                self.line(f"else {{ {self.write_lanes(op, lanes)} }}")

    def write_lanes(self, op: Any, lanes: range) -> str:
        return " ".join(
            self.guarded(op, range(i, i + 1), f"{self.element(op, i)} = {self.lane(op.value, i)};")
            for i in lanes
        )

    def loop(self, axis: Axis, op: loops.For) -> None:
        name = self.names[axis] = axis.name
        if op.unroll:
            self.line("#pragma unroll")
        head = f"for ({_index_type(axis)} {name} = 0; {name} < {self.index(axis.extent)}; ++{name})"
        self.nested(head, op.body)

    def index(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        if isinstance(size, Symbol):
            return self.names[size]
        kind = _index_type(size)
        if isinstance(size, Call):
            divides = size.function in ("//", "%")
            left = self.index(size.left)
            right = self.index(sizes.maximum(size.right, 1) if divides else size.right)
            if not divides:
                return f"{size.function}(({kind})({left}), ({kind})({right}))"
            if sizes.lower(size.left) < 0:
                return f"floor_{'div' if size.function == '//' else 'mod'}<{kind}>({left}, {right})"
            left, right = (text if text.isalnum() else f"({text})" for text in (left, right))
            return f"({left} {size.function[0]} {right})"
        terms = []
        for monomial, c in sizes.terms(size).items():
            scale = [f"{c}LL"] if kind != "int" else [str(c)] if c != 1 or not monomial else []
            terms.append(" * ".join([*scale, *map(self.index, monomial)]))
        return " + ".join(terms).replace("+ -", "- ").replace("- 1 * ", "- ")

    def expression(self, op: Any, lane: int) -> str:
        inputs, kind = self.inputs(op, lane), _TYPES[op.dtype]
        match op:
            case scalar.Apply():
                return _apply(op.function, op.inputs[-1].dtype, inputs)
            case loops.Get():
                return inputs[0]
            case loops.Read() | loops.ReadLanes():
                element = self.element(op, lane)
                return f"{inputs[-1]} ? {element} : 0" if op.mask else element
            case calls.Intrinsic():
                return f"{op.function}({', '.join(inputs)})"
            case scalar.Cast() if dtypes.float16 in (op.x.dtype, op.dtype):
                return f"ptx_{op.x.dtype.short}_to_{op.dtype.short}({inputs[0]})"
            case scalar.Cast():
                return f"({kind}){inputs[0]}"
            case scalar.Bitcast():
                return f"{_FROM_BITS.get(op.dtype) or _TO_BITS.get(op.x.dtype, '')}({inputs[0]})"
            case scalar.IndexValue():
                return self.index(op.value)
            case scalar.Holds():
                return " && ".join(f"{self.index(each)} >= 0" for each in op.nonnegative)
        assert isinstance(op, loops.Shuffle), op.name
        word = "(int)" if op.dtype.bits < 32 else ""
        return f"__shfl_xor_sync(0xffffffff, {word}{inputs[0]}, {op.distance})"


def _apply(function: str, dtype: DType, inputs: list[str]) -> str:
    x, y = inputs[0], inputs[-1]
    # Signed overflow is undefined in C++, so what must wrap is done unsigned.
    word = "" if dtype.is_float else "(unsigned long long)" if dtype.bits == 64 else "(unsigned)"
    match function:
        case "select":
            return f"{x} ? {inputs[1]} : {y}"
        case "min" | "max":
            return f"{y} {'<' if function == 'min' else '>'} {x} ? {y} : {x}"
        case "neg":
            return f"-{word}{x}"
        case "abs" if not dtype.is_float:
            return f"{x} < 0 ? -{word}{x} : {word}{x}"
        case _ if function in _WRAPPING:
            return f"{word}{x} {_WRAPPING[function]} {word}{y}"
        case _ if function in _OPERATORS and not (function == "rem" and dtype.is_float):
            return f"{x} {_OPERATORS[function]} {y}"
    suffix = "f" if dtype is dtypes.float32 else ""
    return f"{_FUNCTIONS.get(function, function)}{suffix}({', '.join(inputs)})"
