"""Runs a JAX function on Tensors: `jax.export` writes it as StableHLO, which we import."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tinytrt.formats.stablehlo.program import read_program
from tinytrt.frontend import data
from tinytrt.frontend.tensor import DimensionSize, Tensor, operand, wrap
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError, entry_point
from tinytrt.ir.sizes import Expr, Size, Symbol
from tinytrt.ir.text.scanner import ParseError
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.runtime.extras import require

# For a platform that it does not know, JAX writes plain ops where it would call LAPACK or cuSOLVER.
_PLATFORM = "tinytrt"

_read = functools.lru_cache(maxsize=16)(read_program)


@entry_point
def from_jax(func: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function, or a Flax model, as a function on Tensors.

    It takes and gives the same pytrees, with Tensors for arrays. It can be called as it is, or
    compiled, with static or dynamic sizes. Arrays that `func` closes over become weights. Arguments
    that are not arrays are passed on as they are.

    >>> import jax.numpy as jnp
    >>> scale = jnp.array([1.0, 10.0])
    >>> layer = tp.from_jax(lambda x: {"total": (x * scale).sum(1)})
    >>> fast = tp.compile(layer, args=[tp.InputInfo(((1, 2, 8), 2), tp.float32)])
    >>> fast(tp.Tensor([[1.0, 2.0], [3.0, 4.0]]))["total"].tolist()
    [21.0, 43.0]
    """
    jax = require("jax", "jax", "from_jax")
    if not callable(func):
        raise ArgumentError(f"from_jax takes a function, but got a {type(func).__name__}.")

    @entry_point
    @functools.wraps(func, updated=())
    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        return _call(jax, func, args, kwargs)

    return on_tensors


def _call(jax: Any, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = jax.tree.flatten((args, kwargs))
    counts = {at: x._size for at, x in enumerate(leaves) if isinstance(x, DimensionSize)}
    arrays = {at: x for at, x in enumerate(leaves) if data.is_array(x) and at not in counts}
    ops = [_operand(jax, x) for x in arrays.values()]
    # JAX finds the value of each size in its arguments' shapes, so an empty array carries these.
    carriers = [a.full((size, 0), 0, dtypes.int32) for size in counts.values()]
    dims = _dimensions(jax, [size for op in (*ops, *carriers) for size in op.shape])

    def described(op: TensorOp) -> Any:
        return jax.ShapeDtypeStruct([dims.get(size, size) for size in op.shape], op.dtype.numpy)

    def flat(*given: Any) -> Any:
        traced = dict(zip(arrays, given, strict=False))
        traced |= {at: dims.get(size, size) for at, size in counts.items()}
        args, kwargs = structure.unflatten([traced.get(at, x) for at, x in enumerate(leaves)])
        return func(*args, **kwargs)

    pairs = zip(arrays.values(), ops, strict=True)
    given = [x if _is_key(jax, x) else described(op) for x, op in pairs]
    given += map(described, carriers)
    closed, results = jax.make_jaxpr(flat, return_shape=True)(*given)
    # Weights become arguments, so that they are shared and never written as text.
    closed = _hoisted(jax, closed)
    function = jax.jit(functools.partial(jax.core.eval_jaxpr, closed.jaxpr))
    exported = jax.export.export(function, platforms=[_PLATFORM])(closed.consts, *given)

    inputs = [*(_operand(jax, weight) for weight in closed.consts), *ops, *carriers]
    name = getattr(func, "__name__", type(func).__name__)
    kept = [_in_type(inputs[at], exported.in_avals[at]) for at in exported.module_kept_var_idx]
    try:
        found = _read(exported.mlir_module(), "<stablehlo>")(*map(wrap, kept))
    except ParseError as error:  # The user has never seen the text that it points to.
        raise ParseError(f"{name} cannot be imported.", notes=str(error).splitlines()) from None
    return jax.tree.structure(results).unflatten([found] if isinstance(found, Tensor) else found)


def _is_key(jax: Any, x: Any) -> bool:
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _operand(jax: Any, x: Any) -> TensorOp:
    x = jax.random.key_data(x) if _is_key(jax, x) else x
    # A JAX array never changes, so it needs no copy.
    return data.from_array(x) if isinstance(x, jax.Array) else operand(x)


def _in_type(x: TensorOp, wanted: Any) -> TensorOp:
    """Unless its 64-bit types are enabled, JAX narrows them."""
    return a.convert(x, dtypes.FROM_NUMPY.get(wanted.dtype, x.dtype))


def _hoisted(jax: Any, closed: Any) -> Any:
    """Inlines each inner `jax.jit` that has constants, which then are the outer function's."""

    def inlined(equation: Any) -> Any:
        inner = equation.primitive.name == "jit" and _hoisted(jax, equation.params["jaxpr"])
        if not inner or not inner.consts:
            return equation
        return equation.replace(params=equation.params | {"jaxpr": inner, "inline": True})

    equations = list(map(inlined, closed.eqns))
    if equations == closed.eqns:
        return closed
    run = functools.partial(
        jax.core.eval_jaxpr, closed.jaxpr.replace(eqns=equations), closed.consts
    )
    return jax.make_jaxpr(run)(*closed.in_avals)


def _dimensions(jax: Any, given: Sequence[Size]) -> dict[Size, Any]:
    """A symbolic dimension of JAX's for each dynamic size, with its bounds.

    A polynomial in the other sizes stays one. Any other size gets a variable of its own.
    """
    dynamic = [size for size in dict.fromkeys(given) if isinstance(size, Expr)]
    symbols = {size for size in dynamic if isinstance(size, Symbol)}
    own = [x for x in dynamic if x in symbols or not symbols >= {*sum(sizes.terms(x), ())}]
    names = [f"n{number}" for number in range(len(own))]
    bounds = [
        f"{name} {test} {bound}"
        for name, size in zip(names, own, strict=True)
        for test, bound in ((">=", max(size.lo, 1)), ("<=", max(size.hi, 1)))
    ]
    variables = jax.export.symbolic_shape(",".join(names), constraints=bounds)
    found: dict[Size, Any] = dict(zip(own, variables, strict=True))
    for size in dynamic:
        if size not in found:
            terms = sizes.terms(size).items()
            found[size] = sum(c * math.prod(map(found.__getitem__, atoms)) for atoms, c in terms)
    return found
