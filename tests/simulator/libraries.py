"""Models of the C functions that tinytrt calls through ctypes. Pointers arrive as integers.

They follow cuda.h and cublasLt.h, and share no constant or structure with the product.
"""

import ctypes
import functools
import itertools
import struct
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from . import allocations, simulation
from .errors import Misuse, Race
from .fake_cupy.cuda import device, function, stream
from .ordering import Work

NOT_SUPPORTED = 15
INVALID_VALUE, INVALID_CONTEXT = 1, 201
DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 3: np.int8, 10: np.int32}
DTYPES |= {14: ml_dtypes.bfloat16, 28: ml_dtypes.float8_e4m3fn}
# The manual's tables: for a compute type, its scale type and each type of A and B with those of C.
PRODUCTS = {
    68: (0, {0: [0], 2: [2, 0], 14: [14, 0], 3: [0], 28: [14, 2, 0]}),
    77: (0, {0: [0]}),
    70: (1, {1: [1]}),
    72: (10, {3: [10]}),
}
ATTRIBUTE_BYTES = {
    "operation": {3: 4, 4: 4, 7: 4, 8: 8},
    "layout": {5: 4, 6: 8},
    "preference": {1: 8, 3: 4, 5: 4, 6: 4, 7: 4, 8: 4},
}

_descriptors = {}
_handles = itertools.count(0x100, 0x10)
_graphs = {}


def load(name):
    assert name in ("cuda", "cublasLt")
    return sys.modules[__name__]


def _put(address, value, kind=ctypes.c_size_t):
    kind.from_address(address).value = value


# The driver. A context's handle is its device plus 1, and a node's is its place in its graph.


def cuDeviceGet(address, ordinal):
    _put(address, ordinal, ctypes.c_int)


def cuDevicePrimaryCtxRetain(address, device_id):
    simulation.open_context(device_id)
    _put(address, device_id + 1)


def cuCtxPushCurrent_v2(context):
    device.thread.contexts.append(context - 1)


def cuCtxPopCurrent_v2(address):
    if not device.thread.contexts:
        return INVALID_CONTEXT
    _put(address, device.thread.contexts.pop() + 1)


def _needs_context(function):
    @functools.wraps(function)
    def call(*arguments):
        return function(*arguments) if device.thread.contexts else INVALID_CONTEXT

    return call


def _new_graph(address, nodes):
    """Each node is a list of launches."""
    _graphs[handle := next(_handles)] = SimpleNamespace(nodes=nodes, device_id=device.current_id())
    _put(address, handle)


def _add_node(address, graph, dependencies, count, launches):
    nodes = _graphs[graph].nodes
    after = [ctypes.c_size_t.from_address(dependencies + 8 * i).value for i in range(count)]
    if nodes and len(nodes) not in after:
        raise Race("a node of a graph does not depend on the node before it")
    nodes.append(launches)
    _put(address, len(nodes))


def _kernel_node(parameters):
    pointer, *geometry, table, extra, _, _ = struct.unpack(
        "P7I4P", ctypes.string_at(parameters, 72)
    )
    kernel = function.functions[pointer]
    assert not extra
    slots = (ctypes.c_void_p * len(kernel._signature.parameters)).from_address(table)
    values = [ctypes.c_int64.from_address(slot).value for slot in slots]
    return [kernel._plan(tuple(geometry[:3]), tuple(geometry[3:6]), values, geometry[6])]


@_needs_context
def cuGraphCreate(address, flags):
    _new_graph(address, [])


@_needs_context
def cuGraphAddKernelNode_v2(address, graph, dependencies, count, parameters):
    _add_node(address, graph, dependencies, count, _kernel_node(parameters))


@_needs_context
def cuGraphAddChildGraphNode(address, graph, dependencies, count, child):
    _add_node(address, graph, dependencies, count, list(stream.graphs[child]._nodes))


@_needs_context
def cuGraphInstantiateWithFlags(address, graph, flags):
    simulation.count("graph")
    _new_graph(address, list(_graphs[graph].nodes))


@_needs_context
def cuGraphExecKernelNodeSetParams_v2(graph, node, parameters):
    _graphs[graph].nodes[node - 1] = _kernel_node(parameters)
    simulation.count("node update")


@_needs_context
def cuGraphLaunch(graph, handle):
    queue = stream.queue_of(handle)
    if queue.device_id != _graphs[graph].device_id:
        return INVALID_VALUE
    simulation.count("graph launch")
    for plan in itertools.chain.from_iterable(_graphs[graph].nodes):
        queue.submit(plan)


def cuGraphDestroy(graph):
    del _graphs[graph]


cuGraphExecDestroy = cuGraphDestroy


# cuBLASLt


def _create(address, kind, **fields):
    _descriptors[handle := next(_handles)] = SimpleNamespace(kind=kind, settings={}, **fields)
    _put(address, handle)


def cublasLtGetVersion():
    return simulation.current().library_version


def cublasLtCreate(address):
    _create(address, "library")


def cublasLtMatmulDescCreate(address, compute, scale):
    _create(address, "operation", compute=compute, scale=scale)


def cublasLtMatrixLayoutCreate(address, dtype, rows, columns, pitch):
    fields = {"code": dtype, "dtype": np.dtype(DTYPES[dtype]), "shape": (rows, columns)}
    _create(address, "layout", pitch=pitch, **fields)


def cublasLtMatmulPreferenceCreate(address):
    _create(address, "preference")


def _set(handle, key, address, size):
    descriptor = _descriptors[handle]
    if ATTRIBUTE_BYTES[descriptor.kind].get(key) != size:
        return 7
    descriptor.settings[key] = int.from_bytes(ctypes.string_at(address, size), "little")


