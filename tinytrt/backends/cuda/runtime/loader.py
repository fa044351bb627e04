"""Compiles kernels and loads them on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tinytrt.backends.cuda.codegen import cpp
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.ir.errors import DeviceError
from tinytrt.kernel.loops import Kernel
from tinytrt.runtime.gpu import Gpu, marked
from tinytrt.runtime.system import cpu_count

_SHARED_WITHOUT_ASKING = 48 << 10
_FEWEST_OPS = 500  # in a batch. Starting NVRTC takes about as long as compiling a fifth of that.

Batch = tuple[Sequence[Kernel], bytes]  # kernels, and the cubin that holds them


def build(kernels: Sequence[Kernel], architecture: str) -> list[Batch]:
    """Compiles a large program in batches of about equal size, each on a thread of its own."""
    batches = _batches(kernels)
    with marked("print CUDA C++"):
        sources = list(map(cpp.program, batches))
    if len(batches) <= 1:
        cubins = [compile_cubin(source, architecture) for source in sources]
    else:
        with ThreadPoolExecutor(len(batches)) as pool:
            cubins = list(pool.map(lambda source: compile_cubin(source, architecture), sources))
    return list(zip(batches, cubins, strict=True))


def _batches(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    ops = {kernel: sum(1 for _ in kernel.walk()) for kernel in kernels}
    count = min(cpu_count(), len(kernels), sum(ops.values()) // _FEWEST_OPS + 1)
    if count == 1:
        return [list(kernels)]
    batches: list[list[Kernel]] = [[] for _ in range(count)]
    for kernel in sorted(kernels, key=lambda each: -ops[each]):
        min(batches, key=lambda batch: sum(map(ops.__getitem__, batch))).append(kernel)
    return batches


def load(gpu: Gpu, batches: Sequence[Batch]) -> dict[str, Any]:
    """The function of each kernel, by name."""
    functions: dict[str, Any] = {}
    driver = gpu.cuda.driver
    for kernels, cubin in batches:
        names = [kernel.symbol for kernel in kernels]
        functions |= load_cubin(gpu, cubin, names, "the generated kernels")
        for kernel in kernels:
            if kernel.shared_bytes > _SHARED_WITHOUT_ASKING:
                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                with gpu.current():
                    driver.funcSetAttribute(
                        functions[kernel.symbol].ptr, limit, kernel.shared_bytes
                    )
    return functions


def load_cubin(gpu: Gpu, cubin: bytes, names: list[str], what: str) -> dict[str, Any]:
    with gpu.current():
        module = gpu.cuda.Module()
        module.load(cubin)
        try:
            return {name: module.get_function(name) for name in names}
        except gpu.cuda.driver.CUDADriverError:
            raise DeviceError(f'No extern "C" kernel has the name of {what}.') from None


class Functions:
    """A program's kernels. One that was not built at the start is built when it is first used."""

    def __init__(self, gpu: Gpu, architecture: str, batches: Sequence[Batch]) -> None:
        self._gpu, self._architecture, self._loaded = gpu, architecture, load(gpu, batches)

    def __getitem__(self, kernel: Kernel) -> Any:
        if kernel.symbol not in self._loaded:
            self._loaded |= load(self._gpu, build([kernel], self._architecture))
        return self._loaded[kernel.symbol]
