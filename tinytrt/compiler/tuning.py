"""Lets the user's GPU choose among the candidates of each large product and attention.

Each candidate runs on seeded data, at the optimum of each size, and is compared with the plain
schedule. Those that agree are timed. The choices are cached.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tinytrt.backends.cuda import candidates
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.backends.cuda.machine import Machine
from tinytrt.backends.cuda.runtime import trials
from tinytrt.backends.cuda.runtime.program import CudaProgram
from tinytrt.backends.cuda.target import CudaTarget
from tinytrt.backends.select import AnyTarget
from tinytrt.compiler import checking, pipeline
from tinytrt.ir import sizes
from tinytrt.ir.core import Block, postorder
from tinytrt.ir.errors import ShapeError, TinyTRTError
from tinytrt.ir.function import Condition, Function, Module, Return, free_symbols
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.types import TensorType
from tinytrt.kernel.fused import Report
from tinytrt.kernel.memory import Bind
from tinytrt.ops.base import Argument, static
from tinytrt.ops.control import Check
from tinytrt.passes.fusion.candidates import Candidate, Choice, replacement
from tinytrt.program.frame import check_condition
from tinytrt.program.fused import Fused
from tinytrt.runtime import buffers, cache, progress
from tinytrt.runtime.devices import Device
from tinytrt.runtime.system import cpu_count
from tinytrt.version import __version__

SECONDS = {3: 2.0, 4: 10.0, 5: 60.0}  # for each level
HOT = 1 << 22  # multiply-adds. A smaller kernel takes about as long as its launch.
_MARGIN = 1.02  # how much faster than the default another candidate must be, to rule out noise
_LIBRARY_MARGIN = 1.2  # A library's kernels cannot be updated in a graph, which has its own cost.

Outcome = tuple[str, str]  # the label of a candidate, and why it was chosen


def tuned(target: AnyTarget, device: Device, level: int, guards: Sequence[Condition]) -> AnyTarget:
    """The target, with a tuner if the level asks for one."""
    is_on = level in SECONDS and os.environ.get("TINYTRT_TUNE") != "0"
    if is_on and isinstance(target, CudaTarget):
        return dataclasses.replace(target, tuner=Tuner(device, SECONDS[level], guards))
    return target


class _Hot(NamedTuple):
    ops: list[Fused]  # which all have the same body
    candidates: list[Candidate]

    @property
    def cost(self) -> int:
        return len(self.ops) * candidates.multiply_adds(self.ops[0].body.ops[0])


class Tuner:
    """It measures once. When the passes run again, to show a stage, it repeats its choices."""

    def __init__(self, device: Device, seconds: float, guards: Sequence[Condition]) -> None:
        self._device, self._seconds, self._guards = device, seconds, guards
        self._outcomes: dict[str, Outcome] | None = None

    def __call__(self, function: Function, target: CudaTarget) -> dict[Fused, Choice]:
        kernels = {self._key(each): each for each in self._hot(function, target)}
        if self._outcomes is None:
            self._outcomes = self._choose(kernels, target) if kernels else {}
        choices = {}
        for key, (label, reason) in self._outcomes.items():
            for op in kernels[key].ops if key in kernels else ():
                offered = _offered(op, target)
                choices[op] = Choice(next(each for each in offered if each.label == label), reason)
        return choices

    def _hot(self, function: Function, target: CudaTarget) -> list[_Hot]:
        """The kernels that are worth measuring and can run alone, the costliest first."""
        ops = list(function.body.flattened())
        checks = (each for op in ops if isinstance(op, Check) for each in op.conditions)
        usable = _usable_sizes(function, [*function.conditions, *self._guards, *checks])
        alike: dict[Any, list[Fused]] = {}
        for op in ops:
            if isinstance(op, Fused) and next(target.candidates(op), None):
                alike.setdefault((op.in_place, op.body.fingerprint()), []).append(op)
        hot = [
            _Hot(group, [each for each in target.candidates(op) if self._version(each)])
            for op, group in ((group[0], group) for group in alike.values())
            if candidates.multiply_adds(op.body.ops[0]) >= HOT
            and free_symbols(op) <= usable
            # Seeded data would not be valid as indices.
            and not any(isinstance(each, Bind | Report) for each in op.walk())
        ]
        return sorted(hot, key=lambda each: -each.cost)

    def _version(self, candidate: Candidate) -> object:
        """That of the candidate's library, which is None if the library is not there."""
        library = candidates.library_of(candidate)
        return trials.library_version(self._device, library) if library else "ours"

    def _key(self, kernel: _Hot) -> str:
        op = kernel.ops[0]
        module = _alone(op, Candidate("", (op.body.ops[0],)))
        module.main.returned[0].refusal = ""
        offered = [(each.label, self._version(each)) for each in kernel.candidates]
        return repr(
            (__version__, to_text(module), [each.opt for each in module.main.sizes], offered)
        )

    def _choose(self, kernels: dict[str, _Hot], target: CudaTarget) -> dict[str, Outcome]:
        environment = trials.environment(self._device)
        # The program's record holds what time ran out for, so that a second compile is the same.
        whole = ("choices", environment, repr(self._seconds), *kernels)
        if (record := cache.load(whole)) is not None:
            return json.loads(record)
        outcomes: dict[str, Outcome] = {}
        deadline, failed = time.perf_counter() + self._seconds, False
        for number, (key, kernel) in enumerate(kernels.items(), 1):
            first = kernel.candidates[0].label
            if (record := cache.load(("choice", environment, key))) is not None:
                outcomes[key] = json.loads(record)
            elif time.perf_counter() > deadline:
                outcomes[key] = first, "not measured, as the time for tuning ran out"
            else:
                contest = _Contest(kernel, target, self._device, deadline)
                try:
                    with progress.task(f"tuning kernel {number} of {len(kernels)}"):
                        outcomes[key] = contest.run()
                except TinyTRTError as error:  # such as a GPU that is too full for the data
                    outcomes[key], failed = (first, f"not measured: {_cause(error)}"), True
                if contest.is_complete:
                    cache.store(("choice", environment, key), json.dumps(outcomes[key]).encode())
        if not failed:
            cache.store(whole, json.dumps(outcomes).encode())
        return outcomes


