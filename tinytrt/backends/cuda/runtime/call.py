"""One call on a GPU. The host walks the steps, and waits only for a predicate or a size."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tinytrt.backends.cuda.runtime.faults import FaultCheck
from tinytrt.backends.cuda.runtime.graphs import Graphs
from tinytrt.backends.cuda.runtime.launches import Loaded
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ArgumentError
from tinytrt.ops.custom import Callback
from tinytrt.program.bufferized import CallOut
from tinytrt.program.call import Call, Timings
from tinytrt.program.frame import Layout, Sized
from tinytrt.program.steps import CustomCall, Leaf, StraightRun
from tinytrt.runtime.buffers import Buffer


class Code(NamedTuple):
    """What a program has loaded on its GPU."""

    launches: dict[Leaf, Loaded]
    graphs: dict[StraightRun, Graphs]
    custom: dict[Callback, Any]


class CudaCall(Call):
    """The caller holds the GPU's lock."""

    def __init__(
        self,
        layout: Layout,
        sized: Sized,
        memory: list[Buffer],
        code: Code,
        queue: Any,
        check: FaultCheck | None,
        timed: bool,
    ) -> None:
        super().__init__(layout, sized, memory)
        self._code, self._queue, self._check, self._timed = code, queue, check, timed
        self._gpu = self.device._gpu
        self._marks: list[tuple[Leaf, Any, Any]] = []  # each step, between two events

    def launch(self, run: StraightRun) -> None:
        frame, graphs = self.frame.tolist(), self._code.graphs.get(run)
        if graphs and not self._timed and graphs.replay(frame, self._queue):
            return
        for step in run.steps:
            with self._marked(step, step.op.kernel):
                self._code.launches[step].queue(frame, self._queue)

    def call_out(self, step: CustomCall) -> None:
        with self._marked(step, step.op.callback.name):
            if step.op.callback.cuda_launch:
                self._launch_custom(step.op)
            else:
                with self._on_own_stream():
                    self.call_numpy(step.op)

    def read(self, buffer: Op) -> int:
        memory, of = self.view(buffer)
        with self._on_own_stream():
            value = int(memory.array(of))
        if self._check:  # A bad index may have made a loop endless, or a size absurd.
            self._check.raise_so_far()
        return value

    def allocate(self, nbytes: int) -> Buffer:
        with self._on_own_stream():
            return super().allocate(nbytes)

    def report(self, timings: Timings) -> None:
        for step, start, end in self._marks:
            end.synchronize()
            timings.add(step, self._gpu.cuda.get_elapsed_time(start, end) / 1e3)

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Copies and allocations are in the order of the GPU's own stream."""
        self._gpu.order(self._queue.ptr, self._gpu.stream.ptr)
        yield
        self._gpu.order(self._gpu.stream.ptr, self._queue.ptr)

    @contextlib.contextmanager
    def _marked(self, step: Leaf, name: str) -> Iterator[None]:
        cuda = self._gpu.cuda
        if self._timed:
            self._marks.append((step, cuda.Event(), cuda.Event()))
            self._marks[-1][1].record(self._queue)
        cuda.nvtx.RangePush(name)
        try:
            yield
        finally:
            cuda.nvtx.RangePop()
        if self._timed:
            self._marks[-1][2].record(self._queue)

    def _launch_custom(self, step: CallOut) -> None:
        callback, views = step.callback, list(map(self.view, step.buffers))
        assert callback.cuda_launch is not None
        rule = callback.cuda_launch(*(of for _, of in views[: -step.results]))
        if not isinstance(rule, tuple | list) or len(rule) < 2:
            message = f"The launch rule of {callback.name!r} must give (grid, block, *scalars)."
            raise ArgumentError(message, location=step.location)
        grid, block = (
            tuple(dims) if isinstance(dims, tuple | list) else (dims,) for dims in rule[:2]
        )
        if all(grid):
            values = (*(buffer.address for buffer, _ in views), *rule[2:])
            self._code.custom[callback](grid, block, values, shared_mem=0, stream=self._queue)
