"""Errors come at the call that is wrong, and say what, where and what to try."""

import os
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, seeded
from tinytrt.ir.location import PACKAGE


def test_an_error_underlines_the_line_and_names_the_operands():
    def scores(q, k):
        left = q + 1
        return left @ k

    x = f32(tp.NamedDimension("seq", 1, 8, 32), 64)
    with pytest.raises(tp.TripyException) as caught:
        tp.compile(scores, args=[x, x])
    line = scores.__code__.co_firstlineno
    where = f"test_errors.py:{line + 2}"
    assert str(caught.value).splitlines()[:4] == [
        "matmul needs equal inner sizes, but got 64 and seq.",
        f"  {where} | return left @ k",
        f"  {' ' * len(where)} |        ^^^^^^^^",
        f"  left: float32[seq, 64], made at test_errors.py:{line + 1}",
    ]
    assert "did you mean to transpose" in str(caught.value)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert {frame.name for frame in frames if frame.filename.startswith(PACKAGE)} <= {"call"}
    assert "scores" in [frame.name for frame in frames]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


X, INTS = tp.Tensor(np.ones((2, 3), np.float32)), tp.Tensor(np.arange(2, dtype=np.int32))
MISTAKES = {
    "cast one of them": lambda: X[:, 0] + INTS,
    "0.5 does not fit the type int32": lambda: INTS * 0.5,
    "does not fit the type float16": lambda: X.cast(tp.float16) * 1e9,
    "pass a wider dtype": lambda: tp.Tensor([2**40]),
    "cannot be made of this list": lambda: tp.Tensor([[1], [2, 3]]),
    "holds something else": lambda: tp.Tensor("text"),
    "complex64 are not supported": lambda: tp.Tensor(np.ones(2, np.complex64)),
    "Expected a type such as": lambda: tp.ones((2,), np.complex64),
    "Expected a Tensor": lambda: tp.exp(None),
    "exp does not take int32": lambda: tp.exp(INTS),
    "missing 1 required": lambda: tp.unsqueeze(X),
    "Dimension 2 is out of range": lambda: tp.sum(X, 2),
    "named twice": lambda: tp.sum(X, (0, -2)),
    "must keep the number of elements": lambda: X.reshape((4, -1)),
    "not negative": lambda: tp.zeros((-2,)),
    "must be an integer": lambda: tp.zeros((2.5,)),
    "at most 32 dimensions": lambda: tp.zeros((1,) * 33),
    r"fewer than 2\*\*63": lambda: tp.zeros((2**70, 0)),
    "exactly once": lambda: X.permute((0, 0)),
    "only sizes equal to 1": lambda: X.squeeze(0),
    "Index 2 is out of range": lambda: X[2],
    "Got 3 indices": lambda: X[0, 0, 0],
    "step cannot be 0": lambda: X[::0],
    "cannot be changed": lambda: X.__setitem__(0, 1),
    "one element": lambda: bool(X),
    "equal sizes in dimension 1": lambda: tp.concatenate([X, X[:, :1]], 0),
    "add up": lambda: tp.split(X, [1, 2]),
    "at least one element": lambda: tp.max(X[:0]),
    "needs k to be at most": lambda: tp.topk(X, 4, 1),
    "window that fits": lambda: tp.maxpool(X, (4,)),
    "end within the input": lambda: tp.update_slice(X, X, (0, 1)),
    "not an einsum equation": lambda: tp.einsum("i-j", X),
    "'cpu', 'gpu' or 'gpu:N'": lambda: tp.device("tpu"),
    "min <= opt <= max": lambda: tp.InputInfo([(3, 2, 1)], tp.float32),
    "from 0 to 5": lambda: tp.compile(tp.relu, 6, args=[f32(1)]),
    "do not fit relu": lambda: tp.compile(tp.relu, args=[]),
    "like 'cuda:sm_90'": lambda: tp.lower(tp.relu, args=[f32(1)], target="gpu"),
    "returned None": lambda: tp.compile(lambda x: None, args=[f32(1)]),
    r"returned \[\]": lambda: tp.compile(lambda x: [], args=[f32(1)]),
    r"result\[1\] of <lambda> is of type int": lambda: tp.compile(lambda x: (x, 1), args=[f32(1)]),
    "not known while compiling": lambda: tp.compile(lambda x: x if x > 0 else -x, args=[f32(1)]),
    r"x.shape\[0\] is dynamic": lambda: tp.compile(
        lambda x: x + int(x.shape[0]), args=[f32((1, 2, 3))]
    ),
    "not set: weight, bias": lambda: tp.Linear(3, 2)(X),
    "has not been set": lambda: tp.Linear(3, 2).weight.eval(),
    "laid out as in PyTorch": lambda: setattr(tp.Linear(2, 3), "weight", X),
    "needs in_features last": lambda: seeded(tp.Linear(2, 3))(X),
    "out of memory: 4,000,000,000,000,000 bytes": lambda: tp.ones((10**15,)).eval(),
}


