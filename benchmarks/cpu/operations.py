"""Times each of `operation_cases` beside the best of PyTorch, ONNX Runtime and OpenVINO.

The exports and tinytrt's kernels are kept on disk, so a second run takes half as long.
"""

import contextlib
import hashlib
import re
import statistics
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.cpu import contest, exports, libraries, report
from benchmarks.cpu.libraries import LIBRARIES

MOST_BEHIND = 1.5
FOLDER = exports.FOLDER / "operations"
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


def _export(title):
    import torch

    module, tensors = _module(title)
    path = FOLDER / f"{hashlib.sha256(title.encode()).hexdigest()[:16]}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, tensors, str(draft), dynamo=False, opset_version=20)
        draft.rename(path)
    return Inputs([tuple(x.shape) for x in tensors]), str(path)


def _pytorch(title):
    module, tensors = _module(title)
    return lambda: partial(module, *tensors)


def _time(title, processes):
    row, path = processes["pytorch"](_export, title)
    loads = {
        "pytorch": partial(_pytorch, title),
        "tinytrt": partial(libraries.imported, row, path),
        "onnxruntime": partial(libraries.onnx_runtime, row, path),
        "openvino": partial(libraries.openvino, row, path),
    }
    entries = {name: contest.enter(process, loads[name]) for name, process in processes.items()}
    for name, entry in entries.items():
        # OpenVINO rounds ties another way, which puts a few quantized results one step off.
        loose = {"tolerance": 0.04} if name == "openvino" and "quantized" in title else {}
        subject = f"{LIBRARIES[name].title} on {title}"
        contest.check(subject, entry.result, entries["pytorch"].result, **loose)
    contest.race(entries.values(), ROUNDS, TURN)
    return {name: entry.median for name, entry in entries.items()}


def run(options):
    names = ["pytorch", "tinytrt", *sorted({"onnxruntime", "openvino"} & {*options.libraries})]
    found, lines = {}, []
    with contextlib.ExitStack() as stack:
        start = partial(contest.Process, TINYTRT_CACHE_DIR=str(FOLDER / "kernels"))
        processes = {name: stack.enter_context(start()) for name in names}
        for title in filter(re.compile(options.operations).search, processes["pytorch"](_titles)):
            report.progress(title)
            found[title] = times = _time(title, processes)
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
