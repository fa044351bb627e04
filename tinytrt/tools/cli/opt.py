"""Read IR or StableHLO, run a pipeline of passes on it, and print the result.

examples:
  tinytrt opt model.mlir -p 'builtin.module(canonicalize,cse)' -o simpler.mlir
  tinytrt inspect model.ttrt --stage stablehlo | tinytrt opt -p 'any(default-pipeline{to=fused})'
"""

from __future__ import annotations

import argparse
import codecs
import contextlib
import sys
from pathlib import Path

from tinytrt.ir import PassManager, passes
from tinytrt.ir.api.handles import read_module
from tinytrt.ir.text.scanner import LONGEST_TEXT
from tinytrt.runtime import lfs


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="-", help="default: standard input")
    add("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    add("-p", "--pass-pipeline", default="any()", help="such as 'builtin.module(canonicalize,cse)'")
    for flag, meaning in {
        "--verify-each": "verify the IR after each pass",
        "--print-ir-after-all": "print the IR to standard error after each pass",
        "--timing": "print each pass's time to standard error",
        "--dump-pass-pipeline": "print the pipeline, expanded, and stop",
        "--list-passes": "print the passes with their options, and stop",
    }.items():
        add(flag, action="store_true", help=meaning)


def run(arguments: argparse.Namespace) -> None:
    if arguments.list_passes:
        for name, entry in sorted(passes.registry.items()):
            print(passes.Pass(name, print, entry.defaults))
        return
    manager = PassManager.parse(arguments.pass_pipeline)
    if arguments.dump_pass_pipeline:
        print(manager)
        return
    if arguments.verify_each:
        manager.enable_verifier()
    if arguments.print_ir_after_all:
        manager.enable_ir_printing()
    if arguments.timing:
        manager.enable_timing()
    name = arguments.file
    module = read_module(read_text(name), "<stdin>" if name == "-" else name)
    manager.run(module)
    if arguments.output == "-":
        sys.stdout.write(str(module))
    else:
        Path(arguments.output).write_text(str(module), "utf-8")


def read_text(name: str) -> str:
    """Replaces bytes that are not UTF-8, so they are an error only outside comments."""
    lfs.refuse_pointer(name)
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        data = file.read(LONGEST_TEXT + 1)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8", errors="replace")
