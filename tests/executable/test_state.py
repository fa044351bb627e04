"""Donation, swapping weights, and custom ops."""

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, kernels, normal, seeded
from tinytrt.backends import select
from tinytrt.compiler import eager

POSITION = tp.DimensionInputInfo((0, 0, 7))


def address(tensor):
    return eager.evaluate(tensor._op).address


def test_a_donated_cache_is_updated_in_place(device):
    def step(cache, new, at):
        cache = tp.update_slice(cache, new * 2, (at, 0))
        return cache, tp.sum(cache[: at + 1], 0)

    exe = tp.compile(step, args=[f32(8, 3, donate=True), f32(1, 3), POSITION])
    assert "copy" not in " ".join(kernel.name for kernel in exe.lowered.kernels)
    cache, rows = tp.zeros((8, 3)).eval(), normal(8, 3)
    home = address(cache)
    for at in range(8):
        spent, lazy = cache, cache + 1
        cache, total = exe(cache, rows[at : at + 1], at)
        assert_close(total, 2 * rows[: at + 1].sum(0))
        for use in (spent.tolist, lazy.eval, lambda: exe(spent, rows[:1], 0)):  # noqa: B023
            with pytest.raises(tp.TinyTRTError, match="was donated"):
                use()
    assert address(cache) == home


def test_without_donation_the_input_is_untouched(device):
    x = tp.Tensor([1.0, 2.0])
    exe = tp.compile(lambda x: tp.update_slice(x, tp.ones((1,)) * 9, (0,)), args=[f32(2)])
    assert (exe(x).tolist(), x.tolist()) == ([9, 2], [1, 2])


HAZARDS = {
    "reverse": lambda x: [x[::-1]],
    "transpose": lambda x: [x.transpose(0, 1)],
    "shift": lambda x: [tp.update_slice(x, x[:-1], (1, 0))],
    "read later": lambda x: [tp.update_slice(x, x[:1] * 0, (0, 0)) + x],
    "old and new": lambda x: [tp.update_slice(x, x[:1] * 0, (2, 0)), x],
    "two updates": lambda x: [tp.update_slice(x, x[k : k + 1] + 1, (0, 0)) for k in (1, 2)],
    "itself": lambda x: [tp.update_slice(x, x, (0, 0)), x * 1],
    "scatter": lambda x: [tp.scatter_add(x, 0, tp.argsort(x, 0), x)],
}


@pytest.mark.parametrize("name", HAZARDS)
def test_donation_changes_no_result(name, device):
    x = normal(40, 40)
    kept, donated = (tp.compile(HAZARDS[name], args=[f32(40, 40, donate=d)]) for d in (False, True))
    assert [y.tolist() for y in donated(tp.Tensor(x.copy()))] == [y.tolist() for y in kept(x)]


def test_state_is_written_back_in_the_right_order(device):
    exe = tp.compile(lambda a, b: (b, b + 1), args=[f32(2, donate=True)] * 2)
    assert [x.tolist() for x in exe(tp.Tensor([0.0, 0.0]), tp.Tensor([1.0, 2.0]))] == [
        [1, 2],
        [2, 3],
    ]


def test_donated_memory_that_is_read_only_or_also_another_argument_is_copied(device):
    exe = tp.compile(
        lambda a, b: tp.update_slice(a, b[:1] * 0, (1,)) + b, args=[f32(2, donate=True), f32(2)]
    )
    x, frozen = tp.Tensor([1.0, 2.0]), np.frombuffer(np.float32([1, 2]).tobytes(), np.float32)
    assert exe(x, x).tolist() == exe(frozen, frozen.copy()).tolist() == [2, 2]
    assert frozen.tolist() == [1, 2]


def test_a_donated_result_reaches_the_callers_destination(device):
    exe = tp.compile(lambda x: tp.update_slice(x, tp.ones((1,)), (0,)), args=[f32(2, donate=True)])
    exe.run_into(out := np.zeros(2, np.float32), tp.Tensor([5.0, 6.0]))
    assert out.tolist() == [1, 6]


def test_a_start_that_is_a_tensor_is_checked(device):
    exe = tp.compile(
        lambda x, at: tp.update_slice(x, x[:2] + 1, [at]), args=[f32(3), tp.InputInfo((), tp.int32)]
    )
    assert exe(tp.zeros((3,)), tp.Tensor(1)).tolist() == [0, 1, 1]
    for bad in (2, -1):
        with pytest.raises(tp.TinyTRTError, match=f"Index {bad} is out of range for the start"):
            exe(tp.zeros((3,)), tp.Tensor(bad)).numpy()


class Model(tp.Module):
    def __init__(self):
        self.first, self.second = tp.Linear(4, 4), tp.Linear(4, 4)
        self.norm, self.unused = tp.BatchNorm(4), tp.Linear(1, 1)

    def forward(self, x):
        return self.norm(self.second(self.first(x))) * tp.exp(self.first.bias)


