"""Compiles LLVM IR text to machine code, and loads it into this process.

Ctrl-C is deferred inside llvmlite, where it could leave a lock held or cause a double free.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from tinytrt.backends.cpu.machine import Machine
from tinytrt.ir.locks import fork_safe
from tinytrt.runtime.cache import cached
from tinytrt.runtime.interrupts import uninterrupted


class _Locks(list[Any]):
    """The locks that a fork waits for: ours around importing llvmlite, and then llvmlite's own."""

    def __enter__(self) -> None:
        for lock in self:
            lock.__enter__()

    def __exit__(self, *error: object) -> None:
        for lock in self:
            lock.__exit__(*error)


_locks = fork_safe(_Locks([threading.Lock()]))


@functools.cache
def _llvm() -> Any:
    """Loaded on first use: it would be a quarter of the time that importing tinytrt takes."""
    with _locks[0]:
        import llvmlite.binding as llvm

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        _locks.append(llvm.ffi.lib._lock)
    return llvm


@uninterrupted()
def host_machine() -> Machine:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _generator(machine: Machine, optimize: bool) -> Any:
    target = _llvm().Target.from_triple(machine.triple)
    # In a JIT's usual code model, each constant's address would take up a general register.
    return target.create_target_machine(
        machine.name, machine.features, 2 * optimize, reloc="pic", codemodel="small", jit=True
    )


def compile_object(source: str, machine: Machine, optimize: bool = True) -> bytes:
    """Unoptimized code compiles three times faster, and avoids most of LLVM's own bugs."""
    llvm = _llvm()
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

    @uninterrupted()
    def __init__(self, source: str, machine: Machine, optimize: bool = True) -> None:
        llvm = _llvm()
        key = (source, repr((machine, optimize)), repr(llvm.llvm_version_info))
        code = cached(key, lambda: compile_object(source, machine, optimize))
        # llvmlite's own memory manager keeps the sections together, as the small code model needs.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), _generator(machine, optimize), use_lmm=True
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    @uninterrupted()
    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)

    def keep_forever(self) -> None:
        self._engine.detach()
