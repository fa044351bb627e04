"""Decides, from the last op to the first, whether to inline each into its readers or to store it.

By the time the sweep reaches an op, every kernel that reads it has recorded which elements it
reads, and holds a placeholder for each. To inline the op, its `element` fills the placeholders, and
records reads of its own operands. To store it, they become loads, and the op starts a new kernel.
"""

from __future__ import annotations

import math
from typing import Any

from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op
from tinytrt.ir.function import Module
from tinytrt.ir.rewrite import remove_dead_ops, users
from tinytrt.ir.sizes import Axis
from tinytrt.kernel import fused
from tinytrt.kernel.memory import Pointer
from tinytrt.kernel.scalar import ScalarOp, const
from tinytrt.ops.base import Contraction, Loops, Pointwise, Reduction, TensorOp, Writer
from tinytrt.ops.contractions import Convolution, SoftmaxDot
from tinytrt.ops.creation import Constant, Literal, SizeValue
from tinytrt.ops.packed import BlockDot
from tinytrt.ops.pointwise import Arithmetic, Convert
from tinytrt.ops.sorting import SortWords
from tinytrt.ops.views import Concatenate, Reshape, Stored
from tinytrt.passes.fusion.draft import Demands, Draft, Hole, Site, axes_in
from tinytrt.passes.fusion.epilogues import Epilogue, axes_over, bare, find_epilogues
from tinytrt.passes.fusion.finish import finish
from tinytrt.passes.tensor.attention import gives_scores
from tinytrt.passes.tensor.decompose import FEW_ROWS, LONG_ROW
from tinytrt.program.fused import Fused

CHEAP = 6  # an op that costs no more, with all that it depends on, is inlined in every reader
MOST_RECOMPUTED = 16  # the cost that a kernel may pay again for each element of a broadcast
MOST_READS = 4  # of different elements of one value, in one kernel
LARGEST_KERNEL = 128  # ops
LONGEST_INDEX = 200  # atoms
MANY_ROWS, MANY_COLUMNS = 8, 256  # from here, a product saves more than a copy of its input costs


def fuse(module: Module, merge: bool = True) -> None:
    """Without `merge`, each op becomes a kernel of its own."""
    _Sweep(module.main.body, merge).run()


def _computes(op: Op) -> bool:
    return hasattr(op, "element") or isinstance(op, Contraction | Writer | SortWords)


def _updates_in_place(op: Op) -> bool:
    return isinstance(op, SortWords) or (isinstance(op, Writer) and op.in_place)


