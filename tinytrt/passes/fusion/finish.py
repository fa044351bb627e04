"""Turns a draft into a fused kernel: merges its axes, and hoists each op as far as it can go."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tinytrt.ir import sizes
from tinytrt.ir.core import Block, Op, map_sizes, postorder, sizes_in
from tinytrt.ir.sizes import Axis, Size
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Bind, Load, Pointer, Store
from tinytrt.kernel.scalar import ScalarOp, open_guards
from tinytrt.passes.fusion.draft import Draft, Hole, OpenFold, Region, axes_in


def finish(draft: Draft) -> Block:
    kernel = _product(draft) if draft.groups else _nest(draft)
    return Block([*draft.pointers.values(), draft.output], [kernel])


def _graph(region: Region) -> list[Op]:
    assert region.root is not None
    return postorder(
        [region.root], lambda op: [x for x in op.operands if not isinstance(x, Pointer)]
    )


def _product(draft: Draft) -> Op:
    """Each group of a product's loops becomes one axis."""
    flat: dict[str, Any] = {}
    renamed: dict[Axis, Size] = {}
    for name, group in draft.groups.items():
        extents = [axis.extent for axis in group]
        flat[name] = sizes.axis(name, sizes.product(extents))
        renamed.update(zip(group, sizes.delinearize(flat[name], extents), strict=True))
    blocks: dict[str, Any] = {}
    for name, region in draft.regions.items():
        block = blocks[name] = Block([region.dotted] if region.dotted else [])
        last = _Placer(block, renamed, draft.output).place(_graph(region))
        if isinstance(last, ScalarOp):
            block.append(fused.Yield(last))
    factors = next(iter(draft.factors)) if len(draft.factors) == 1 else None
    if "score" in blocks:
        return fused.Attention(**flat, **blocks, factors=factors, zeroes_nan=draft.zeroes_nan)
    if "block" in flat:
        return fused.BlockMatmul(**flat, **blocks, factors=factors)
    return fused.Matmul(**flat, **blocks, factors=factors, convolution=draft.convolution)


def _nest(draft: Draft) -> Op:
    graph = _graph(draft.regions["epilogue"])
    merger = _Merger(size for op in graph if not op.axis_names for size in sizes_in(op.attrs))
    outer = [axis for axis in draft.axes if draft.rows is None or axis in draft.rows]
    inner = [axis for axis in draft.axes if axis not in outer]
    nest = fused.Nest(merger.merge(outer), Block())
    each = (
        fused.Each(merger.merge(inner), draft.ordered, Block()) if inner or draft.ordered else None
    )
    folds = {op: merger.merge(op.axes) for op in graph if isinstance(op, OpenFold)}
    placer = _Placer(nest.body, merger.renamed, draft.output)
    placer.open_loops(each, folds)
    placer.place(graph)
    if each:
        nest.body.append(each)
    return nest


class _Merger:
    """Merges two adjacent axes into one if they only ever appear as `i * extent + j`."""

    def __init__(self, expressions: Iterable[Size]) -> None:
        self.expressions = set(expressions)
        self.renamed: dict[Axis, Size] = {}

    def merge(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        merged = list(axes[-1:])
        for outer in reversed(axes[:-1]):
            inner = merged[0]
            trial = {outer: 0, inner: outer * inner.extent + inner}
            if any(sizes.substitute(each, trial) != each for each in self.expressions):
                merged.insert(0, outer)
                continue
            merged[0] = sizes.axis(outer.name, outer.extent * inner.extent)
            step: dict[Axis, Size] = {outer: 0, inner: merged[0]}
            self.expressions = {sizes.substitute(each, step) for each in self.expressions}
            self.renamed = step | {k: sizes.substitute(v, step) for k, v in self.renamed.items()}
        return tuple(merged)


class _Placer:
    """Puts each op in the loop on whose axes it depends, or else outside all the inner loops."""

    def __init__(self, top: Block, renamed: dict[Axis, Size], output: Pointer) -> None:
        self.top, self.renamed, self.output = top, renamed, output
        self.innermost = top
        self.homes: dict[Axis, Block] = {}  # the loop body that defines each inner axis
        self.folds: dict[Op, tuple[tuple[Axis, ...], Block]] = {}
        self.may_be_empty: list[tuple[Size, Block]] = []  # extents that may be 0, and their loops

    def open_loops(self, each: fused.Each | None, folds: dict[Any, tuple[Axis, ...]]) -> None:
        self.folds = {op: (axes, Block()) for op, axes in folds.items()}
        loops = [*self.folds.values(), *([(each.axes, each.body)] if each else [])]
        self.homes = {axis: block for axes, block in loops for axis in axes}
        self.innermost = each.body if each else self.top
        extents = ((axis.extent, block) for axis, block in self.homes.items())
        self.may_be_empty = [each for each in extents if sizes.lower(each[0]) < 1]

    def place(self, graph: list[Op]) -> Op:
        """Appends the ops to their blocks, without duplicates, and returns the last."""
        placed: dict[Op, Any] = {}
        blocks: dict[Op, Block] = {}
        seen: dict[Any, Op] = {}
        for op in graph:
            operands = [placed.get(x, x) for x in op.operands]
            inner = [blocks[x] for x in op.operands if blocks.get(x, self.top) is not self.top]
            if isinstance(op, Hole | fused.Dotted):
                placed[op] = operands[-1] if isinstance(op, Hole) else op
                blocks[op] = inner[0] if inner else self.top
                continue
            if isinstance(op, OpenFold):
                axes, body = self.folds[op]
                body.append(fused.Yield(operands[0]))
                new: Op = fused.Fold(op.function, axes, body)
                new.location, block = op.location, self.top
            else:
                attrs = map_sizes(op.attrs, lambda size: sizes.substitute(size, self.renamed))
                new = op.rebuilt(operands, attrs)
                block = self._block_for(new, inner)
                new = self._kept_in_bounds(new, block) if isinstance(new, Load) else new
            if isinstance(new, Bind):
                self.homes[new.axis] = block
            placed[op] = seen.setdefault((type(new), new.attrs, new.operands, block), new)
            blocks[op] = block
            if placed[op] is new:
                block.append(new)
        return placed[graph[-1]]

    def _kept_in_bounds(self, load: Load, block: Block) -> Load:
        """Guards a load that is outside a loop which may be empty, as its buffer may then be."""
        around = {extent for extent, home in self.may_be_empty if home is block}
        if all(extent in around for extent, _ in self.may_be_empty):
            return load
        ends = open_guards((load.offset, load.buffer.size - 1 - load.offset))
        return load.rebuilt(load.operands, (load.offset, (*load.guards, *ends)))

    def _block_for(self, op: Op, inner: list[Block]) -> Block:
        reads_output = isinstance(op, Load) and op.buffer is self.output
        if reads_output or isinstance(op, Store | fused.Running | fused.Grouped):
            return self.innermost
        homes = (self.homes.get(axis, self.top) for axis in axes_in(op.used_symbols()))
        return next((block for block in (*inner, *homes) if block is not self.top), self.top)
