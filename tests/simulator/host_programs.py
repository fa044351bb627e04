"""Random host programs: what a user of tinytrt and CuPy may do, in any order.

    python -m tests.simulator.host_programs --programs 2000

Each program keeps CuPy's rules and those of docs/cuda.md, so a race or a wrong value is our fault.
Every value is a small matrix of whole numbers, which NumPy predicts exactly.
"""

import argparse
import contextlib
import ctypes
import functools
import importlib
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import pytest

import tinytrt as tp
from tests import simulator

SHAPE, GPUS, STEPS = (8, 8), (0, 1), 30


def small(x, library=tp):
    """From 0 to 7."""
    return x - library.floor(x * 0.125) * 8


def scans(x, weight, library=tp):
    return small(library.cumsum(library.cumsum(library.cumsum(x * weight, 0), 1), 0), library)


def looping(x):
    """The host reads a size and a predicate, and allocates for the size."""
    start = 0.0, x + tp.sum(x[x > 3])
    return small(
        tp.while_loop(lambda s: s[0] <= x[0, 0] % 2, lambda s: (s[0] + 1, s[1] + 1), start)[1]
    )


class Scans(tp.Module):
    def __init__(self):
        super().__init__()
        self.weight = tp.Tensor(np.ones(SHAPE, np.float32))

    def forward(self, x):
        return scans(x, self.weight)


# What each executable but "weights" computes.
REFERENCES = {
    "product": lambda x: small(x.cumsum(0) @ x.cumsum(1), np),
    "indices": lambda x: x[x[0].astype(np.int32)],
    "custom": lambda x: small((x + 1)[::-1] * 3, np),
    "loop": lambda x: small(x + x[x > 3].sum() + x[0, 0] % 2 + 1, np),
    "donating": lambda x: np.vstack([small(x[1:2] + 1, np), x[1:]]),
}


@functools.cache
def executables(index):
    flip = tp.custom_op("flip", result_types=lambda x: x, cpu=lambda x: x[::-1].copy())
    n, static = tp.NamedDimension("n", 8, 256, 256), tp.InputInfo(SHAPE, tp.float32)
    functions = {
        "weights": (Scans(), static),
        "product": (
            lambda x: small(tp.cumsum(x, 0) @ tp.cumsum(x, 1)),
            tp.InputInfo((n, n), tp.float32),
        ),
        "indices": (lambda x: x[x[0].cast(tp.int32)], static),
        "custom": (lambda x: small(flip(x + 1) * 3), static),
        "loop": (looping, static),
        "donating": (
            lambda x: tp.update_slice(x, small(x[1:2] + 1), (0, 0)),
            tp.InputInfo(SHAPE, tp.float32, donate=True),
        ),
    }
    return {
        name: tp.compile(function, args=[info], device=f"gpu:{index}")
        for name, (function, info) in functions.items()
    }


class Unknown:
    """An array of a library that has no `from_dlpack`."""

    def __init__(self, array):
        self.__dlpack_device__, self._array = array.__dlpack_device__, array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class Other(Unknown):
    """An array of a library that, like PyTorch, has a `from_dlpack` and is not CuPy."""

    __module__ = "other_library"
    __dlpack__ = Unknown.__dlpack__


@dataclass(eq=False)
class Memory:
    gpu: int
    expected: np.ndarray
    stream: Any = None  # on which the user last used it


@dataclass(eq=False)
class Variable:
    value: Any  # a Tensor or a CuPy array
    memory: Memory
    home: Any = None  # the stream that was current when it was allocated or exchanged
    unknown: bool = False  # a Tensor that shares the memory of an `Unknown`
    sole_export: bool = False  # dropping it ends the export at once