class _Sweep:
    def __init__(self, body: Block, merge: bool) -> None:
        self.body, self.merge = body, merge
        self.used_by = users(body)
        self.epilogues = find_epilogues(body, self.used_by) if merge else {}
        self.demands: Demands = {}
        self.stored: dict[Op, str] = {}  # with the reason
        self.drafts: dict[Op, Draft] = {}
        self.work: dict[Op, float] = {}  # the cost of one element, with all it depends on
        self.statistics: set[Op] = set()  # computed from reductions, and no larger than they
        self.decoded: set[Op] = set()  # weights, and what folding left to be computed from them
        for op in body.ops:
            if isinstance(op, Constant | Literal) or self._decodes(op):
                self.decoded.add(op)
            if isinstance(op, Stored):
                self.work[op] = 0
            elif hasattr(op, "element") and not isinstance(op, Reduction):
                self.work[op] = op.cost + sum(self.work.get(x, 0) for x in op.operands)
                if any(x in self.statistics and x.type.size == op.type.size for x in op.operands):
                    self.statistics.add(op)
            elif _computes(op):
                self.work[op] = math.inf
                if isinstance(op, Reduction):
                    self.statistics.add(op)

    def _decodes(self, op: Op) -> bool:
        is_cheap = isinstance(op, TensorOp) and op.cost <= 1 and hasattr(op, "element")
        return is_cheap and bool(op.operands) and self.decoded.issuperset(op.operands)

    def run(self) -> None:
        for op in reversed(self.body.ops):
            wanted = list(self.demands.pop(op, {}).values())
            if not _computes(op):
                self._must_store(op.operands, f"{op.name} takes it")
            elif op in self.stored or wanted:
                if isinstance(op, Stored):
                    self._must_store(op.operands, "its layout suits a kernel")
                reason = self.stored.get(op) or self._refusal(op, [site for site, _ in wanted])
                if reason is None:
                    for site, hole in wanted:
                        self._inline(op, site, hole)
                    continue
                self.stored[op] = reason
                self._start_kernel(op)
            self._load(op, wanted)
        for argument in self.body.args:
            self._load(argument, list(self.demands.pop(argument, {}).values()))
        self._replace_ops()

    def _must_store(self, values: tuple[Op, ...], reason: str) -> None:
        for value in values:
            self.stored.setdefault(value, reason)

    def _load(self, op: TensorOp, wanted: list[tuple[Site, Hole]]) -> None:
        for site, hole in wanted:
            hole.operands = (site.load(op),)

    def _replace_ops(self) -> None:
        new: dict[Op, Any] = {arg: arg for arg in self.body.args}
        for op in self.body.ops:
            if not _computes(op):
                op.operands = tuple(new[x] for x in op.operands)
                new[op] = op
            elif op in self.stored:
                draft = self.drafts.get(op)
                read: list[Op] = list(draft.pointers) if draft else []
                if in_place := _updates_in_place(op):
                    read.insert(0, op.operands[0])
                body = finish(draft) if draft else _sort(op)
                new[op] = Fused(tuple(new[x] for x in read), body, in_place, self.stored[op])
                new[op].location = op.location
        self.body.set_ops(list(new.values())[len(self.body.args) :])
        remove_dead_ops(self.body)

    # The policy

    def _refusal(self, op: TensorOp, sites: list[Site]) -> str | None:
        """Why `op` must be stored, or None if the kernels that read it may compute it."""
        if isinstance(op, Literal | SizeValue):
            return None
        if not self.merge:
            return "fusion is off"
        if isinstance(op, Writer | SortWords):
            return "it needs loops of its own"
        if isinstance(op, Contraction):
            follows = sites[0].region.follows
            if len(sites) == 1 and follows and not sites[0].guards and follows(op, sites[0].index):
                return None
        if isinstance(op, Contraction) or op in self.epilogues:
            return "it ends the kernel of a matrix product"
        if any(_index_length(site) > LONGEST_INDEX for site in sites):
            return "its index has grown too long"
        if isinstance(op, Concatenate | Arithmetic) and any(map(_is_left_of_large_product, sites)):
            return "a wide matrix product would compute it again for each of many tiles"
        if op.cost == 0 or self.work[op] <= CHEAP:
            return None
        if op in self.decoded and self.work[op] <= MOST_RECOMPUTED:
            return None  # Storing a decoded weight would undo its being narrow.
        if any(site.draft.size >= LARGEST_KERNEL for site in sites):
            return "the kernel that reads it is full"
        if isinstance(op, Convert) and op.x.dtype.bits < op.dtype.bits:
            return None
        if len({site.draft for site in sites}) > 1:
            return "several kernels read it"
        if len(sites) > MOST_READS:
            return "too many of its elements are read at once"
        if isinstance(op, Concatenate) and len(op.pieces) > 2 and sites[0].guards:
            return "it is a piece of a wider concatenation"
        if any(site.region.repeats for site in sites):
            return "a matrix product would compute it again for each tile"
        if isinstance(op, Reduction):
            return self._reduction_refusal(op, sites)
        repeating = (site for site in sites if self._repeats(op, site))
        if any(site.recomputed + op.cost > MOST_RECOMPUTED for site in repeating):
            return "it is costly, and each element is read many times"
        return None

    def _reduction_refusal(self, op: TensorOp, sites: list[Site]) -> str | None:
        draft, rows = sites[0].draft, sites[0].varies_with()
        if not all(site.region.takes_reductions for site in sites):
            return "the kernel that reads it has no rows"
        if not rows.issubset(draft.axes):
            return "it would run inside another reduction"
        if draft.rows not in (None, rows) or any(site.varies_with() != rows for site in sites):
            return "the kernel that reads it has other rows"
        if _count(rows) > sizes.typical(op.type.size):
            return "each of its elements would be computed more than once"
        if _count(rows) < FEW_ROWS and _count(frozenset(draft.axes) - rows) > LONG_ROW:
            return "the kernel that reads it would have too few rows to share out"
        return None

    def _repeats(self, op: TensorOp, site: Site) -> bool:
        """Whether inlining the op here would compute each of its elements twice or more."""
        hoisted = op in self.statistics and site.region.takes_reductions
        count = _count(site.varies_with() if hoisted else site.scope)
        return count >= 2 * max(sizes.typical(op.type.size), 1)

    # Building kernels

    def _inline(self, op: TensorOp, site: Site, hole: Hole) -> None:
        if op.cost:
            site.draft.size += 1
            site.recomputed += op.cost if self._repeats(op, site) else 0
        value = self._element(op, site)
        hole.operands = (*site.binds, value)

    def _element(self, op: TensorOp, site: Site) -> ScalarOp:
        if isinstance(op, Reduction):
            site.draft.rows = site.varies_with()
        value = _inline_product(op, site) if isinstance(op, Contraction) else op.element(site)
        value.location = value.location or op.location  # A profile shows each kernel's lines.
        return value

    def _start_kernel(self, root: Any) -> None:
        if _updates_in_place(root):
            # If the buffer has other users, inlined indices or updates might read it as it changes.
            shared = len(self.used_by[root.operands[0]]) > 1
            stored = root.operands[:3] if shared else root.operands[:1]
            self._must_store(stored, "it feeds an update in place")
            if isinstance(root, SortWords):
                return
        draft = self.drafts[root] = Draft(root, self.demands)
        if isinstance(root, Writer):
            extents, ordered = root.loops()
            site = _open(draft, extents, takes_reductions=False)
            if ordered is not None:
                draft.rows, draft.ordered = frozenset(draft.axes) - {site.index[ordered]}, True
            index, value = root.write(site)
            site.region.root = site.store(value, index, root.shape)
        elif isinstance(root, Contraction) or root in self.epilogues:
            site = _open_product(draft, self.epilogues.get(root) or bare(root))
            site.region.root = site.store(self._element(root, site), site.index, root.shape)
        elif isinstance(root, Reshape) and isinstance(root.x, Pointwise):
            # Both shapes have the same layout, and the operand's needs simpler indices.
            site = _open(draft, root.x.shape, takes_reductions=True)
            site.region.root = site.store(site.read(root.x), site.index, root.x.shape)
        else:
            site = _open(draft, root.shape, takes_reductions=True)
            site.region.root = site.store(self._element(root, site), site.index, root.shape)


