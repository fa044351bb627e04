"""Ops that users write themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinytrt.frontend import rules
from tinytrt.frontend.tensor import Tensor, operand, wrap
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.ir.types import TensorType, TupleType
from tinytrt.lowering.checks import Needs
from tinytrt.ops.custom import Callback, CustomCall, Member


@entry_point
def custom_op(
    name: str,
    *,
    result_types: Callable[..., Any],
    cpu: Callable[..., Any] | None = None,
    cuda: tuple[str, Callable[..., Any]] | None = None,
) -> Callable[..., Any]:
    """Makes a function on Tensors out of your own code. It is assumed to have no side effects.

    `result_types` gets a `(shape, dtype)` for each input, with those two as attributes too, and
    returns one such pair, or a list of them for a tuple of results.

    `cpu` takes read-only NumPy arrays and returns arrays. On a GPU it serves if `cuda` is absent.

    `cuda` is `(source, launch)`. The source defines an `extern "C"` kernel called `name`, which
    takes a pointer for each input and then for each result. `launch` gets the inputs' pairs at
    each call, and returns `(grid, block, *scalars)`; the scalars are the kernel's last arguments,
    and a Python int is a `long long`.

    >>> cumprod = tp.custom_op("cumprod", result_types=lambda x: x, cpu=np.cumprod)
    >>> (cumprod(tp.Tensor([2.0, 3.0])) + 1).tolist()
    [3.0, 7.0]
    """
    if not isinstance(name, str) or not callable(result_types):
        raise ArgumentError("custom_op needs a name, and a function for result_types.")
    if not (callable(cpu) or (cpu is None and cuda)):
        raise ArgumentError(
            f"The custom op {name!r} needs a `cpu` function, a `cuda` kernel or both."
        )
    source, launch = (
        (None, None) if cuda is None else rules.as_list(cuda, "cuda, as (source, launch),", 2)
    )
    if cuda is not None and not (isinstance(source, str) and callable(launch)):
        raise ArgumentError("cuda must be (source, launch): a str and a function.")
    callback = Callback(name, cpu, source, launch)

    @entry_point
    def call(*inputs: Tensor) -> Any:
        ops = tuple(map(operand, inputs))
        given = [TensorType(Tensor(x).shape, op.dtype) for x, op in zip(inputs, ops, strict=True)]
        declared = result_types(*given)
        needs, single = Needs(name, *ops), _is_pair(declared)
        pairs = [declared] if single else rules.as_list(declared, "What result_types returns")
        if not pairs or not all(map(_is_pair, pairs)):
            raise ArgumentError(
                f"result_types must return (shape, dtype), or a list of them: {declared!r}."
            )
        types = [
            TensorType(needs.sizes(rules.as_shape(shape)), rules.as_dtype(t)) for shape, t in pairs
        ]
        op = CustomCall(ops, callback, TupleType(tuple(types)))
        results = tuple(wrap(needs.on(Member(op, position))) for position in range(len(types)))
        return results[0] if single else results

    call.__name__ = name
    return call


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], DType)
