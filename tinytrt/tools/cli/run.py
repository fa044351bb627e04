"""Run a model once on arrays from files, and write or print its results.

An ONNX or StableHLO file is compiled for the arrays' shapes. An array of another type is
converted if that changes no value. Results are named as `tinytrt inspect` shows them.

examples:
  tinytrt run model.ttrt -i inputs.npz -o results.npz
  tinytrt run model.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o out.safetensors
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from tinytrt.ir.errors import ArgumentError
from tinytrt.tools.cli import arrays, calls, facts, models, report


def configure(parser: argparse.ArgumentParser) -> None:
    models.configure(parser)
    arrays.configure(parser)
    meaning = "an .npz or .safetensors file, or .npy for a single result; default: print them"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=meaning)
    models.configure_device(parser)
    report.configure(parser)
    parser.set_defaults(shape=[], axis=[])


def run(arguments: argparse.Namespace) -> None:
    device = models.chosen_device(arguments)
    if arguments.output:
        arrays.check_suffix(arguments.output)
    model = models.Model(arguments)
    given = arrays.read(arguments.input, model.inputs)
    if missing := [name for name in model.inputs if name not in given]:
        hint = f"give each as in -i {missing[0]}=FILE.npy"
        raise ArgumentError(f"The model also needs {', '.join(missing)}.", hint=hint)
    traced = model.trace(model.infos(arguments, given))
    returned = model.compile(traced, device)(*calls.arguments(traced.signature, given, device))
    results = calls.named(returned)
    values = {name: tensor.numpy() for name, tensor in results.items()}
    outputs = facts.of_arrays(values)
    if arguments.output:
        arrays.write(arguments.output, values)
    elif arguments.json:
        outputs = [each | {"values": _listed(values[each["name"]])} for each in outputs]
    else:
        print("\n".join(f"{name} =\n{tensor}" for name, tensor in results.items()))
        return
    report.show({"outputs": outputs, "device": device, "saved": arguments.output}, arguments)


def _listed(array: np.ndarray) -> Any:
    """JSON has no NaN and no infinities, so those are the strings "nan", "inf" and "-inf"."""
    array = arrays.portable(array)
    listed, special = array.astype(object), ~np.isfinite(array)
    listed[special] = array[special].astype(str)
    return listed.tolist()
