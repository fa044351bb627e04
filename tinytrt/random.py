"""Random numbers, with JAX's parameters and JAX's values for the same key.

A key is a Tensor of two uint32. The same key always gives the same numbers, so `split` it, or
`fold_in` a number, before each use.

>>> key, other = tp.random.split(tp.random.key(0))
>>> tp.random.randint(other, (3,), 0, 10).tolist()
[2, 2, 6]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tinytrt.compiler import eager
from tinytrt.frontend import rules, suggestions
from tinytrt.frontend.rules import DTypeLike
from tinytrt.frontend.tensor import (
    DimensionSize,
    ShapeLike,
    Tensor,
    TensorLike,
    operand,
    wrap,
)
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.dtypes import DType, float32, int32, int64, uint32, uint64
from tinytrt.ir.errors import ArgumentError, DTypeError, ShapeError, entry_point
from tinytrt.lowering import random
from tinytrt.lowering.checks import Needs, check_dtype, describe
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp, without
from tinytrt.ops.composites import ArgExtreme
from tinytrt.ops.sorting import ArgSort

__all__ = ["bernoulli", "categorical", "fold_in", "key", "normal", "randint", "split", "uniform"]


@entry_point
def key(seed: TensorLike) -> Tensor:
    """A key from an integer scalar. It holds what `jax.random.key_data` gives.

    As in JAX, only the low 32 bits of a Python int count. All bits of a 64-bit Tensor do.

    >>> tp.random.key(42).tolist()
    [0, 42]
    """
    return wrap(random.key_from(_word("key", "seed", seed)))


@entry_point
def split(key: Tensor, num: int | DimensionSize | ShapeLike = 2) -> Tensor:
    """`num` new keys, as the rows of a Tensor. `num` may also be a shape.

    >>> tp.random.split(tp.random.key(0)).tolist()
    [[1797259609, 2579123966], [928981903, 3453687069]]
    """
    x, needs = _key("split", key), Needs("split")
    shape = needs.sizes(rules.as_shape(num, "num"))
    return _at_once(needs.on(random.split(x, shape)))


@entry_point
def fold_in(key: Tensor, data: TensorLike) -> Tensor:
    """A new key from `key` and the low 32 bits of an integer scalar, such as a loop's counter.

    >>> tp.random.fold_in(tp.random.key(0), 1).tolist()
    [928981903, 3453687069]
    """
    return _at_once(random.fold_in(_key("fold_in", key), _word("fold_in", "data", data)))


@entry_point
def uniform(
    key: Tensor,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: TensorLike = 0.0,
    maxval: TensorLike = 1.0,
) -> Tensor:
    """Floats from `minval` up to `maxval`, which broadcast to `shape`. By default they are float32.

    >>> round(tp.random.uniform(tp.random.key(0)).item(), 6)
    0.947667
    """
    dtype = _dtype("uniform", dtype, float32, dtypes.FLOATS)
    bounds = [a.convert(operand(bound, dtype), dtype) for bound in (minval, maxval)]
    needs = Needs("uniform", *bounds)
    wanted = needs.sizes(rules.as_shape(shape))
    least, greatest = (needs.stretch(bound, wanted) for bound in bounds)
    return wrap(needs.on(random.uniform(_key("uniform", key), wanted, least, greatest)))


@entry_point
def normal(key: Tensor, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Tensor:
    """Floats with a mean of 0 and a variance of 1. They are JAX's up to rounding.

    >>> round(tp.random.normal(tp.random.key(0)).item(), 4)
    1.6226
    """
    dtype, needs = _dtype("normal", dtype, float32, dtypes.FLOATS), Needs("normal")
    wanted = needs.sizes(rules.as_shape(shape))
    return wrap(needs.on(random.normal(_key("normal", key), wanted, dtype)))


@entry_point
def randint(
    key: Tensor,
    shape: ShapeLike,
    minval: TensorLike,
    maxval: TensorLike,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Integers from `minval` up to `maxval`, which broadcast to `shape`. By default they are int32.

    An empty range gives `minval`. A span that is not a power of two has a slight bias.

    >>> tp.random.randint(tp.random.key(0), (4,), 1, 7).tolist()
    [2, 1, 3, 2]
    """
    dtype = _dtype("randint", dtype, int32, dtypes.INTEGERS)
    bounds = [_integer("randint", bound) for bound in (minval, maxval)]
    needs = Needs("randint", *bounds)
    wanted = needs.sizes(rules.as_shape(shape))
    # Scalar bounds stay scalars, so that what follows from them is computed once.
    least, end = (needs.stretch(bound, wanted) if bound.rank else bound for bound in bounds)
    return wrap(needs.on(random.randint(_key("randint", key), wanted, least, end, dtype)))


