"""Replays a call's launches as one CUDA graph.

A graph is not tied to one call's memory or sizes: before each replay, the kernels that depend on
what has changed get new arguments and grids. So nothing is staged or copied, and one graph serves
a decoding loop. A library's kernels cannot be updated, so their arguments select among graphs.

Graphs are built node by node, because synchronizing the device fails, in any thread, while a stream
is being captured. A library call can only be captured, so that is done only with no other threads.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import itertools
import operator
import threading
import warnings
import weakref
from collections.abc import Callable
from ctypes import addressof, c_size_t, c_uint, c_uint64, c_void_p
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
_ADD_NODE = (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
SIGNATURES: dict[str, tuple[type, ...]] = {
    "cuGraphCreate": (c_void_p, c_uint),
    "cuGraphAddKernelNode_v2": _ADD_NODE,
    "cuGraphAddChildGraphNode": _ADD_NODE,
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_uint64),
    "cuGraphExecKernelNodeSetParams_v2": (c_void_p,) * 3,
    "cuGraphLaunch": (c_void_p,) * 2,
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphDestroy": (c_void_p,),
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
    """Lays out a small workspace for the maximum sizes, so that its offsets never change."""
    ops = function.body.flattened()
    temporaries = [op for op in ops if isinstance(op, Temporary) and not op.arena]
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
    """The graphs of one program. The caller holds the GPU's lock, and has made it current."""

    def __init__(self, device: gpu.Gpu, launches: list[Loaded]) -> None:
        self._gpu, self._launches = device, launches
        calls = [each for each in launches if isinstance(each, LoadedLibraryCall)]
        self._library_entries = set[int]().union(*(each.entries for each in calls))
        steps = [each.step for each in launches if isinstance(each, LoadedKernel)]
        self._may_be_empty = {s.grid for s in steps if sizes.lower(s.kernel.grid[0].extent) < 1}
        self._known: collections.OrderedDict[Any, _Graph | None] = collections.OrderedDict()
        self._refused = False

    def replay(self, frame: list[int], stream: Any) -> bool:
        """Declines the first call that needs a new graph, since there may be no second one."""
        if self._refused:
            return False
        empty = [not frame[entry] for entry in self._may_be_empty]
        key = (*map(frame.__getitem__, self._library_entries), *empty)
        if key not in self._known:
            self._known[key] = None
            if len(self._known) > MOST_GRAPHS:
                self._known.popitem(last=False)
            return False
        self._known.move_to_end(key)
        graph = self._known[key]
        if not graph and self._library_entries and threading.active_count() > 1:
            return False
        try:
            graph = self._known[key] = graph or _Graph(self._gpu, self._launches, frame)
            graph.update(frame)
        except RuntimeError as error:  # CuPy's errors and ours. Nothing has been queued yet.
            self._refused = True
            self._known.clear()
            warnings.warn(
                f"Launching kernels one by one, as a CUDA graph failed: {error}", stacklevel=2
            )
            return False
        graph.launch(stream)
        return True


class _Graph:
    def __init__(self, device: gpu.Gpu, launches: list[Loaded], frame: list[int]) -> None:
        library = gpu.load_library("cuda")
        self._driver = {name: gpu.bind(library, name, *types) for name, types in SIGNATURES.items()}
        self._frame = frame
        self._dependents: list[list[_Node]] = [[] for _ in frame]
        self._last_node = c_void_p()
        self._graph = self._create("cuGraphCreate", "cuGraphDestroy", 0)
        for launch in launches:
            # A replay has no ranges of its own. A profiler takes the one that the node was made in.
            with gpu.marked(_label(launch)):
                self._add(device, launch, frame)
        self._executable = self._create(
            "cuGraphInstantiateWithFlags", "cuGraphExecDestroy", self._graph, 0
        )

    def _add(self, device: gpu.Gpu, launch: Loaded, frame: list[int]) -> None:
        if isinstance(launch, LoadedLibraryCall):
            captured = _capture(device, launch, frame)
            self._append("cuGraphAddChildGraphNode", captured.graph)
        elif launch.grid(frame):
            node = _Node(launch)
            node.handle = self._append("cuGraphAddKernelNode_v2", node.parameters_for(frame))
            for entry in launch.entries:
                self._dependents[entry].append(node)

    def update(self, frame: list[int]) -> None:
        """Launches that are already queued keep their arguments."""
        changed = itertools.compress(self._dependents, map(operator.ne, frame, self._frame))
        set_parameters = self._driver["cuGraphExecKernelNodeSetParams_v2"]
        for node in set(itertools.chain.from_iterable(changed)):
            set_parameters(self._executable, node.handle, node.parameters_for(frame))
        self._frame = frame

    def launch(self, stream: Any) -> None:
        self._driver["cuGraphLaunch"](self._executable, stream.ptr)

    def _create(self, create: str, destroy: str, *arguments: int | None) -> int | None:
        made = c_void_p()
        self._driver[create](addressof(made), *arguments)
        weakref.finalize(self, _destroy, self._driver[destroy], made.value).atexit = False
        return made.value

    def _append(self, add: str, contents: int) -> int | None:
        """Adds a node that runs after the last one."""
        node, last = c_void_p(), self._last_node
        dependencies = (addressof(last), 1) if last else (None, 0)
        self._driver[add](addressof(node), self._graph, *dependencies, contents)
        self._last_node = node
        return node.value


def _label(launch: Loaded) -> str:
    """The kernel's name and the user's line, such as `matmul_3 model.py:18`."""
    op = launch.step.op
    label = f"{op.kernel} {op.location}" if op.location else op.kernel
    return label.encode(errors="replace").decode()  # A file's name need not be valid UTF-8.


def _capture(device: gpu.Gpu, call: LoadedLibraryCall, frame: list[int]) -> Any:
    stream = device.new_stream()  # A finalizer may queue a wait on the usual one.
    stream.begin_capture()
    try:
        call.queue(frame, stream)
    finally:
        captured = stream.end_capture()
    return captured


def _destroy(destroy: Callable[..., None], handle: int | None) -> None:
    with contextlib.suppress(DeviceError):  # in a forked child, or after the GPU has failed
        destroy(handle)


class _Node:
    handle: int | None

    def __init__(self, launch: LoadedKernel) -> None:
        self._launch = launch
        self._values = [argument.ctype() for argument in launch.step.arguments]
        self._table = (c_void_p * len(self._values))(*map(addressof, self._values))
        geometry = (1, 1, 1, launch.threads, 1, 1, launch.step.kernel.shared_bytes)
        self._parameters = NodeParameters(launch.function.ptr, *geometry, addressof(self._table))

    def parameters_for(self, frame: list[int]) -> int:
        """Their address. The driver copies them."""
        for cell, value in zip(self._values, self._launch.values(frame), strict=True):
            cell.value = value
        self._parameters.gridDimX = self._launch.grid(frame)
        return addressof(self._parameters)
