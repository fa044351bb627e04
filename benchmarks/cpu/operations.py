"""Times each of `operation_cases` beside the best of PyTorch, ONNX Runtime and OpenVINO."""

import contextlib
import re
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.cpu import contest, libraries, report
from benchmarks.cpu.libraries import LIBRARIES

MOST_BEHIND = 1.5
TURN, ROUNDS = 0.012, 3  # There are hundreds of rows, so each gets few turns, and short ones.


class Inputs(NamedTuple):
    """What `libraries` needs of a row."""

    shapes: list[tuple[int, ...]]

    def inputs(self):
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, np.float32) for shape in self.shapes]

    def padded(self, count):
        return self.inputs()


def _titles():
    from benchmarks.cpu.operation_cases import CASES

    return list(CASES)


def _module(title):
    import torch

    from benchmarks.cpu.operation_cases import CASES

    torch.manual_seed(0)
    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    module, shapes = CASES[title]()
    return module.eval(), tuple(map(torch.from_numpy, Inputs(shapes).inputs()))


def _export(title, path):
    import torch

    module, tensors = _module(title)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tensors, path, dynamo=False, opset_version=20)
    return Inputs([tuple(x.shape) for x in tensors])


def _pytorch(title):
    module, tensors = _module(title)
    return lambda: partial(module, *tensors)


def _time(title, processes, path):
    row = processes["pytorch"](_export, title, path)
    loads = {
        "pytorch": partial(_pytorch, title),
        "tinytrt": partial(libraries.imported, row, path),
        "onnxruntime": partial(libraries.onnx_runtime, row, path),
        "openvino": partial(libraries.openvino, row, path),
    }
    entries = {name: contest.enter(process, loads[name]) for name, process in processes.items()}
    for name, entry in entries.items():
        contest.check(
            f"{LIBRARIES[name].title} on {title}", entry.result, entries["pytorch"].result
        )
    contest.race(entries.values(), ROUNDS, TURN)
    return {name: entry.median for name, entry in entries.items()}


def run(options):
    names = ["pytorch", "tinytrt", *sorted({"onnxruntime", "openvino"} & {*options.libraries})]
    found, lines = {}, []
    with contextlib.ExitStack() as stack:
        path = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "case.onnx"))
        processes = {name: stack.enter_context(contest.Process()) for name in names}
        for title in filter(re.compile(options.operations).search, processes["pytorch"](_titles)):
            report.progress(title)
            found[title] = times = _time(title, processes, path)
            best = min((name for name in names if name != "tinytrt"), key=times.get)
            figures = (f"{1000 * times[name]:.3g}" for name in ("tinytrt", best))
            lines.append([title, *figures, LIBRARIES[best].title, times[best] / times["tinytrt"]])
    lines.sort(key=lambda line: line[-1])
    speeds = [line[-1] for line in lines]
    header = ["Operation", "tinytrt", "Best peer", "Which", "Speed"]
    report.table("Operations, in ms", header, [[*line[:-1], f"{line[-1]:.2f}"] for line in lines])
    behind = sum(speed * MOST_BEHIND < 1 for speed in speeds)
    print(f"\nThe geometric mean is {statistics.geometric_mean(speeds):.2f}.", end=" ")
    print(f"{behind} of {len(speeds)} rows are more than {MOST_BEHIND} times behind.")
    return found
