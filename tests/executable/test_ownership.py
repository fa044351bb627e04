"""Results own their memory, however little is left of the function that gives them."""

import itertools

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, kernels
from tinytrt.compiler import eager
from tinytrt.frontend.tracing import trace
from tinytrt.ir.errors import VerifyError
from tinytrt.passes.buffers.bufferize import bufferize
from tinytrt.program.bufferized import Copy, verify_ownership

CONSTANT = np.array([7, 8], np.float32)

# Each is written so that it runs on NumPy arrays too.
NO_OPS = {
    "slice": lambda x: [x[:2]],
    "identity": lambda x: [x],
    "times one": lambda x: [x * 1],
    "reshape": lambda x: [x.reshape(x.shape)],
    "double reverse": lambda x: [x[::-1][::-1]],
    "view": lambda x: [x, x[None]],
    "constant": lambda x: [tp.Tensor(CONSTANT)],
    "twice": lambda x: [x + 1] * 2,
    "argument twice": lambda x: [x, x],
}


def memory(tensor):
    return eager.evaluate(tensor._op)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("size", [2, (0, 2, 2)], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", NO_OPS)
@pytest.mark.sweep(simulated=12)
def test_results_own_their_memory_in_both_calling_modes(name, size, level, device):
    function, values = NO_OPS[name], np.array([1, 2], np.float32)
    exe = tp.compile(function, level, args=[f32(size)])
    x = tp.Tensor(values, device=device)
    wanted = [np.asarray(each) for each in function(values)]

    first, second = exe(x), exe(x)
    given = [tp.Tensor(np.zeros_like(each), device=device) for each in wanted]
    exe.run_into(given, x)

    for results in (first, second, given):
        assert [each.tolist() for each in results] == [each.tolist() for each in wanted]
    buffers = [*map(memory, (x, *first, *second, *given)), *exe._program.constants]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(buffers, 2))
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["slice", "times one", "reshape", "double reverse"])
def test_eager_results_own_their_memory_too(name, device):
    x = tp.Tensor([1.0, 2.0])
    for y in (*NO_OPS[name](x), tp.cast(x, tp.float32), tp.expand(x, (2,)), tp.clip(x)):
        assert y.tolist() == [1, 2]
        assert not memory(y).overlaps(memory(x))


def test_the_no_op_slice_is_simplified_away_and_then_copied():
    lowered = tp.lower(lambda x: x[:2], args=[f32(2)])
    assert "stablehlo.slice" in lowered.ir("stablehlo")
    assert "func.return %arg0" in lowered.ir("simplified")
    assert "bufferization.writable = false" in lowered.ir("bufferized")
    assert "memref.copy %arg0, %0" in lowered.ir("bufferized")


def test_nothing_else_is_copied():
    assert kernels(lambda x: (x + 1, x * 2), f32(4)) == ["pointwise", "pointwise"]
    assert kernels(lambda x: [x + 1] * 2, f32(4)) == ["pointwise", "copy"]


def test_a_later_call_leaves_an_earlier_result_alone(device):
    exe = tp.compile(lambda x: tp.sum(x), args=[f32(3)])
    kept = [exe(np.full(3, k, np.float32)) for k in (1, 2, 3, 4)]
    assert [each.item() for each in kept] == [3, 6, 9, 12]


@pytest.fixture
def bufferized():
    module = trace(lambda x: (x, x), [f32(2)], None).module
    bufferize(module)
    return module.main


def test_the_verifier_rejects_a_lost_result(bufferized):
    bufferized.body.ops[-1].operands = bufferized.returned[:1]
    with pytest.raises(VerifyError, match="gives 1 of 2 results"):
        verify_ownership(bufferized)


def test_the_verifier_rejects_a_returned_argument(bufferized):
    bufferized.body.ops[-1].operands = (bufferized.body.args[0], bufferized.returned[1])
    with pytest.raises(VerifyError, match="returns an alias"):
        verify_ownership(bufferized)


def test_the_verifier_rejects_one_buffer_for_two_results(bufferized):
    bufferized.body.ops[-1].operands = bufferized.returned[:1] * 2
    with pytest.raises(VerifyError, match="returns one buffer twice"):
        verify_ownership(bufferized)


def test_the_verifier_rejects_a_write_to_an_argument(bufferized):
    copy = next(op for op in bufferized.body.ops if isinstance(op, Copy))
    copy.operands = copy.operands[::-1]
    with pytest.raises(VerifyError, match="writes an argument"):
        verify_ownership(bufferized)


def test_run_into_writes_arrays_in_the_results_structure(device):
    exe = tp.compile(lambda x: {"a": x + 1, "b": (x * 2,)}, args=[f32(2)])
    out = {"a": np.zeros(2, np.float32), "b": [np.zeros(2, np.float32)]}
    exe.run_into(out, x=tp.Tensor([1.0, 2.0]))
    assert (out["a"].tolist(), out["b"][0].tolist()) == ([2, 3], [2, 4])


def test_a_lazy_tensor_never_sees_what_run_into_wrote_later(device):
    exe, out = tp.compile(lambda x: x + 1, args=[f32(1)]), tp.zeros((1,))
    exe.run_into(out, tp.ones((1,)))
    stale, settled = out * 10, (out * 10).eval()
    exe.run_into(out, tp.zeros((1,)))
    assert (out.item(), settled.item()) == (1, 20)
    with pytest.raises(tp.TinyTRTError, match="output of run_into"):
        stale.eval()


def test_run_into_refuses_a_bad_destination_before_writing():
    exe = tp.compile(lambda x: (x + 1, x + 2), args=[f32(2)])
    whole, good = np.zeros(8, np.float32), np.zeros(2, np.float32)
    frozen = np.zeros(2, np.float32)
    frozen.flags.writeable = False
    for outputs, problem in [
        ([good, whole[1:3]], "Output 1 overlaps x"),
        ([good, good], "Output 1 overlaps output 0"),
        ([good, frozen], "read-only"),
        ([good, whole[4::2]], "must be dense"),
        ([good, whole[4:]], r"must be float32\[2\]"),
        ([good, np.zeros(2)], r"must be float32\[2\], but is float64"),
        ([good], "must have 2 members"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            exe.run_into(outputs, whole[:2])
    assert not good.any() and not whole.any()
