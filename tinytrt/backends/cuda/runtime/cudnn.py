"""cuDNN's attention, through NVIDIA's Python package, if that is installed."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinytrt.backends.cuda.library_attention import Sdpa
from tinytrt.ir import dtypes
from tinytrt.runtime import gpu


class _Plan(NamedTuple):
    graph: Any
    tensors: list[Any]
    workspace: Any


class Library:
    """One for each GPU. Calls hold the GPU's lock, so they can share the handle."""

    def __init__(self, device: gpu.Gpu) -> None:
        self._gpu, self._package = device, importlib.import_module("cudnn")
        self.version = self._package.__version__, self._package.backend_version()
        with device.current():
            self._handle = self._package.create_handle()
        # A plan is never dropped, since a CUDA graph may hold its kernel and its workspace.
        self._plans: dict[Sdpa, _Plan | None] = {}

    def attend(self, sdpa: Sdpa, _: Sequence[int], addresses: Sequence[int], stream: int) -> bool:
        """Queues the call, unless the library refuses it."""
        try:
            if sdpa not in self._plans:
                self._plans[sdpa] = self._build(sdpa)
            if plan := self._plans[sdpa]:
                starts = (addresses[view.argument] + 2 * view.start for view in sdpa.views)
                self._package.set_stream(self._handle, stream)
                given = dict(zip(plan.tensors, starts, strict=True))
                plan.graph.execute(given, plan.workspace.ptr, handle=self._handle)
        except Exception:  # Its engines raise errors of many types.
            self._plans[sdpa] = None
        return self._plans[sdpa] is not None

    def _build(self, sdpa: Sdpa) -> _Plan:
        package = self._package
        graph, tensors = describe(package, sdpa, self._handle)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([package.heur_mode.A])
        graph.deselect_numeric_notes([package.numerical_note.NONDETERMINISTIC])
        graph.check_support()
        graph.build_plans()
        return _Plan(graph, tensors, self._gpu.allocate(max(graph.get_workspace_size(), 1)))


def describe(package: Any, sdpa: Sdpa, handle: Any) -> tuple[Any, list[Any]]:
    """The graph, and its tensor for each view."""
    types = package.data_type
    graph = package.pygraph(
        io_data_type=types.HALF if sdpa.dtype is dtypes.float16 else types.BFLOAT16,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=handle,
    )
    *inputs, output = sdpa.views
    tensors = [graph.tensor(dim=list(each.shape), stride=list(each.strides)) for each in inputs]
    result, _ = graph.sdpa(
        *tensors, generate_stats=False, attn_scale=sdpa.scale, use_causal_mask=sdpa.causal
    )
    result.set_output(True).set_dim(list(output.shape)).set_stride(list(output.strides))
    return graph, [*tensors, result]


@functools.cache
def library(device: gpu.Gpu) -> Library | None:
    if importlib.util.find_spec("cudnn") is None:
        return None
    try:
        return Library(device)
    except Exception as error:  # such as a missing libcudnn, or another package of this name
        warnings.warn(f"Attention may be slower, as cuDNN did not start: {error}", stacklevel=2)
        return None
