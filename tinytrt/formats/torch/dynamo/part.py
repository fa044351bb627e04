"""A stretch of a graph that tinytrt runs, as a function on PyTorch's tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Interpreter, Node

from tinytrt.executable.compiling import compile
from tinytrt.executable.executable import Executable
from tinytrt.formats.torch.dynamo import collector
from tinytrt.formats.torch.dynamo.boundary import Boundary
from tinytrt.formats.torch.dynamo.options import Options
from tinytrt.formats.torch.dynamo.packing import Programs
from tinytrt.formats.torch.graph import Reader
from tinytrt.formats.torch.run import Graph
from tinytrt.ir.errors import DeviceError, TinyTRTError
from tinytrt.runtime import dlpack
from tinytrt.runtime.buffers import Buffer

aten = torch.ops.aten


class Part:
    """It compiles at its first call, which shows the weights."""

    def __init__(
        self,
        reader: Reader,
        nodes: list[Node],
        inputs: list[Node],
        outputs: list[Node],
        device: torch.device,
        weights: Container[int],
        options: Options,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.updates: dict[int, int] = {}  # outputs that may overwrite an input, by position
        self._nodes, self._graph = nodes, Graph(inputs, reader.steps(nodes), outputs)
        self._device, self._weights, self._options = device, weights, options
        self._programs: Programs | None = None
        self._interpreted = not outputs  # It only checks something.

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        if self._interpreted:
            return self._interpret(args)
        if self._programs is None:
            weights = [n for n, x in enumerate(args) if self._is_weight(self.inputs[n], x)]
            self._programs = Programs(weights, self._compile)
        try:
            program = self._programs.for_call(args)
        except DeviceError:
            raise
        except TinyTRTError as error:
            self._options.fall_back({f"a graph that does not compile: {error}": ""})
            self._interpreted = True
            return self._interpret(args)
        return program(args)

    def _is_weight(self, node: Node, x: Any) -> bool:
        if id(x) not in self._weights or node.op != "placeholder":
            return False
        written = (user.args[0] for user in node.users if user.target is aten.copy_.default)
        return node not in written and all(isinstance(n, int) for n in node.meta["val"].shape)

    @collector.paused()
    def _compile(self, weights: Mapping[int, Buffer]) -> Callable[[Sequence[Any]], list[Any]]:
        boundary = Boundary(self._graph, weights, self.updates)
        level = self._options.optimization_level
        executable = compile(boundary.traced, level, args=boundary.infos, device=str(self._device))
        return functools.partial(self._run, executable, boundary)

    def _run(self, executable: Executable, boundary: Boundary, args: Sequence[Any]) -> list[Any]:
        outputs = []
        for position, result in enumerate(executable(*boundary.arguments(args))):
            buffer = result._op.buffer
            if not buffer.foreign:
                outputs.append(boundary.output(position, result))
                continue
            # It is in the memory of a donated input.
            updated = boundary.updated(position, executable._program.takes_over[position])
            if updated is None:
                outputs.append(boundary.output(position, result).clone())
            else:
                dlpack.hand_back(buffer)
                outputs.append(args[updated])  # PyTorch skips a copy onto itself.
        return outputs

    def _interpret(self, args: Sequence[Any]) -> list[Any]:
        run = Interpreter(self._nodes[0].graph.owning_module, garbage_collect_values=False)
        run.env = dict(zip(self.inputs, args, strict=True))
        for node in self._nodes:
            run.env[node] = run.run_node(node)
        return [run.env[node] for node in self.outputs]
