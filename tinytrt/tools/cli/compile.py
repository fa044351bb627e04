"""Compile an ONNX or StableHLO file, and save an executable that loads on any device.

One executable serves every size within its bounds. OPT only steers tuning, and is by
default halfway. In an ONNX model, an axis that is given no size takes any up to 2**20, and
the results are a dict, under the names of the graph's outputs.

examples:
  tinytrt compile model.onnx --shape input_ids=1x1..512 -o model.ttrt
  tinytrt compile model.onnx --axis batch_size=1..8..64 --axis sequence_length=128
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from tinytrt.ir.errors import ArgumentError
from tinytrt.tools.cli import facts, models, report, shapes


def configure(parser: argparse.ArgumentParser) -> None:
    models.configure(parser)
    shapes.configure(parser)
    meaning = "default: the model's name with .ttrt, in the current folder"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=meaning)
    models.configure_device(parser)
    report.configure(parser)


def run(arguments: argparse.Namespace) -> None:
    device = models.chosen_device(arguments)
    output = arguments.output or Path(f"{arguments.model.stem}.ttrt")
    start = time.perf_counter()
    model = models.Model(arguments)
    if model.saved:
        raise ArgumentError(f"{arguments.model} is compiled already.")
    if output.exists() and output.samefile(arguments.model):
        raise ArgumentError(f"Saving to {output} would overwrite the model.")
    traced = model.trace(model.infos(arguments, {}))
    executable = model.compile(traced, device)
    seconds = time.perf_counter() - start
    executable.save(output)
    done = {"device": device, "compile_seconds": seconds, "saved": output}
    report.show(facts.of_program(traced, executable.lowered) | done, arguments)
