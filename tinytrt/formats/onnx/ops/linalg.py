"""Linear algebra, other than products."""

from __future__ import annotations

from tinytrt.compiler import eager
from tinytrt.formats.onnx.ops.registry import op
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.lowering import linalg


@op("Det")
def determinant(x: Tensor) -> Tensor:
    return wrap(*eager.staged(lambda: [linalg.determinant("Det", x._op)]))
