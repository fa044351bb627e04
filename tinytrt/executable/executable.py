"""Compiled functions: calling them, swapping their weights, and saving them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import eager, tuning
from tinytrt.compiler.graph import Data
from tinytrt.executable import saving
from tinytrt.executable.lowered import Lowered
from tinytrt.executable.profile import Profile, measure
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import Info, InputInfo
from tinytrt.frontend.modules import dequantized
from tinytrt.frontend.modules.base import fitting
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.frontend.tracing import Trace
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import FROM_NUMPY
from tinytrt.ir.errors import (
    ArgumentError,
    DeviceError,
    DTypeError,
    ShapeError,
    TinyTRTError,
    entry_point,
    hide_own_frames,
)
from tinytrt.ir.location import Location, caller
from tinytrt.ir.types import TensorType
from tinytrt.ops.base import TensorOp
from tinytrt.ops.creation import SizeValue
from tinytrt.ops.pointwise import Compare
from tinytrt.ops.reductions import Reduce
from tinytrt.ops.weights import Weight
from tinytrt.program.base import Program
from tinytrt.program.call import Timings
from tinytrt.program.frame import Sized, check_condition
from tinytrt.program.steps import leaves
from tinytrt.runtime import dlpack, pages, progress
from tinytrt.runtime.buffers import Buffer, Recycler, from_array, overlapping
from tinytrt.runtime.devices import CPU, Device, Stream, default_device, default_stream
from tinytrt.runtime.interrupts import uninterrupted
from tinytrt.weights import store

_REMEMBERED_SIZES = 256
_WHY_FIXED = (
    "a mask or the like needs eval() before compiling; "
    "and `forward` must not print or evaluate anything that a weight goes into"
)


class Executable:
    """A compiled function. It takes Tensors or any DLPack arrays, by position or by name.

    Its results own their memory. It has `input_infos`, `device`, `stream` and `lowered`.

    >>> both = tp.compile(lambda x: {"sum": tp.sum(x), "x": x}, args=[tp.InputInfo((2,), tp.int32)])
    >>> both(x=np.array([1, 2], np.int32))["sum"].item()
    3
    """

    def __init__(
        self, traced: Trace, level: int, device: Device, target: select.AnyTarget | None = None
    ) -> None:
        self._signature, self._results, self._fixed = traced.signature, traced.results, traced.fixed
        self._weights, self._device, self._stream = traced.weights, device, default_stream(device)
        self._guards, self._level, optimize = traced.guards, level, level > 0
        target = tuning.tuned(target or select.target_for(device), device, level, traced.guards)
        self._lowered = lowered = Lowered(traced.module, target, optimize)
        source = lowered.source if device is CPU else ""
        program = select.load(lowered._module, lowered._target, device, optimize, source)
        # One value, so that a call never pairs a program with the sizes of the one before it.
        self._loaded: tuple[Program, dict[tuple[Any, ...], Sized]] = program, {}
        self._memory = [Recycler(device) for _ in program.takes_over]
        self._gives_sizes = any(is_size for _, is_size in trees.leaves(self._results))
        infos = self._signature.infos
        self._is_tensor = [isinstance(info, InputInfo) for info in infos]
        self._labels = list(itertools.compress(self._signature.labels, self._is_tensor))
        tensors = (info for info in infos if isinstance(info, InputInfo))
        self._donated = [position for position, info in enumerate(tensors) if info.donate]
        self.__signature__ = self._signature.python()

    @property
    def _program(self) -> Program:
        return self._loaded[0]

    @property
    def input_infos(self) -> dict[str, Info]:
        """The description of each run-time parameter, under names such as `x` and `cache[0].k`."""
        return dict(zip(self._signature.labels, self._signature.infos, strict=True))

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def lowered(self) -> Lowered:
        """Its stages and its source."""
        return self._lowered

    @property
    def stream(self) -> Stream:
        """The stream that its kernels go to. It can be set."""
        return self._stream

    @stream.setter
    def stream(self, stream: Stream) -> None:
        if not isinstance(stream, Stream):
            raise ArgumentError(f"Expected a tp.Stream, but got {stream!r}.")
        if self._device is not CPU and stream._device is not self._device:
            message = f"The stream is on {stream._device}, but the Executable is on {self._device}."
            raise DeviceError(message, hint=f"use tp.Stream('{self._device}')")
        self._stream = stream

    def __repr__(self) -> str:
        return f"Executable{self.__signature__} on {self._device}"

    def _repr_html_(self) -> str:
        return self._lowered._html(repr(self), repr(self), self._labels)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:  # `entry_point`, inlined: its wrapper would add a tenth to a small call.
            program, sized, given = self._bind(args, kwargs)
            outputs, sized = self._run(program, sized, given, None)
            if self._results is False:
                return _result(outputs[0], sized.results[0], caller(1))
            return self._structured(outputs, sized, caller(1))
        except TinyTRTError as error:
            hide_own_frames(error)
            raise

    @entry_point
    def run_into(self, outputs: Any, /, *args: Any, **kwargs: Any) -> None:
        """Writes the results into the caller's Tensors or arrays, given in the results' structure.

        >>> double = tp.compile(lambda x: x + x, args=[tp.InputInfo((2,), tp.float32)])
        >>> out = np.empty(2, np.float32)
        >>> double.run_into(out, tp.Tensor([1.0, 2.0]))
        >>> out.tolist()
        [2.0, 4.0]
        """
        program, sized, given = self._bind(args, kwargs)
        results = None
        if program.layout.late_results:  # Only the call itself tells their sizes.
            results, sized = self._run(program, sized, given, None)
        destinations = self._destinations(outputs, sized, given)
        if results is None:
            direct = [each if each.device is self._device else None for each in destinations]
            results, _ = self._run(program, sized, given, direct)
        for result, destination in zip(results, destinations, strict=True):
            if result is not destination:
                destination.copy_from(result)
        for destination in destinations:
            if destination.foreign or destination.sharers:
                dlpack.hand_back(destination)

    @entry_point
    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Calls it for up to half a second, or four times, and times each kernel.

        The arguments are those of a call. One that would be donated is left as it is.

        >>> norm = tp.compile(tp.softmax, args=[tp.InputInfo((4, 8), tp.float32), 1])
        >>> [kernel.name for kernel in norm.profile(tp.ones((4, 8))).kernels]
        ['rows_0']
        """
        program, sized, given = self._bind(args, kwargs)
        given = [each.on(self._device) for each in given]

        def run(timings: Timings) -> Sized:
            inputs = [x.copy(x.device) if at in self._donated else x for at, x in enumerate(given)]
            results, at_end = self._run(program, sized, inputs, None, timings)
            for result in results:
                result.check()
            return at_end

        return measure(self._lowered, leaves(program.body), self._device, run)

    @entry_point
    def update_weights(self, state_dict: Mapping[str, Any]) -> None:
        """Swaps some or all of a compiled Module's weights.

        The update is atomic: a call in another thread sees all of it, or none. It generates no
        code, unless a weight that was lazily dequantized gets another kind of value.

        >>> layer = tp.Linear(2, 1, bias=False)
        >>> layer.weight = tp.Tensor([[1.0, 1.0]])
        >>> fast = tp.compile(layer, args=[tp.InputInfo((1, 2), tp.float32)])
        >>> fast.update_weights({"weight": tp.Tensor([[10.0, 1.0]])})
        >>> fast(tp.Tensor([[1.0, 2.0]])).tolist()
        [[12.0]]
        """
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"A state dict is a dict, but got a {type(state_dict).__name__}.")
        values, widened = {}, {}
        for name, value in state_dict.items():
            if name not in self._weights:
                hint = None if self._weights else "only a compiled Module has named weights"
                raise ArgumentError(f"The compiled function has no weight {name!r}.", hint=hint)
            of, old = self._weights[name]
            tensor = fitting(name, value, of)
            if old is not None:
                values[name] = eager.evaluate(tensor._op)
            elif parts := self._swappable_parts(name, tensor._op):
                values |= parts
            elif dequantized.stored_parts(name, self._weights):
                widened[name] = eager.evaluate(tensor._op)
            elif name not in self._fixed or not _same(tensor._op, self._fixed[name]):
                message = f"{name} cannot be swapped, because its value was compiled in."
                raise ArgumentError(message, hint=_WHY_FIXED)
        with store.lock:
            if widened:
                self._recompile(widened, values)
            else:
                self._swap(values)

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which loads on any device. An Executable can be pickled too.

        >>> tp.compile(tp.relu, args=[tp.InputInfo((2,), tp.float32)]).save("relu.ttrt")
        >>> tp.Executable.load("relu.ttrt")(tp.Tensor([-1.0, 1.0])).tolist()
        [0.0, 1.0]
        """
        saving.write(self._archive(), path)

    @staticmethod
    @entry_point
    def load(path: str | os.PathLike[str], device: Device | str | None = None) -> Executable:
        """Checks a saved file, and compiles it for a device. Nothing in the file is run."""
        chosen = default_device() if device is None else Device(device)
        with progress.task("Loading"):
            archive = saving.read(path)
            loaded = Executable(*saving.unpack(archive, os.fspath(path)), chosen)
        pages.page_out(archive.arrays.values())  # Most have been packed, or copied to a GPU.
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        on_cpu = self._device is CPU
        return _unpickle, (*self._archive(), "cpu" if on_cpu else None)

    def _archive(self) -> saving.Archive:
        with store.lock:  # An update changes the program and the names in turn.
            module, named = self._lowered._traced.clone(), self._weights
        traced = Trace(module, self._signature, self._results, named, {})
        return saving.pack(traced, self._level)

    def _swappable_parts(self, name: str, value: TensorOp) -> dict[str, Buffer]:
        """The parts of a value that is dequantized in the same way as the compiled weight was."""
        parts = dequantized.parts(name, value)
        if all(part in self._weights and self._weights[part][1] for part in parts):
            return {part: op.live_buffer() for part, op in parts.items()}
        return {}

    def _recompile(self, widened: Mapping[str, Buffer], values: Mapping[str, Buffer]) -> None:
        """Weights that were dequantized as they were read need other kernels to become floats."""
        module, named = self._lowered._traced.clone(), dict(self._weights)
        for name, buffer in widened.items():
            if dequantized.stored_parts(name, named):  # It may be tied to an earlier one.
                taken = {weight for _, weight in named.values()}
                dequantized.replace(
                    module, named, name, store.distinct(buffer, named[name][0], taken)
                )
        traced = Trace(module, self._signature, self._results, named, self._fixed, self._guards)
        new = Executable(traced, self._level, self._device)
        new._swap({**values, **widened})
        with uninterrupted():
            self._loaded, self._lowered, self._weights = new._loaded, new._lowered, new._weights

    def _swap(self, values: Mapping[str, Buffer]) -> None:
        """All that can fail or take long comes first, and changes nothing."""
        changes: dict[Weight, Weight] = {}
        for name, buffer in values.items():
            of, old = self._weights[name]
            assert old is not None
            others = {weight for _, weight in self._weights.values() if weight is not old}
            new = store.distinct(buffer, of, others.union(changes.values()))
            if not store.same(changes.setdefault(old, new), new):
                raise ArgumentError(f"{name} is tied to another weight, which got other values.")
        prepared = self._program.prepare_weights(changes)
        with uninterrupted():
            self._program.use_weights(*prepared)
            self._lowered._replace_weights(changes)
            self._weights = {
                name: (of, old and changes.get(old, old))
                for name, (of, old) in self._weights.items()
            }

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Program, Sized, list[Buffer]]:
        """Checks the arguments, and only then evaluates those that are lazy."""
        key: list[Any] = []
        ops: list[Any] = []
        for at, value in enumerate(self._signature.flatten(args, kwargs)):
            if not self._is_tensor[at]:
                key.append(rules.as_int(value, self._signature.labels[at]))
                continue
            op = (
                value._op if isinstance(value, Tensor) else _leaf(value, self._signature.labels[at])
            )
            ops.append(op)
            key.append(op.type)
        program, known = self._loaded
        if (sized := known.get(types := tuple(key))) is None:
            for op in ops:
                if not op.type.is_static:
                    eager.evaluate(op)  # raises: it is being traced
            sized = program.sized(self._signature.match(key))
            for guard in self._guards:
                check_condition(guard, sized.values)
            if len(known) >= _REMEMBERED_SIZES:
                known.clear()
            known[types] = sized
        given = []
        for op in ops:  # quicker than `map`, or a comprehension
            given.append(eager.evaluate(op))
        return program, sized, given

    def _run(
        self,
        program: Program,
        sized: Sized,
        given: list[Buffer],
        destinations: Sequence[Buffer | None] | None,
        timings: Timings | None = None,
    ) -> tuple[list[Buffer], Sized]:
        device = self._device
        inputs = given
        for each in given:
            if each.device is not device:
                inputs = [each.on(device) for each in given]
                break
        if self._donated:
            inputs = _claimed(inputs, self._donated)
        outputs = []
        for position, taken in enumerate(program.takes_over):
            ready = inputs[taken] if taken is not None else destinations and destinations[position]
            outputs.append(ready or self._memory[position].allocate(sized.result_bytes[position]))
        for position in self._donated:  # From here on its contents may change, fault or no fault.
            given[position].spent = True
        return outputs, program.run(sized, inputs, outputs, program.statuses, self._stream, timings)

    def _structured(self, outputs: list[Buffer], sized: Sized, location: Location | None) -> Any:
        tensors: Iterator[Tensor] = map(_result, outputs, sized.results, itertools.repeat(location))
        if self._gives_sizes:
            returned, flags = self._lowered._traced.main.returned, trees.present(self._results)
            tensors = iter(
                [
                    _as_size(tensor, op, sized) if is_size else tensor
                    for tensor, op, (_, is_size) in zip(tensors, returned, flags, strict=True)
                ]
            )
        return trees.map_leaves(lambda leaf: None if leaf is None else next(tensors), self._results)

    def _destinations(self, outputs: Any, sized: Sized, inputs: list[Buffer]) -> list[Buffer]:
        found: list[Any] = []
        flat = isinstance(outputs, list | tuple) and all(map(data.is_array, outputs))
        if flat and len(outputs) == len(sized.results):
            found += outputs
        else:
            pattern = trees.pattern_of(self._results, lambda leaf: leaf is not None)
            trees.pick(pattern, outputs, "outputs", found)
        taken = list(zip(self._labels, inputs, strict=True))
        for position, (output, wanted) in enumerate(zip(found, sized.results, strict=True)):
            label = f"Output {position}"
            buffer = _destination(label, output, wanted)
            for other, memory in taken:
                if buffer.overlaps(memory):
                    raise ArgumentError(
                        f"{label} overlaps {other}.", hint="give it memory of its own"
                    )
            taken.append((label.lower(), buffer))
        return list(map(_renewed, found, (buffer for _, buffer in taken[len(inputs) :])))


def _unpickle(metadata: dict[str, str], arrays: dict[str, Any], device: str | None) -> Executable:
    """Pickles refer to this by name. A GPU's Executable goes to the receiver's default device."""
    traced, level = saving.unpack(saving.Archive(metadata, arrays), "The pickle")
    return Executable(traced, level, default_device() if device is None else Device(device))


def _same(a: TensorOp, b: TensorOp) -> bool:
    """Compares values without evaluating either op in place, so that a mask stays symbolic."""
    return a is b or wrap(Reduce(Compare(a, b, "EQ"), "min", tuple(range(a.rank)))).item()


def _leaf(value: Any, label: str) -> Data:
    if type(value) is np.ndarray and (dtype := FROM_NUMPY.get(value.dtype)):
        return _data(from_array(value), TensorType(value.shape, dtype), None)
    if not data.is_array(value):
        message = f"{label} must be a Tensor or an array, but got a {type(value).__name__}."
        raise ArgumentError(message, hint="wrap it in tp.Tensor")
    return data.from_array(value)


def _data(buffer: Buffer, of: TensorType, location: Location | None) -> Data:
    """`Data(buffer, of)`, without the general constructor, which would slow a small call."""
    op = object.__new__(Data)
    op.operands, op.attrs, op.type, op.location = (), (buffer, of, True), of, location
    return op


def _result(buffer: Buffer, of: TensorType, location: Location | None) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._op = _data(buffer, of, location)
    return tensor


def _as_size(result: Tensor, op: TensorOp, sized: Sized) -> DimensionSize:
    """Computed on the host if it can be, because reading the Tensor would wait for a GPU."""
    return DimensionSize(
        sizes.evaluate(op.value, sized.values) if isinstance(op, SizeValue) else result
    )


def _claimed(inputs: list[Buffer], donated: list[int]) -> list[Buffer]:
    """Takes over donated memory, or copies it if it is read-only or aliases another input."""
    shared, claimed = overlapping(inputs), inputs.copy()
    for position in donated:
        buffer = inputs[position]
        alone = buffer.writable and position not in shared
        claimed[position] = buffer.successor() if alone else buffer.copy(buffer.device)
    return claimed


def _renewed(output: Any, buffer: Buffer) -> Buffer:
    """Lazy Tensors that were made from an output's old value must not see its new one."""
    if not isinstance(output, Tensor):
        return buffer
    buffer.spent, heir = True, buffer.successor()
    output._op = wrap(Data(heir, output._op.type))._op
    return heir


def _destination(label: str, output: Any, wanted: TensorType) -> Buffer:
    if isinstance(output, Tensor):
        buffer, of = eager.evaluate(output._op), output._op.type
    elif hasattr(output, "__dlpack__"):
        buffer, of = dlpack.import_array(output, share=True)
    else:
        raise ArgumentError(
            f"{label} must be a Tensor or an array, but got a {type(output).__name__}."
        )
    if of != wanted:
        kind = DTypeError if of.shape == wanted.shape else ShapeError
        raise kind(f"{label} must be {wanted.describe()}, but is {of.describe()}.")
    if not buffer.writable:
        raise ArgumentError(f"{label} is read-only.")
    return buffer
