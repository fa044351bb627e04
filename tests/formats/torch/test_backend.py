"""`torch.compile(backend="tinytrt")`, against eager PyTorch."""

import copy
import gc
import tomllib
import warnings
import weakref
from importlib.metadata import EntryPoint
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import tinytrt as tp

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytree = torch.utils._pytree
pytestmark = pytest.mark.filterwarnings("error:tinytrt leaves")

PROJECT = tomllib.loads((Path(tp.__file__).parent.parent / "pyproject.toml").read_text())["project"]
GROUP = "torch_dynamo_backends"
BACKEND = EntryPoint("tinytrt", PROJECT["entry-points"][GROUP]["tinytrt"], GROUP).load()


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """The Executables that the test has compiled."""
    from tinytrt.formats.torch.dynamo import part

    found = []

    def compile_and_note(*args, **kwargs):
        found.append(tp.compile(*args, **kwargs))
        return found[-1]

    monkeypatch.setattr(part, "compile", compile_and_note)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield found


def compiled(function, **options):
    return torch.compile(function, backend=BACKEND, **options)


def agree(function, fast, *args, **tolerances):
    """In the results, their strides, what they alias, and the inputs afterwards."""
    theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
    wanted = pytree.tree_leaves((function(*theirs), theirs))
    got = pytree.tree_leaves((fast(*ours), ours))
    torch.testing.assert_close(got, wanted, **tolerances)
    assert layout(got) == layout(wanted)


def layout(leaves):
    tensors = [x for x in leaves if torch.is_tensor(x) and x.numel()]
    strides = [[s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1] for x in tensors]
    return strides, [[torch._C._is_alias_of(x, y) for x in tensors] for y in tensors]


def mlp():
    return nn.Sequential(
        nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(True), nn.Linear(16, 4)
    ).eval()


def test_the_name_needs_no_import():
    assert "tinytrt" in torch.compiler.list_backends()
    assert torch.compile(torch.neg, backend="tinytrt")(torch.ones(2)).tolist() == [-1, -1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_are_compiled_in_and_one_program_serves_other_batches(mode, built):
    model = mlp()
    fast = compiled(model)
    with mode():
        for batch in (3, 5, 9, 2):
            agree(model, fast, torch.randn(batch, 8))
    assert [len(each.input_infos) for each in built] == [1, 1]


def test_graph_breaks_with_sizes_and_numbers_across_them(built):
    def function(x, count, scale):
        y = torch.cat([x, x]).sin() * scale
        torch._dynamo.graph_break()
        y = y[:count] + torch.tensor([1.0, 2.0])
        return (y * 2 if y.sum() > 0 else y - 1).reshape(count * 2), x.shape[0] // 2 + count

    fast = compiled(function)
    for rows, count, scale in [(3, 2, 0.5), (4, 5, -9.0), (7, 3, 1.5)]:
        agree(function, fast, torch.rand(rows, 2), count, scale)
    assert len(built) >= 3


def views(x, y):
    z = x * 2
    return x.t(), x[1:], z, z[0], z.t().reshape(-1), z.flatten(), x.clone(), y.contiguous(), z


def writes(x, y):
    x.mul_(2)
    y[0] = x[1]
    return x, y[1:], x + y


def writes_a_copy_too(x, y):
    z = x.index_copy(0, torch.tensor([1]), y[:1])
    x.copy_(z * 2)
    return z


def writes_a_result(x, y):
    z = x + y
    row = z[0]
    z.relu_()
    return row, z.t_()


def adds_in_place(x, y):
    z = x.half()
    z += y
    return z


def strided(x, y):
    return x.t() + 1, y.t().contiguous(), x[:, ::2].exp(), y.expand(2, 3, 4) * 2, x[:0] + 1


def branches(x, y):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))


def data_dependent(x, y):
    return x[x > 0] * 2, (y > 0).sum().item() + 1


