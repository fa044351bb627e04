"""Published ONNX files against ONNX Runtime. Each is compiled with no bounds given."""

import statistics
from functools import partial

import tinytrt as tp
from benchmarks.cpu import contest, report
from benchmarks.published import judge
from benchmarks.published.catalog import MODELS


def _tinytrt(path, feeds):
    def build():
        fast, arrays = tp.compile(tp.from_onnx(path), device="cpu"), list(feeds.values())
        return lambda: judge.arrays(fast(*arrays))[0]

    return build


def _onnx_runtime(path, feeds):
    def build():
        session = judge.session(path)
        return lambda: session.run(None, feeds)[0]

    return build


def _measure(model, processes, rounds):
    path = model.source.path()
    reference = judge.Judge(path)
    feeds = reference.feeds(model.inputs(*model.sizes[0]))
    ours, peer = (
        contest.enter(process, partial(load, path, feeds))
        for process, load in zip(processes, (_tinytrt, _onnx_runtime), strict=True)
    )
    wanted = reference.results(feeds)
    error = judge.error([ours.result], wanted[:1])
    if not error <= reference.limit(model.tolerance, error, [(feeds, wanted)]):
        raise SystemExit(f"{model.title} is wrong: its relative error is {error:.1e}.")
    del reference  # Its threads would compete.
    contest.race([ours, peer], rounds)
    return ours, peer


def run(options):
    found, lines, speeds = {}, [], []
    with contest.Process() as first, contest.Process() as second:
        for name in options.models:
            report.progress(title := MODELS[name].title)
            ours, peer = _measure(MODELS[name], (first, second), max(options.rounds // 3, 1))
            found[name] = {"tinytrt": ours.figures(), "onnxruntime": peer.figures()}
            speeds.append(peer.median / ours.median)
            times = map(report.milliseconds, found[name].values())
            lines.append([title, *times, f"{speeds[-1]:.2f}", f"{ours.compile:.1f}"])
    header = ["Model", "tinytrt", "ONNX Runtime", "Speed", "Compiling, in s"]
    report.table("Published ONNX files, in ms", header, lines)
    print(
        f"\nSpeed: geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}."
    )
    return found
