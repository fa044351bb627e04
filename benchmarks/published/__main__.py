"""Compiles ONNX files with no bounds given, and compares their results with ONNX Runtime's."""

import argparse
import contextlib
import os
import sys
import tempfile

import numpy as np

import tinytrt as tp
from benchmarks.cpu import report
from benchmarks.published import judge
from benchmarks.published.catalog import MODELS, SMALL
from tests import simulator
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.runtime import gpu


def compare(model, device, sizes):
    path = model.source.path()
    fast, reference = tp.compile(tp.from_onnx(path), device=device), judge.Judge(path)
    calls = [reference.feeds(model.inputs(*size)) for size in sizes]
    pairs = [(feeds, reference.results(feeds)) for feeds in calls]
    errors = [judge.error(judge.arrays(fast(**feeds)), wanted) for feeds, wanted in pairs]
    cells = [len(fast.lowered.kernels), ", ".join(f"{each:.1e}" for each in errors)]
    if np.max(errors) <= model.tolerance:
        return True, [*cells, ""]
    own = max(reference.own_error(*pair) for pair in pairs)
    return bool(np.max(errors) <= judge.SLACK * own), [*cells, f"{own:.1e}"]


def on_the_cpu(model):
    return compare(model, "cpu", model.sizes)


def on_cuda(model):
    if gpu.has_driver():
        return compare(model, "gpu", model.sizes)
    return compare(model, "gpu", model.sizes[-1:])


def with_nvrtc(model):
    lowered = tp.lower(tp.from_onnx(model.source.path()), target="cuda:sm_90")
    return True, [len(lowered.kernels), f"{len(compile_cubin(lowered.source, 'sm_90')):,}"]


_ERRORS = ["Launches", "Error", "ONNX Runtime's own"]
CHECKS = {
    "cpu": (on_the_cpu, _ERRORS),
    "cuda": (on_cuda, _ERRORS),
    "nvrtc": (with_nvrtc, ["Launches", "Bytes of code"]),
}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, metavar="NAME", help=" ".join(MODELS)
    )
    meaning = "nvrtc only compiles; with no GPU, cuda simulates the smaller call of a few models"
    parser.add_argument("--on", choices=CHECKS, default="cpu", help=meaning)
    options = parser.parse_args(arguments)
    (check, header), simulates = CHECKS[options.on], options.on == "cuda" and not gpu.has_driver()
    rows, failed = [], []
    with simulator.installed() if simulates else contextlib.nullcontext():
        for name in options.models or (SMALL if simulates else MODELS):
            try:
                passed, cells = check(MODELS[name])
            except tp.TinyTRTError as error:
                passed, cells = False, [str(error).partition("\n")[0]]
            report.progress(f"{name}: {'ok' if passed else 'FAILED'} {cells}")
            rows.append([MODELS[name].title, *cells])
            failed += [] if passed else [name]
    report.table(f"{len(rows) - len(failed)} of {len(rows)} pass", ["Model", *header], rows)
    return f"These failed: {' '.join(failed)}" if failed else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # The simulator runs only what it saw compiled.
        os.environ |= {"TINYTRT_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
        if not gpu.has_driver():
            os.environ["TINYTRT_TUNE"] = "0"
        sys.exit(main())
