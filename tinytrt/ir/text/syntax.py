"""Defaults that the text form omits, shared by the printer and the parser."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tinytrt.ir import dtypes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.dtypes import DType, Number
from tinytrt.ir.sizes import Expr
from tinytrt.ir.types import BufferType, ScalarType, TensorType

F = TypeVar("F")

DTYPES = {dtype.short: dtype for dtype in dtypes.ALL}

_per_class: Callable[[F], F] = functools.cache  # type: ignore[assignment]


class Absent:
    """Stands for a weight or a callback that a text refers to, and that nobody supplied."""

    def __init__(self, kind: str, of: Any) -> None:
        self.kind, self.type = kind, of


@_per_class
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={"Expr": Expr})


def implied(annotation: Any, result: Any) -> Any:
    """The attribute of this annotation that follows from a result's type, if any."""
    if isinstance(result, BufferType) and annotation is not BufferType:
        result = result.tensor
    if annotation is DType:
        return getattr(result, "dtype", None)
    return result if type(result) is annotation else None


def declares(kind: type[Op], field: str) -> bool:
    """Whether the symbols in an attribute are defined there, with their bounds."""
    return field in kind.axis_names or field in ("sizes", "result_sizes", "defines")


def is_region(kind: type[Op], field: str) -> bool:
    return bool(kind._region_slots) and kind.attr_names.index(field) in kind._region_slots


def labels_regions(kind: type[Op]) -> bool:
    """Whether each region follows the name of its field, as it must if there may be several."""
    return [field_types(kind)[kind.attr_names[slot]] for slot in kind._region_slots] != [Block]


def usual_argument(of: Any, in_function: bool) -> str:
    """The op that a block's argument is, unless the text names another."""
    if isinstance(of, ScalarType):
        return "fused.dotted"
    if isinstance(of, TensorType):
        return "func.argument"
    return "bufferization.argument" if in_function else "kernel.pointer"


def read_number(text: str, dtype: DType) -> Number:
    """From decimal, or from its bits in hexadecimal. Raises a ValueError if it does not fit."""
    if dtype.is_float and text.startswith("0x"):
        if (bits := int(text, 16)) >> dtype.bits:
            raise ValueError(text)
        return Number(dtype, bits.to_bytes(dtype.numpy.itemsize, "little"))
    if dtype.is_float:
        return Number.of(np.float64(text), dtype)
    value = int({"true": "1", "false": "0"}.get(text, text), 16 if "0x" in text else 10)
    least, greatest = dtype.limits
    if least and greatest < value < 1 << dtype.bits:  # MLIR's integers are signless.
        value -= 1 << dtype.bits
    if not least <= value <= greatest:
        raise ValueError(text)
    return Number.of(value, dtype)


def spell_number(number: Number) -> str:
    text = str(number.array[()]).lower()
    if number.dtype.is_float and read_number(text, number.dtype) != number:
        return "0x" + number.data[::-1].hex().upper()
    return text


@_per_class
def operand_classes(kind: type[Op]) -> list[type]:
    """For each declared operand. A variadic one is last."""
    hints = field_types(kind)
    names = [name for name in hints if isinstance(getattr(kind, name, None), property)]
    operands = [hints[name] for name in names if name not in kind.attr_names]
    return [(typing.get_args(each) or (each,))[0] for each in operands]
