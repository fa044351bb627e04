"""The peak memory of importing and compiling ONNX models, beside that of ONNX Runtime's session.

Run it as `python -m benchmarks.import_memory [model.onnx ...]`; the default is MiniLM. Each peak is
a fresh process's greatest resident size, less its size once the packages are imported. Loading
LLVM comes after that, so it counts. In brackets is the memory at the end that no file backs.
"""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tinytrt as tp
from benchmarks import timing
from examples.hub import download


def growth(before):
    return timing.resident("VmHWM") - before[0], timing.anonymous() - before[1]


def measure_tinytrt(path, axes, feeds):
    before = timing.reset_peak(), timing.anonymous()
    model = tp.from_onnx(path)
    fast = tp.compile(
        model, args=model.input_infos(**dict.fromkeys(axes, (1, 2, 128))), device="cpu"
    )
    memory = growth(before)
    results = fast(**feeds)
    return memory, (results[0] if isinstance(results, tuple) else results).numpy()


def measure_onnx_runtime(path, axes, feeds):
    before = timing.reset_peak(), timing.anonymous()
    session = onnxruntime.InferenceSession(path)
    return growth(before), session.run(None, feeds)[0]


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
    with timing.fresh_process() as run:
        return run(function, *args)


def main(paths):
    print("| Model | Weights | tinytrt | ONNX Runtime | Ratio |\n|---|---|---|---|---|")
    for path in paths or [download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")]:
        weights, axes, feeds = describe(path)
        ours, result = in_a_fresh_process(measure_tinytrt, path, axes, feeds)
        theirs, reference = in_a_fresh_process(measure_onnx_runtime, path, axes, feeds)
        np.testing.assert_allclose(result, reference, 0, 1e-4 * np.abs(reference).max())
        times = " | ".join(f"{a / weights:.2f}× ({b / weights:.2f}×)" for a, b in (ours, theirs))
        name = Path(*Path(path).parts[-2:])
        print(f"| {name} | {weights / 1e6:.0f} MB | {times} | {ours[0] / theirs[0]:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