def _destroy(handle):
    del _descriptors[handle]


cublasLtMatmulDescSetAttribute = cublasLtMatrixLayoutSetAttribute = _set
cublasLtMatmulPreferenceSetAttribute = _set
cublasLtMatmulDescDestroy = cublasLtMatrixLayoutDestroy = cublasLtMatmulPreferenceDestroy = _destroy


def _supported(operation, a, b, c, d, alignments):
    scale, types = PRODUCTS[operation.compute]
    if operation.scale != scale or a.code != b.code or d.code not in types.get(a.code, ()):
        return False
    if (c.code, c.shape, c.settings.get(5)) != (d.code, d.shape, d.settings.get(5)):
        return False
    if a.dtype.itemsize > 1:
        return True
    has_epilogue = operation.settings.get(7, 1) != 1
    if (operation.settings.get(3, 0), operation.settings.get(4, 0)) != (1, 0):
        return False
    if a.code == 3:
        counts = [*a.shape, a.pitch, b.pitch, c.pitch, *alignments]
        return not has_epilogue and not any(n % 4 for n in counts)
    if has_epilogue and d.code == 0:  # Its bias would be read as bfloat16.
        raise Misuse("a float8 product with a float32 result has no float32 bias")
    counts = [n * it.dtype.itemsize for it in (a, b, c, d) for n in (it.shape[0], it.pitch)]
    return int(device.COMPUTE_CAPABILITY) >= 89 and not any(n % 16 for n in counts + alignments)


def cublasLtMatmulAlgoGetHeuristic(library, operation, a, b, c, d, preference, wanted, out, found):
    """So that the caller's own kernel gets its turn, this also has nothing for an odd pitch."""
    layouts, settings = [_descriptors[it] for it in (a, b, c, d)], _descriptors[preference].settings
    alignments = [settings.get(key, 256) for key in (5, 6, 7, 8)]
    if settings.get(3, 7) & 1:
        raise Misuse("an in-place reduction adds in no fixed order, and in the result's type")
    takes_odd = simulation.current().late_refusals or simulation.current().takes_odd_pitches
    odd = any(it.pitch % 2 for it in layouts) and not takes_odd
    if odd or not _supported(_descriptors[operation], *layouts, alignments):
        return NOT_SUPPORTED
    # The algorithm remembers the alignments that it was promised.
    ctypes.memmove(out, struct.pack("4Q", *alignments), 32)
    _put(found, 1, ctypes.c_int)


def _matrices(address, layout):
    """[batch, rows, columns] over device memory, in column-major order."""
    allocation, size = allocations.find(address), layout.dtype.itemsize
    if allocation is None or layout.pitch < layout.shape[0]:
        raise Misuse("a matrix is not in device memory, or its columns overlap")
    raw = allocation._storage[allocation.address - allocation._storage.ctypes.data :]
    shape = (layout.settings.get(5, 1), *layout.shape)
    strides = (layout.settings.get(6, 0) * size, size, layout.pitch * size)
    offset = address - allocation.address
    return np.ndarray(shape, layout.dtype, raw[: allocation.size], offset, strides)


def cublasLtMatmul(library, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, *rest):
    algorithm, workspace, workspace_bytes, handle = rest
    layouts = [_descriptors[each] for each in (of_a, of_b, of_d)]
    too_large = any(it.settings.get(5, 1) > 65535 or it.shape[1] > 2**21 for it in layouts)
    if too_large or simulation.current().late_refusals:
        simulation.count("library refusal")
        return NOT_SUPPORTED
    operation, settings = _descriptors[operation], _descriptors[operation].settings
    wide = np.dtype(DTYPES[operation.scale])
    alpha, beta = (np.frombuffer(ctypes.string_at(it, wide.itemsize), wide) for it in (alpha, beta))
    alignments = struct.unpack("4Q", ctypes.string_at(algorithm, 32))
    if any(address % n for address, n in zip((a, b, c, d), alignments, strict=True)):
        raise Misuse("a matrix is less aligned than the heuristic was told")
    assert allocations.find(workspace).holds(workspace, workspace_bytes)
    places = [(a, _descriptors[of_a]), (b, _descriptors[of_b]), (d, _descriptors[of_d])]
    places += [(c, _descriptors[of_c])] if beta else []
    epilogue = {1: "", 2: "relu", 4: "bias", 6: "bias relu"}[settings.get(7, 1)]
    maximum = np.maximum if simulation.current().relu_keeps_nan else np.fmax
    if "bias" in epilogue:
        rows, dtype = places[2][1].shape[0], places[2][1].dtype
        column = SimpleNamespace(dtype=dtype, shape=(rows, 1), pitch=rows, settings={})
        places.append((settings[8], column))

    def run(matrices):
        left, right, result, *addends = matrices
        left, right = left.astype(wide), right.astype(wide)
        if operation.compute == 77:
            left, right = ((x.view(np.int32) & -0x2000).view(np.float32) for x in (left, right))
        left, right = (x.mT if settings.get(key) else x for x, key in ((left, 3), (right, 4)))
        addends = [each.astype(wide) for each in addends]
        if beta:
            addends[0] = beta * addends[0]
        total = alpha * (left @ right) + sum(addends)
        assert total.shape == result.shape
        result[...] = maximum(total, 0) if "relu" in epilogue else total
        simulation.count("library product", launches=1)

    def plan():
        matrices = [_matrices(*place) for place in places]
        reads = [allocations.find(address).history for address, _ in places]
        writes = [reads.pop(2), allocations.find(workspace).history]
        return Work("cuBLASLt's product", lambda: run(matrices), reads, writes)

    stream.queue_of(handle).submit(plan)