@entry_point
def bernoulli(
    key: Tensor, p: TensorLike = 0.5, shape: ShapeLike | None = None, mode: str = "low"
) -> Tensor:
    """Bools that are true with the probability `p`, which broadcasts to `shape` if that is given.

    `mode="high"` draws twice as many bits, for a `p` near or below its type's epsilon.

    >>> tp.random.bernoulli(tp.random.key(0), 0.5, (4,)).tolist()
    [False, False, True, True]
    """
    chance = check_dtype("bernoulli", operand(p, float32), dtypes.FLOATS)
    needs = Needs("bernoulli", chance)
    if shape is not None:
        chance = needs.stretch(chance, needs.sizes(rules.as_shape(shape)))
    return wrap(needs.on(random.bernoulli(_key("bernoulli", key), chance, _is_high(mode))))


@entry_point
def categorical(
    key: Tensor,
    logits: Tensor,
    axis: int = -1,
    shape: ShapeLike | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Tensor:
    """int32 indices along `axis`, with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other dimensions of `logits`; any before those hold further samples.
    With `replace=False`, no index is drawn twice from one distribution. See `bernoulli` for `mode`.

    >>> logits = tp.Tensor([[0.0, 9.0, 0.0], [0.0, -np.inf, -np.inf]])
    >>> tp.random.categorical(tp.random.key(0), logits).tolist()
    [1, 0]
    """
    seed, fine = _key("categorical", key), mode is not None and _is_high(mode)
    x = check_dtype("categorical", operand(logits), dtypes.FLOATS)
    needs = Needs("categorical", x)
    if not x.rank:
        raise needs.fail("needs logits with at least one dimension")
    dim = rules.as_dim(axis, x)
    batch, choices = without(x.shape, [dim]), x.shape[dim]
    wanted = batch if shape is None else needs.sizes(rules.as_shape(shape))
    if (extra := len(wanted) - len(batch)) < 0:
        raise needs.fail(f"needs a shape of at least {len(batch)} dimensions")
    if replace:
        needs.at_most(1, choices, "needs at least one category")
        x = needs.stretch(x, (*wanted[: extra + dim], choices, *wanted[extra + dim :]))
        noisy = random.with_gumbel_noise(seed, x, fine)
        return wrap(needs.on(ArgExtreme(noisy, "max", extra + dim)))
    for size, own in zip(wanted[extra:], batch, strict=True):
        needs.equal(size, own, "needs a shape that ends with the other dimensions of its logits")
    count = sizes.product(wanted[:extra])
    needs.at_most(count, choices, "needs no more samples than categories without replacement")
    noisy = a.move_dim(random.with_gumbel_noise(seed, x, fine), dim, x.rank - 1)
    best = a.move_dim(ArgSort(noisy, count, True), x.rank - 1, 0)
    return wrap(needs.on(a.reshape(best, (*wanted[:extra], *batch))))


def _at_once(keys: TensorOp) -> Tensor:
    """A lazy key would keep all those before it, so each step of an eager loop would compile."""
    return wrap(eager.staged(lambda: [keys])[0])


def _key(name: str, value: Any) -> TensorOp:
    x = operand(value)
    if x.type != ((2,), uint32):
        kind = ShapeError if x.dtype is uint32 else DTypeError
        hint = "make one with tp.random.key(seed), or take one row of tp.random.split(key)"
        raise kind(f"{name} needs one key: two uint32.", notes=[describe("got", x)], hint=hint)
    return x


def _integer(name: str, value: Any) -> TensorOp:
    """A Python int or a size is taken in 64 bits."""
    if isinstance(value, int):
        return operand(value, uint64 if value >= 2**63 else int64)
    x = operand(value, int64 if isinstance(value, DimensionSize) else None)
    return check_dtype(name, x, dtypes.INTEGERS)


def _word(name: str, what: str, value: Any) -> TensorOp:
    """An integer scalar. A Python int or a size keeps its low 32 bits."""
    x = _integer(name, value)
    if x.rank:
        raise Needs(name, x).fail(f"needs {what} to be a scalar")
    return a.convert(x, uint32) if isinstance(value, int | DimensionSize) else x


def _dtype(name: str, value: Any, default: DType, allowed: Sequence[DType]) -> DType:
    dtype = default if value is None else rules.as_dtype(value)
    if dtype not in allowed:
        raise DTypeError(
            f"{name} cannot draw {dtype}.", hint=f"ask for a type such as tp.{default}"
        )
    return dtype


def _is_high(mode: Any) -> bool:
    if not isinstance(mode, str) or mode not in ("low", "high"):
        raise ArgumentError(f'mode must be "low" or "high", but got {mode!r}.')
    return mode == "high"


if not TYPE_CHECKING:  # A type checker would then accept any attribute.

    def __getattr__(name):
        raise suggestions.missing_function("random", name, __all__)
