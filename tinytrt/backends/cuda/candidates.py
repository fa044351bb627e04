"""The ways to run a product or attention on a GPU. Unless they are measured, the first is used."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from tinytrt.backends.access import accesses
from tinytrt.backends.cuda import library_attention, library_convolution
from tinytrt.backends.cuda.machine import Machine, capability
from tinytrt.backends.cuda.schedules import attention, gemm, matmul
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.core import Block, Op, map_sizes, sizes_in
from tinytrt.ir.dtypes import DType
from tinytrt.ir.sizes import Axis, Size
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Attention, Dotted, Matmul, Nest, Yield
from tinytrt.kernel.memory import Load, Pointer, Store
from tinytrt.passes.fusion.candidates import Candidate, changed, pointers
from tinytrt.passes.fusion.parts import fold, with_epilogue

PLAIN, CUBLASLT, CUDNN = "plain", "cublaslt", "cudnn"  # the values of a root's `method`
_LARGE = 1 << 24  # multiply-adds
_SHORTEST_PART = 256  # of a split depth
_DEEP = 2048


def of(op: Op, architecture: str, libraries: bool) -> Iterator[Candidate]:
    machine = Machine.of(architecture)
    if isinstance(op, Matmul):
        is_large = multiply_adds(op) >= _LARGE and not matmul.has_few_rows(op)
        own, library = _own_products(op, machine), _library(op, architecture) if libraries else ()
        usual = itertools.chain(itertools.islice(own, 0 if is_large else 1), library, own)
        yield next(usual)
        if libraries:
            yield from _library_with_relu(op)
            yield from _cudnn_convolution(op)
            yield from _library_on_copies(op, architecture)
        yield from usual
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
    batch, rows, columns = (sizes.typical(axis.extent) for axis in (op.batch, op.row, op.column))
    every = list(matmul.all_tilings(op, machine))
    tilings = [each for each in every[:-1] if 2 * rows > each.height and 2 * columns > each.width]
    tilings.append(every[-1])

    def parts(tiling: matmul.Tiling) -> int:
        blocks = batch * math.ceil(rows / tiling.height) * math.ceil(columns / tiling.width)
        return _parts(op, blocks, machine.processors)

    few_rows = matmul.has_few_rows(op)
    whole = Candidate("few rows" if few_rows else "default tiles", (op,))
    splits = (_split(op, each, parts(each)) for each in tilings[:-3:-1] if parts(each) > 1)
    if not few_rows and parts(every[-1]) >= 4 and sizes.lower(op.depth.extent) >= _DEEP:
        yield next(splits)
    yield whole
    default = None if few_rows else next(matmul.tilings(op, machine))
    for tiling in tilings:
        if tiling != default:
            yield Candidate(_name(tiling), (changed(op, tiling=tuple(tiling)),))
    yield from splits


def _name(tiling: matmul.Tiling) -> str:
    return f"{tiling.height}x{tiling.width} tiles"


def _parts(op: Matmul, blocks: int, processors: int) -> int:
    """Into how many equal parts to split the depth, so that there is a block for each SM."""
    depth = op.depth.extent
    if not isinstance(depth, int) or op.dtype is dtypes.bool_ or not 0 < 2 * blocks <= processors:
        return 1
    most = min(math.ceil(2 * processors / blocks), depth // _SHORTEST_PART)
    return max((n for n in range(1, most + 1) if depth % (16 * n) == 0), default=1)


def _split(op: Matmul, tiling: matmul.Tiling, count: int) -> Candidate:
    """Each part of the depth is a batch of one product. A second kernel adds them in order."""
    length = op.depth.extent // count
    batch, depth = sizes.axis("batch", op.batch.extent * count), sizes.axis("depth", length)
    places = {op.batch: batch // count, op.depth: batch % count * length + depth}
    shape = (batch.extent, op.row.extent, op.column.extent)
    sums = Pointer(TensorType(shape, op.dtype), written=True)
    epilogue = _storing(sums, sizes.linearize((batch, op.row, op.column), shape))
    first = changed(op, batch=batch, depth=depth, epilogue=epilogue, tiling=tuple(tiling))
    for inner in (each for top in (*first.lhs.ops, *first.rhs.ops) for each in top.walk()):
        inner.attrs = map_sizes(inner.attrs, lambda size: sizes.substitute(size, places))
    part = sizes.axis("part", count)
    term = Load(sums, sizes.linearize((op.batch * count + part, op.row, op.column), shape))
    second = with_epilogue(op, fold("add", part, term))
    return Candidate(f"{_name(tiling)}, depth split in {count}", (first, second))


def _temporary(axes: tuple[Axis, ...], dtype: DType) -> tuple[Pointer, Size]:
    """A buffer with an element for each point of `axes`, and that element's offset."""
    shape = tuple(axis.extent for axis in axes)
    return Pointer(TensorType(shape, dtype), written=True), sizes.linearize(axes, shape)


def _storing(pointer: Pointer, place: Size) -> Block:
    dotted = Dotted(pointer.dtype.computed)
    return Block([dotted], [Store(pointer, dotted, place)])