@pytest.mark.parametrize(
    "function",
    [
        views, writes, writes_a_copy_too, writes_a_result, adds_in_place, strided, branches,
        data_dependent,
    ],
)  # fmt: skip
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.sweep(2))])
def test_results_and_inputs_are_as_in_eager_mode(function, dynamic, built):
    fast = compiled(function, dynamic=dynamic, fullgraph=True)
    agree(function, fast, torch.randn(3, 4), torch.randn(3, 4))
    agree(function, fast, torch.randn(4, 3).t(), torch.randn(3, 9)[:, 1::2])
    assert built


def test_a_graph_with_constants_and_idle_dropout_needs_no_second_trace(monkeypatch):
    def function(x):
        start = torch.tensor([1.0, 2.0])
        start += x
        scaled = F.dropout(x, training=False, inplace=True) * torch.tensor(3)
        return torch.cat([torch.tensor([]), start]), scaled, torch.tensor([4])

    monkeypatch.delattr("tinytrt.formats.torch.dynamo.backend.aot_autograd")
    fast = compiled(function)
    for result in fast(torch.randn(2)):
        result.zero_()
    agree(function, fast, torch.randn(2))


@pytest.mark.parametrize("starts", [(4, 2, 1), (2, 4, 1)])
def test_a_written_input_may_overlap_another_at_any_call(starts, built):
    def function(x, y):
        x.add_(1)
        return y * 2

    fast, base = compiled(function), torch.randn(8)
    with pytest.warns(match="whose memory another input shares"):
        for start in starts:
            agree(function, fast, base[:4], base[start : start + 4])
    assert len(built) == 1


def test_each_type_crosses_both_ways():
    def function(*tensors):
        return [x.flip(0) for x in tensors], tensors[0].sum(), tensors[1].zero_()

    types = [torch.bool, torch.bfloat16, torch.half, torch.double, torch.int8]
    tensors = [torch.arange(3).to(each) for each in types]
    agree(function, compiled(function), *tensors, torch.empty(0, 2))


def test_channels_last_and_autocast(built):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GELU()).to(memory_format=torch.channels_last)
    fast, x = compiled(model), torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last)
    agree(model, fast, x)
    with torch.autocast("cpu", torch.bfloat16):
        agree(model, fast, x, atol=2e-2, rtol=2e-2)
    assert [len(each.input_infos) for each in built] == [1, 1]


def test_a_cache_is_updated_in_place(built):
    def step(cache, position, row):
        return cache.index_copy_(0, position, row).sum(0)

    fast, cache = compiled(step), torch.zeros(4, 2)
    for position in range(3):
        total = fast(cache, torch.tensor([position]), torch.ones(1, 2))
    assert total.tolist() == [3, 3] and cache[:, 0].tolist() == [1, 1, 1, 0] and cache._version
    assert [x for x in built[0]._program.takes_over if x is not None]
    with pytest.raises(IndexError):
        fast(cache, torch.tensor([4]), torch.ones(1, 2))


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(mlp().state_dict()),
    "assign": lambda model: model.load_state_dict(mlp().state_dict(), assign=True),
    "in place": lambda model: model[0].weight.mul_(-1.1),
    "one element, through data": lambda model: model[0].weight.data[1, 2].add_(5),
    "a swap of data": lambda model: setattr(model[0].weight, "data", torch.randn(16, 8)),
    "a buffer": lambda model: model[1].running_mean.data.add_(1),
    "numpy": lambda model: model[0].bias.detach().numpy().fill(3),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_are_seen_by_every_graph(mode, built):
    with mode():
        model, inputs = mlp(), [torch.rand(2, 8), torch.rand(3, 8)]
        fast = compiled(model, dynamic=False)
        for name, change in {"none": id, **CHANGES}.items():
            before = model(inputs[0])
            change(model)
            assert name == "none" or not torch.equal(model(inputs[0]), before)
            for x in inputs * 8:
                torch.testing.assert_close(fast(x), model(x), msg=name)
    assert [len(each.input_infos) for each in built] == [1] * 2 * (1 + len(CHANGES))