class _Contest:
    """Checks and times the candidates of one kernel, for as long as there is time."""

    def __init__(self, kernel: _Hot, target: CudaTarget, device: Device, deadline: float) -> None:
        self._op, self._candidates = kernel.ops[0], kernel.candidates
        self._target, self._device, self._deadline = target, device, deadline
        self._root = self._op.body.ops[0]
        self._values = {each: each.opt for each in free_symbols(self._op)}
        self._seconds: dict[str, float] = {}
        self._dropped: list[str] = []
        self.is_complete = False

    def run(self) -> Outcome:
        plain = candidates.plain(self._root)
        with self._built([plain, *self._candidates]) as builds:
            self._inputs = [
                self._on_device(checking.seeded(self._static(x.type), seed))
                for seed, x in enumerate(self._op.inputs)
            ]
            reference = self._trial(*builds[0])
            wanted = reference.outputs[-1].array(self._static(self._op.type))
            tried = 0
            for candidate, (module, cubin) in zip(self._candidates, builds[1:], strict=False):
                if self._seconds and self._is_late() and not cubin.done():
                    break
                tried += 1
                try:
                    if cubin.result():
                        self._measure(candidate, self._trial(module, cubin), wanted)
                except TinyTRTError as error:
                    self._drop(candidate, _cause(error))
        self.is_complete = tried == len(self._candidates)
        return self._outcome(plain)

    def _outcome(self, plain: Candidate) -> Outcome:
        notes = [f"dropped {each}" for each in self._dropped]
        notes += [] if self.is_complete else ["the time for tuning ran out"]
        if not self._seconds:
            return plain.label, "; ".join(["no other candidate passed", *notes])
        costs = dict(self._seconds)
        default, *rivals = self._candidates
        for each in rivals:
            if each.label in costs:
                library = candidates.library_of(each)
                is_usual = library == candidates.CUBLASLT and candidates.is_large(self._root)
                brings_library = library and not is_usual and not candidates.library_of(default)
                costs[each.label] *= _LIBRARY_MARGIN if brings_library else _MARGIN
        best = min(costs, key=costs.__getitem__)
        times = {label: f"{1e6 * seconds:,.1f} µs" for label, seconds in self._seconds.items()}
        others = [f"{label} took {took}" for label, took in times.items() if label != best]
        return best, "; ".join([f"measured at {times[best]}", *others, *notes])

    def _measure(self, candidate: Candidate, trial: trials.Trial, wanted: Any) -> None:
        if candidates.library_of(candidate) and not trial.used_library:
            self._dropped.append(f"{candidate.label}, as the library did not take it")
            return
        got = trial.outputs[-1].array(self._static(self._op.type))
        if fault := checking.disagreement(self._root, got, wanted):
            self._drop(candidate, fault)
        elif not candidate.keeps_nan and self._loses_nan(trial):
            self._dropped.append(f"{candidate.label}, as it loses NaN")
        else:
            self._seconds[candidate.label] = trial.seconds()

    def _loses_nan(self, trial: trials.Trial) -> bool:
        types = (self._static(x.type) for x in self._op.inputs)
        arrays = (np.full(static(of.shape), np.nan, of.dtype.numpy) for of in types)
        result = trial.on(list(map(self._on_device, arrays))).outputs[-1]
        return not np.isnan(result.array(self._static(self._op.type))).all()

    def _drop(self, candidate: Candidate, cause: str) -> None:
        self._dropped.append(f"{candidate.label}, as {cause}")
        where = f" at {self._op.location}" if self._op.location else ""
        message = f"The candidate {candidate.label!r} for the kernel{where} is not used: {cause}."
        warnings.warn(message, stacklevel=2)

    @contextlib.contextmanager
    def _built(self, offered: list[Candidate]) -> Iterator[list[tuple[Module, Future[bytes]]]]:
        """NVRTC runs on other threads. A candidate that needs too much shared memory gets b""."""
        target, builds = self._target, list[tuple[Module, Future[bytes]]]()
        limit = Machine.of(target.architecture).shared_bytes
        pool = ThreadPoolExecutor(cpu_count())
        try:
            for candidate in offered:
                if len(builds) > 2 and self._is_late():
                    break
                module = _alone(self._op, candidate)
                try:
                    kernels = pipeline.lower(module, target, True, start="fused").body.ops[1:]
                    if any(each.shared_bytes > limit for each in kernels):
                        cubin = pool.submit(bytes)
                    else:
                        source = target.source(kernels)
                        cubin = pool.submit(compile_cubin, source, target.architecture)
                except TinyTRTError as error:
                    (cubin := Future()).set_exception(error)
                builds.append((module, cubin))
            yield builds
        finally:
            pool.shutdown(cancel_futures=True)

    def _trial(self, module: Module, cubin: Future[bytes]) -> trials.Trial:
        program = CudaProgram(module, self._target, self._device, cubin.result())
        return trials.Trial(program, program.sized(self._values), self._inputs)

    def _on_device(self, array: np.ndarray) -> buffers.Buffer:
        buffer = buffers.allocate(self._device, array.nbytes)
        buffer.copy_from(buffers.from_array(array))
        return buffer

    def _static(self, of: TensorType) -> TensorType:
        return TensorType(tuple(map(sizes.typical, of.shape)), of.dtype)

    def _is_late(self) -> bool:
        return time.perf_counter() > self._deadline