@pytest.mark.parametrize("problem", MISTAKES)
def test_a_mistake_is_named_with_its_line(problem):
    with pytest.raises(tp.TinyTRTError, match=problem) as caught:
        MISTAKES[problem]()
    assert "test_errors.py:" in str(caught.value) and "^" in str(caught.value)


def test_a_bad_call_is_refused_before_any_kernel_runs(device, monkeypatch):
    n = tp.NamedDimension("n", 1, 2, 4)
    exe = tp.compile(
        lambda x, y, k: x + y + k, args=[f32(n, 3), f32(n, 3), tp.DimensionInputInfo((0, 1, 2))]
    )
    monkeypatch.setattr(exe._program, "run", None)
    x = np.ones((2, 3), np.float32)
    for arguments, problem in [
        ((x, x), r"takes \(x, y, k\), but got no k"),
        ((x, x, 1, 1), "but got 4 arguments"),
        ((x, x[:, :2], 1), r"y.shape\[1\] must be 3, but is 2"),
        ((x, x[0], 1), "y must have 2 dimensions"),
        ((x.astype(np.float64), x, 1), "x must be float32, but is float64"),
        ((np.ones((5, 3), np.float32), x, 1), r"x.shape\[0\] must be from 1 to 4, but is 5"),
        ((x, x[:1], 1), "both are the dimension 'n'"),
        ((x, x, 3), "k must be from 0 to 2"),
        ((x, x, 1.5), "k must be an integer"),
        ((x, [1.0], 1), "y must be a Tensor or an array"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem) as caught:
            exe(*arguments)
        assert "exe(*arguments)" in str(caught.value)
    with pytest.raises(tp.TinyTRTError, match="got x twice"):
        exe(x, x, 1, x=x)


@pytest.mark.parametrize("bad", [5, -6, 2**31 - 1])
def test_a_token_outside_the_table_raises(bad, device):
    table, norm = seeded(tp.Embedding(5, 20)), seeded(tp.LayerNorm(20))

    def function(ids):
        return norm(table(ids))

    exe = tp.compile(function, args=[tp.InputInfo(((1, 2, 4),), tp.int32)])
    for call in (exe, function):
        with pytest.raises(tp.TinyTRTError, match=f"Index {bad} is out of range") as caught:
            (call(tp.Tensor([0, bad])) + 1).numpy()
        assert "norm(table(ids))" in str(caught.value)
        assert call(tp.Tensor([4, -5])).numpy().shape == (2, 20)


def test_a_traced_tensor_that_is_kept_cannot_be_used():
    kept = []
    tp.compile(lambda x: kept.extend([x, x.shape[0]]) or x, args=[f32((1, 2, 3))])
    for leaked in kept:
        with pytest.raises(tp.TinyTRTError, match="compiled function"):
            (tp.ones((1,)) * leaked).eval()
        with pytest.raises(tp.TinyTRTError, match="compiled function"):
            tp.compile(lambda y, z: y * z, args=[f32(1), leaked])


def test_limits_on_nesting_and_recursion():
    nested = f32(1)
    for _ in range(101):
        nested = [nested]
    with pytest.raises(tp.TinyTRTError, match="more than 100 deep"):
        tp.compile(lambda x: x, args=[nested])

    def forever(x):
        return forever(x)

    with pytest.raises(tp.TinyTRTError, match="calls itself"):
        tp.compile(forever, args=[f32(1)])


def python(code, **environment):
    env = {k: v for k, v in os.environ.items() if k != "TINYTRT_DEVICE"} | environment
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


def test_a_missing_gpu_is_named():
    result = python("import tinytrt as tp; tp.device('gpu')", CUDA_VISIBLE_DEVICES="")
    assert "There is no GPU to use" in result.stderr or "CUDA needs CuPy" in result.stderr


def test_a_driver_without_cupy_warns_once():
    result = python(
        "import sys, tinytrt as tp; from tinytrt.runtime import gpu\n"
        "sys.modules['cupy'] = None; gpu.has_driver = lambda: True\n"
        "print((tp.ones((1,)) + 1).eval().device, tp.ones((1,)).eval().device)"
    )
    assert result.stdout == "cpu cpu\n"
    assert result.stderr.count("pip install ") == result.stderr.count("[cuda]") == 1