def _count(axes: frozenset[Axis]) -> int:
    return math.prod(sizes.typical(axis.extent) for axis in axes)


def _is_left_of_large_product(site: Site) -> bool:
    if site.region is not site.draft.regions.get("lhs"):
        return False
    rows, columns = (_count(frozenset(site.draft.groups[role])) for role in ("row", "column"))
    return rows >= MANY_ROWS and columns >= MANY_COLUMNS


def _index_length(site: Site) -> int:
    return sum(getattr(part, "weight", 0) for part in (*site.index, *site.guards))


def _open(draft: Draft, extents: Any, takes_reductions: bool) -> Site:
    index = axes_over(extents, "i")
    draft.axes = axes_in(index)
    return draft.region("epilogue", *index, takes_reductions=takes_reductions).site(index)


def _open_product(draft: Draft, epilogue: Epilogue) -> Site:
    """Starts an epilogue. If an op between it and its product is stored, it stays a plain nest."""
    anchor, at, index = epilogue
    draft.at, draft.axes = at, axes_in(at.batch + at.rows + at.columns)
    region = draft.region("epilogue", *draft.axes)
    region.follows = lambda op, wanted: op is anchor and wanted == anchor.place(at)
    return region.site(index)


def _inline_product(op: Contraction, site: Site) -> ScalarOp:
    """Makes `op` the product that its kernel is built around, and returns the product's value."""
    draft, at = site.draft, site.draft.at
    assert at is not None
    site.region.follows, site.region.dotted = None, fused.Dotted(op.dtype.computed)
    factors = (op.y,) if isinstance(op, SoftmaxDot | BlockDot) else op.operands
    draft.factors.update(x.dtype for x in factors)
    batch, rows, columns, depth = at
    if site.region is draft.regions.get("score"):  # This is attention's queries times its keys.
        at = at._replace(columns=depth, depth=axes_over(op.loops().depth, "e"))
        draft.groups["depth"] = axes_in(at.depth)
        draft.region("queries", *batch, *rows, *at.depth).fill(lambda s: op.left(s, at))
        keys = draft.region("keys", *batch, *depth, *at.depth, repeats=True)
        keys.fill(lambda s: op.right(s, at))
        return site.region.dotted
    draft.groups = {"batch": axes_in(batch), "row": axes_in(rows), "column": axes_in(columns)}
    left = (*batch, *rows, *depth)
    if isinstance(op, SoftmaxDot):
        draft.zeroes_nan = op.zeroes_nan
        # The sweep has yet to reach the product of queries and keys, so start with an empty one.
        draft.groups |= {"key": axes_in(depth), "depth": (sizes.axis("e", 0),)}
        for name in ("queries", "keys"):
            draft.region(name).root = const(0, dtypes.float32)
        score = draft.region("score", *left)
        score.dotted = fused.Dotted(dtypes.float32)
        score.follows = lambda dot, wanted: gives_scores(dot, op.x) and wanted == left
        score.fill(lambda s: op.left(s, at))
    else:
        draft.groups["depth"] = axes_in(depth)
        draft.convolution = op.sliding() if isinstance(op, Convolution) else None
        draft.region("lhs", *left, repeats=True).fill(lambda s: op.left(s, at))
    if isinstance(op, BlockDot):
        _add_blocks(op, draft, at)
    name = "values" if isinstance(op, SoftmaxDot) else "rhs"
    draft.region(name, *batch, *columns, *depth, repeats=True).fill(lambda s: op.right(s, at))
    return site.region.dotted


def _add_blocks(op: BlockDot, draft: Draft, at: Loops) -> None:
    block = axes_over(op.scale.shape[1:], "q")
    draft.groups["block"] = axes_in(block)
    for name, x, index in (
        ("zero", op.zero, at.columns + block),
        ("scale", op.scale, at.columns + block),
        ("lhs_scale", op.x_scale, at.rows + block),
        ("lhs_sums", op.x_sums, at.rows + block),
    ):
        region = draft.region(name, *index, repeats=True)
        region.root = region.site(index).read(x)


def _sort(op: SortWords) -> Block:
    words = Pointer(op.type, written=True)
    rows, length = sizes.product(op.shape[:-1]), op.shape[-1]
    return Block([words], [fused.Sort(words, rows, length, op.count, op.numbered)])
