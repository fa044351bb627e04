"""Meanings of ATen's ops that the float32 samples of the operator database do not reach."""

import pytest

import tinytrt as tp

torch = pytest.importorskip("torch")

from tests.formats.torch.test_module import Call, assert_same, randn, vector  # noqa: E402


def assert_agrees(function, *args):
    module = tp.from_torch(Call(function), args)
    assert_same(tp.compile(module, args=module.input_infos())(*args), function(*args))


def test_an_op_in_place_computes_in_the_promoted_type():
    def function(i, h):
        return (
            i.clone().logical_and_(i + 2),
            i.clone().logical_not_(),
            i.byte().floor_divide_(i * 50 + 1),
            h.clone().add_(h.float() * -1.5),
        )

    assert_agrees(function, torch.tensor([1, 0, 6]), torch.tensor([1.0, -60000]).half())


def test_unique_gives_only_what_was_asked_for():
    x = torch.tensor([[3, 1], [1, 1]])
    assert_agrees(lambda x: (x.unique(), *x.unique_consecutive(return_counts=True)), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_frexp_and_bessel_functions_hold_over_their_range(dtype):
    info = torch.finfo(dtype)
    x = torch.tensor([0, info.tiny / 8, 0.5, 1, 7.9, 29, 31, 80, info.max, torch.inf], dtype=dtype)
    x = torch.cat([x, -x, x[:1] / 0])

    def function(x):
        moderate = x.clamp(-80, 80)
        return (
            *x.frexp(),
            x.angle(),
            torch.special.i0e(x),
            moderate.i0(),
            torch.special.i1(moderate),
        )

    got = tp.from_torch(Call(function), (x,))(x)
    for ours, wanted in zip(got, function(x), strict=True):
        torch.testing.assert_close(
            torch.from_dlpack(tp.copy(ours, "cpu")),
            wanted,
            rtol=max(8 * info.eps, 1e-13),
            atol=0,
            equal_nan=True,
        )


def test_as_strided_follows_the_order_in_memory_and_dynamic_sizes():
    assert_agrees(lambda x: x[1:].t().as_strided((2, 2), (1, 2), 4), randn(3, 3))
    fast = tp.compile(Call(lambda x: x.as_strided((x.shape[0] - 1, 2), (1, 1))), args=[vector(3)])
    assert_same(fast(randn(7)), randn(7).unfold(0, 2, 1))
    fast = tp.compile(
        Call(lambda x: x.repeat(2)[: x.shape[0]].as_strided((4,), (1,))), args=[vector(3)]
    )
    with pytest.raises(tp.TinyTRTError, match="a view within its input"):
        fast(randn(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[2:].as_strided((2,), (1,), 1),
        lambda x: x[2:].as_strided_scatter(x[:2], (2,), (1,), 1),
    ],
)
def test_a_view_of_memory_outside_its_tensor_is_refused(function):
    with pytest.raises(NotImplementedError, match="as_strided"):
        tp.from_torch(Call(function), (randn(6),))
