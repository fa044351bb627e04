"""cuDNN's attention and convolution, through NVIDIA's Python package, if that is installed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from tinytrt.backends.cuda.library_attention import Sdpa
from tinytrt.backends.cuda.library_convolution import Conv
from tinytrt.ir import dtypes
from tinytrt.runtime import gpu

_TYPES = {
    dtypes.float16: "HALF",
    dtypes.bfloat16: "BFLOAT16",
    dtypes.float32: "FLOAT",
    dtypes.float64: "DOUBLE",
}
# The numerical notes of engines that round more than our kernels do, or spread a NaN further.
_INEXACT = ("DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD")
_MOST_WORKSPACE_BYTES = 256 << 20
_MOST_PLANS = 4096


class Described(NamedTuple):
    graph: Any
    tensors: list[Any]  # the inputs, and then the result
    barred: tuple[str, ...] = ()  # the numerical notes that its engine must not have


class _Plan(NamedTuple):
    graph: Any
    tensors: list[Any]
    workspace: Any


class Library:
    """One for each GPU. Calls hold the GPU's lock, so they can share the handle and a workspace."""

    def __init__(self, device: gpu.Gpu) -> None:
        self._gpu, self._package = device, importlib.import_module("cudnn")
        self.version = self._package.__version__, self._package.backend_version()
        with device.current():
            self._handle = self._package.create_handle()
        # A plan is never dropped, since a CUDA graph may hold its kernel and its workspace.
        self._plans: dict[Hashable, _Plan | None] = {}
        self._workspace, self._workspace_bytes = None, 0

    def attend(self, sdpa: Sdpa, _: Sequence[int], addresses: Sequence[int], stream: int) -> bool:
        """Queues the call, unless the library refuses it."""
        starts = (addresses[view.argument] + 2 * view.start for view in sdpa.views)
        return self._queue(describe_attention, (sdpa,), starts, stream)

    def convolve(
        self, conv: Conv, tf32: bool, numbers: Sequence[int], addresses: Sequence[int], stream: int
    ) -> bool:
        """Queues the call, unless a tensor is empty or the library refuses it."""
        starts = (addresses[argument] for argument in conv.arguments)
        fields = (conv, tuple(numbers), tf32)
        return all(numbers) and self._queue(describe_convolution, fields, starts, stream)

    def _queue(
        self, describe: Callable[..., Described], fields: Any, starts: Iterable[int], stream: int
    ) -> bool:
        if fields not in self._plans and len(self._plans) >= _MOST_PLANS:
            return False
        try:
            if fields not in self._plans:
                self._plans[fields] = self._build(describe(self._package, self._handle, *fields))
            if plan := self._plans[fields]:
                self._package.set_stream(self._handle, stream)
                given = dict(zip(plan.tensors, starts, strict=True))
                plan.graph.execute(given, plan.workspace.ptr, handle=self._handle)
        except Exception:  # Its engines raise errors of many types.
            self._plans[fields] = None
        return self._plans[fields] is not None

    def _build(self, described: Described) -> _Plan:
        package, graph = self._package, described.graph
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([package.heur_mode.A, package.heur_mode.FALLBACK])
        barred = ("NONDETERMINISTIC", *described.barred)
        graph.deselect_numeric_notes([getattr(package.numerical_note, name) for name in barred])
        graph.deselect_workspace_greater_than(_MOST_WORKSPACE_BYTES)
        graph.check_support()
        graph.build_plans()
        # Earlier plans keep their workspaces, so each new one is at least twice as large.
        if (nbytes := 1 << (graph.get_workspace_size() - 1).bit_length()) > self._workspace_bytes:
            self._workspace, self._workspace_bytes = self._gpu.allocate(nbytes), nbytes
        return _Plan(graph, described.tensors, self._workspace)


def _new_graph(package: Any, handle: Any, dtype: dtypes.DType) -> Any:
    stored, computed = (getattr(package.data_type, _TYPES[of]) for of in (dtype, dtype.computed))
    return package.pygraph(
        io_data_type=stored,
        intermediate_data_type=computed,
        compute_data_type=computed,
        handle=handle,
    )


def describe_attention(package: Any, handle: Any, sdpa: Sdpa) -> Described:
    graph, (*inputs, output) = _new_graph(package, handle, sdpa.dtype), sdpa.views
    tensors = [graph.tensor(dim=list(each.shape), stride=list(each.strides)) for each in inputs]
    result, _ = graph.sdpa(
        *tensors, generate_stats=False, attn_scale=sdpa.scale, use_causal_mask=sdpa.causal
    )
    result.set_output(True).set_dim(list(output.shape)).set_stride(list(output.strides))
    return Described(graph, [*tensors, result])


def describe_convolution(
    package: Any, handle: Any, conv: Conv, numbers: Sequence[int], tf32: bool
) -> Described:
    """The library infers the groups from the shapes. It needs two dimensions, so one is a row."""
    graph, sliding, rank = _new_graph(package, handle, conv.dtype), conv.sliding, len(numbers) // 3
    ones, zeros = ([1], [0]) if rank == 3 else ([], [])
    given = (numbers[start : start + rank] for start in range(0, len(numbers), rank))
    shapes = [[*shape[:2], *ones, *shape[2:]] for shape in given]
    strides = [_strides(shape, sliding.channels_last) for shape in shapes]
    tensors = [graph.tensor(dim=shapes[i], stride=strides[i]) for i in (0, 1)]
    result = graph.conv_fprop(
        *tensors,
        pre_padding=[*zeros, *sliding.low],
        post_padding=[*zeros, *sliding.high],
        stride=[*ones, *sliding.strides],
        dilation=[*ones, *sliding.dilations],
    )
    result.set_output(True).set_dim(shapes[2]).set_stride(strides[2])
    # Tensor cores take float32 only as TF32.
    cores = ("TENSOR_CORE",) if conv.dtype is dtypes.float32 and not tf32 else ()
    return Described(graph, [*tensors, result], (*_INEXACT, *cores))


def _strides(shape: list[int], channels_last: bool) -> list[int]:
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    return [strides[0], 1, *(n * shape[1] for n in strides[2:])] if channels_last else strides


@functools.cache
def library(device: gpu.Gpu) -> Library | None:
    if importlib.util.find_spec("cudnn") is None:
        return None
    try:
        return Library(device)
    except Exception as error:  # such as a missing libcudnn, or another package of this name
        message = f"Attention and convolution may be slower, as cuDNN did not start: {error}"
        warnings.warn(message, stacklevel=2)
        return None
