"""Loops and branches against plain Python and NumPy: eager, at both levels, and from a file."""

import itertools
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, info_for, normal, seeded, softmax
from tinytrt.compiler import eager
from tinytrt.frontend import trees
from tinytrt.passes.buffers.scalar_loops import STRIP

I32 = tp.InputInfo((), tp.int32)


def recurrence(xs, w, reverse=False):
    h, ys = np.zeros(w.shape[1], np.float32), np.zeros((len(xs), w.shape[1]), np.float32)
    for t in range(len(xs))[:: -1 if reverse else 1]:
        ys[t] = h = np.tanh(xs[t] @ w + h)
    return h, ys


def scanned(xs, w, reverse=False):
    def cell(h, x):
        h = tp.tanh(x @ w + h)
        return h, h

    return tp.scan(cell, tp.zeros((w.shape[1],)), xs, reverse=reverse)


def collatz(n):
    def step(state):
        n = state["n"]
        return {
            "count": state["count"] + 1,
            "n": tp.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1),
        }

    return tp.while_loop(lambda state: state["n"] != 1, step, {"n": n, "count": 0})["count"]


def triangle(x):
    def row(i, total):
        return tp.fori_loop(0, i + 1, lambda j, inner: inner + x[j] * tp.sum(x[: j + 1]), total)

    return tp.fori_loop(0, x.shape[0], row, 0.0)


def rotations(a, b, c, n):
    for _ in range(n):
        a, b, c = b, c[::-1], a + b
    return a, b, c


def written(x):
    def step(i, out):
        return tp.cond(x[i] > 0, lambda: tp.update_slice(out, x[i : i + 1] * 2, [i]), lambda: out)

    return tp.fori_loop(0, x.shape[0], step, tp.zeros_like(x))


def decayed(x, start):
    return list(itertools.accumulate(x[::-1], lambda s, x: s * 0.5 + x, initial=start))


def rotating(a, n):
    return tp.fori_loop(0, n, lambda _, s: (s[1], s[2][::-1], s[0] + s[1]), (a, a + 1, a * 3))


def shrinking(x, n):
    def step(state):
        n, total = state
        return n - 1, total + tp.sum(tp.sort(x[:n]))

    return tp.while_loop(lambda state: state[0] > 0, step, (n, 0.0))[1]


V, W, N = normal(5), normal(3, 4), np.array(3, np.int32)
# For each: the function, what it should give, and its arguments. First dimensions are dynamic.
CASES = {
    "scan": (scanned, recurrence, (normal(6, 3), W)),
    "scan backwards": (
        lambda x, w: scanned(x, w, True),
        lambda x, w: recurrence(x, w, True),
        (normal(6, 3), W),
    ),
    "scan of nothing": (scanned, recurrence, (normal(0, 3), W)),
    "scan by length": (
        lambda n: tp.scan(lambda s, _: (s * 2, s), 1, length=n),
        lambda n: (8, [1, 2, 4]),
        (N,),
    ),
    "branch in a loop": (collatz, lambda n: 7, (N,)),
    "nested, with counters as sizes": (triangle, lambda x: np.cumsum(x * np.cumsum(x)).sum(), (V,)),
    "states that swap": (rotating, lambda a, n: rotations(a, a + 1, a * 3, n), (V, N)),
    "a state that reverses itself": (
        lambda a: tp.fori_loop(0, 3, lambda _, s: s[::-1] + 1, a),
        lambda a: a[::-1] + 3,
        (normal(300),),
    ),
    "scalars alone": (
        lambda x, n: tp.scan(lambda s, x: (s * 0.5 + x, s), x[n], x, reverse=True),
        lambda x, n: (decayed(x, x[n])[-1], decayed(x, x[n])[-2::-1]),
        (V, N),
    ),
    "no step": (lambda a, n: tp.fori_loop(n, -2, lambda _, s: s + 1, a), lambda a, n: a, (V, N)),
    "an update in a branch": (written, lambda x: np.maximum(x, 0) * 2, (V,)),
    "switch": (
        lambda x, n: [tp.switch(n + k, [tp.abs, tp.exp, lambda x: x], x) for k in (-9, -2, 9)],
        lambda x, n: [abs(x), np.exp(x), x],
        (V, N),
    ),
    "branches of two sizes": (
        lambda x, n: [tp.cond(n > k, lambda: x[1:], lambda: tp.ones((2,))) + 1 for k in (0, 5)],
        lambda x, n: [x[1:] + 1, [2, 2]],
        (V, N),
    ),
    "a size that a branch reads": (
        lambda x, n: tp.cond(n > 0, lambda: x[: n - 1] * 2, lambda: x),
        lambda x, n: x[: n - 1] * 2,
        (V, N),
    ),
    "a size that several branches read": (
        lambda x, n: tp.switch(n, [lambda: x, *[lambda: x + tp.sum(tp.cumsum(x[:n], 0), 0)] * 2]),
        lambda x, n: x + np.cumsum(x[:n]).sum(),
        (V, N),
    ),
    "a size that each step reads": (shrinking, lambda x, n: np.cumsum(x[:n]).sum(), (V, N)),
    "a bad index in the other branch": (
        lambda x, n: tp.cond(n > 5, lambda: x[n * 100] + x[tp.DimensionSize(n) + 4], lambda: x[n]),
        lambda x, n: x[n],
        (V, N),
    ),
}