def test_update_weights_packs_and_folds_again_without_generating_code(device, monkeypatch):
    model, x = Model(), normal(3, 4)
    model.initialize_dummy_parameters()
    exe, twin = (tp.compile(model, args=[f32(3, 4)]) for _ in range(2))
    assert {b.address for b in exe._program.constants} == {
        b.address for b in twin._program.constants
    }
    before = twin(x).tolist()
    shared = tp.Tensor(normal(4, 4))
    changes = [
        {name: np.abs(value.numpy()) for name, value in seeded(Model()).state_dict().items()},
        {"first.weight": shared, "second.weight": shared},
        {"first.weight": normal(4, 4, seed=5), "norm.running_var": np.full(4, 9, np.float32)},
    ]
    for change in changes:
        model.load_state_dict(change, strict=False)
        wanted = model(tp.Tensor(x)).numpy()
        with monkeypatch.context() as patch:
            patch.delattr(select.CpuTarget, "source")
            patch.delattr(select.CudaTarget, "source")
            exe.update_weights(change)
            assert_close(exe(x), wanted)
    assert twin(x).tolist() == before


def test_a_weight_whose_value_was_compiled_in_is_not_swapped():
    class Chatty(tp.Module):
        def __init__(self):
            self.seen, self.gain, self.mask = tp.Tensor([2.0]), tp.ones((1,)), tp.arange(1, 2)

        def forward(self, x):
            print(doubled := self.seen * 2)
            return x * doubled * self.gain * self.mask

    model = Chatty()
    exe = tp.compile(model, args=[f32(1)])
    exe.update_weights(Chatty().state_dict() | {"gain": tp.Tensor([3.0])})
    assert exe(tp.ones((1,))).item() == 12
    for name in ("seen", "mask"):
        with pytest.raises(tp.TinyTRTError, match=f"{name} cannot be swapped"):
            exe.update_weights({name: tp.Tensor([5.0])})


def test_a_bad_update_changes_nothing():
    model, x = seeded(Model()), normal(3, 4)
    model.second.weight = model.first.weight
    model.norm.running_var = tp.ones((4,))
    exe = tp.compile(model, args=[f32(3, 4)])
    before = exe(x).tolist()
    for change, problem in [
        ({"third.bias": normal(4)}, "no weight 'third.bias'"),
        ({"second.bias": normal(5)}, r"shape \(4,\)"),
        ({"first.weight": normal(4, 4), "second.weight": -normal(4, 4)}, "is tied"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            exe.update_weights({"first.bias": normal(4), **change})
    assert exe(x).tolist() == before


SOURCE = """
extern "C" __global__ void split_sign(const float* x, float* size, int* sign, long long n) {
  long long i = blockIdx.x * 64LL + threadIdx.x;
  if (i < n) { size[i] = fabsf(x[i]); sign[i] = x[i] < 0 ? -1 : 1; }
}
"""


@pytest.mark.parametrize("cuda", [None, (SOURCE, lambda x: (-(-x.shape[0] // 64), 64, x.shape[0]))])
def test_a_custom_op_runs_between_kernels(cuda, device):
    split_sign = tp.custom_op(
        "split_sign",
        result_types=lambda x: [x, (x.shape, tp.int32)],
        cpu=lambda x: (np.abs(x), np.where(x < 0, -1, 1).astype(np.int32)),
        cuda=cuda,
    )

    def function(x):
        size, sign = split_sign(x * 2)
        return size + 1, sign

    exe = tp.compile(function, args=[f32((0, 4, 200))])
    assert [kernel.name for kernel in exe.lowered.kernels][1] == "split_sign"
    for n in (0, 3, 130):
        x = normal(n)
        for size, sign in (exe(x), function(tp.Tensor(x))):
            assert_close(size, np.abs(x) * 2 + 1)
            assert sign.tolist() == np.sign(x).tolist()


def test_a_custom_op_is_held_to_what_it_declares():
    for cpu, problem in [
        (lambda x: x[1:], "but declared"),
        (lambda x: x.astype(float), "but declared"),
    ]:
        with pytest.raises(tp.TinyTRTError, match=problem):
            tp.custom_op("odd", result_types=lambda x: x, cpu=cpu)(tp.ones((2,))).eval()
    x = tp.Tensor([1.0])
    with pytest.raises(ValueError, match="read-only"):
        tp.custom_op("writer", result_types=lambda x: x, cpu=lambda x: x.fill(0))(x).eval()
    same = tp.custom_op("same", result_types=lambda x: x, cpu=lambda x: x)
    assert not np.shares_memory(same(x).numpy(), x.numpy()) and kernels(same, f32(1)) == [""]