class Program:
    def __init__(self, seed, simulation):
        self.random, self.simulation = random.Random(seed), simulation
        self.cupy = importlib.import_module("cupy")
        self.tensors, self.arrays, self.log = [], [], []
        self.streams, self.current, self.weights = {}, {}, {}
        self.last_picked = None
        for index in GPUS:
            with self.cupy.cuda.Device(index):
                new = self.cupy.cuda.Stream
                busy = [new(non_blocking=True) for _ in range(3)]
                self.streams[index] = [new.null, new(), *busy]
            self.weights[index] = self.numbers()
            executables(index)["weights"].update_weights({"weight": tp.Tensor(self.weights[index])})
        simulation.asynchronous = self.random.random() < 0.85

    def run(self):
        for _ in range(STEPS):
            (step,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            self.log.append(step.__name__)
            if self.random.random() < 0.15:
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(self.take, step).result()
            else:
                self.take(step)
        while self.tensors or self.arrays:
            self.take(functools.partial(Program.read, then_drop=True))

    def take(self, step):
        """With any stream current on each GPU, and either GPU current."""
        cuda = self.cupy.cuda
        try:
            for index in GPUS:
                with cuda.Device(index):
                    self.current[index] = self.random.choice(self.streams[index]).use()
            with cuda.Device(self.random.choice(GPUS)) as device:
                step(self)
                assert cuda.Device() == device
            assert all(cuda.get_current_stream(it) is self.current[it] for it in GPUS)
        finally:
            for index in GPUS:
                with cuda.Device(index):
                    cuda.Stream.null.use()

    # Choices

    def numbers(self):
        return np.float32(self.random.choices(range(8), k=64)).reshape(SHAPE)

    def gpu(self):
        return int(self.random.random() < 0.2)

    def executable(self, index, name=None):
        """And what it computes."""
        name = name or self.random.choice(["weights", "product", "indices", "custom", "loop"])
        compiled, device = executables(index)[name], f"gpu:{index}"
        compiled.stream = self.random.choice([tp.Stream, tp.default_stream])(device)
        weighted = functools.partial(scans, weight=self.weights.get(index), library=np)
        return compiled, REFERENCES.get(name, weighted)

    def pick(self, variables):
        """Most often the latest one that shares the memory last picked: a race needs two uses."""
        related = [it for it in variables if it.memory is self.last_picked]
        choices = related[-1:] if related and self.random.random() < 0.6 else variables
        variable = self.random.choice(choices)
        self.last_picked = variable.memory
        return variable

    def tensor(self):
        return self.pick(self.tensors or [self.new_tensor()])

    def array(self):
        return self.pick(self.arrays or [self.new_array()])

    def pinned(self, values):
        memory = self.cupy.cuda.alloc_pinned_memory(values.nbytes)
        ctypes.memmove(memory.ptr, values.ctypes.data, values.nbytes)
        interface = {"data": (memory.ptr, False), "shape": SHAPE, "typestr": "<f4"}
        return np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))

    # What CuPy and our documentation ask of the user

    def move(self, memory, to=None):
        """To use memory on another stream, make that one wait for the last."""
        to = to or self.current[memory.gpu]
        if memory.stream not in (None, to):
            with self.cupy.cuda.Device(memory.gpu):
                to.wait_event(memory.stream.record())
        memory.stream = to

    def follow_default_stream(self, index):
        with self.cupy.cuda.Device(index):
            self.current[index].wait_event(self.cupy.cuda.Stream.null.record())

    @contextlib.contextmanager
    def using(self, variable):
        """Gives a Tensor or array to pass to tinytrt."""
        value, unknown = variable.value, variable.unknown
        if variable in self.arrays:
            variable.sole_export = False
            value = self.random.choice([value, value, Other(value), Unknown(value)])
            unknown = type(value) is Unknown
        if unknown or variable in self.arrays or variable.home is not variable.memory.stream:
            self.move(variable.memory)
        yield value
        if unknown:
            self.follow_default_stream(variable.memory.gpu)

    @contextlib.contextmanager
    def argument(self):
        """Gives something to pass, and its values."""
        kind = self.random.choice(["tensor"] * 4 + ["array"] * 2 + ["strided", "host", "pinned"])
        if kind in ("host", "pinned"):
            values = self.numbers()
            array = self.pinned(values) if kind == "pinned" else values.copy()
            yield array, values
            ctypes.memset(array.ctypes.data, 0, array.nbytes)
        elif kind == "strided":
            variable = self.array()
            self.move(variable.memory)
            variable.sole_export = False
            yield variable.value.T, variable.memory.expected.T
        else:
            variable = self.tensor() if kind == "tensor" else self.array()
            with self.using(variable) as value:
                yield value, variable.memory.expected

    def keep(self, tensor, expected):
        self.tensors.append(Variable(tensor, Memory(tensor.device.index, expected)))
        return self.tensors[-1]

    # Steps

    def new_tensor(self):
        values = self.numbers()
        return self.keep(tp.Tensor(values, device=f"gpu:{self.gpu()}"), values)

    def new_array(self):
        index, values = self.gpu(), self.numbers()
        start = self.random.choice([0, 0, 1])  # 1 is misaligned.
        with self.cupy.cuda.Device(index):
            memory = self.cupy.cuda.alloc(values.nbytes + 4) + 4 * start
            array = self.cupy.ndarray(SHAPE, np.float32, memory)
        array.set(values)
        stream = self.current[index]
        self.arrays.append(Variable(array, Memory(index, values, stream), stream))
        return self.arrays[-1]

    def refill(self):
        variable = self.array()
        memory = variable.memory
        self.move(memory, self.random.choice([None, memory.stream]))
        memory.expected = self.numbers()
        variable.value.set(memory.expected, memory.stream)

    def copy_with_cupy(self):
        variable = self.array()
        self.move(old := variable.memory)
        memory = Memory(old.gpu, old.expected, old.stream)
        self.arrays.append(Variable(variable.value.copy(), memory, old.stream))

    def import_array(self):
        variable = self.array()
        with self.using(variable) as value:
            tensor, memory = tp.Tensor(value), variable.memory
        self.tensors.append(Variable(tensor, memory, memory.stream, type(value) is Unknown))

    def export(self):
        variable = self.tensor()
        with self.using(variable) as tensor:
            array, memory = self.cupy.from_dlpack(tensor), variable.memory
        memory.stream = self.current[memory.gpu]
        self.arrays.append(Variable(array, memory, memory.stream, sole_export=True))

    def lend(self):
        """A Tensor is the last owner of an array, whose pool then gives the memory out again."""
        index, values, cupy = self.gpu(), self.numbers(), self.cupy
        home, lender, consumer = self.random.choices(self.streams[index], k=3)
        with cupy.cuda.Device(index):
            home.use()
            array = cupy.asarray(self.numbers())
            lender.use().wait_event(home.record())
            tensor = tp.Tensor(array)
            array.set(values)
            consumer.use()
            if self.random.random() < 0.5:
                self.keep(small(tensor + 3).eval(), small(values + 3, np))
            else:
                tensor = cupy.from_dlpack(tensor)
                tp.default_stream(f"gpu:{index}").synchronize()
                self.keep(tp.Tensor(values, device=f"gpu:{index}"), values)
                self.arrays.append(
                    Variable(tensor.copy(), Memory(index, values, consumer), consumer)
                )
            del array, tensor
            home.use()
            self.arrays.append(Variable(cupy.asarray(values), Memory(index, values, home), home))
            self.current[index].use()

    def call(self):
        compiled, reference = self.executable(self.gpu())
        with self.argument() as (value, values):
            self.keep(compiled(value), reference(values))

    def evaluate(self):
        variable = self.tensor()
        with self.using(variable) as tensor:
            self.keep(small(tensor + 3).eval(), small(variable.memory.expected + 3, np))

    def donate(self):
        variable = self.tensor()
        compiled, reference = self.executable(variable.memory.gpu, "donating")
        with self.using(variable) as tensor:
            variable.value = compiled(tensor)
        variable.memory.expected = reference(variable.memory.expected)

    def run_into(self):
        compiled, reference = self.executable(self.gpu())
        target, values = self.random.choice([self.tensor, self.array])(), self.numbers()
        if target in self.arrays and self.random.random() < 0.5:  # The host waits for this one.
            self.move(target.memory)
            target.sole_export = False
            compiled.run_into(Unknown(target.value), values)
        else:
            with self.using(target) as output:
                compiled.run_into(output, values)
        target.memory.expected = reference(values)

    def run_into_pinned_memory(self):
        (compiled, reference), output = self.executable(self.gpu()), self.pinned(self.numbers())
        with self.argument() as (value, values):
            compiled.run_into(output, value)
        assert ctypes.string_at(output.ctypes.data, output.nbytes) == reference(values).tobytes()

    def update_weights(self):
        compiled = executables(index := self.gpu())["weights"]
        with self.argument() as (value, self.weights[index]):
            compiled.update_weights({"weight": tp.Tensor(value)})

    def bad_index(self):
        compiled, _ = self.executable(self.gpu(), "indices")
        result = compiled(np.full(SHAPE, 8, np.float32))
        with pytest.raises(tp.TinyTRTError, match="Index 8 is out of range"):
            self.random.choice([self.cupy.from_dlpack, tp.Tensor.numpy])(result)

    def read_after_synchronizing(self):
        """The consumer asks for no ordering, since the host has waited."""
        (compiled, reference), values = self.executable(self.gpu()), self.numbers()
        result = compiled(values)
        compiled.stream.synchronize()
        array = self.cupy.from_dlpack(result.__dlpack__(stream=-1))
        np.testing.assert_array_equal(array.get(), reference(values))

    def profile(self):
        compiled, _ = self.executable(self.gpu(), "custom")
        with mock.patch("tinytrt.executable.profile._MOST_SECONDS", 0):
            assert all(it.seconds >= 0 for it in compiled.profile(self.numbers()).kernels)

    def synchronize(self):
        with self.cupy.cuda.Device(index := self.gpu()):
            self.random.choice(self.streams[index]).synchronize()

    def together(self):
        """Threads call one executable, while others swap its weights and wait for the device."""
        index, cuda = self.gpu(), self.cupy.cuda
        compiled, before = self.executable(index, self.random.choice(["weights", "product"]))
        weighted, inputs = executables(index)["weights"], [self.numbers(), self.numbers()]
        weight = self.weights[index] = self.numbers()
        after = functools.partial(scans, weight=weight, library=np)
        captures = self.simulation.calls["capture"]

        def call(values):
            with cuda.Device(index), cuda.Stream(non_blocking=True):
                got = self.cupy.from_dlpack(compiled(self.cupy.asarray(values))).copy().get()
            allowed = [before, after] if compiled is weighted else [before]
            assert any(np.array_equal(got, reference(values)) for reference in allowed)

        jobs = [functools.partial(call, values) for values in inputs]
        jobs += [cuda.Device(index).synchronize]
        jobs += [functools.partial(weighted.update_weights, {"weight": tp.Tensor(weight)})]
        self.random.shuffle(jobs)
        with ThreadPoolExecutor(len(jobs)) as pool:
            for future in list(map(pool.submit, jobs)):
                future.result()
        assert self.simulation.calls["capture"] == captures

    def read(self, then_drop=False):
        variable = self.pick(self.tensors + self.arrays or [self.new_tensor()])
        if variable in self.arrays:
            self.move(variable.memory)
            got = variable.value.get()
        else:
            with self.using(variable) as tensor:
                got = tensor.numpy()
        np.testing.assert_array_equal(got, variable.memory.expected)
        if then_drop:
            self.drop(variable)

    def drop(self, variable=None):
        variable = variable or self.random.choice([self.tensor, self.array])()
        if variable in self.tensors:
            self.tensors.remove(variable)
            return
        # Memory goes back to its own stream. An export may also end on the current one.
        here = variable.sole_export and self.random.random() < 0.5
        self.move(variable.memory, None if here else variable.home)
        self.arrays.remove(variable)


