"""The ways to run a product or attention on a GPU. Unless they are measured, the first is used."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from tinytrt.backends.access import accesses
from tinytrt.backends.cuda import library_attention, library_convolution
from tinytrt.backends.cuda.machine import Machine, capability
from tinytrt.backends.cuda.schedules import attention, gemm, matmul
from tinytrt.backends.cuda.schedules.tiles import copied_load
from tinytrt.backends.cuda.schedules.warps import on_tensor_cores
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op, map_sizes, sizes_in
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Attention, Dotted, Matmul, Nest, Report, Yield
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.kernel.scalar import Holds, select
from tinytrt.passes.fusion.candidates import Candidate, changed, pointers
from tinytrt.passes.fusion.parts import fold, ops_of, with_epilogue

PLAIN, CUBLASLT, CUDNN = "plain", "cublaslt", "cudnn"  # the values of a root's `method`
_LARGE = 1 << 24  # multiply-adds
_SHORTEST_PART = 256  # of a split depth
_PART_UNIT = 16  # Each part starts at a multiple of this, which keeps its loads aligned.
_SHALLOW, _DEEP = 1024, 2048


def of(op: Op, architecture: str, libraries: bool, tf32: bool) -> Iterator[Candidate]:
    machine = Machine.of(architecture)
    if isinstance(op, Matmul):
        own = _own_products(op, machine)
        first, library = next(own), list(_library(op, architecture)) if libraries else []
        saves_a_kernel = all(len(each.roots) > len(first.roots) for each in library)
        fuses = saves_a_kernel and _gains_from_fusion(op, machine, tf32)
        default, *others = (*library, first) if is_large(op) and not fuses else (first, *library)
        yield default
        if libraries:
            yield from _library_with_relu(op)
            yield from _cudnn_convolution(op)
            yield from _library_on_copies(op, architecture)
        yield from others
        yield from own
    # The parts of split attention depend on the tiling, so their results cannot be compared.
    elif type(op) is Attention:
        yield Candidate("default tiles", (op,))
        # cuDNN is optional, and so it is used only once it has been checked and timed.
        if (
            libraries
            and machine.has_ampere_instructions
            and library_attention.describe(op, pointers(op))
        ):
            yield Candidate("cuDNN", (changed(op, method=CUDNN),))
        for tiling in itertools.islice(attention.tilings(op, machine), 1, 4):
            label = f"{tiling.queries}x{tiling.keys} tiles in {tiling.down}x{tiling.across} warps"
            yield Candidate(label, (changed(op, tiling=tuple(tiling)),))


def is_large(op: Op) -> bool:
    """Whether it is a product for which cuBLASLt is worth the limits that it puts on graphs."""
    return isinstance(op, Matmul) and multiply_adds(op) >= _LARGE and not matmul.has_few_rows(op)


def _gains_from_fusion(op: Matmul, machine: Machine, tf32: bool) -> bool:
    """Whether storing the sums for a second kernel should cost more than the library saves.

    That cost does not grow with the depth. But our kernel must use the same units as the library.
    """
    same_units = on_tensor_cores(op, machine) or (op.factors is dtypes.float32 and not tf32)
    return bool(same_units) and sizes.typical(op.depth.extent) <= _SHALLOW


def library_of(candidate: Candidate) -> str:
    methods = (getattr(root, "method", "") for root in candidate.roots)
    return next((each for each in methods if each in (CUBLASLT, CUDNN)), "")


def plain(op: Op) -> Candidate:
    """The reference: a schedule with no tensor cores and no asynchronous copies."""
    return Candidate("the plain schedule", (changed(op, method=PLAIN),))


def multiply_adds(op: Matmul | Attention) -> int:
    if isinstance(op, Matmul):
        inner: Size = op.column.extent * op.depth.extent
    else:
        inner = op.key.extent * (op.column.extent + op.depth.extent)
    return sizes.typical(op.batch.extent * op.row.extent * inner)


def _library(op: Matmul, architecture: str) -> Iterator[Candidate]:
    def takes(root: Matmul) -> bool:
        found = gemm.describe(root, pointers(root))
        if not found or found.relu:
            return False
        return found.dtype is not dtypes.float8 or capability(architecture) >= 89

    if takes(op):
        yield Candidate("cuBLASLt", (changed(op, method=CUBLASLT),))
        return
    sums, place = _temporary((op.batch, op.row, op.column), op.dtype)
    if takes(bare := changed(op, epilogue=_storing(sums, place), method=CUBLASLT)):
        yield Candidate("cuBLASLt and an epilogue", (bare, with_epilogue(op, Load(sums, place))))


def _library_with_relu(op: Matmul) -> Iterator[Candidate]:
    """Only at static sizes, where the algorithm that the tuner has checked is the one that runs."""
    found = gemm.describe(op, pointers(op))
    if found and found.relu and not any(sizes_in(found)):
        yield Candidate("cuBLASLt with its ReLU", (changed(op, method=CUBLASLT),), keeps_nan=False)


def _library_on_copies(op: Matmul, architecture: str) -> Iterator[Candidate]:
    """Where a factor is computed, or is not a strided matrix, a kernel stores it first."""
    if matmul.has_few_rows(op) or next(_library(op, architecture), None):
        return
    copies = {"lhs": _copy(op, op.lhs, op.row), "rhs": _copy(op, op.rhs, op.column)}
    for names in (["lhs"], ["rhs"], ["lhs", "rhs"]):
        chosen = {name: copy for name in names if (copy := copies[name])}
        regions = {name: Block((), [load, Yield(load)]) for name, (_, load) in chosen.items()}
        if found := next(_library(changed(op, **regions), architecture), None):
            nests = (nest for nest, _ in chosen.values())
            yield Candidate(f"{found.label}, on a stored factor", (*nests, *found.roots))
            return


def _copy(op: Matmul, region: Block, side: Axis) -> tuple[Nest, Load] | None:
    """A kernel that stores a factor, and its load. None if the factor repeats what it reads."""
    *ops, end = region.clone().ops
    is_batched = any(op.batch in each.used_symbols() for each in ops)
    axes = (op.batch, side, op.depth) if is_batched else (side, op.depth)
    factor, place = _temporary(axes, op.factors or op.dtype)
    read = sizes.total(buffer.size for buffer in {each.buffer for each in accesses(region)})
    if sizes.typical(factor.size) > sizes.typical(read):  # as the patches of an image do
        return None
    return Nest(axes, Block((), [*ops, Store(factor, end.value, place)])), Load(factor, place)


def _cudnn_convolution(op: Matmul) -> Iterator[Candidate]:
    """Its result has the type of its factors, so it rounds the sums before an epilogue."""
    if library_convolution.describe(op, pointers(op)):
        yield Candidate("cuDNN", (changed(op, method=CUDNN),))
    elif op.convolution and op.factors:
        sums, _ = _temporary((op.batch, op.row, op.column), op.factors)
        place = library_convolution.result_place(op)
        bare = changed(op, epilogue=_storing(sums, place), method=CUDNN)
        if library_convolution.describe(bare, pointers(bare)):
            yield Candidate("cuDNN and an epilogue", (bare, with_epilogue(op, Load(sums, place))))


def _own_products(op: Matmul, machine: Machine) -> Iterator[Candidate]:
    rows, columns = sizes.typical(op.row.extent), sizes.typical(op.column.extent)
    every = list(matmul.all_tilings(op, machine))
    tilings = [each for each in every[:-1] if 2 * rows > each.height and 2 * columns > each.width]
    tilings.append(every[-1])

    def parts(tiling: matmul.Tiling) -> int:
        return _parts(op, matmul.blocks(op, tiling), machine)

    few_rows, fewest = matmul.has_few_rows(op), machine.fewest_blocks(op)
    whole = Candidate("few rows" if few_rows else "default tiles", (op,))
    splits = (_split(op, each, parts(each)) for each in tilings[:-3:-1] if parts(each) > 1)
    default = None if few_rows else next(matmul.tilings(op, machine))
    if default is None:
        blocks = matmul.most_blocks_of_few_rows(op)
        if blocks < fewest and (count := _parts(op, blocks, machine)) > 1:
            yield _split(op, None, count)
    elif (count := parts(every[-1])) > 1:
        blocks = matmul.blocks(op, default)
        is_deep = count >= 4 and sizes.lower(op.depth.extent) >= _DEEP
        if blocks < fewest or (is_deep and 2 * matmul.blocks(op, every[-1]) <= machine.processors):
            yield next(splits)
    yield whole
    for tiling in tilings:
        if tiling != default:
            yield Candidate(_name(tiling), (changed(op, tiling=tuple(tiling)),))
    yield from splits


def _name(tiling: matmul.Tiling) -> str:
    return f"{tiling.height}x{tiling.width} tiles"


def _parts(op: Matmul, blocks: int, machine: Machine) -> int:
    """Into how many parts to split the depth, so that there is a block for each SM."""
    depth, fewest = op.depth.extent, machine.fewest_blocks(op)
    if op.dtype is dtypes.bool_ or not 0 < blocks < max(fewest, machine.processors // 2 + 1):
        return 1
    least = max(math.ceil(fewest / blocks), 1)
    most = min(math.ceil(2 * machine.processors / blocks), sizes.typical(depth) // _SHORTEST_PART)
    # Equal parts need no guards.
    equal = (n for n in range(least, most + 1) if depth % (_PART_UNIT * n) == 0)
    return max(equal, default=max(least, most) if fewest else 1)


def _split(op: Matmul, tiling: matmul.Tiling | None, count: int) -> Candidate:
    """Each part of the depth is a batch of one product. A second kernel adds them in order."""
    length = sizes.ceil_div(op.depth.extent, _PART_UNIT * count) * _PART_UNIT
    batch, depth = sizes.axis("batch", op.batch.extent * count), sizes.axis("depth", length)
    places = {op.batch: batch // count, op.depth: batch % count * length + depth}
    shape = (batch.extent, op.row.extent, op.column.extent)
    sums = Pointer(TensorType(shape, op.dtype), written=True)
    epilogue = _storing(sums, sizes.linearize((batch, op.row, op.column), shape))
    first = changed(op, batch=batch, depth=depth, epilogue=epilogue, tiling=tuple(tiling or ()))
    for region in (first.lhs, first.rhs):
        for inner in (each for top in region.ops for each in top.walk()):
            inner.attrs = map_sizes(inner.attrs, lambda size: sizes.substitute(size, places))
        if length * count != op.depth.extent:
            _guard(region, op.depth.extent - 1 - places[op.depth])
    part = sizes.axis("part", count)
    term = Load(sums, sizes.linearize((op.batch * count + part, op.row, op.column), shape))
    second = with_epilogue(op, fold("add", part, term))
    name = _name(tiling) if tiling else "few rows"
    return Candidate(f"{name}, depth split in {count}", (first, second))


def _guard(region: Block, guard: Size) -> None:
    """Where the guard is negative, the region now reads nothing, reports nothing, and yields 0."""
    value, inside = region.ops[-1].value, Holds((guard,))
    if load := copied_load(region):  # It keeps the form that `cp.async` can load.
        load.guards = (*load.guards, guard)
        region.set_ops(ops_of(Yield(select(Holds(load.guards), load, 0).to(value.dtype))))
        return
    ops: list[Op] = [inside]
    for op in region.ops[:-1]:
        if isinstance(op, Load):
            op.guards = (*op.guards, guard)
        elif isinstance(op, Report):
            ops.append(fault := op.fault & inside)
            op.operands = (op.value, fault, *op.operands[2:])
        ops.append(op)
    end = Yield(select(inside, value, 0))
    region.set_ops([*ops, *ops_of(end, ops)])


def _temporary(axes: tuple[Axis, ...], dtype: DType) -> tuple[Pointer, Size]:
    """A buffer with an element for each point of `axes`, and that element's offset."""
    shape = tuple(axis.extent for axis in axes)
    return Pointer(TensorType(shape, dtype), written=True), sizes.linearize(axes, shape)


def _storing(pointer: Pointer, place: Size) -> Block:
    dotted = Dotted(pointer.dtype.computed)
    return Block([dotted], [Store(pointer, dotted, place)])
