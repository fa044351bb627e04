"""What `to_stablehlo` writes, run by XLA and by `from_stablehlo`."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.stablehlo.xla import assert_same, assert_valid, run_on_xla
from tests.frontend import test_control
from tests.ir.programs import of_samples
from tests.ops.test_ops import BOUNDS, KINDS, assert_agrees, expected
from tests.support import assert_close, info_for
from tinytrt.ops.reductions import Windows

# Only passes make this one, and export comes before any pass.
KINDS = [kind for kind in KINDS if kind is not Windows]


def pytest_generate_tests(metafunc):
    """Each op once with dynamic sizes, and once with static ones in another type."""
    if "case" in metafunc.fixturenames:
        cases = [(kind, kind.types[0], True) for kind in KINDS]
        for kind in KINDS:
            one = [random.Random(kind.name).choice(kind.types)]
            types = kind.types if metafunc.config.getoption("all_ops") else one
            cases += [(kind, dtype, False) for dtype in types]
        ids = [f"{k.__name__}-{t}-{'dynamic' if d else 'static'}" for k, t, d in cases]
        metafunc.parametrize("case", cases, ids=ids)


@pytest.mark.sweep(60)
def test_samples_run_on_xla_and_come_back(case, monkeypatch):
    kind, dtype, dynamic = case
    # No subnormals, which XLA flushes on the CPU.
    monkeypatch.setattr(
        "tests.ops.test_ops.SPECIAL", [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.5, 3e9]
    )
    function, args = of_samples(kind, dtype, BOUNDS if dynamic else (37,) * 3)
    text = tp.to_stablehlo(function, args=args)
    inputs, wanted = expected(kind, dtype, 37)
    back = tp.from_stablehlo(text)(tp.DimensionSize(37), *inputs)
    back = [x.numpy() for x in (back if isinstance(back, tuple) else [back])]
    for results in (run_on_xla(text, [np.int32(37), *inputs]), back):
        for got, reference in zip(results, wanted, strict=True):
            assert_agrees(got, reference, exact=False)


def test_the_demos_encoder_matches_on_xla():
    minilm, rng = pytest.importorskip("examples.minilm"), np.random.default_rng(0)
    config = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config |= {"vocab_size": 50, "max_position_embeddings": 64, "type_vocab_size": 2}
    encoder = minilm.Encoder(config | {"num_hidden_layers": 2, "layer_norm_eps": 1e-12})
    state = encoder.state_dict().items()
    encoder.load_state_dict({k: rng.normal(0, 0.3, x.shape).astype("f") for k, x in state})
    args = [encoder, *minilm.token_inputs(64)]
    text, run = tp.to_stablehlo(minilm.embed, args=args), tp.compile(minilm.embed, args=args)
    back = tp.compile(tp.from_stablehlo(text), args=args[1:])
    for shape in ((1, 1), (3, 11)):
        ids = rng.integers(0, 50, shape)
        mask = (np.arange(shape[1]) < 7) * np.ones(shape, np.int64)
        wanted = run_on_xla(text, [ids, mask])
        assert_same(run(ids, mask), wanted)
        assert_same(back(ids, mask), wanted)


def test_a_bad_index_is_clamped_and_weights_of_any_type_are_written():
    tables = [np.arange(6).reshape(3, 2) % 3 == 0, np.arange(3, dtype=np.float16)]
    text = tp.to_stablehlo(
        lambda i: [tp.gather(tp.Tensor(table), 0, i) for table in tables],
        args=[tp.InputInfo((3,), tp.int32)],
    )
    got = run_on_xla(text, [np.array([-1, 0, 9], np.int32)])
    assert_same(got, [table[[2, 0, 2]] for table in tables])


def test_an_integer_power_wraps_for_any_exponent():
    text = tp.to_stablehlo(lambda x, y: x**y, args=[tp.InputInfo((3,), tp.int32)] * 2)
    x, y = np.array([[3, 0, -7], [100, 64, 1000]], np.int32)
    assert_same(run_on_xla(text, [x, y]), [x**y])


def test_a_custom_op_is_refused():
    twice = tp.custom_op("twice", result_types=lambda x: x, cpu=lambda x: x * 2)
    with pytest.raises(tp.TinyTRTError, match="custom_call has no form in StableHLO"):
        tp.to_stablehlo(twice, args=[tp.InputInfo((3,), tp.float32)])


def strided_columns(x):
    return tp.fori_loop(0, 2, lambda i, total: total + x[:, i : i + 3 : 2], x[:, :2])


ROWS = np.arange(20, dtype="f").reshape(5, 4)
CONTROL = test_control.CASES | {
    "strided columns": (strided_columns, lambda x: x[:, :2] + x[:, ::2] + x[:, 1::2], (ROWS,)),
    "a start from data": (
        lambda x, n: x[:, tp.DimensionSize(n)] * 2,
        lambda x, n: x[:, n] * 2,
        (ROWS, test_control.N),
    ),
    "a composite in a loop": (
        lambda x: tp.scan(lambda s, row: (s, tp.softmax(row, 0)), 0, tp.transpose(x, 0, 1))[1],
        lambda x: np.exp(x.T) / np.exp(x.T).sum(1, keepdims=True),
        (ROWS,),
    ),
}
# XLA needs every shape before it runs, and these depend on a counter or on data.
LATE_SHAPES = {
    "scan by length",
    "nested, with counters as sizes",
    "branches of two sizes",
    "a size that a branch reads",
    "a size that several branches read",
    "a size that each step reads",
}


@pytest.mark.parametrize(
    ("name", "dynamic"), [*((name, True) for name in CONTROL), ("scan backwards", False)]
)
def test_control_flow_runs_on_xla_and_comes_back(name, dynamic):
    function, reference, arrays = CONTROL[name]
    infos = [info_for(x, (0,) if dynamic and x is not test_control.W else ()) for x in arrays]
    text, wanted = tp.to_stablehlo(function, args=infos), reference(*arrays)
    if name in LATE_SHAPES:
        return assert_valid(text)
    back = test_control.flat(tp.from_stablehlo(text)(*arrays))
    for got in (run_on_xla(text, arrays), back):
        for each, value in zip(got, [wanted] if len(got) == 1 else wanted, strict=True):
            assert_close(each, value)
