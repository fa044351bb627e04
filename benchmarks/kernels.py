"""Single kernels in float32 on the CPU, beside every peer that is installed.

Each library has a process of its own and all the cores, and they take turns.
"""

import contextlib
import importlib.util
import statistics
import time

import numpy as np

from benchmarks import timing

ROUNDS = 3
SHAPES = {
    "bias + GELU, 2048×1024": [(2048, 1024), (1024,)],
    "softmax, 2048×1024": [(2048, 1024)],
    "add + layer norm, 2048×768": [(2048, 768), (2048, 768), (768,), (768,)],
    "matmul, 1024³": [(1024, 1024)] * 2,
    "attention, 1×12×512×64": [(1, 12, 512, 64)] * 3,
    "add, 8 elements": [(8,)] * 2,
}
ONNX_BODIES = [
    "s = Add(a, b) y = Gelu(s)",
    "y = Softmax(a)",
    "s = Add(a, b) y = LayerNormalization(s, c, d)",
    "y = MatMul(a, b)",
    "y = Attention(a, b, c)",
    "y = Add(a, b)",
]


def inputs(row):
    rng = np.random.default_rng(row)
    return [rng.normal(size=shape).astype(np.float32) for shape in list(SHAPES.values())[row]]


# Each of these gives a call that runs one row on inputs that are already in the library's form.


def tinytrt(row):
    import tinytrt as tp

    def norm(a, b, weight, bias):
        layer = tp.LayerNorm(768)
        layer.weight, layer.bias = weight, bias
        return layer(a + b)

    attention = tp.scaled_dot_product_attention
    rows = [lambda a, b: tp.gelu(a + b), lambda a: tp.softmax(a, -1), norm, tp.matmul, attention]
    tensors = [tp.copy(x, "cpu") for x in inputs(row)]
    infos = [tp.InputInfo(x.shape, x.dtype) for x in tensors]
    fast = tp.compile([*rows, lambda a, b: a + b][row], args=infos, device="cpu")
    return lambda: fast(*tensors)


def pytorch(row, compiled=False):
    import torch
    from torch.nn import functional

    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    function = [
        lambda a, b: functional.gelu(a + b),
        lambda a: a.softmax(-1),
        lambda a, b, weight, bias: functional.layer_norm(a + b, (768,), weight, bias),
        lambda a, b: a @ b,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        lambda a, b: a + b,
    ][row]
    function = torch.compile(function, dynamic=False) if compiled else function
    tensors = [torch.tensor(x) for x in inputs(row)]
    return lambda: function(*tensors)


def torch_compile(row):
    return pytorch(row, compiled=True)


def onnx_model(row):
    import onnx.parser

    shapes = list(SHAPES.values())[row]
    given = ", ".join(f"float{list(s)} {name}" for s, name in zip(shapes, "abcd", strict=False))
    head = '<ir_version: 10, opset_import: ["": 23]>'
    graph = f"g ({given}) => (float{list(shapes[0])} y) {{ {ONNX_BODIES[row]} }}"
    return onnx.parser.parse_model(f"{head} {graph}").SerializeToString()


def onnx_runtime(row):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = timing.THREADS
    session = onnxruntime.InferenceSession(onnx_model(row), options, ["CPUExecutionProvider"])
    feed = dict(zip("abcd", inputs(row), strict=False))
    return lambda: session.run(None, feed)[0]


def openvino(row):
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": timing.THREADS}
    request = core.compile_model(
        core.read_model(onnx_model(row)), "CPU", settings
    ).create_infer_request()
    request.infer(inputs(row))
    return lambda: request.infer(share_outputs=True)[0]


def xla(row):
    import jax

    def attention(q, k, v):
        return jax.nn.softmax(q @ k.swapaxes(2, 3) / 8) @ v

    function = jax.jit(
        [
            lambda a, b: jax.nn.gelu(a + b, approximate=False),
            jax.nn.softmax,
            lambda a, b, weight, bias: jax.nn.standardize(a + b) * weight + bias,
            lambda a, b: a @ b,
            attention,
            lambda a, b: a + b,
        ][row]
    )
    arrays = jax.device_put(inputs(row), jax.devices("cpu")[0])
    return lambda: function(*arrays).block_until_ready()


# With the package that each needs.
PEERS = {
    pytorch: "torch",
    torch_compile: "torch",
    onnx_runtime: "onnxruntime",
    openvino: "openvino",
    xla: "jax",
}
_call = None  # in each process, the call to time


def prepare(library, row):
    global _call
    _call = library(row)
    result = np.array(_call())
    time.sleep(0.2)
    return result


def measure():
    times = timing.samples(_call, 0.2)
    time.sleep(0.1)  # until its threads stop spinning
    return times


def main():
    peers = [peer for peer, package in PEERS.items() if importlib.util.find_spec(package)]
    print(f"{timing.machine()}; median µs\n")
    print(
        "| Work |", *(f"{each.__name__} |" for each in (tinytrt, *peers)), "Speed over the best |"
    )
    print("|---" * (len(peers) + 3) + "|")
    with contextlib.ExitStack() as stack:
        processes = {
            each: stack.enter_context(timing.fresh_process()) for each in (tinytrt, *peers)
        }
        for row, name in enumerate(SHAPES):
            ours, *theirs = (run(prepare, library, row) for library, run in processes.items())
            for wanted in theirs:
                np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-3)
            rounds = [[run(measure) for run in processes.values()] for _ in range(ROUNDS)]
            medians = [statistics.median(sum(each, [])) for each in zip(*rounds, strict=True)]
            cells = (f"{1e6 * each:,.0f} |" for each in medians)
            print(f"| {name} |", *cells, f"{min(medians[1:]) / medians[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
