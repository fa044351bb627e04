"""Show a model's inputs, outputs and kernels, or its IR, without running it.

A model with dynamic axes shows only its inputs until they are given sizes.

examples:
  tinytrt inspect model.onnx
  tinytrt inspect model.ttrt --stage fused
  tinytrt inspect model.ttrt --html model.html
  tinytrt inspect model.onnx --shape input_ids=1x128 --target cuda:sm_90 --source
"""

from __future__ import annotations

import argparse
import collections
from pathlib import Path

from tinytrt.backends import select
from tinytrt.compiler import pipeline
from tinytrt.executable.lowered import Lowered
from tinytrt.ir.errors import ArgumentError
from tinytrt.runtime import extras
from tinytrt.runtime.devices import default_device
from tinytrt.tools.cli import facts, models, report, shapes


def configure(parser: argparse.ArgumentParser) -> None:
    models.configure(parser)
    shapes.configure(parser)
    meaning = "cpu, or such as cuda:sm_90, which needs no GPU; default: the default device's"
    parser.add_argument("--target", help=meaning)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--stage", choices=pipeline.STAGES, help="print a stage's IR instead")
    instead.add_argument("--source", action="store_true", help="print the generated code instead")
    instead.add_argument("--html", type=Path, metavar="FILE", help="write a page with the graph")
    report.configure(instead)


def run(arguments: argparse.Namespace) -> None:
    name = arguments.target
    target = select.target_named(name) if name else select.target_for(default_device())
    model, sized = models.Model(arguments), arguments.shape or arguments.axis
    if model.saved and sized:
        raise ArgumentError(f"The bounds of {arguments.model} were fixed when it was compiled.")
    wants_more = sized or arguments.stage or arguments.source or arguments.html
    if not (model.saved or wants_more) and shapes.is_open(model.inputs):
        note = "give --shape or --axis to see the outputs and the kernels"
        report.show({"inputs": facts.of_inputs(model.inputs), "note": note}, arguments)
        return
    traced = model.trace(model.infos(arguments, {}))
    lowered = Lowered(traced.module, target, model.level > 0)
    if arguments.stage or arguments.source:
        print((lowered.source if arguments.source else lowered.ir(arguments.stage)).rstrip("\n"))
        return
    if arguments.html:
        for package in extras.PACKAGES["display"]:
            extras.require(package, "display", "--html")
        arguments.html.write_text(lowered._repr_html_())
        return
    counts = collections.Counter(kernel.name for kernel in lowered.kernels)
    kernels = [{"name": name, "launches": count} for name, count in counts.items()]
    report.show(facts.of_program(traced, lowered) | {"kernels": kernels}, arguments)