def flat(tree):
    return [leaf for _, leaf in trees.leaves(tree)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep(simulated=8)
def test_values(name, device):
    function, reference, arrays = CASES[name]
    infos = [info_for(x, (0,) if x is not W else ()) for x in arrays]
    fast = tp.compile(function, args=infos)
    ways = [fast, fast]
    if device == "cpu":
        slow = tp.compile(function, 0, args=infos)
        ways += [slow, pickle.loads(pickle.dumps(fast)), lambda *x: function(*map(tp.Tensor, x))]
        for stage in fast.lowered.stages:
            text = fast.lowered.ir(stage)
            assert str(tp.ir.Module.parse(text)) == text
    wanted = reference(*arrays)
    for way in ways:
        got = flat(way(*arrays))
        for each, value in zip(got, [wanted] if len(got) == 1 else wanted, strict=True):
            assert_close(each, value)


@pytest.mark.parametrize("select", [lambda x, n, mask: x[:n], lambda x, n, mask: x[mask]])
def test_a_size_that_only_branches_read_is_not_read_before_them(select):
    def function(x, n, mask):
        return tp.switch(n, [lambda: x[0], *[lambda: tp.sum(select(x, n, mask), 0)] * 2])

    infos = [f32(5), tp.InputInfo((), tp.int32), tp.InputInfo((5,), tp.bool)]
    before, inside = tp.lower(function, args=infos).ir("stablehlo").split("stablehlo.case", 1)
    assert "read_size" not in before and inside.count("read_size") == 2


def test_a_body_is_traced_once_and_the_steps_change_no_code():
    calls = []

    def lowered(steps):
        step = lambda i, x: calls.append(i) or x * 0.5 + i  # noqa: E731
        return tp.lower(lambda x: tp.fori_loop(0, steps, step, x), args=[f32(4)])

    few, many = lowered(10), lowered(100_000)
    assert len(calls) == 2 and few.source == many.source and len(many.kernels) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: tp.while_loop(lambda x: n < 0, lambda x: x + 1, x),
        lambda x, n: tp.fori_loop(0, n, lambda i, x: x, x),
        lambda x, n: tp.fori_loop(0, 0, lambda i, x: x + 1, x),
        lambda x, n: tp.fori_loop(0, n, lambda i, _: x, x + 1),
        lambda x, n: tp.cond(n > 0, lambda x: x, tp.exp, x),
        lambda x, n: tp.cond(True, lambda: x, lambda: x + 1),
    ],
)
def test_a_result_never_aliases_an_argument(function):
    for way in (tp.compile(function, args=[f32(5), I32]), function):
        result = way(tp.Tensor(V), tp.Tensor(N)).numpy()
        assert (result == V).all() and not np.shares_memory(result, V)


def test_a_donated_state_is_updated_in_place():
    def function(x):
        return tp.fori_loop(0, 5, lambda i, x: tp.update_slice(x * 2, tp.ones((1,)), [i]), x)

    exe, x = tp.compile(function, args=[f32(5, donate=True)]), tp.zeros((5,)).eval()
    address = x.numpy().ctypes.data
    assert exe(x).numpy().ctypes.data == address and exe.lowered.workspace_bytes == 0
    assert exe(tp.zeros((5,))).tolist() == [16, 8, 4, 2, 1]


