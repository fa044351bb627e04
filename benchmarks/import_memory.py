"""The peak memory of importing and compiling ONNX models, beside that of ONNX Runtime's session.

Run it as `python -m benchmarks.import_memory [model.onnx ...]`; the default is MiniLM. Each peak is
a fresh process's greatest resident size, less its size once the libraries are loaded.
The warm one first compiles a tiny model, which leaves out what LLVM and onnx take on first use.
"""

import math
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tinytrt as tp
from examples.hub import download
from tests.models import FOLDER


def resident(field):
    """In bytes. VmRSS is the size now, and VmHWM its peak."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def start_measuring():
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    return resident("VmRSS")


def measure_tinytrt(path, axes, feeds, warm):
    if warm:
        small = tp.from_onnx(FOLDER / "vit" / "new.onnx")
        tp.compile(small, args=small.input_infos(batch=1), device="cpu")
    before = start_measuring()
    model = tp.from_onnx(path)
    fast = tp.compile(
        model, args=model.input_infos(**dict.fromkeys(axes, (1, 2, 128))), device="cpu"
    )
    peak = resident("VmHWM") - before
    results = fast(**feeds)
    return peak, (results[0] if isinstance(results, tuple) else results).numpy()


def measure_onnx_runtime(path, axes, feeds):
    before = start_measuring()
    session = onnxruntime.InferenceSession(path)
    return resident("VmHWM") - before, session.run(None, feeds)[0]


def describe(path):
    """The bytes of its weights, its named axes, and inputs of ones."""
    graph = onnx.load(path, load_external_data=False).graph
    dtype = onnx.helper.tensor_dtype_to_np_dtype
    weights = sum(math.prod(x.dims) * dtype(x.data_type).itemsize for x in graph.initializer)
    axes, feeds = set(), {}
    for each in graph.input:
        of = each.type.tensor_type
        axes.update(dim.dim_param for dim in of.shape.dim if dim.dim_param)
        feeds[each.name] = np.ones(
            [dim.dim_value or 2 for dim in of.shape.dim], dtype(of.elem_type)
        )
    return weights, axes, feeds


def in_a_fresh_process(function, *args):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TINYTRT_CACHE_DIR"] = cache
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(function, args)


def main(paths):
    print("| Model | Weights | tinytrt | Warm | ONNX Runtime | Ratio |\n|---|---|---|---|---|---|")
    for path in paths or [download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")]:
        weights, axes, feeds = describe(path)
        ours, result = in_a_fresh_process(measure_tinytrt, path, axes, feeds, False)
        warm, _ = in_a_fresh_process(measure_tinytrt, path, axes, feeds, True)
        theirs, reference = in_a_fresh_process(measure_onnx_runtime, path, axes, feeds)
        np.testing.assert_allclose(result, reference, 0, 1e-4 * np.abs(reference).max())
        times = " | ".join(f"{peak / weights:.2f}×" for peak in (ours, warm, theirs))
        print(f"| {Path(path).stem} | {weights / 1e6:.0f} MB | {times} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
