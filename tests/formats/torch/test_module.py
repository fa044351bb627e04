"""`from_torch` and `compile` of an `nn.Module`, against PyTorch itself."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import tinytrt as tp

torch = pytest.importorskip("torch")
nn, F, Dim = torch.nn, torch.nn.functional, torch.export.Dim
pytree = torch.utils._pytree


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *xs):
        return self.function(*xs)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_same(got, wanted):
    for x, y in zip(pytree.tree_leaves(got), pytree.tree_leaves(wanted), strict=True):
        if isinstance(y, torch.Tensor):
            x = torch.from_dlpack(tp.copy(x, "cpu"))
            torch.testing.assert_close(x, y.detach(), equal_nan=True)
        else:
            assert y is None if x is None else x.item() == y


def vector(least=1, most=16, dtype=tp.float32):
    return tp.InputInfo(((least, 4, most),), dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.norm, self.mix = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, image):
        x = self.stem(image).flatten(2).transpose(1, 2)
        q, k, v = self.mix(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        y += x
        return y


def test_a_model_compiles_for_its_bounds_and_keeps_its_layers_whole(device):
    torch.manual_seed(0)
    model = Block().eval()
    fast = tp.compile(model, args=[tp.InputInfo(((1, 2, 4), 3, 4, 4), tp.float32)])
    for batch in (1, 3):
        assert_same(fast(image=randn(batch, 3, 4, 4)), model(randn(batch, 3, 4, 4)))
    assert any("attention" in kernel.name for kernel in fast.lowered.kernels)
    places = {str(op.location) for op in fast.lowered._traced.main.body.ops}
    assert any(place.startswith("stem.0 (test_module.py:") for place in places)


def test_types_and_division_are_as_in_pytorch():
    def function(i, u, h, d, empty):
        return (
            *(i / 2, i // -2, i % -2, i * 0.5, i + u, u + 300, u > 0.5, (i > 0) + (i < 0), i.sum()),
            *(torch.div(i, -2, rounding_mode="trunc"), h * 0.1, h + d[0], h + d, d.exp(), h.to(u)),
            *(i[-1], i[torch.tensor([-1, 0])], i[5:], empty.sum(0), torch.cat([empty[0:0, 0], d])),
        )

    i = torch.tensor([-7, 0, 7], dtype=torch.int32)
    args = (i, i.abs().byte(), torch.tensor([1.0, 2.5, 3]).half(), randn(3).double(), randn(0, 2))
    assert_same(tp.from_torch(Call(function), args)(*args), function(*args))
    assert tp.from_torch(Call(lambda x: x.max(0)), (i,))(i).indices.item() == 2


@dataclasses.dataclass
class Output:
    total: torch.Tensor
    nothing: list


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("shift", randn(3), persistent=False)

    def forward(self, pair, factor, *, extras):
        y = self.second(self.first(pair[0])) * factor + pair[1] + extras["bias"] + self.shift
        return {"out": Output(y, [None]), "top": y.amax(1), "rows": y.shape[0]}


def test_structures_keywords_and_tied_weights_reach_a_file_that_needs_no_pytorch(tmp_path):
    model, pair, extras = Nested(), [randn(4, 3), randn(3)], {"bias": randn(1, 3)}
    shapes = {"pair": [{0: Dim("n", max=9)}, None], "factor": None, "extras": {"bias": None}}
    program = torch.export.export(model, (pair, 2), {"extras": extras}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    module, wanted = tp.from_torch(tmp_path / "model.pt2"), model(pair, 2, extras=extras)
    got = module(pair=tuple(pair), extras=extras)
    assert_same([got["out"].total, got["out"][0]], [wanted["out"].total] * 2)
    with pytest.raises(tp.TinyTRTError, match="factor must be 2"):
        module(pair, 3, extras=extras)
    with pytest.raises(tp.TinyTRTError, match="pair must be a list of 2"):
        module(pair[:1], extras=extras)

    module = tp.from_torch(program)
    state = module.state_dict()
    assert list(state) == list(model.state_dict())
    assert state["first.weight"] is state["second.weight"]
    assert state["first.bias"].numpy().ctypes.data == model.first.bias.data_ptr()

    *args, keyword = module.input_infos()
    assert args[0][0].shape_bounds.max == (9, 3)
    tp.compile(module, args=args, kwargs={"extras": keyword}).save(tmp_path / "model.ttrt")
    script = """if True:
        import sys, numpy as np, tinytrt as tp
        sys.modules["torch"] = None
        ones = [np.ones(shape, np.float32) for shape in [(2, 3), (3,), (1, 3)]]
        got = tp.Executable.load(sys.argv[1])(ones[:2], {"bias": ones[2]})
        assert got["out"]["nothing"] == [None]
        print(got["rows"], *got["top"].tolist())
    """
    command = [sys.executable, "-c", script, tmp_path / "model.ttrt"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.getcwd()})
    wanted = model([torch.ones(2, 3), torch.ones(3)], 2, extras={"bias": torch.ones(1, 3)})
    expected = [2, *wanted["top"].tolist()]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-5)


@pytest.mark.parametrize("saved", [False, True])
def test_bounds_and_guards_are_checked(saved, tmp_path):
    def function(x, y, z):
        return (x + 1 if x.shape[0] % 2 == 0 else x), y[1:] + z

    n = Dim("n", min=3, max=8)
    shapes = (({0: Dim.AUTO}, {0: n + 1}, {0: n}),)
    program = torch.export.export(
        Call(function), (randn(4), randn(5), randn(4)), None, dynamic_shapes=shapes
    )
    if saved:
        torch.export.save(program, tmp_path / "guarded.pt2")
    module = tp.from_torch(tmp_path / "guarded.pt2" if saved else program)
    for run in (module, tp.compile(module, args=[vector()] * 3)):
        args = (randn(6), randn(7), randn(6))
        assert_same(run(*args), function(*args))
        for lengths, message in [
            ((5, 5, 4), "% 2"),
            ((4, 10, 9), "up to"),
            ((4, 3, 2), "from"),
            ((4, 5, 5), "follows"),
        ]:
            with pytest.raises(tp.TinyTRTError, match=message):
                run(*map(randn, lengths))


def test_keywords_go_by_position_too_and_a_repeated_example_stays_two_inputs():
    x, y = randn(3), randn(4)[:3]
    module = tp.from_torch(nn.L1Loss(reduction="none"), kwargs={"target": x, "input": x})
    assert_same(tp.compile(module, args=module.input_infos())(x, target=y), (x - y).abs())


def test_translations_and_decompositions_hold_at_other_sizes():
    def function(x):
        rows, changed = x.flatten(0, 2), x.clone()
        changed[:, 1:3, ::2] = 7
        changed[torch.arange(x.shape[0]), -1] += 1
        return (
            *(
                F.pixel_shuffle(x, 2),
                F.glu(x, 1),
                x.movedim(1, -1),
                x.lerp(x.flip(3), 0.3),
                changed,
            ),
            *(F.interpolate(x, scale_factor=1.5, mode="bilinear"), F.adaptive_avg_pool2d(x, 3)),
            *(F.pad(x, (1, 2, -1, 1), "replicate"), F.unfold(x, 2), x.roll(x.shape[2] // 2, 3)),
            *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            *(F.cross_entropy(rows, rows.argmax(1)), rows.diag_embed(), *x.chunk(2, 1), x.var(2)),
        )

    info = tp.InputInfo(((1, 2, 3), 4, (4, 6, 9), (4, 8, 9)), tp.float32)
    fast = tp.compile(Call(function), args=[info])
    for x in (randn(1, 4, 5, 9), randn(3, 4, 9, 4)):
        assert_same(fast(x), function(x))


def test_a_size_of_one_is_refused_only_if_it_takes_another_path():
    fast = tp.compile(
        Call(lambda x: -x if len(x.shape) and x.shape[0] == 1 else x), args=[vector()]
    )
    assert_same(fast(randn(2)), randn(2))
    with pytest.raises(tp.TinyTRTError, match="another path"):
        fast(randn(1))
    fast = tp.compile(Call(lambda x: x if x.shape[0] == 1 else x.cumsum(0)), args=[vector()])
    assert_same(fast(randn(1)), randn(1))


def test_sizes_that_were_equal_in_the_example_are_also_tried_as_one_together():
    def shared_row(x, y):
        return x + (y if y.shape[0] == 1 else y[torch.arange(x.shape[0])])

    fast = tp.compile(Call(shared_row), args=[vector(), vector()])
    for n in (1, 3):
        assert_same(fast(randn(n), randn(n)), 2 * randn(n))
    with pytest.raises(tp.TinyTRTError, match="another path"):
        fast(randn(3), randn(1))

    def both(x, y):
        return -x if x.shape[0] == 1 and y.shape[0] == 1 else x

    with pytest.raises(tp.TinyTRTError, match="another path"):
        tp.compile(Call(both), args=[vector(), vector()])(randn(1), randn(1))


def test_a_guard_against_a_derived_size_of_one_goes_only_if_that_size_works():
    def halves(x, y):
        first, second = torch.cat([x, y]).chunk(2)
        return first - second

    fast = tp.compile(Call(halves), args=[vector(), vector()])
    for n in (1, 3):
        assert_same(fast(randn(n), 2 * randn(n)), -randn(n))
    module = tp.from_torch(
        Call(lambda x: -x if (x.shape[0] + 1) // 2 == 1 else x),
        (randn(4),),
        dynamic_shapes=(({0: Dim.AUTO},),),
    )
    for n in (1, 2):
        with pytest.raises(tp.TinyTRTError, match="exported|another path"):
            module(randn(n))


def test_a_check_on_all_of_a_tensor_runs_with_the_call():
    def function(x):
        torch._check_tensor_all(x > 0)
        return x.log()

    fast = tp.compile(Call(function), args=[vector()])
    assert_same(fast(torch.ones(3)), torch.zeros(3))
    with pytest.raises(tp.TinyTRTError, match="fails a check"):
        fast(torch.tensor([1.0, -1]))


def test_control_flow_and_sizes_from_data():
    def function(x, n):
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))
        steps, grown = torch._higher_order_ops.while_loop(
            lambda i, y: y.abs().sum() < 50, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
        )
        count = (x > 0).sum().item()
        torch._check(count <= 3)
        scaled = x * x.shape[0] ** -0.5 + x.max().item()
        return chosen, steps, grown, x[x > 0], torch.ones(count), scaled, torch.arange(n) * n

    fast = tp.compile(Call(function), args=[vector(2), tp.DimensionInputInfo((2, 3, 9))])
    for x in (torch.tensor([1.0, -2, 3]), torch.tensor([-1.0, -2])):
        assert_same(fast(x, 5), function(x, 5))
    with pytest.raises(tp.TinyTRTError, match="3"):
        fast(torch.ones(4), 2)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x
        view = x[1:]
        x.mul_(2)
        return view + self.total[1:]


def test_mutations_come_back_as_results():
    model, x = Counter(), randn(3)
    module = tp.from_torch(model, (x,))
    result, updates = tp.compile(module, args=module.input_infos())(x)
    assert_same([tp.Tensor(x), module.state_dict()["total"]], [randn(3), torch.zeros(3)])
    assert_same([result, updates["x"], updates["total"]], [model(x), x, model.total])


def test_running_statistics_come_back_from_a_model_in_training():
    model = nn.Sequential(nn.Tanh(), nn.BatchNorm1d(3, track_running_stats=True))
    model[1].num_batches_tracked = None  # Its update would be seen first.
    result, updates = tp.from_torch(model, (randn(4, 3),))(randn(4, 3))
    assert_same([result, updates["1.running_var"]], [model(randn(4, 3)), model[1].running_var])


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True, proj_size=2),
        lambda: nn.GRU(3, 4, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(make):
    model = make()
    shape = [3, 3, 3]
    shape[not model.batch_first] = (1, 2, 4)
    fast = tp.compile(model, args=[tp.InputInfo(shape, tp.float32)])
    assert_same(fast(randn(3, 3, 3)), model(randn(3, 3, 3)))


def test_a_model_on_a_gpu_compiles_for_it(simulation):
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(3, device="cuda:0")
    module = tp.from_torch(torch.export.export(Call(torch.neg), (x,)))
    fast = tp.compile(module, args=module.input_infos())
    assert fast.device == tp.device("gpu:0")
    assert_same(fast(randn(3)), -randn(3))


def test_a_mutation_is_seen_through_views_and_autocast_is_kept():
    def through_view(x):
        y = x + 1
        row = y[0]
        y.relu_()
        z = x * 2
        z[:, 1:].zero_()
        return row, z

    def autocast(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x

    for function in (through_view, autocast, torch.vmap(lambda row: row.dot(row))):
        assert_same(
            tp.from_torch(Call(function), (randn(3, 3),))(randn(3, 3)), function(randn(3, 3))
        )


def test_one_error_lists_every_missing_op_with_its_line():
    class Missing(nn.Module):
        def forward(self, x):
            values = torch.linalg.eigvalsh(x)
            return F.dropout(values) + torch.rand_like(x)

    with pytest.raises(NotImplementedError, match="3 ops") as raised:
        tp.from_torch(Missing(), (randn(3, 3),))
    for part in ("eigvalsh", "aten.dropout", "aten.rand_like", "values = torch.linalg.eigvalsh(x)"):
        assert part in str(raised.value)


def test_a_missing_op_in_a_branch_has_the_users_line():
    class Branching(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.linalg.eigvalsh, lambda x: x.sum(0), (x,))

    with pytest.raises(NotImplementedError, match=r"test_module.py:\d+ \| return torch.cond"):
        tp.from_torch(Branching(), (randn(3, 3),))


def test_fake_weights_and_a_mutated_constant_are_refused():
    with torch._subclasses.FakeTensorMode():
        model, x = nn.Linear(2, 2), torch.ones(2)
    with pytest.raises(NotImplementedError, match="weight has no data"):
        tp.from_torch(torch.export.export(model, (x,)))
    model = Counter()
    del model.total
    model.total = torch.zeros(3)
    with pytest.raises(NotImplementedError, match="total"):
        tp.from_torch(model, (randn(3),))


def test_a_bad_index_names_its_layer():
    model = nn.Sequential(nn.Embedding(5, 2))
    fast = tp.compile(model, args=[tp.InputInfo((2,), tp.int64)])
    with pytest.raises(IndexError, match=r"(?s)Index -1 .*\n  0 \("):
        fast(torch.tensor([0, -1])).numpy()


@pytest.mark.parametrize(
    "args, message",
    [
        ((3,), "takes an nn.Module"),
        (("missing.pt2",), "Cannot load missing.pt2"),
        ((__file__,), "Cannot load"),
        ((Call(lambda x: x if x.sum() > 0 else -x), (torch.ones(2),)), "cannot export Call"),
        ((nn.Linear(2, 2, device="meta"), (torch.ones(2, device="meta"),)), "weight has no data"),
    ],
)
def test_bad_arguments_are_explained(args, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        tp.from_torch(*args)