class Recurrent(tp.Module):
    def __init__(self):
        self.input, self.hidden = tp.Linear(8, 32), tp.Linear(32, 32)

    def forward(self, xs, gain):
        def cell(h, x):
            h = tp.tanh(self.input(x) + self.hidden(h)) * tp.softmax(gain, 0)
            return h, h

        return tp.scan(cell, tp.zeros((xs.shape[1], 32)), xs)[0]


def test_work_that_does_not_change_leaves_the_loop(device):
    model, xs, gain = seeded(Recurrent()), normal(7, 2, 8), normal(32)
    exe = tp.compile(model, args=[info_for(xs, (0,)), f32(32)])
    before, inside = exe.lowered.ir("fused").split(" = tinytrt.for")
    assert before.count("fused.kernel") == 3  # the input's product, the softmax, the first state
    assert inside.count("fused.kernel") == 1 and "stablehlo.return" in inside
    for _ in range(2):
        weights = {name: x.numpy() for name, x in model.state_dict().items()}
        h = np.zeros((2, 32))
        for x in xs:
            h = x @ weights["input.weight"].T + h @ weights["hidden.weight"].T
            h = np.tanh(h + weights["input.bias"] + weights["hidden.bias"]) * softmax(gain)
        assert_close(exe(xs, gain), h)
        exe.update_weights(seeded(model, 0.1).state_dict())


def test_what_may_fail_stays_in_the_loop(device):
    def function(x, n):
        return tp.fori_loop(
            0, n, lambda _, s: s + tp.exp(x[n + 9]) + tp.sum(tp.exp(x[:7] + V[0])[6]), 0.0
        )

    exe = tp.compile(function, args=[info_for(V, (0,)), I32])
    assert exe(V, np.int32(0)).item() == 0
    with pytest.raises(tp.TinyTRTError, match="(?s)index within its dimension.*test_control.py"):
        exe(V, N)
    with pytest.raises(IndexError, match="Index 12 is out of range"):
        exe(normal(8), N).item()


def test_an_index_that_is_always_bad_raises_only_in_the_chosen_branch(device):
    def function(x, n):
        return tp.cond(n > 3, lambda: x[7], lambda: x[0])

    for way in (tp.compile(function, args=[f32(5), I32]), function):
        assert way(tp.Tensor(V), tp.Tensor(3)).item() == V[0]
        with pytest.raises(tp.TinyTRTError, match="(?s)Index 7 is out of range.*x.7."):
            way(tp.Tensor(V), tp.Tensor(4))


def test_a_bad_index_ends_an_endless_loop(device):
    exe = tp.compile(
        lambda x, n: tp.while_loop(lambda n: x[n] < 9, lambda n: n | 8, n), args=[f32(5), I32]
    )
    with pytest.raises(IndexError, match="Index 11 is out of range"):
        exe(V, N)


def test_ctrl_c_stops_an_endless_loop(device, ctrl_c):
    exe = tp.compile(lambda n: tp.while_loop(lambda i: i != n, lambda i: i + 2, 0), args=[I32])
    assert exe(np.int32(4)).item() == 4
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        exe(N)
    assert exe(np.int32(6)).item() == 6


def test_a_loop_goes_on_across_time_slices_and_custom_ops(device):
    double = tp.custom_op("double", result_types=lambda x: x, cpu=lambda x: x * 2)

    def function(x, n):
        def step(i, total):
            return tp.fori_loop(0, n, lambda _, inner: inner + 1, total) + tp.sum(double(x[:i]))

        return tp.fori_loop(0, 4, step, 0)

    exe, steps = tp.compile(function, args=[tp.InputInfo((4,), tp.int32), I32]), 3
    steps = 2_000_000 if device == "cpu" else steps
    assert exe(np.int32([1, 10, 100, 1000]), np.int32(steps)).item() == 4 * steps + 2 * 123


def test_a_loop_of_scalars_is_one_kernel_that_runs_in_strips(device):
    def function(n):
        squares = tp.fori_loop(0, n, lambda i, total: total + i * i % 7, 0)
        return tp.while_loop(
            lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] - s[0] % 5), (0, squares)
        )

    exe = tp.compile(function, args=[I32])
    assert sum(kernel.name.startswith("loop") for kernel in exe.lowered.kernels) == 2
    for n in (0, 1, STRIP, 2 * STRIP + 5):
        i = np.arange(n)
        assert [x.item() for x in exe(np.int32(n))] == [n, (i * i % 7 - i % 5).sum()]