def test_reading_weights_repacks_them_once_at_most(built):
    model, x = mlp(), torch.randn(2, 8)
    fast, views = compiled(model), model.state_dict()
    for _ in range(5):
        agree(model, fast, x)
        assert all(each.data_ptr() for each in views.values())
    assert [len(each.input_infos) for each in built] == [1, 1]


@pytest.mark.parametrize("name", ["in place", "a swap of data", "assign"])
def test_weights_that_keep_changing_become_inputs(name, built):
    model, x = mlp(), torch.randn(2, 8)
    fast = compiled(model)
    for _ in range(12):
        CHANGES[name](model)
        torch.testing.assert_close(fast(x), model(x))
    assert len(built) == 4 and len(built[-1].input_infos) == (9 if name == "assign" else 2)
    for _ in range(300):
        fast(x)
    assert len(built) == 5 and len(built[-1].input_infos) == 1


@pytest.mark.parametrize("export", [torch.Tensor.numpy, np.from_dlpack])
@pytest.mark.parametrize("packed_before", [False, True])
def test_weights_that_another_library_can_write(export, packed_before):
    model, x, array = nn.Linear(2, 2), torch.ones(1, 2), np.zeros(2, np.float32)
    model.bias.data = torch.from_numpy(array)
    fast = compiled(model)
    if packed_before:
        fast(x)
    view = export(model.weight.detach())
    for each in (array, view, array):
        each += 1
        agree(model, fast, x)


def test_weights_that_are_mapped_from_a_checkpoint_are_packed(tmp_path, built):
    torch.save(mlp().state_dict(), tmp_path / "weights.pt")
    model, x = mlp(), torch.randn(2, 8)
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = compiled(model)
    agree(model, fast, x)
    model[0].weight.data.neg_()
    agree(model, fast, x)
    assert [len(each.input_infos) for each in built] == [1, 1]


def test_modules_that_share_a_graph_keep_their_own_programs_while_they_live(built):
    layers, x = [nn.Linear(4, 4) for _ in range(5)], torch.randn(2, 4)
    fast = compiled(lambda layer, x: layer(x))
    for number in [*range(5)] * 3:
        torch.testing.assert_close(fast(layers[number], x), layers[number](x))
    assert [len(each.input_infos) for each in built] == [1] * 5
    last = weakref.ref(built.pop())
    del layers[-1]
    gc.collect()
    assert last() is None


def test_packing_can_be_turned_off(built):
    model = mlp()
    agree(model, compiled(model, options={"pack_weights": False}), torch.randn(2, 8))
    assert len(built[0].input_infos) == 9


@torch.library.custom_op("tinytrt_tests::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x / -2


halves.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


def with_a_custom_op(x):
    y = x.exp()
    first, second = halves(y.t())
    return halves(first + y.t())[1].sum(0) * x.shape[0], second


def test_a_missing_op_runs_in_pytorch_between_parts_with_one_warning(built):
    fast = compiled(with_a_custom_op)
    with pytest.warns(match=r"tinytrt_tests\.halves\n.*test_backend.py:\d+") as caught:
        for rows in (2, 3, 4):
            agree(with_a_custom_op, fast, torch.randn(rows, 5))
    assert sum("tinytrt" in str(each.message) for each in caught) == 1 and len(built) == 6


def test_random_ops_draw_what_eager_mode_draws():
    def function(x):
        return F.dropout(x + 1, 0.5) * 2 + torch.randn_like(x)

    with pytest.warns(match="aten.dropout"):
        got = compiled(function)(torch.ones(64))
    torch.manual_seed(0)
    torch.testing.assert_close(got, function(torch.ones(64)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"options": {"fallback": False}}, "`fallback` is off:\n  tinytrt_tests.halves"),
        ({"options": {"freezing": True}}, "options are fallback, "),
        ({"options": {"optimization_level": 6}}, "from 0 to 5"),
        ({"mode": "quick"}, "modes are default, "),
    ],
)
def test_errors(options, message):
    with pytest.raises(Exception, match=message):
        compiled(with_a_custom_op, **options)(torch.ones(2, 5))


