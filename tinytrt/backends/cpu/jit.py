"""LLVM IR text to machine code in this process."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm

from tinytrt.backends.cpu.machine import Machine
from tinytrt.ir.locks import fork_safe
from tinytrt.runtime.cache import cached

fork_safe(llvm.ffi.lib._lock)  # llvmlite holds it for each call into LLVM


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _generator(machine: Machine, optimize: bool) -> Any:
    _initialize()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.name, machine.features, opt=2 * optimize, jit=True)


def compile_object(source: str, machine: Machine, optimize: bool = True) -> bytes:
    """Unoptimized code comes three times sooner, and shares few of LLVM's own faults."""
    generator, context = _generator(machine, optimize), llvm.create_context()
    with llvm.parse_assembly(source, context) as module:
        module.verify()
        # Variables become registers; nothing else is left for the optimizer to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(
            module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options())
        )
        return generator.emit_object(module)


class Library:
    """The code lives for as long as this object does."""

    def __init__(self, source: str, machine: Machine, optimize: bool = True) -> None:
        key = (source, repr((machine, optimize)), repr(llvm.llvm_version_info))
        code = cached(key, lambda: compile_object(source, machine, optimize))
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), _generator(machine, optimize)
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)

    def keep_forever(self) -> None:
        self._engine.detach()
