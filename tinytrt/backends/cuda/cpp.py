"""Kernels as CUDA C++. It needs no headers, and no text of the user's reaches it."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Axis, Call, Size, Symbol
from tinytrt.kernel import loops, scalar
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind
from tinytrt.kernel.storage import stored

_PRELUDE = """\
extern __shared__ __align__(16) unsigned char shared[];
__device__ __forceinline__ float ptx_f16_to_f32(unsigned short h) { float f; asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h)); return f; }
__device__ __forceinline__ unsigned short ptx_f32_to_f16(float f) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f)); return h; }
template <class T> __device__ __forceinline__ T floor_div(T x, T d) { return (x < 0 ? x - d + 1 : x) / d; }
template <class T> __device__ __forceinline__ T floor_mod(T x, T d) { return x - floor_div(x, d) * d; }
"""  # noqa: E501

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
    return "\n".join([_PRELUDE, *(_Function(kernel).text for kernel in kernels)])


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
    """GPUs are much slower with 64 bits, so they serve only where the bounds call for them."""
    return _TYPES[scalar.index_type(size)]


class _Function:
    def __init__(self, kernel: Kernel) -> None:
        self.counter = itertools.count()
        self.lines: list[str] = []
        self.indent = "  "
        self.names: dict[Any, str] = {}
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
        head = f'extern "C" __global__ void __launch_bounds__({thread.extent}) {kernel.symbol}'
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

    def ops(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, scalar.Const):
                self.names[op] = _constant(op.value)
            elif isinstance(op, scalar.ScalarOp):
                value = self.expression(op)
                self.line(f"const {_TYPES[op.dtype]} {self.fresh(op, 'v')} = {value};")
            else:
                self.statement(op, [self.names[each] for each in op.operands])

    def statement(self, op: Any, inputs: list[str]) -> None:
        match op:
            case loops.For():
                self.loop(op.axis, op)
            case loops.If() | loops.While():
                self.nested(f"{op.name.removeprefix('kernel.')} ({inputs[0]})", op.body)
            case loops.Variable():
                self.line(f"{_TYPES[op.type.dtype]} {self.fresh(op, 'r')} = {inputs[0]};")
            case loops.Set():
                self.line(f"{inputs[0]} = {inputs[1]};")
            case loops.Write():
                guard = f"if ({inputs[2]}) " if op.mask else ""
                self.line(f"{guard}{inputs[0]}[{self.index(op.offset)}] = {inputs[1]};")
            case loops.Scratch():
                self.line(f"{_TYPES[stored(op.dtype)]} {self.fresh(op, 'local')}[{op.size}];")
            case loops.Shared():
                pointer = f"{_TYPES[stored(op.dtype)]}*"
                self.line(
                    f"{pointer} {self.fresh(op, 'tile')} = ({pointer})(shared + {op.offset});"
                )
            case Bind():
                self.declare(op.axis, op.axis.name, inputs[0])
            case _:
                assert isinstance(op, loops.Barrier), op.name
                self.line("__syncthreads();")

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

    def expression(self, op: Any) -> str:
        inputs, kind = [self.names[each] for each in op.operands], _TYPES[op.dtype]
        match op:
            case scalar.Apply():
                return _apply(op.function, op.inputs[-1].dtype, inputs)
            case loops.Get():
                return inputs[0]
            case loops.Read():
                element = f"{inputs[0]}[{self.index(op.offset)}]"
                return f"{inputs[1]} ? {element} : 0" if op.mask else element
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
