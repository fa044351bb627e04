"""Compiled loops: a scalar step beside XLA's, an LSTM beside the libraries' own, and memory."""

import contextlib
import io
from functools import partial

import numpy as np

from benchmarks import timing
from benchmarks.cpu import contest, report
from benchmarks.cpu.libraries import LIBRARIES, builder

SCALAR_STEPS = 100_000
WIDTH, LENGTH, LAYERS = 256, 200, 2


def _counted(lib, x):
    return lib.fori_loop(0, SCALAR_STEPS, lambda i, x: x * 0.999 + 0.5, x)


def _conditional(lib, x):
    def step(state):
        return state[0] + 1, state[1] * 0.999 + 0.5

    return lib.while_loop(lambda s: (s[0] < SCALAR_STEPS) & (s[1] < 1e9), step, (0, x))[1]


def _scalar_tinytrt(loop):
    import tinytrt as tp

    return builder(partial(loop, tp), [np.ones((), np.float32)])


def _scalar_xla(loop):
    import jax

    function, x = jax.jit(partial(loop, jax.lax)), jax.numpy.ones(())
    return lambda: lambda: function(x).block_until_ready()


def _lstm(batch):
    """PyTorch's module with seeded weights, and its input."""
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    return torch.nn.LSTM(WIDTH, WIDTH, LAYERS, bidirectional=True), torch.randn(
        LENGTH, batch, WIDTH
    )


def _lstm_tinytrt(batch):
    import tinytrt as tp

    model, x = _lstm(batch)
    weights = {name: tp.Tensor(each.numpy()) for name, each in model.state_dict().items()}

    def direction(xs, suffix):
        w, u = (weights[f"weight_{kind}_{suffix}"].transpose(0, 1) for kind in ("ih", "hh"))
        bias = weights[f"bias_ih_{suffix}"] + weights[f"bias_hh_{suffix}"]

        def cell(state, x):
            h, c = state
            i, f, g, o = tp.split(x @ w + h @ u + bias, 4, 1)
            c = tp.sigmoid(f) * c + tp.sigmoid(i) * tp.tanh(g)
            h = tp.sigmoid(o) * tp.tanh(c)
            return (h, c), h

        zeros = tp.zeros((batch, WIDTH))
        return tp.scan(cell, (zeros, zeros), xs, reverse=suffix.endswith("reverse"))[1]

    def function(xs):
        for n in range(LAYERS):
            xs = tp.concatenate([direction(xs, f"l{n}"), direction(xs, f"l{n}_reverse")], 2)
        return xs

    return builder(function, [x.numpy()])


def _lstm_pytorch(batch):
    model, x = _lstm(batch)
    return lambda: lambda: model(x)[0]


def _exported(batch):
    import torch

    model, x = _lstm(batch)
    torch.onnx.export(model, (x,), file := io.BytesIO(), input_names=["x"], dynamo=False)
    return file.getvalue(), x.numpy()


def _lstm_onnx_runtime(batch):
    import onnxruntime

    (source, x), options = _exported(batch), onnxruntime.SessionOptions()
    options.intra_op_num_threads = timing.THREADS
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda: lambda: session.run([session.get_outputs()[0].name], {"x": x})[0]


def _lstm_openvino(batch):
    import openvino

    (source, x), core = _exported(batch), openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": timing.THREADS}
    request = core.compile_model(core.read_model(source), "CPU", settings).create_infer_request()
    request.get_input_tensor(0).data[...] = x
    return lambda: lambda: request.infer(share_outputs=True)[0]


def _peak_of_loop(steps):
    """The growth of the resident size in a call, whose state is 4 MB and reverses itself."""
    import tinytrt as tp

    def function(x, n):
        return tp.fori_loop(0, n, lambda _, x: x[::-1] + 1, x)

    x = np.zeros(1 << 20, np.float32)
    call = builder(function, [x, np.array(steps, np.int32)])()
    before = timing.reset_peak()
    contest.check("A loop", call().numpy(), x + steps)
    return timing.resident("VmHWM") - before


_LSTMS = {
    "tinytrt": _lstm_tinytrt,
    "pytorch": _lstm_pytorch,
    "onnxruntime": _lstm_onnx_runtime,
    "openvino": _lstm_openvino,
}
_SCALARS = {"tinytrt": _scalar_tinytrt, "xla": _scalar_xla}
ROWS = {
    f"fori_loop, {SCALAR_STEPS:,} scalar steps": (_SCALARS, _counted),
    f"while_loop, {SCALAR_STEPS:,} scalar steps": (_SCALARS, _conditional),
    "LSTM, batch 1": (_LSTMS, 1),
    "LSTM, batch 16": (_LSTMS, 16),
}


def run(options):
    found, lines = {}, []
    names = [name for name in _LSTMS | _SCALARS if name in options.libraries]
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(contest.Process()) for name in names}
        for title, (loads, argument) in ROWS.items():
            report.progress(title)
            entries = {
                name: contest.enter(processes[name], partial(loads[name], argument))
                for name in names
                if name in loads
            }
            for name, entry in entries.items():
                contest.check(LIBRARIES[name].title, entry.result, entries["tinytrt"].result)
            contest.race(entries.values(), options.rounds)
            found[title] = figures = {name: each.figures() for name, each in entries.items()}
            peers = [each.median for name, each in entries.items() if name != "tinytrt"]
            speed = f"{min(peers) / entries['tinytrt'].median:.2f}" if peers else ""
            times = [report.milliseconds(figures[n]) if n in figures else "" for n in names]
            lines.append([title, *times, speed])
    report.table("Loops, in ms", ["Work", *(LIBRARIES[n].title for n in names), "Speed"], lines)

    found["memory"] = {}
    for steps in (10, 1000):
        with timing.fresh_process() as process:
            found["memory"][steps] = process(_peak_of_loop, steps)
    lines = [[f"{steps:,}", f"{peak / 1e6:.1f}"] for steps, peak in found["memory"].items()]
    report.table("Memory of a loop with a state of 4 MB", ["Steps", "MB"], lines)
    return found
