"""cuDNN as a candidate for attention and convolution."""

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import BF16, F16, F32, Case, Dim, attention, attention_case
from tests.backends.cuda.test_convolution import convolution_case
from tinytrt.backends.cuda import candidates, library_attention
from tinytrt.backends.cuda.runtime import cudnn, trials
from tinytrt.compiler import tuning
from tinytrt.ir import sizes
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text
from tinytrt.ops.reductions import Window


def packed(x):
    q, k, v = (tp.permute(x[:, :, i], (0, 2, 1, 3)) for i in range(3))
    return tp.permute(tp.scaled_dot_product_attention(q, k, v), (0, 2, 1, 3))


def packed_reference(x):
    return attention(*(x[:, :, i].swapaxes(1, 2) for i in range(3))).swapaxes(1, 2)


def causal(q, k, v):
    return tp.scaled_dot_product_attention(q, k, v, is_causal=True)


GROUPED = [(BF16, 2, 4, 19, 16), (BF16, 2, 2, 19, 16), (BF16, 2, 2, 19, 16)]
TAKEN = {
    "packed": Case(packed, packed_reference, [(F16, 2, 19, 3, 3, 16)], ""),
    "grouped": Case(causal, lambda *x: attention(*x, causal=True), GROUPED, ""),
}

UNEVEN, IMAGES = (Window(3, 2, 1, 0), Window(2, 1, 0, 2, 2)), Dim("b", 64, 3)
CONVOLUTIONS = {
    "plain": convolution_case(F16, (2, 8, 9, 7), (24, 8, 3, 2), UNEVEN, then=lambda x: x),
    "groups": convolution_case(BF16, (IMAGES, 16, 9, 7), (22, 8, 3, 2), UNEVEN, groups=2),
    "padded channels": convolution_case(F32, (1, 3, Dim("h", 50, 9), 7), (9, 3, 3, 2), UNEVEN),
    "one dimension": convolution_case(tp.float64, (2, 5, 33), (9, 5, 3), UNEVEN[:1]),
    "three dimensions": convolution_case(
        F16, (2, 8, 5, 6, 7), (9, 8, 3, 3, 2), UNEVEN[:1] + UNEVEN
    ),
    "channels second": convolution_case(F32, (IMAGES, 8, 9, 7), (6, 4, 3, 2), UNEVEN, groups=2),
}


def described(case):
    lowered = tp.lower(case.function, args=case.infos(), target="cuda:sm_90")
    body = lowered._at("fused").main.returned[0].body
    return library_attention.describe(body.ops[0], body.args)


@pytest.mark.parametrize(
    ("case", "routine"), [(TAKEN["packed"], "attention"), (CONVOLUTIONS["plain"], "convolution")]
)
def test_the_tuner_chooses_it_where_it_is_faster(
    case, routine, simulation, simulated_cudnn, monkeypatch
):
    usual = candidates.of
    monkeypatch.setattr(candidates, "of", lambda *given: iter(list(usual(*given))[:2]))
    monkeypatch.delenv("TINYTRT_TUNE")
    monkeypatch.setattr(tuning, "HOT", 1)
    monkeypatch.setitem(tuning.SECONDS, 3, 1e6)
    monkeypatch.setattr(trials, "FLUSH_BYTES", 64)
    simulation.clock = lambda: simulation.blocks
    compiled = tp.compile(case.function, args=case.infos())
    assert any(each.choice.startswith("cuDNN: measured") for each in compiled.lowered.kernels)
    before = simulation.calls[f"library {routine}"]
    case.check(compiled(*case.arrays()), case.arrays())
    assert simulation.calls[f"library {routine}"] == before + 1


@pytest.mark.parametrize("refuses", [False, True])
def test_values_in_a_graph_and_if_it_refuses(refuses, simulation, simulated_cudnn, monkeypatch):
    usual, case, simulation.late_refusals = candidates.of, TAKEN["grouped"], refuses
    monkeypatch.setattr(candidates, "of", lambda *given: iter(list(usual(*given))[1:]))
    monkeypatch.setattr("tinytrt.backends.cuda.runtime.program._FEWEST_IN_A_GRAPH", 1)
    compiled = tp.compile(case.function, args=case.infos())
    result, *inputs = (
        tp.Tensor(x, device="gpu").eval() for x in (case.arrays()[0], *case.arrays())
    )
    for _ in range(3):
        compiled.run_into(result, *inputs)
        case.check(result, case.arrays())
    assert simulation.calls["library attention"] == (0 if refuses else 3)
    assert simulation.calls["graph launch"]


