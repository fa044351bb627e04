"""Replays a call's launches as one CUDA graph.

A graph is not tied to one call's memory or sizes: before each replay, the kernels that depend on
what has changed get new arguments and grids. So nothing is staged or copied, and one graph serves
a decoding loop. Only a library's kernels are opaque, so what they take selects among graphs.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import operator
import warnings
from ctypes import addressof, c_size_t, c_uint, c_void_p
from typing import Any

from tinytrt.backends.cuda.runtime.launches import Loaded, LoadedKernel, LoadedLibraryCall
from tinytrt.ir import sizes
from tinytrt.ir.errors import DeviceError
from tinytrt.ir.function import Function
from tinytrt.ir.sizes import Size
from tinytrt.program.bufferized import Temporary
from tinytrt.runtime import buffers, gpu

MOST_GRAPHS = 8
_MOST_PINNED = 64 << 20  # bytes
SIGNATURES = {
    "cuStreamGetCaptureInfo_v3": (c_void_p,) * 7,
    "cuGraphExecKernelNodeSetParams_v2": (c_void_p,) * 3,
}


class NodeParameters(ctypes.Structure):
    """The driver's CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = [
        ("func", c_void_p),
        *((f"{kind}Dim{axis}", c_uint) for kind in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        *((name, c_void_p) for name in ("kernelParams", "extra", "kern", "ctx")),
    ]


def pin_temporaries(function: Function) -> None:
    """Lays a small workspace out for the greatest sizes, so that a new size moves nothing in it."""
    temporaries = [op for op in function.body.ops if isinstance(op, Temporary)]
    slots: dict[Size, int] = {}
    for op in temporaries:
        nbytes = sizes.upper(op.of.nbytes)
        slots[op.offset] = max(slots.get(op.offset, 0), nbytes + -nbytes % buffers.ALIGNMENT)
    if not isinstance(function.workspace, int) and sum(slots.values()) <= _MOST_PINNED:
        starts = dict(zip(slots, itertools.accumulate(slots.values(), initial=0), strict=False))
        function.workspace = sum(slots.values())
        for op in temporaries:
            op.offset = starts[op.offset]


class Graphs:
    """The graphs of one program. The caller holds the GPU's lock."""

    def __init__(self, device: gpu.Gpu, launches: list[Loaded]) -> None:
        self._gpu, self._launches = device, launches
        calls = [each for each in launches if isinstance(each, LoadedLibraryCall)]
        self._frozen = set[int]().union(*(each.entries for each in calls))
        steps = [each.step for each in launches if isinstance(each, LoadedKernel)]
        self._may_be_empty = {s.grid for s in steps if sizes.lower(s.kernel.grid[0].extent) < 1}
        self._known: collections.OrderedDict[Any, _Graph | None] = collections.OrderedDict()
        self._refused = False

    def replay(self, frame: list[int], stream: Any) -> bool:
        """Declines a call that is the first of its kind: that one warms up, and may be the last."""
        if self._refused:
            return False
        key = (*map(frame.__getitem__, self._frozen), *[not frame[n] for n in self._may_be_empty])
        if key not in self._known:
            self._known[key] = None
            if len(self._known) > MOST_GRAPHS:
                self._known.popitem(last=False)
            return False
        self._known.move_to_end(key)
        launches = self._launches
        # The driver needs a context in this thread.
        self._gpu.cuda.runtime.setDevice(self._gpu.index)
        try:
            graph = self._known[key] = self._known[key] or _Graph(self._gpu, launches, frame)
            graph.update(frame)
        except RuntimeError as error:  # CuPy's errors and ours. Nothing has been queued yet.
            self._refused = True
            self._known.clear()
            warnings.warn(
                f"Launching kernels one by one, as a CUDA graph failed: {error}", stacklevel=2
            )
            return False
        graph.graph.launch(stream)
        return True


class _Graph:
    def __init__(self, device: gpu.Gpu, launches: list[Loaded], frame: list[int]) -> None:
        driver = gpu.load_library("cuda")
        self._capture_info, self._set = (gpu.bind(driver, n, *s) for n, s in SIGNATURES.items())
        self._frame = frame
        self._dependents: list[list[_Node]] = [[] for _ in frame]
        stream = device.new_stream()  # Other threads may be queueing copies on the usual one.
        stream.begin_capture()
        try:
            for launch in launches:
                launch.queue(frame, stream)
                if isinstance(launch, LoadedKernel) and launch.grid(frame):
                    node = _Node(launch, self._last_captured(stream))
                    for entry in launch.entries:
                        self._dependents[entry].append(node)
        finally:
            self.graph = stream.end_capture()

    def _last_captured(self, stream: Any) -> int | None:
        status, nodes, count = c_uint(), c_void_p(), c_size_t()
        self._capture_info(
            stream.ptr, addressof(status), None, None, addressof(nodes), None, addressof(count)
        )
        if count.value != 1 or not nodes.value:
            raise DeviceError(f"The capture ends in {count.value} nodes, not in one.")
        return c_void_p.from_address(nodes.value).value

    def update(self, frame: list[int]) -> None:
        """Launches that are already queued keep their arguments."""
        changed = itertools.compress(self._dependents, map(operator.ne, frame, self._frame))
        for node in set(itertools.chain.from_iterable(changed)):
            for cell, value in zip(node.cells, node.launch.values(frame), strict=True):
                cell.value = value
            node.parameters.gridDimX = node.launch.grid(frame)
            self._set(self.graph.graphExec, node.handle, addressof(node.parameters))
        self._frame = frame


class _Node:
    def __init__(self, launch: LoadedKernel, handle: int | None) -> None:
        self.launch, self.handle = launch, handle
        self.cells = [argument.ctype() for argument in launch.step.arguments]
        self._table = (c_void_p * len(self.cells))(*map(addressof, self.cells))
        geometry = (1, 1, 1, launch.threads, 1, 1, launch.step.kernel.shared_bytes)
        self.parameters = NodeParameters(launch.function.ptr, *geometry, addressof(self._table))