def test_a_traced_integer_is_a_size(device):
    exe = tp.compile(lambda n: tp.ones((tp.DimensionSize(n), 2)), args=[tp.InputInfo((), tp.int64)])
    assert [exe(np.int64(n)).shape for n in (0, 3)] == [(0, 2), (3, 2)]
    exe.run_into(out := np.zeros((2, 2), np.float32), np.int64(2))
    assert out.all()
    for n, problem in [(-1, "not negative"), (2**45, "out of memory"), (2**63 - 1, "memory|2..63")]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            exe(np.int64(n))
    with pytest.raises(tp.TinyTRTError, match=r"must be float32\[3, 2\]"):
        exe.run_into(out, np.int64(3))


def test_a_size_past_its_bound_raises():
    exe = tp.compile(lambda n: tp.iota((tp.DimensionSize(n, max=3),)), args=[I32])
    assert exe(N).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="(?s)to 3, but is 4.*test_control.py"):
        exe(N + 1)
    with pytest.raises(ValueError, match="at most 3, but is 4"):
        tp.DimensionSize(4, max=3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x[0] > 0 else -x, "tp.cond.*tp.while_loop"),
        (
            lambda x: tp.fori_loop(0, 2, lambda i, s: {"h": [s["h"][0][1:]]}, {"h": [x]}),
            r"init.h\[0\] is float32\[5\] in the initial state, but float32\[4\] from body_fn",
        ),
        (lambda x: tp.fori_loop(0, 2, lambda i, s: (s[0], x), (x, 0)), r"init\[1\] is int32"),
        (lambda x: tp.while_loop(lambda s: False, lambda s: (x, x), [x]), r"body_fn has init\[1\]"),
        (
            lambda x: tp.cond(x[0] > 0, lambda: x > 0, lambda: x),
            "in false_fn, but bool.5. from true",
        ),
        (lambda x: tp.cond(x > 0, tp.exp, tp.abs, x), "pred to be a scalar"),
        (lambda x: tp.scan(lambda s, x: s, 0.0, x), "gives a pair"),
        (lambda x: tp.scan(lambda s, x: (s, x), 0.0), "needs `xs` or `length`"),
        (lambda x: tp.scan(lambda s, x: (s, None), 0, [x, x[1:]]), "one length"),
        (lambda x: tp.scan(lambda s, _: (s + 1, x[:s]), 0, x), "outputs of one shape"),
        (lambda x: tp.switch(x[0], [tp.exp], x), "does not take float32"),
    ],
)
def test_errors_say_what_and_where(function, message):
    with pytest.raises(
        tp.TinyTRTError, match=f"(?s){message}.*test_control.py|test_control.py.*{message}"
    ):
        tp.lower(function, args=[f32(5)])


def test_a_value_that_escapes_its_body_is_refused():
    for escape in (lambda i, s: s, lambda i, s: tp.ones((i,))):
        kept = []

        def function(x, escape=escape, kept=kept):
            tp.fori_loop(0, 3, lambda i, s: kept.append(escape(i, s)) or s, x)
            return kept[0]

        with pytest.raises(tp.TinyTRTError, match="kept|keep"):
            tp.lower(function, args=[f32(5)])


def test_an_eager_loop_compiles_once(monkeypatch):
    tp.scan(lambda s, x: (s + x, None), 0.0, V)
    monkeypatch.delattr(eager, "_compile")
    assert_close(tp.scan(lambda s, x: (s + x, None), 1.0, V * 2)[0], 1 + 2 * V.sum())


def test_profile_compare_and_display_take_loops(device):
    exe = tp.compile(shrinking, args=[f32(5), I32])
    profile = exe.profile(V, N)
    assert [each.name for each in profile.kernels] == [each.name for each in exe.lowered.kernels]
    assert all(each.seconds > 0 for each in profile.kernels)
    assert tp.compare(shrinking, V, tp.Tensor(N))
    pytest.importorskip("pygraphviz")
    assert "<svg" in exe._repr_html_()
