"""The types of SSA values."""

from __future__ import annotations

from typing import NamedTuple

from tinytrt.ir import sizes
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Size

Shape = tuple[Size, ...]
Index = tuple[Size, ...]


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.numpy.itemsize

    @property
    def is_static(self) -> bool:
        for size in self.shape:  # noqa: SIM110 (three times as quick as `all`)
            if not isinstance(size, int):
                return False
        return True

    def describe(self) -> str:
        """As error messages spell it."""
        return f"{self.dtype.name}[{', '.join(map(repr, self.shape))}]"

    def __str__(self) -> str:
        dims = (str(n) if isinstance(n, int) else f"[{sizes.show(n)}]" for n in self.shape)
        return f"tensor<{'x'.join([*dims, self.dtype.short])}>"


class BufferType(NamedTuple):
    """Memory that holds a tensor, densely and in row-major order."""

    tensor: TensorType

    def __str__(self) -> str:
        return "memref" + str(self.tensor).removeprefix("tensor")


class ScalarType(NamedTuple):
    """One element inside a kernel, or a vector of them."""

    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return self.dtype.short if self.lanes == 1 else f"vector<{self.lanes}x{self.dtype.short}>"


class Results(NamedTuple):
    """What an op with several results has in place of a type. Unlike a tuple, it is no value."""

    members: tuple[TensorType, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.members))})"


class TupleType(NamedTuple):
    members: tuple[TensorType, ...]

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.members))}>"
