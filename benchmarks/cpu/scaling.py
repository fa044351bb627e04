"""How tinytrt's costs change with dynamic sizes, threads, depth, batch and length."""

import contextlib
from functools import partial

import numpy as np

import tinytrt as tp
from benchmarks import timing
from benchmarks.cpu import contest, libraries, report
from benchmarks.cpu.work import REPOSITORIES, ROWS
from examples import minilm
from examples.checkpoint import Checkpoint, frozen

LENGTHS = (1024, 4096, 16384)


def _dynamic(row):
    batch = 1 if row.kind == "gpt2" else tp.NamedDimension("batch", 1, 1, 64)  # It has no batch.
    length = [tp.NamedDimension("length", 1, row.shapes[0][1], 512)] * (len(row.shapes[0]) == 2)
    return libraries.builder(libraries.example(row.kind)[1], row.inputs(), [batch, *length])


def _deep(row, factor):
    """MiniLM with its layers repeated, each with weights of its own."""
    model, config = minilm.load_encoder(), Checkpoint(REPOSITORIES["minilm"]).config
    for layer in model.layers * (factor - 1):
        model.layers.append(twin := minilm.Layer(config))
        twin.load_state_dict({k: frozen(x.numpy().copy()) for k, x in layer.state_dict().items()})
    return libraries.builder(model, row.inputs())


def _repeated(row, factor):
    arrays = [np.repeat(x, factor, axis=0) for x in row.inputs()]
    return libraries.builder(libraries.example(row.kind)[1], arrays)


def _race(options, loads, single=None, same=True):
    """`single` is the position of a call that gets one thread."""
    with contextlib.ExitStack() as stack:
        entries = []
        for position, load in enumerate(loads):
            threads = {"TINYTRT_NUM_THREADS": "1"} if position == single else {}
            entries.append(contest.enter(stack.enter_context(contest.Process(**threads)), load))
        for entry in entries if same else ():
            wanted = np.broadcast_to(entries[0].result, entry.result.shape)
            contest.check("A variant of a model", entry.result, wanted)
        contest.race(entries, options.rounds)
    return [entry.figures() for entry in entries]


def _attention_memory(length):
    """The peak of one call, beyond its inputs. Every 64th row is checked against NumPy."""
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, length, 64), np.float32)
    call = libraries.builder(tp.scaled_dot_product_attention, [q, k, v])()
    before = timing.reset_peak()
    result = call().numpy()
    peak = timing.resident("VmHWM") - before
    weights = np.exp(q[0, 0, ::64] @ k[0, 0].T / 8)
    contest.check("Attention", result[0, 0, ::64], weights @ v[0, 0] / weights.sum(1)[:, None])
    return peak


def run(options):
    found, lines = {}, []
    for name in (name for name in options.rows if ROWS[name].is_model):
        row = ROWS[name]
        report.progress(f"{row.title} with dynamic sizes, and on one thread")
        plain = partial(libraries.tinytrt, row)
        static, dynamic, single = _race(options, [plain, partial(_dynamic, row), plain], single=2)
        found[name] = {"static": static, "dynamic": dynamic, "one thread": single}
        ratios = (f"{each['median'] / static['median']:.2f}" for each in (dynamic, single))
        lines.append([row.title, report.milliseconds(static), *ratios])
    header = ["Model", "Static, in ms", "Dynamic over static", "One thread over all"]
    report.table("Dynamic sizes and threads", header, lines)

    report.progress("Ten times the work")
    row, lines = ROWS["minilm128"], []
    for name, load in (("layers", _deep), ("batch", _repeated)):
        loads = [partial(load, row, factor) for factor in (1, 10)]
        one, ten = found[name] = _race(options, loads, same=name == "batch")
        lines.append([name, *(f"{ten[key] / one[key]:.1f}" for key in ("compile", "median"))])
    header = ["Ten times the", "Times the cold compile", "Times the run"]
    report.table(f"Growth of {row.title}", header, lines)

    found["attention"] = {}
    for length in LENGTHS:
        with timing.fresh_process() as process:
            found["attention"][length] = process(_attention_memory, length)
    lines = [[f"{length:,}", f"{peak / 1e6:.1f}"] for length, peak in found["attention"].items()]
    report.table("Memory of attention with one head of 64", ["Length", "MB"], lines)
    return found