def test_what_it_cannot_take_is_not_offered():
    def masked(q, k, v):
        scores = q @ k.transpose(2, 3)
        return tp.softmax(tp.where(tp.tril(tp.ones(scores.shape), 1) > 0, scores, -np.inf), 3) @ v

    for case in [
        attention_case(F32, (2, 2), 19, 19, 16),
        attention_case(F16, (2, 2), 19, 19, 12),
        attention_case(F16, (2, 2), 19, Dim("n", 40, 19), 16),
        Case(masked, None, [(F16, 1, 2, 19, 16)] * 3, ""),
    ]:
        assert described(case) is None


@pytest.mark.parametrize("case", TAKEN.values(), ids=TAKEN)
def test_nvidias_package_takes_our_graph(case):
    """It checks the graph's shapes and attributes without a GPU."""
    real = pytest.importorskip("cudnn")
    graph, tensors, _ = cudnn.describe_attention(real, None, described(case))
    assert pytest.importorskip("cudnn._sdpa_validate").validate_graph(graph)
    assert len(set(tensors)) == 4 and not tensors[3].is_virtual
    assert real.numerical_note.NONDETERMINISTIC is not None and real.heur_mode.A is not None


# Convolution


@pytest.fixture
def preferred(monkeypatch):
    """Makes cuDNN the default, where it is offered."""
    usual = candidates.of

    def offered(*given):
        return iter(sorted(usual(*given), key=lambda each: candidates.library_of(each) != "cudnn"))

    monkeypatch.setattr(candidates, "of", offered)


def convolution_calls(case):
    lowered = tp.lower(case.function, args=case.infos(), target="cuda:sm_90")
    assert to_text(parse(text := lowered.ir("kernels"))) == text
    return [op for op in lowered._module.main.body.ops if op.name == "cudnn.convolution"]


@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
@pytest.mark.sweep(1)
def test_it_convolves_and_a_second_kernel_finishes(case, simulation, simulated_cudnn, preferred):
    compiled = tp.compile(case.function, args=case.infos())
    for _ in range(3):  # With three launches, the later calls replay a graph.
        case.check(compiled(*case.arrays()), case.arrays())
    assert simulation.calls["library convolution"] == 3


def test_tf32_is_used_only_on_request_and_a_refusal_runs_our_kernel(
    simulation, simulated_cudnn, preferred, monkeypatch
):
    case = convolution_case(F32, (Dim("b", 4, 2), 4, 9, 7), (8, 4, 3, 2), UNEVEN)
    (x,), strict = case.arrays(), tp.compile(case.function, args=case.infos())
    monkeypatch.setenv("TINYTRT_TF32", "1")
    fast = tp.compile(case.function, args=case.infos())
    assert case.error(strict(x).numpy(), [x]) < 1e-6 < case.error(fast(x).numpy(), [x]) < 2e-3
    assert strict(x[:0]).shape == (0, 8, 4, 7)
    simulation.late_refusals = True
    case.check(strict(x[:1]), [x[:1]])
    assert simulation.calls["library convolution"] == 2


def test_a_large_convolution_of_a_computed_image_is_offered(preferred):
    case = convolution_case(F16, (Dim("b", 64, 1), 64, 28, 28), (64, 4, 3, 2), UNEVEN, groups=16)
    assert convolution_calls(Case(lambda x: case.function(x + 1), None, case.operands, ""))


def test_convolutions_that_it_cannot_take_are_not_offered(preferred):
    image, kernel = (2, 8, 9, 7), (8, 8, 3, 2)
    for case in [
        convolution_case(F16, image, kernel, UNEVEN, spacing=(2, 2)),
        convolution_case(F16, image, kernel, (Window(3, 1, -1, 0), Window(2))),
        convolution_case(tp.int32, image, kernel, UNEVEN),
        convolution_case(tp.float8, image, kernel, UNEVEN),
    ]:
        assert not convolution_calls(case)


@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_nvidias_package_infers_the_same_result(case, preferred):
    real = pytest.importorskip("cudnn")
    (call,) = convolution_calls(case)
    numbers = list(map(sizes.typical, call.numbers))
    graph, tensors, barred = cudnn.describe_convolution(real, None, call.conv, numbers, False)
    assert real._pygraph._conv_fprop_dims(graph.nodes[0]) == list(tensors[2].dim)
    assert set(barred) <= set(real.numerical_note.__members__)