def _offered(op: Fused, target: CudaTarget) -> Iterator[Candidate]:
    yield from target.candidates(op)
    yield candidates.plain(op.body.ops[0])


def _usable_sizes(function: Function, conditions: list[Condition]) -> set[sizes.Symbol]:
    """The function's sizes, less those whose optima would break a condition that kernels need."""
    usable = set(function.sizes)
    for condition in conditions:
        used = sizes.symbols(condition.left) | sizes.symbols(condition.right)
        try:
            check_condition(condition, {each: each.opt for each in used})
        except ShapeError:
            usable -= used
    return usable


def _alone(op: Fused, candidate: Candidate) -> Module:
    """A function of just this candidate. It returns its temporaries, and last its result."""
    arguments = [Argument(x.type) for x in op.inputs]
    last = replacement(op.rebuilt(arguments), candidate)
    kernels = postorder([last], lambda each: [x for x in each.inputs if isinstance(x, Fused)])
    symbols = tuple(sorted(free_symbols(op), key=lambda each: each.name))
    body = Block(arguments, [*kernels, Return(tuple(kernels))])
    return Module(Block((), [Function(symbols, (), tuple(each.type for each in kernels), body)]))


def _cause(error: TinyTRTError) -> str:
    return str(error).partition("\n")[0].rstrip(".")
