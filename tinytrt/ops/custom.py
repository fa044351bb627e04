"""Calls to code that the user wrote."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinytrt.ir.core import Op
from tinytrt.ir.types import TensorType, TupleType
from tinytrt.ops.base import TensorOp


@dataclass(frozen=True, eq=False)
class Callback:
    name: str
    cpu: Callable[..., Any] | None
    cuda_source: str | None
    cuda_launch: Callable[..., Any] | None


class CustomCall(Op[TupleType], name="stablehlo.custom_call"):
    inputs: tuple[TensorOp, ...]
    callback: Callback
    of: TupleType

    def infer(self) -> TupleType:
        return self.of


class Member(TensorOp, name="stablehlo.get_tuple_element"):
    call: Op
    position: int

    def infer(self) -> TensorType:
        return self.call.type.members[self.position]
