"""How each library runs a row, with its best settings.

Each function loads the weights and gives `build`, which compiles and gives the call to time. The
inputs are already in the library's own form.
"""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import timing
from benchmarks.cpu import exports
from benchmarks.cpu.work import REPOSITORIES

ONNX_KERNELS = {
    "gelu": "s = Add(a, b) y = Gelu(s)",
    "softmax": "y = Softmax(a)",
    "norm": "s = Add(a, b) y = LayerNormalization(s, c, d)",
    "matmul": "y = MatMul(a, b)",
    "attention": "y = Attention(a, b, c)",
    "call": "y = Add(a, b)",
}
FUSED_KERNELS = {
    "gelu": "y = com.microsoft.BiasGelu(a, b)",
    "norm": "y = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(a, b, c, d)",
}
OPENVINO_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_NUM_THREADS": timing.THREADS,
}


def example(kind):
    """A model of `examples/`, and a function of the row's inputs that runs it."""
    import tinytrt as tp
    from examples import gpt2, minilm, resnet, vit
    from examples.checkpoint import Checkpoint

    if kind == "minilm":
        model = minilm.load_encoder()
        return model, model
    model_class = {"gpt2": gpt2.GPT2, "resnet": resnet.ResNet, "vit": vit.ViT}[kind]
    model = model_class(Checkpoint(REPOSITORIES[kind]))

    def headless(ids):
        length = ids.shape[1]
        x = model.words.dense()[ids[0]] + model.positions[:length]
        for block in model.blocks:
            x, _ = block(x, 0, [tp.zeros((model.cache_heads, length, model.head_size))] * 2)
        return model.norm(x)[None]

    return model, headless if kind == "gpt2" else model


def builder(function, arrays, leading=()):
    """`leading` replaces the first dimensions of each input, to make them dynamic."""
    import tinytrt as tp

    tensors = [tp.copy(x, "cpu") for x in arrays]
    infos = [tp.InputInfo([*leading, *x.shape[len(leading) :]], x.dtype) for x in tensors]
    return lambda: partial(tp.compile(function, args=infos, device="cpu"), *tensors)


def tinytrt(row):
    import tinytrt as tp

    def norm(a, b, weight, bias):
        layer = tp.LayerNorm(weight.shape[0])
        layer.weight, layer.bias = weight, bias
        return layer(a + b)

    kernels = {
        "gelu": lambda a, b: tp.gelu(a + b),
        "softmax": lambda a: tp.softmax(a, -1),
        "norm": norm,
        "matmul": tp.matmul,
        "attention": tp.scaled_dot_product_attention,
        "call": lambda a, b: a + b,
    }
    return builder(kernels.get(row.kind) or example(row.kind)[1], row.inputs())


def imported(row, path):
    import tinytrt as tp

    return builder(tp.from_onnx(path), row.inputs())


def pytorch(row, compiled=False, autotune=False):
    import torch
    from torch.nn import functional

    torch.set_num_threads(timing.THREADS)
    torch.set_grad_enabled(False)
    kernels = {
        "gelu": lambda a, b: functional.gelu(a + b),
        "softmax": lambda a: a.softmax(-1),
        "norm": lambda a, b, c, d: functional.layer_norm(a + b, c.shape, c, d),
        "matmul": lambda a, b: a @ b,
        "attention": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        "call": lambda a, b: a + b,
    }
    function = kernels.get(row.kind) or exports.torch_model(row.kind)
    tensors = [torch.tensor(x) for x in row.inputs()]
    if row.kind == "resnet":
        function = function.to(memory_format=torch.channels_last)
        tensors = [x.to(memory_format=torch.channels_last) for x in tensors]

    def build():
        options = {"freezing": True, "max_autotune": autotune}
        call = partial(torch.compile(function, dynamic=False, options=options), *tensors)
        call()  # It compiles on the first call.
        return call

    return build if compiled else lambda: partial(function, *tensors)


def _onnx_kernel(row, bodies):
    import onnx.parser

    given = ", ".join(f"float{list(s)} {name}" for s, name in zip(row.shapes, "abcd", strict=False))
    head = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    graph = f"g ({given}) => (float{list(row.shapes[0])} y) {{ {bodies[row.kind]} }}"
    return onnx.parser.parse_model(f"{head} {graph}").SerializeToString()


