"""Architectures that we did not choose, each beside the best of four peers."""

import contextlib
import math
import statistics
from functools import partial
from pathlib import Path

from benchmarks import timing
from benchmarks.cpu import contest, drawn_models, exports, libraries, report
from benchmarks.cpu.contest import Process
from benchmarks.cpu.drawn_models import Model
from benchmarks.cpu.libraries import LIBRARIES

# For each library, the forms of the model that it gets. Its quickest counts.
WAYS = {
    "pytorch": ["module"],
    "tinytrt": ["module"],
    "inductor": ["module"],
    "onnxruntime": ["default.onnx", "classic.onnx"],
    "openvino": ["converted.xml", "classic.onnx"],
}
PEERS = [name for name in WAYS if name != "tinytrt"]


def run(options):
    with contextlib.ExitStack() as stack:
        # Importing the three libraries takes seconds, so these processes serve every model.
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(exports.FOLDER / "inductor")}
        lasting = {
            name: stack.enter_context(Process(**cache))
            for name in ("pytorch", "tinytrt", "inductor")
        }
        drawn = list(
            drawn_models.draw(lasting["pytorch"], math.ceil(options.drawn.stop / 10), options.seed)
        )
        models = [each for each in drawn if isinstance(each, Model)]
        found = {model.title: _measure(model, options, lasting) for model in models[options.drawn]}
    passed_over = [each for each in drawn if isinstance(each, str)]
    return {"rows": found, "passed over": passed_over, "geometric mean": _show(found)}


def _measure(model, options, lasting):
    report.progress(model.title)
    entries = {}
    with contextlib.ExitStack() as stack:
        # Eager PyTorch always runs: every result is checked against it.
        for name in (name for name in WAYS if name in options.libraries or name == "pytorch"):
            for form in WAYS[name]:
                if name in lasting:
                    process, load = lasting[name], partial(_from_module, model, name)
                else:
                    process = stack.enter_context(Process())
                    load = partial(_FROM_FILE[name], model, _file(model, form))
                try:
                    entry = contest.enter(process, load)
                    wanted = entries.get(("pytorch", "module"), entry).result
                    contest.check("It", entry.result, wanted)
                    entries[name, form] = entry
                except (Exception, SystemExit) as error:
                    report.progress(f"  {name} ({form}) is left out: {str(error)[:200]}")
        contest.race(entries.values(), options.rounds)
    found = {}
    for (name, _), entry in sorted(entries.items(), key=lambda item: item[1].median):
        found.setdefault(name, entry.figures())
    return {"weights": model.weights, "flops": model.flops, "libraries": found}


def _file(model, form):
    name = f"drawn/{model.stratum}-{model.name}"
    return str(Path(exports.kept(name, "files", drawn_models.export, model), form))


def _from_module(model, library):
    import torch

    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    module = model.module()
    if library == "tinytrt":
        return libraries.builder(module, model.arrays())

    def channels_last(x):
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    tensors = list(map(torch.tensor, model.arrays()))
    if model.stratum == "timm":  # The others' code may take views that this layout forbids.
        module, tensors = module._apply(channels_last), list(map(channels_last, tensors))
    if library == "inductor":
        torch.compiler.reset()
        module = torch.compile(module, dynamic=False, options={"freezing": True})
    return lambda: partial(module, *tensors)


def _onnx_runtime(model, path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = timing.THREADS, 3

    def build():
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        feed = dict(zip(names, model.arrays(), strict=True))
        return lambda: session.run(None, feed)[0]

    return build


def _openvino(model, path):
    return libraries.openvino_builder(path, lambda count: model.arrays())


_FROM_FILE = {"onnxruntime": _onnx_runtime, "openvino": _openvino}


def _show(found):
    lines, speeds = [], []
    for title, row in found.items():
        by = row["libraries"]
        times = [report.milliseconds(by[x]) if x in by else "" for x in ("tinytrt", *PEERS)]
        best = min(by[name]["median"] for name in PEERS if name in by)
        speeds += [best / by["tinytrt"]["median"]] if "tinytrt" in by else []
        speed = f"{speeds[-1]:.2f}" if "tinytrt" in by else "failed"
        lines.append([title, f"{row['weights'] / 1e6:.0f}", *times, speed])
    titles = [LIBRARIES[name].title for name in ("tinytrt", *PEERS)]
    report.table("Drawn architectures, in ms", ["Model", "M weights", *titles, "Speed"], lines)
    mean = statistics.geometric_mean(speeds) if speeds else None
    if mean:
        print(f"\nSpeed over the best peer: geometric mean {mean:.2f}, least {min(speeds):.2f}.")
    return mean