def test_gradients_are_pytorchs(built):
    model, x = mlp(), torch.randn(2, 8)
    fast, weights = compiled(model), list(model.parameters())
    with torch.enable_grad():
        with pytest.warns(match="needs gradients"):
            got = torch.autograd.grad(fast(x).sum(), weights)
        torch.testing.assert_close(got, torch.autograd.grad(model(x).sum(), weights))
        assert not built
        assert not compiled(torch.no_grad()(model.forward))(x).requires_grad
        agree(model.requires_grad_(False), fast, x)
    assert len(built) == 2


def test_gradients_through_a_write_into_an_input():
    def function(x, weight):
        x[0] = weight

    x, weight = torch.zeros(2, 3), torch.ones(3, requires_grad=True)
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        compiled(function)(x, weight)
        (x * 3).sum().backward()
    assert weight.grad.tolist() == [3, 3, 3]


def test_gradients_of_a_block_that_leaves_inference_mode():
    def function(x):
        with torch.inference_mode(False):
            return x * 2

    with pytest.warns(match="needs gradients"):
        assert compiled(function)(torch.ones(2, requires_grad=True)).requires_grad


def test_forward_mode_gradients_around_a_graph_and_inside_one():
    def derivative(function, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent

    forward_ad, fast, x = torch.autograd.forward_ad, compiled(torch.sin), torch.randn(3)
    fast(x)
    with pytest.warns(match="needs gradients"):
        torch.testing.assert_close(derivative(fast, x), x.cos() * (x + 1))
    torch.testing.assert_close(compiled(derivative)(torch.sin, x), x.cos() * (x + 1))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("masks", [(), ("padding",), ("causal",), ("padding", "causal")])
def test_the_fast_paths_of_transformer_layers_are_compiled(masks, norm_first, built):
    kind = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **kind).eval()
    for each in layer.parameters():
        each.normal_(std=0.3)
    padding = torch.arange(5) >= torch.tensor([[5], [3]]) if "padding" in masks else None
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if "causal" in masks else None

    def function(x):
        attended = layer.self_attn(x, x, x, padding, True, causal, norm_first)
        return layer(x, causal, padding), attended

    agree(function, compiled(function, fullgraph=True), torch.randn(2, 5, 16))
    assert len(built) == 1


def test_on_a_gpu_work_is_ordered_with_pytorchs_current_stream(simulation, monkeypatch):
    """CuPy's stand-in holds PyTorch's tensors. A missing wait raises, or gives old values."""
    import cupy
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    from tinytrt.formats.torch.dynamo.options import Options
    from tinytrt.formats.torch.dynamo.partition import partitioned

    class OnGpu(torch.Tensor):
        device, is_cpu = torch.device("cuda:0"), False

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, **options):
            with stream:
                return self.array.__dlpack__(**options)

    OnGpu.__module__ = "torch"

    def on_gpu(array):
        x = torch.empty(array.shape).as_subclass(OnGpu)
        x.array = array
        return x

    simulation.asynchronous = True
    monkeypatch.setattr(torch._C, "_from_dlpack", lambda x: on_gpu(cupy.from_dlpack(x)))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Mock(cuda_stream=stream.ptr))
    with FakeTensorMode():
        graph = make_fx(lambda x: (torch.add(x, x),))(torch.empty(4, device="cuda:0"))
    double = partitioned(graph, (), Options(fallback=False))
    for stream in [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]:
        with stream:
            x = on_gpu(cupy.asarray(np.ones(4, np.float32)))
        (y,) = double(x)
        x.array.set(np.zeros(4, np.float32), stream)
        assert y.array.get(stream).tolist() == [2] * 4


def test_generate_with_a_static_cache(built):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 99}
    config = hf.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model, ids = hf.LlamaForCausalLM(config).eval(), torch.randint(3, 99, (2, 5))
    settings = {"max_new_tokens": 10, "do_sample": False, "cache_implementation": "static"}
    wanted = model.generate(ids, **settings)
    model.forward = compiled(model.forward, fullgraph=True)
    assert model.generate(ids, **settings).tolist() == wanted.tolist()
    assert len(built) == 2
