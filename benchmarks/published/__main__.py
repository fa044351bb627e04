"""Compiles ONNX files with no bounds given, and compares their results with ONNX Runtime's."""

import argparse
import contextlib
import os
import sys
import tempfile

import numpy as np

import tinytrt as tp
from benchmarks.cpu import report
from benchmarks.published import judge, roundings
from benchmarks.published.catalog import MODELS, SMALL
from tests import simulator
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.runtime import gpu

PASSES, LOOSELY, FAILS = "pass", "pass only at a wider limit", "fail"


def compare(model, device, sizes):
    path = model.source.path()
    fast, reference = tp.compile(tp.from_onnx(path), device=device), judge.Judge(path)
    calls = [reference.feeds(model.inputs(*size)) for size in sizes]
    pairs = [(feeds, reference.results(feeds)) for feeds in calls]
    errors = [judge.error(judge.arrays(fast(**feeds)), wanted) for feeds, wanted in pairs]
    worst = np.max(errors)
    limit = reference.limit(model.tolerance, worst, pairs)
    listed = ", ".join(f"{each:.1e}" for each in errors)
    cells = [len(fast.lowered.kernels), listed, f"{limit:.1e}"]
    if worst <= model.tolerance:
        return PASSES, [*cells, ""]
    between = roundings.error_between(path, calls[np.argmax(errors)], device)
    holds = worst <= limit and (between is None or between <= model.tolerance)
    return LOOSELY if holds else FAILS, [*cells, "" if between is None else f"{between:.1e}"]


def on_the_cpu(model):
    return compare(model, "cpu", model.sizes)


def on_cuda(model):
    if gpu.has_driver():
        return compare(model, "gpu", model.sizes)
    return compare(model, "gpu", model.sizes[-1:])


def with_nvrtc(model):
    lowered = tp.lower(tp.from_onnx(model.source.path()), target="cuda:sm_90")
    return PASSES, [len(lowered.kernels), f"{len(compile_cubin(lowered.source, 'sm_90')):,}"]


_ERRORS = ["Launches", "Error", "Limit", "Between roundings"]
CHECKS = {
    "cpu": (on_the_cpu, _ERRORS),
    "cuda": (on_cuda, _ERRORS),
    "nvrtc": (with_nvrtc, ["Launches", "Bytes of code"]),
}


@contextlib.contextmanager
def simulated():
    with tempfile.TemporaryDirectory() as cache:  # The simulator runs only what it saw compiled.
        os.environ |= {"TINYTRT_CACHE_DIR": cache, "TINYTRT_TUNE": "0"}
        with simulator.installed():
            yield


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, metavar="NAME", help=" ".join(MODELS)
    )
    meaning = "nvrtc only compiles; with no GPU, cuda simulates the smaller call of a few models"
    parser.add_argument("--on", choices=CHECKS, default="cpu", help=meaning)
    options = parser.parse_args(arguments)
    (check, header), simulates = CHECKS[options.on], options.on == "cuda" and not gpu.has_driver()
    rows, verdicts = [], {PASSES: [], LOOSELY: [], FAILS: []}
    with simulated() if simulates else contextlib.nullcontext():
        for name in options.models or (SMALL if simulates else MODELS):
            try:
                verdict, cells = check(MODELS[name])
            except tp.TinyTRTError as error:
                verdict, cells = FAILS, [str(error).partition("\n")[0]]
            report.progress(f"{name}: {verdict} {cells}")
            rows.append([MODELS[name].title, *cells])
            verdicts[verdict].append(name)
    counts = ", ".join(f"{len(names)} {verdict}" for verdict, names in verdicts.items() if names)
    report.table(f"Of {len(rows)}, {counts}", ["Model", *header], rows)
    return f"These failed: {' '.join(verdicts[FAILS])}" if verdicts[FAILS] else None


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.exit(main())