def onnx_runtime(row, path=None, bodies=ONNX_KERNELS):
    import onnxruntime

    source, options = path or _onnx_kernel(row, bodies), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = timing.THREADS, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    for names in (("batch", "length"), ("batch_size", "sequence_length")):
        for name, size in zip(names, row.shapes[0], strict=False):
            options.add_free_dimension_override_by_name(name, size)

    def build():
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        feed = dict(zip(names, row.padded(len(names)), strict=True))
        wanted = [session.get_outputs()[0].name]
        return lambda: session.run(wanted, feed)[0]

    return build


def openvino(row, path=None):
    return openvino_builder(path or _onnx_kernel(row, ONNX_KERNELS), row.padded)


def openvino_builder(source, inputs):
    """`inputs(count)` gives the arrays for a model with so many inputs."""
    import openvino

    core = openvino.Core()

    def build():
        model = core.read_model(source)
        arrays = inputs(len(model.inputs))
        model.reshape({number: list(x.shape) for number, x in enumerate(arrays)})
        request = core.compile_model(model, "CPU", OPENVINO_SETTINGS).create_infer_request()
        for number, x in enumerate(arrays):
            request.get_input_tensor(number).data[...] = x
        return lambda: request.infer(share_outputs=True)[0]

    return build


def xla(row):
    import jax

    kernels = {
        "gelu": lambda a, b: jax.nn.gelu(a + b, approximate=False),
        "softmax": jax.nn.softmax,
        "norm": lambda a, b, weight, bias: jax.nn.standardize(a + b) * weight + bias,
        "matmul": lambda a, b: a @ b,
        "attention": lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) @ v,
        "call": lambda a, b: a + b,
    }
    function = jax.jit(kernels[row.kind])
    arrays = jax.device_put(row.inputs(), jax.devices("cpu")[0])

    def build():
        function(*arrays).block_until_ready()  # It compiles on the first call.
        return lambda: function(*arrays).block_until_ready()

    return build


class Library(NamedTuple):
    title: str
    modules: tuple[str, ...]  # imported before time and memory count
    load: Callable
    forms: tuple[str, ...] = ()  # of a model's file. It gets them all, and its quickest counts.

    @property
    def installed(self):
        return all(importlib.util.find_spec(name.partition(".")[0]) for name in self.modules)


_EXAMPLES = tuple(f"examples.{name}" for name in REPOSITORIES)
_TORCH = ("torch", "transformers.modeling_utils")
LIBRARIES = {
    "tinytrt": Library("tinytrt", _EXAMPLES, tinytrt),
    "imported": Library("tinytrt, from ONNX", ("tinytrt", "onnx"), imported, ("default",)),
    "pytorch": Library("PyTorch", _TORCH, pytorch),
    "inductor": Library(
        "torch.compile", (*_TORCH, "torch._inductor.compile_fx"), partial(pytorch, compiled=True)
    ),
    "onnxruntime": Library(
        "ONNX Runtime", ("onnxruntime", "onnx"), onnx_runtime, ("default", "classic", "fused")
    ),
    "openvino": Library("OpenVINO", ("openvino", "onnx"), openvino, ("classic", "converted")),
    "xla": Library("XLA", ("jax",), xla),
}
OURS = ("tinytrt", "imported")


def ways(name, row, autotune=False):
    """Each way in which a library can run a row, by name."""
    load, forms = partial(LIBRARIES[name].load, row), LIBRARIES[name].forms
    if name == ("xla" if row.is_model else "imported"):
        return {}
    if row.is_model and forms:
        usable = (form for form in forms if (row.kind, form) != ("resnet", "fused"))
        return {form: partial(load, exports.model_file(row, form)) for form in usable}
    if name == "onnxruntime" and row.kind in FUSED_KERNELS:
        return {"default": load, "fused": partial(load, bodies=FUSED_KERNELS)}
    return {"default": partial(load, autotune=True) if autotune and name == "inductor" else load}
