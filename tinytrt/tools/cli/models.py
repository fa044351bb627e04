"""The files that commands take as a model: ONNX, StableHLO text, and saved executables."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np

from tinytrt.executable import saving
from tinytrt.executable.executable import Executable
from tinytrt.formats.onnx.axes import Axes
from tinytrt.formats.onnx.module import from_onnx
from tinytrt.formats.stablehlo.program import read_program
from tinytrt.frontend.inputs import InputInfo
from tinytrt.frontend.signature import parameter_for
from tinytrt.frontend.tracing import Trace, trace
from tinytrt.ir import dtypes, sizes
from tinytrt.ir.errors import ArgumentError
from tinytrt.ir.types import TensorType
from tinytrt.runtime import progress
from tinytrt.runtime.devices import Device, default_device
from tinytrt.tools.cli import opt, shapes
from tinytrt.tools.cli.shapes import Declared, Range

_FORMATS = "an .onnx file, StableHLO text in an .mlir file, or a saved executable"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=_FORMATS)
    parser.add_argument(
        "-O",
        dest="level",
        type=int,
        choices=range(6),
        metavar="LEVEL",
        help="0 neither simplifies nor fuses; default: 3, or what the executable was saved with",
    )


def configure_device(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="cpu, gpu or gpu:N; default: the one that `tinytrt doctor` names")
    add("--threads", type=count, metavar="N", help="on the CPU; default: all that it may use")


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def chosen_device(arguments: argparse.Namespace) -> Device:
    if arguments.threads is not None:
        os.environ["TINYTRT_NUM_THREADS"] = str(arguments.threads)
    return default_device() if arguments.device is None else Device(arguments.device)


class Model:
    """A model file. A saved executable is already traced; the others are traced on demand."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        path: Path = arguments.model
        self.saved: Trace | None = None
        self.bounds: dict[str, Range] = {}
        self.level, self._axes = 3, Axes({})
        if not path.exists():
            raise ArgumentError(f"There is no file {path}.")
        with progress.task("Reading"):
            if path.suffix.lower() == ".onnx":
                self._function, self.inputs, self._axes = _onnx(path)
                self.bounds = {n: Range(*each) for n, each in self._axes.default_bounds().items()}
            elif path.suffix.lower() in (".mlir", ".stablehlo"):
                self._function, self.inputs = _stablehlo(path)
            else:
                self.saved, self.level = _saved(path)
                self.inputs, self.bounds = signature_of(self.saved)
        if arguments.level is not None:
            self.level = arguments.level

    def infos(
        self, arguments: argparse.Namespace, arrays: Mapping[str, np.ndarray]
    ) -> dict[str, InputInfo]:
        """The inputs at the sizes that the options give, or else the arrays, or else the file."""
        shaped = [(parameter_for(name, self.inputs), shape) for name, shape in arguments.shape]
        shapes.check_names([name for name, _ in shaped], [*self.inputs], "input")
        axes = [*shapes.axes_of(self.inputs), *self._axes.placeholders]
        shapes.check_names([name for name, _ in arguments.axis], axes, "dynamic axis")
        given = {name: shapes.exact(array.shape) for name, array in arrays.items()}
        given.update(shaped)
        ranges = self._axes.named(dict(arguments.axis))
        return shapes.resolve(self.inputs, given, ranges, self.bounds)

    def trace(self, infos: Mapping[str, InputInfo]) -> Trace:
        with progress.task("Tracing"):
            return self.saved or trace(self._function, (), infos)

    def compile(self, traced: Trace, device: Device) -> Executable:
        with progress.task("Compiling"):
            return Executable(traced, self.level, device)


def signature_of(traced: Trace) -> tuple[dict[str, Declared], dict[str, Range]]:
    """The inputs, and the bounds of their axes. A size parameter counts as a scalar."""
    signature, inputs = traced.signature, {}
    for label, of in zip(signature.labels, signature.expected, strict=True):
        if isinstance(of, TensorType):
            inputs[label] = Declared(of.dtype, [getattr(n, "name", n) for n in of.shape])
        else:
            inputs[label] = Declared(dtypes.int64, [])
    return inputs, {
        each.name: Range(sizes.lower(each), sizes.typical(each), sizes.upper(each))
        for each in signature.symbols
    }


def _saved(path: Path) -> tuple[Trace, int]:
    try:
        return saving.unpack(saving.read(path), str(path))
    except saving.FileError as error:
        if path.suffix != ".ttrt":
            error.args = (f"{error}\n  hint: a model is {_FORMATS}",)
        raise


def _declared(name: str, dtype: dtypes.DType, shape: Any) -> Declared:
    if shape is None:
        return Declared(dtype, None)
    return Declared(dtype, [f"{name}.shape[{d}]" if n is None else n for d, n in enumerate(shape)])


def _onnx(path: Path) -> tuple[Callable[..., Any], dict[str, Declared], Axes]:
    module = from_onnx(path)

    def named(module: Any, /, **inputs: Any) -> dict[str, Any]:
        results = module(**inputs)
        results = results if isinstance(results, tuple) else (results,)
        return dict(zip(module._model.graph.outputs, results, strict=True))

    axes, declared = module._axes, module._model.inputs
    inputs = {name: Declared(declared[name].dtype, shape) for name, shape in axes.shapes.items()}
    return MethodType(named, module), inputs, axes  # As a method, it keeps the weights' names.


def _stablehlo(path: Path) -> tuple[Callable[..., Any], dict[str, Declared]]:
    program = read_program(opt.read_text(str(path)), str(path))
    pairs = zip(program.__signature__.parameters, program._types, strict=True)
    return program, {name: _declared(name, of.dtype, of.shape) for name, of in pairs}