WEIGHTS = {
    Program.call: 6,
    Program.drop: 6,
    Program.refill: 4,
    Program.export: 4,
    Program.import_array: 3,
    Program.run_into: 3,
    Program.new_array: 2,
    Program.copy_with_cupy: 2,
    Program.read: 2,
    Program.evaluate: 1,
    Program.donate: 1,
    Program.update_weights: 1,
    Program.lend: 1,
    Program.run_into_pinned_memory: 0.5,
    Program.bad_index: 0.5,
    Program.read_after_synchronizing: 0.5,
    Program.synchronize: 0.5,
    Program.together: 0.3,
    Program.profile: 0.2,
}


def run_seed(seed):
    with simulator.installed() as simulation, pytest.MonkeyPatch.context() as patch:
        library = ModuleType(Other.__module__)
        library.from_dlpack = importlib.import_module("cupy").from_dlpack
        patch.setitem(sys.modules, Other.__module__, library)
        if seed % 5 == 4:  # Every upload counts as a large one.
            patch.setattr("tinytrt.runtime.gpu.MOST_STAGED", 0)
        program = Program(seed, simulation)
        try:
            program.run()
        except BaseException as error:
            error.add_note(f"in host program {seed}, after: {' '.join(program.log)}")
            raise


@contextlib.contextmanager
def own_cache():
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TINYTRT_CACHE_DIR=cache, TINYTRT_DEVICE="cpu")
        yield


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Checks random host programs in the simulator.")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    sys.setswitchinterval(1e-4)  # Threads interleave within a call.
    with own_cache():
        for each in range(arguments.first, arguments.first + arguments.programs):
            run_seed(each)
    print(f"{arguments.programs} host programs, no race and no wrong value")
