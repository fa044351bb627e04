"""Whole models, as PyTorch's exporters and Optimum write them."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import (
    assert_agrees,
    expected,
    normal,
    onnx,
    parse,
    relative_error,
    tokens,
)
from tests.models import FOLDER
from tests.support import assert_close

SHAPES = {"resnet": (3, 32, 32), "vit": (3, 32, 32), "whisper": (8, 40)}
ARCHITECTURES = ["bert", "gpt2", "llama", *SHAPES]


def feeds(name, batch, length):
    if name in SHAPES:
        return {"x": normal(batch, *SHAPES[name])}
    return dict(zip(["x", "mask"], tokens(batch, length, 48), strict=True))


def dynamic(model, name):
    return model.input_infos(batch=(1, 2, 8), **({} if name in SHAPES else {"length": (1, 8, 40)}))


@pytest.mark.parametrize("exporter", ["old", "new"])
@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.sweep(simulated=2)
def test_an_export_matches_onnx_runtime(name, exporter, device, request):
    if exporter == "old" and device != "cpu" and not request.config.getoption("all_ops"):
        pytest.skip("needs --all-ops")
    path = FOLDER / name / f"{exporter}.onnx"
    model = tp.from_onnx(path)
    fast = tp.compile(model, args=dynamic(model, name))
    for batch, length in [(3, 19), (1, 1)]:
        assert_agrees(fast, path, feeds(name, batch, length), 1e-4)


def test_an_imported_model_can_be_saved(tmp_path):
    path = FOLDER / "vit" / "new.onnx"
    model = tp.from_onnx(path)
    tp.compile(model, args=dynamic(model, "vit")).save(tmp_path / "vit.ttrt")
    assert_agrees(tp.Executable.load(tmp_path / "vit.ttrt"), path, feeds("vit", 2, 0), 1e-4)


@pytest.mark.parametrize("level", [None, 0])
def test_an_export_runs_eagerly_and_unoptimized(level):
    path = FOLDER / "gpt2" / "old.onnx"
    run = model = tp.from_onnx(path)
    if level is not None:
        run = tp.compile(model, level, args=dynamic(model, "gpt2"))
    assert_agrees(run, path, feeds("gpt2", 2, 5), 1e-4)


@pytest.mark.parametrize("exporter", ["old", "new"])
def test_an_encoder_layer_takes_nine_kernels(exporter):
    model = tp.from_onnx(FOLDER / "bert" / f"{exporter}.onnx")
    kinds = [
        k.name.rpartition("_")[0] for k in tp.lower(model, args=dynamic(model, "bert")).kernels
    ]
    # The embeddings with their norm, and the mask; then in each layer two norms and six products.
    wanted = ["rows", "pointwise", *["attention", "rows", "rows", *["matmul"] * 6] * 2]
    assert sorted(kinds) == sorted(wanted)


def test_the_published_minilm_matches_and_fuses_like_ours():
    minilm = pytest.importorskip("examples.minilm")
    hub = pytest.importorskip("examples.hub")
    try:
        path, ours = (
            hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
            minilm.load_encoder(),
        )
    except hub.DownloadError as error:
        pytest.skip(str(error))
    model = tp.from_onnx(path)
    infos = model.input_infos(batch_size=(1, 1, 256), sequence_length=(1, 128, 512))
    fast = tp.compile(model, args=infos)
    for batch, length in [(3, 37), (1, 1)]:
        ids, mask = tokens(batch, length, 30522)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 1 - mask}
        assert_agrees(fast, path, given, 1e-4)
    assert len(fast.lowered.kernels) <= 1.1 * len(
        tp.lower(ours, args=minilm.token_inputs()).kernels
    )


def test_the_quantized_minilm_matches_from_one_rounding_to_the_next(request):
    """End to end it need not: one value that rounds the other way changes all that follow."""
    if not request.config.getoption("all_ops"):
        pytest.skip("needs --all-ops")
    hub = pytest.importorskip("examples.hub")
    try:
        model = onnx.load(hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    except hub.DownloadError as error:
        pytest.skip(str(error))
    graph, info = model.graph, onnx.helper.make_tensor_value_info
    roundings = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    real, byte = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8
    graph.output.extend(info(node.input[0], real, None) for node in roundings)
    ids, mask = tokens(3, 37, 30522)
    given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 1 - mask}

    rounding = parse(
        "(float[a, b, c] x) => (uint8[a, b, c] y, float scale, uint8 zero)"
        "{y, scale, zero = DynamicQuantizeLinear(x)}"
    )
    ours = tp.from_onnx(rounding)
    for node, x in zip(roundings, expected(model, given)[1:], strict=True):
        assert_agrees(ours, rounding, {"x": x}, 0)
        results = zip(node.output, (byte, real, byte), expected(rounding, {"x": x}), strict=True)
        for name, of, value in results:
            graph.input.append(info(name, of, value.shape))
            given[name] = value
        graph.node.remove(node)
    rest = tp.from_onnx(model)
    fast = tp.compile(rest, args=rest.input_infos(batch_size=3, sequence_length=37))
    assert_agrees(lambda **feeds: fast(*feeds.values()), model, given)


def test_pytorchs_onnx_program_is_a_model():
    pytest.importorskip("onnxscript")
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(3, 2).eval(), torch.tensor(normal(4, 3))
    model = tp.from_onnx(torch.onnx.export(layer, (x,), dynamo=True, verbose=False))
    assert_close(model(x.numpy()).numpy(), layer(x).detach().numpy())


def test_kokoro_matches_on_each_side_of_its_fourier_transform(request):
    """It takes the phase of bins that are real, where rounding noise decides between π and -π."""
    if not request.config.getoption("all_ops"):
        pytest.skip("needs --all-ops")
    hub = pytest.importorskip("examples.hub")
    try:
        model = onnx.load(hub.download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    except hub.DownloadError as error:
        pytest.skip(str(error))
    graph, info = model.graph, onnx.helper.make_tensor_value_info
    (transform,) = (node for node in graph.node if node.op_type == "STFT")
    graph.output.append(info(transform.output[0], onnx.TensorProto.FLOAT, None))
    given = [tokens(1, 8, 150)[0], normal(1, 256) / 8, np.float32([1])]
    waveform, spectra = expected(
        model, {x.name: y for x, y in zip(graph.input, given, strict=True)}
    )
    graph.input.append(info(transform.output[0], onnx.TensorProto.FLOAT, spectra.shape))
    graph.output[1].name = transform.output[0] = "our spectra"
    ours = tp.compile(tp.from_onnx(model))(*given, spectra)
    assert relative_error(ours[0].numpy(), waveform) <= 1e-4
    # These come from sines of up to 4,000 radians, of which float32 keeps three decimals.
    assert relative_error(ours[1].numpy(), spectra) <= 1e-2
