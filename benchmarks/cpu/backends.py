"""Models through `torch.compile`, with each back end, and their ONNX twins through tinytrt."""

import contextlib
import importlib
import logging
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import timing
from benchmarks.cpu import contest, exports, libraries, report, torch_models
from benchmarks.cpu.contest import Process
from benchmarks.cpu.torch_models import MODELS

_TORCH = ("torch._dynamo", "transformers.modeling_utils")
_OPENVINO = "openvino.frontend.pytorch.torchdynamo.backend"
# For each of `--libraries`: its column, and what is imported before time counts.
WAYS = {
    "tinytrt": ("tinytrt", (*_TORCH, "tinytrt.formats.torch.dynamo.backend")),
    "dynamo": ("Dynamo alone", _TORCH),
    "imported": ("ONNX twin", ("tinytrt", "onnx")),
    "pytorch": ("Eager", _TORCH),
    "inductor": ("Inductor", (*_TORCH, "torch._inductor.compile_fx")),
    "openvino": ("OpenVINO", (*_TORCH, _OPENVINO)),
}


def run(options):
    # Every result is checked against eager PyTorch's, and no first call can beat Dynamo's own.
    ways = [way for way in WAYS if way in (*options.libraries, "pytorch", "dynamo")]
    with Process(_TORCH) as eager:
        found = {name: _measure(name, ways, options, eager) for name in options.torch_models}
    return {"rows": found, "geometric means": _show(found, ways)}


def _measure(name, ways, options, eager):
    model = MODELS[name]
    report.progress(model.title)
    with contextlib.ExitStack() as stack:
        # A new process for each first call, so that nothing is warm. They start side by side.
        fresh = [way for way in ways if way != "pytorch"]
        with ThreadPoolExecutor() as pool:
            started = pool.map(lambda way: stack.enter_context(Process(WAYS[way][1])), fresh)
            processes = dict(zip(fresh, started, strict=True))
        entries = {"pytorch": contest.enter(eager, partial(_load, model, "pytorch"))}
        for way, process in processes.items():
            load = partial(_load, model, way, options.autotune)
            if way == "imported":
                path = exports.kept(f"{name}-twin", "model.onnx", torch_models.export, model)
                load = partial(_twin, model, path)
            try:
                entry = contest.enter(process, load)
                contest.check(f"{model.title} in {way}", entry.result, entries["pytorch"].result)
                entries[way] = entry
            except (Exception, SystemExit) as error:
                if way != "openvino":
                    raise
                report.progress(f"OpenVINO's back end is left out of this row: {error}")
        traced = entries.pop("dynamo")
        contest.race(entries.values(), options.rounds)
    figures = {way: entry.figures() for way, entry in entries.items()}
    return figures | {"dynamo": {"compile": traced.compile}}


def _twin(model, path):
    import tinytrt as tp

    return libraries.builder(tp.from_onnx(path), model.arrays())


def _load(model, way, autotune=False):
    import torch

    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    module, tensors = model.module(), list(map(torch.tensor, model.arrays()))
    if model.convolutional:
        module = module.to(memory_format=torch.channels_last)
        tensors = [x.to(memory_format=torch.channels_last) for x in tensors]
    if way == "pytorch":
        return lambda: partial(module, *tensors)
    if way == "openvino":
        _forbid_openvinos_fallbacks()
    options = {
        "tinytrt": {"fallback": False},
        "dynamo": None,
        "inductor": {"freezing": True, "max_autotune": autotune},
        "openvino": {"config": libraries.OPENVINO_SETTINGS},
    }[way]
    backend = "eager" if way == "dynamo" else way

    def build():
        compiled = torch.compile(module, backend=backend, dynamic=False, options=options)
        call = partial(compiled, *tensors)
        call()  # It compiles on the first call.
        return call

    return build


def _forbid_openvinos_fallbacks():
    """After a failure it only logs, and then runs Inductor or eager PyTorch under its own name."""

    class Raising(logging.Handler):
        def emit(self, record):
            if "fail" in record.getMessage().lower():
                raise RuntimeError(record.getMessage()[:300])

    for name in (_OPENVINO, _OPENVINO.replace("backend", "execute")):
        logger = importlib.import_module(name).logger
        logger.setLevel(logging.DEBUG)
        logger.addHandler(Raising())


def _show(found, ways):
    peers = [way for way in ways if way not in ("tinytrt", "dynamo") and "tinytrt" in ways]
    means = {}
    for title, key, show in (
        ("Through torch.compile: a call, in ms", "median", report.milliseconds),
        ("Through torch.compile: the first call, in s", "compile", lambda x: f"{x['compile']:.1f}"),
    ):
        # Eager PyTorch compiles nothing, and the twin's time has no tracing in it.
        shown = [way for way in ways if way != ("dynamo" if key == "median" else "pytorch")]
        compared = [way for way in peers if key == "median" or way not in ("pytorch", "imported")]
        ratios, lines = {way: [] for way in compared}, []
        for name, by in found.items():
            line = [MODELS[name].title, *(show(by[way]) if way in by else "" for way in shown)]
            for way in compared:
                ratios[way] += [by[way][key] / by["tinytrt"][key]] if way in by else []
                line.append(f"{ratios[way][-1]:.2f}" if way in by else "")
            lines.append(line)
        means[key] = {way: statistics.geometric_mean(x) for way, x in ratios.items() if x}
        last = [f"{means[key][way]:.2f}" if way in means[key] else "" for way in compared]
        header = [*(WAYS[way][0] for way in shown), *(f"Over {WAYS[way][0]}" for way in compared)]
        report.table(
            title, ["Model", *header], [*lines, ["Geometric mean", *[""] * len(shown), *last]]
        )
    return means
