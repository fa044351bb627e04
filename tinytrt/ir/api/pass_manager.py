"""Runs pipelines for users: it invalidates their handles, and explains a pass that fails."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from tinytrt.ir import passes
from tinytrt.ir.api.handles import Context, Module, Operation
from tinytrt.ir.core import Op
from tinytrt.ir.errors import ArgumentError, TinyTRTError
from tinytrt.ir.passes import Pass, Runner
from tinytrt.ir.text import pipeline_text
from tinytrt.ir.text.pipeline_text import Pipeline
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.text.scanner import ParseError, nearest

F = TypeVar("F", bound=Callable[..., None])


class PassError(TinyTRTError):
    """A pass failed. What it raised is the cause."""


class _UserPass:
    """A pass that takes a handle, where the compiler's own take the op."""

    def __init__(self, function: Callable[..., None], options: Any) -> None:
        self.function = functools.partial(function, **passes.keywords(options))

    def __call__(self, context: Context, op: Op) -> None:
        try:
            self.function(context.handle(Operation, op))
        finally:
            context.settle()


def register_pass(name: str) -> Callable[[F], F]:
    """Names a function, so that pipelines can run it on the `Operation` of their anchor.

    Its parameters with defaults are the pass's options.

    >>> @tp.ir.register_pass("greet")
    ... def greet(op, word="hello"):
    ...     print(word, op.name)
    >>> module = tp.ir.Module.parse("func.func @f() { return }")
    >>> tp.ir.PassManager.parse("any(func.func(greet{word=hi}))").run(module.operation)
    hi func.func
    """
    if not isinstance(name, str) or not pipeline_text.NAME.fullmatch(name):
        raise ArgumentError(f"A pass's name is a word such as 'my-pass', but got {name!r}.")
    if name in passes.registry and not isinstance(passes.registry[name], _UserEntry):
        raise ArgumentError(f"{name} is the name of one of the compiler's own passes.")

    def register(function: F) -> F:
        if not callable(function):
            raise ArgumentError(f"A pass is a function, but got {function!r}.")
        passes.registry[name] = _UserEntry(
            lambda options: [Pass(name, _UserPass(function, options), options, "any")],  # type: ignore[arg-type]
            passes.options_of(function),
        )
        return function

    return register


class _UserEntry(passes.Entry):
    """May be replaced, as when a notebook's cell runs again."""


class PassManager:
    """A pipeline of passes, to be run on an op of the name `anchor`. `str` gives its text.

    >>> pm = tp.ir.PassManager("builtin.module")
    >>> pm.add("func.func(canonicalize, cse)")
    >>> print(pm)
    builtin.module(func.func(canonicalize,cse))
    """

    def __init__(self, anchor: str = "any") -> None:
        if anchor not in (anchors := pipeline_text.anchors()):
            hint = nearest(str(anchor), anchors)
            raise ParseError(f"No op named {anchor} holds others.", hint=hint)
        self._pipeline, self._runner = Pipeline(anchor, []), Runner()

    @staticmethod
    def parse(pipeline: str) -> PassManager:
        """From text such as `builtin.module(cse,fuse{merge=false})`."""
        manager = PassManager()
        manager._pipeline = pipeline_text.parse_pipeline(pipeline)
        return manager

    def add(self, pipeline: str | Callable[[Operation], None]) -> None:
        """Appends passes that are given as text, or a function of an `Operation`."""
        if callable(pipeline):
            name = getattr(pipeline, "__name__", type(pipeline).__name__)
            self._pipeline.steps.append(Pass(name, _UserPass(pipeline, {}), anchor="any"))  # type: ignore[arg-type]
        else:
            self._pipeline.steps.extend(pipeline_text.parse_steps(pipeline, self._pipeline.anchor))

    def enable_verifier(self, enable: bool = True) -> None:
        """Verifies the IR after each pass."""
        self._runner.verifies = enable

    def enable_ir_printing(self, enable: bool = True) -> None:
        """Prints the IR to standard error after each pass."""
        self._runner.prints = enable

    def enable_timing(self, enable: bool = True) -> None:
        """Prints each pass's time to standard error."""
        self._runner.times = enable

    def run(self, operation: Operation | Module, invalidate_ops: bool = True) -> None:
        """Changes the IR in place, and invalidates the handles below `operation`.

        Without `invalidate_ops`, only handles to what the passes erase stop working.
        """
        if not isinstance(operation, Operation | Module):
            raise ArgumentError(f"A pipeline runs on an Operation, but got {operation!r}.")
        root, context = operation._get(), operation._context
        if self._pipeline.anchor not in ("any", root.name):
            raise ArgumentError(f"The pipeline {self} cannot run on a {root.name}.")
        context.settle()
        try:
            self._run(self._pipeline, root, context)
        finally:
            if invalidate_ops:
                context.invalidate(root, str(self))

    def _run(self, pipeline: Pipeline, root: Op, context: Context) -> None:
        for step in pipeline.steps:
            if not context.holds(root):  # A Python pass may erase the op that it runs on.
                return
            if isinstance(step, Pass):
                self._run_pass(step, root, context)
                continue
            for op in [op for block in root.regions for op in block.ops if op.regions]:
                if step.anchor in ("any", op.name):
                    self._run(step, op, context)

    def _run_pass(self, step: Pass, root: Op, context: Context) -> None:
        if isinstance(step.run, _UserPass):
            step = step._replace(run=functools.partial(step.run, context))
        else:
            context.settle(forget_uses=True)
        try:
            if step.anchor == "builtin.module" and root.name != step.anchor:
                raise ArgumentError(f"It runs on a whole {step.anchor}.")
            self._runner.run([step], root)
        except Exception as error:
            op = _culprit(error) or root
            cause = str(error).partition("\n")[0]
            cause = cause if isinstance(error, TinyTRTError) else f"{type(error).__name__}: {cause}"
            notes = [f"op: {to_text(op, brief=True).strip()}"]
            message = f"The pass {step.name} failed on {op.name}: {cause}"
            raise PassError(message, notes=notes, location=op.location) from error

    def __str__(self) -> str:
        return str(self._pipeline)

    def __repr__(self) -> str:
        return f"PassManager.parse({str(self)!r})"


def _culprit(error: Exception) -> Op | None:
    """The op that was being worked on. No pass records it, so the traceback is searched."""
    held = [frame.f_locals.get("op") for frame, _ in traceback.walk_tb(error.__traceback__)]
    ops = [getattr(op, "_node", op) for op in (*held, getattr(error, "op", None))]
    named = (op for op in reversed(ops) if isinstance(op, Op) and hasattr(op, "name"))
    return next((op for op in named if hasattr(op, "type")), None)
