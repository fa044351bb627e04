"""Modules and their kernels: checks each launch, and hands it to the simulator."""

import math
import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ... import allocations, program, simulation
from ...errors import Misuse
from ...ordering import Work
from ...translate import Parameter
from . import _errors, nvrtc
from ._errors import driver_error
from .device import ATTRIBUTES, COMPUTE_CAPABILITY, context
from .memory import MemoryPointer, as_size
from .stream import get_current_stream, queue_of


@dataclass
class LoadedKernel:
    """What a function's `ptr` stands for."""

    kernel: program.Kernel
    device_id: int
    shared_limit: int = ATTRIBUTES["MaxSharedMemoryPerBlock"]


loaded: "weakref.WeakValueDictionary[int, LoadedKernel]" = weakref.WeakValueDictionary()
functions: "weakref.WeakValueDictionary[int, Function]" = weakref.WeakValueDictionary()


class Module:
    def __init__(self):
        self._kernels: dict[str, LoadedKernel] = {}

    def load(self, cubin):
        if not isinstance(cubin, bytes):
            raise TypeError(f"a cubin must be bytes, but is {type(cubin).__name__}")
        origin = nvrtc.origins.get(cubin)
        if origin is None:
            if cubin + b"\0" in nvrtc.origins:
                raise Misuse("the cubin lacks its last byte, which CuPy's getCUBIN drops")
            raise driver_error(_errors.INVALID_IMAGE, "this process did not compile that cubin")
        wanted, capability = int(origin.architecture), int(COMPUTE_CAPABILITY)
        if wanted > capability or (wanted < capability and not origin.is_ptx):
            reason = f"the cubin is for sm_{origin.architecture}"
            raise driver_error(_errors.NO_BINARY_FOR_GPU, reason)
        kernels = program.load(origin.source)
        self._kernels = {name: LoadedKernel(it, context()) for name, it in kernels.items()}
        loaded.update({id(it): it for it in self._kernels.values()})

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        if funcname not in module._kernels:
            raise driver_error(_errors.NOT_FOUND, f'no extern "C" kernel is named {funcname}')
        self.module = module
        self._loaded = module._kernels[funcname]
        self._signature = self._loaded.kernel.signature
        self.ptr = id(self._loaded)
        functions[self.ptr] = self

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        stream = get_current_stream() if stream is None else stream
        simulation.count("kernel launch")
        self._check_device("stream", queue_of(stream.ptr).device_id)
        queue_of(stream.ptr).submit(self._plan(grid, block, args, shared_mem))

    def _plan(self, grid, block, args, shared_mem) -> Callable[[], Work]:
        grid, block = self._dimensions(grid, "Grid"), self._dimensions(block, "Block")
        shared_bytes = as_size(shared_mem)
        self._check_resources(math.prod(block), shared_bytes)
        self._check_device("module", self._loaded.device_id)

        parameters = self._signature.parameters
        if len(args) != len(parameters):
            raise self._misuse(f"it takes {len(parameters)} arguments, but got {len(args)}")
        values = list(map(self._value, parameters, args))
        pointers = [pair for pair in zip(parameters, values, strict=True) if pair[0].is_pointer]

        kernel = self._loaded.kernel

        def plan() -> Work:
            found = {it: self._allocation(it, int(value)) for it, value in pointers if value}
            memory = {f"the allocation behind `{it.name}`": found[it] for it in found}

            def run() -> None:
                simulation.count(launches=1, blocks=math.prod(grid))
                now = simulation.current()
                kernel.launch(grid, block, values, memory, shared_bytes, now.order, now.launches)

            reads = [found[it].history for it in found if it.read_only]
            writes = [found[it].history for it in found if not it.read_only]
            return Work(f"the kernel {self._signature.name}", run, reads, writes)

        return plan

    def _dimensions(self, sizes, kind: str) -> program.Dim3:
        if not isinstance(sizes, tuple):
            raise TypeError(f"the {kind.lower()} must be a tuple, but is {type(sizes).__name__}")
        if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
            raise self._misuse(f"CuPy would silently change the {kind.lower()} {sizes}")
        x, y, z = map(operator.index, (*sizes, 1, 1)[:3])
        for axis, size in zip("XYZ", (x, y, z), strict=True):
            if size > ATTRIBUTES[limit := f"Max{kind}Dim{axis}"]:
                raise self._refusal(_errors.INVALID_VALUE, f"{size} is over {limit}")
        return x, y, z

    def _check_resources(self, threads: int, shared_bytes: int) -> None:
        if threads > (limit := min(self._signature.max_threads, ATTRIBUTES["MaxThreadsPerBlock"])):
            raise self._refusal(_errors.INVALID_VALUE, f"{threads} threads are over {limit}")
        if shared_bytes > (limit := self._loaded.shared_limit):
            reason = f"{shared_bytes} bytes of shared memory are over {limit}"
            raise self._refusal(_errors.INVALID_VALUE, reason)

    def _check_device(self, owner: str, device_id: int) -> None:
        if device_id != context():
            reason = f"its {owner} is of device {device_id}, but {context()} is current"
            raise self._refusal(_errors.INVALID_HANDLE, reason)

    def _value(self, parameter: Parameter, argument) -> np.generic:
        value = _as_scalar(argument)
        given, wanted = value.dtype, parameter.dtype
        if given.itemsize != wanted.itemsize or (given.kind == "f") != (wanted.kind == "f"):
            raise self._misuse(
                f"`{parameter.type} {parameter.name}` would get the bytes of {given}"
            )
        return value

    def _allocation(self, parameter: Parameter, address: int) -> allocations.Allocation:
        allocation = allocations.find(address)
        if allocation is None:
            raise self._misuse(f"`{parameter.name}` points to host memory, or to freed memory")
        if allocation.device_id not in (context(), None):
            raise self._misuse(f"`{parameter.name}` points to device {allocation.device_id}")
        return allocation

    def _misuse(self, reason: str) -> Misuse:
        return Misuse(f"launching {self._signature.name}: {reason}")

    def _refusal(self, status: int, reason: str) -> Exception:
        return driver_error(status, f"launching {self._signature.name}: {reason}")


def _as_scalar(argument) -> np.generic:
    """The bytes that CuPy passes for `argument`, whatever the kernel expects."""
    match argument:
        case None:
            return np.uint64(0)
        case np.generic():
            return argument
        case bool():
            return np.bool_(argument)
        case int():
            return np.int64(argument) if argument < 2**63 else np.uint64(argument)
        case float():
            return np.float64(argument)
        case MemoryPointer(ptr=address) | object(data=MemoryPointer(ptr=address)):
            return np.uint64(address)
        case np.ndarray(size=1):
            return argument.flat[0]
    raise TypeError(f"a kernel cannot take a {type(argument).__name__}")
