"""Sequences. One whose length is known while tracing is a tuple, and costs nothing."""

from __future__ import annotations

from typing import Any

from tinytrt.compiler.eager import staged
from tinytrt.formats.onnx import known
from tinytrt.formats.onnx.graph import ModelError, UnsupportedError
from tinytrt.formats.onnx.ops.control import Body, loop
from tinytrt.formats.onnx.ops.registry import NATIVE, op
from tinytrt.formats.onnx.paths import Path, Values
from tinytrt.formats.onnx.values import Listed, Mismatch, packed
from tinytrt.frontend.functions.shapes import concatenate, split, stack
from tinytrt.frontend.rules import as_dim
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import int64
from tinytrt.ir.errors import BoundsError
from tinytrt.ir.sizes import Size
from tinytrt.lowering import ragged
from tinytrt.lowering.checks import Needs
from tinytrt.lowering.ragged import Ragged
from tinytrt.ops import algebra as a
from tinytrt.ops.base import TensorOp
from tinytrt.ops.creation import Literal
from tinytrt.ops.views import Assume, Broadcast, Reshape

Tensors = Listed | Ragged

NATIVE |= {
    "SequenceConstruct": lambda *items: Listed(items),
    "SequenceLength": lambda sequence: known.of_sizes(_length(sequence)),
}


@op("SequenceEmpty")
def empty(dtype: int = 1) -> Listed:
    return Listed(())


def _length(sequence: Tensors) -> Size:
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.count


def _packed(sequence: Tensors) -> Ragged:
    try:
        return packed(sequence)
    except Mismatch:
        message = "A position that is dynamic needs a sequence of Tensors, all of one rank."
        raise UnsupportedError(message) from None


def _position(path: Path, given: Any, sequence: Tensors, extra: int = 0) -> Size:
    """Counted from the front. `extra` is 1 if it may be the end."""
    (position,), count = known.sizes_from(given, "position"), _length(sequence)
    if sizes.at_most(count + extra, position) or sizes.at_most(position + count, -1):
        raise BoundsError(f"Position {position} is out of range for a sequence of {count}.")
    needs, rule = Needs("A sequence"), "needs a position within its length"
    needs.at_most(position + 1, count + extra, rule)
    needs.at_most(-position, count, rule)
    path.guards.extend(needs.conditions)
    return position + count * sizes.clamp(-position, 0, 1)


@op("SequenceAt")
def at(sequence: Tensors, position: Tensor, *, path: Path) -> Tensor:
    index = _position(path, position, sequence)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    return wrap(*staged(lambda: [_packed(sequence).at(index)]))


@op("SequenceInsert")
def insert(sequence: Tensors, x: Tensor, position: Tensor | None = None, *, path: Path) -> Tensors:
    index = _length(sequence) if position is None else _position(path, position, sequence, 1)
    if isinstance(sequence, Listed) and (isinstance(index, int) or not sequence.items):
        place = index if isinstance(index, int) else 0
        return Listed((*sequence.items[:place], x, *sequence.items[place:]))
    whole = _packed(sequence)
    if len(whole.shape) != x.rank:
        raise UnsupportedError("A sequence of dynamic length must hold Tensors of one rank.")
    return ragged.joined(
        [whole.part(0, index), ragged.of_items([x._op]), whole.part(index, whole.count)]
    )


@op("SequenceErase")
def erase(sequence: Tensors, position: Any = -1, *, path: Path) -> Tensors:
    index = _position(path, position, sequence)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed((*sequence.items[:index], *sequence.items[index + 1 :]))
    whole = _packed(sequence)
    return ragged.joined([whole.part(0, index), whole.part(index + 1, whole.count)])


@op("ConcatFromSequence")
def concat(sequence: Tensors, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, Listed):
        if not sequence.items:
            raise ModelError("An empty sequence cannot be joined.")
        return (stack if new_axis else concatenate)(sequence.items, axis)
    dim = as_dim(axis, a.full(sequence.shape, 0, int64), extra=new_axis)
    join = sequence.stacked if new_axis else sequence.concatenated
    return wrap(*staged(lambda: [join(dim)]))


@op("SplitToSequence")
def split_to_sequence(
    x: Tensor, chunks: Tensor | None = None, axis: int = 0, keepdims: int = 1, *, path: Path
) -> Tensors:
    dim = as_dim(axis, x._op)
    needs, size = Needs("SplitToSequence", x._op), x._op.shape[dim]
    if chunks is None or not chunks.rank:
        (each,) = known.sizes_from(1 if chunks is None else chunks, "split")
        if each == 1 and not keepdims:  # ONNX says only without `split`, but PyTorch relies on it.
            return ragged.of_rows(a.move_dim(x._op, dim, 0))
    elif chunks._op.type.is_static:
        return Listed(split(x, known.sizes_from(chunks, "split"), dim))
    elif (each := _filler(chunks._op)) > 0:  # PyTorch writes that, and the pieces' size is known.
        needs.equal(each * chunks._op.shape[0], size, "needs sizes that add up to the dimension's")
    else:
        return ragged.split(x._op, dim, a.convert(chunks._op, int64))
    needs.at_most(1, each, "needs chunks that are not empty")
    path.guards.extend(needs.conditions)
    if isinstance(size, int) and isinstance(each, int) and size % each:
        return Listed(split(x, [*[each] * (size // each), size % each], dim))
    return ragged.chunked(x._op, dim, sizes.maximum(each, 1))


def _filler(x: TensorOp) -> int:
    """The number that `x` is full of, or else 0."""
    while isinstance(x, Assume | Broadcast | Reshape):
        x = x.x
    return int(x.value.value) if isinstance(x, Literal) else 0


@op("SequenceMap")
def map_(*inputs: Any, body: Body, outputs: int, path: Path) -> Values:
    def step(path: Path, number: Tensor, going: Tensor, *results: Tensors) -> list[Any]:
        items = (x if isinstance(x, Tensor) else at(x, number, path=path) for x in inputs)
        pairs = zip(results, body(path, *items), strict=True)
        return [going, *(insert(sequence, y, path=path) for sequence, y in pairs)]

    count = known.of_sizes(_length(inputs[0]))
    return loop(count, None, *[Listed(())] * outputs, body=step, outputs=outputs, path=path)


def as_list(name: str, sequence: Tensors) -> list[Tensor]:
    """For the caller of a model."""
    if isinstance(sequence, Listed):
        return list(sequence.items)
    if not isinstance(count := sequence.count, int):
        raise UnsupportedError(
            f"The output {name!r} is a sequence whose length is not known while compiling.",
            hint="fix the sizes and bake in the inputs that decide it, or call the model eagerly",
        )
    return list(map(wrap, staged(lambda: [sequence.at(n) for n in range(count)]))) if count else []
