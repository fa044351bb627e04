"""Convolution on a GPU, as an implicit product with the channels last."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import BF16, F16, F32, Case, Dim
from tinytrt.frontend.tensor import operand, wrap
from tinytrt.ops.contractions import Convolution
from tinytrt.ops.reductions import Window


def convolution_case(of, image, kernel, windows, spacing=None, groups=1, then=abs):
    """With constant weights, and `then` as its epilogue."""
    weight = np.random.default_rng(1).normal(size=kernel).astype(of.numpy)
    fields = tuple(windows), tuple(spacing or [1] * len(windows)), groups

    def op(x):
        return Convolution(operand(x), operand(tp.Tensor(weight)), *fields)

    def reference(x):
        return then(op(tp.Tensor(x.astype(of.numpy))).reference(x, weight.astype(np.float64)))

    return Case(lambda x: then(wrap(op(x))), reference, [(of, *image)], "")


def random_case(seed):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3])
    channels, outputs = rng.choice([1, 3, 8, 13, 24]), rng.choice([8, 11, 40])
    if seed % 6 == 5:
        groups, channels, outputs = 24, 1, 1
    is_transposed, windows = seed % 6 == 4, []
    for _ in range(rank):
        size, stride = rng.randint(1, 4), 1 if is_transposed else rng.randint(1, 3)
        windows.append(
            Window(size, stride, rng.randint(-1, 2), rng.randint(0, 2), rng.randint(1, 2))
        )
    lengths = [rng.randint(8, 11) for _ in windows]
    lengths[0] = rng.choice([lengths[0], lengths[0], Dim("h", 20, lengths[0])])
    image = (rng.choice([1, 2, Dim("b", 64, 2)]), groups * channels, *lengths)
    kernel = (groups * outputs, channels, *(each.size for each in windows))
    spacing = [1 + is_transposed] * rank
    return convolution_case(rng.choice([F16, BF16, F32]), image, kernel, windows, spacing, groups)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sweep(2)
def test_convolutions_of_every_form(seed, cuda):
    case = random_case(seed)
    compiled = tp.compile(case.function, args=case.infos())
    case.check(compiled(*case.arrays()), case.arrays())


def layer(inputs, outputs, size, stride=1):
    made = tp.Conv(inputs, outputs, (size,) * 2, (stride,) * 2, [(size // 2,) * 2] * 2, dtype=F16)
    made.weight = tp.Tensor(np.ones(made.weight.shape, "f2"))
    made.bias = tp.Tensor(np.ones(outputs, "f2"))
    return made


def test_a_network_transposes_only_at_its_ends_and_copies_every_tile_asynchronously():
    stem, first, second = layer(3, 64, 7, 2), layer(64, 64, 3), layer(64, 64, 3)

    def network(x):
        x = tp.maxpool(tp.relu(stem(x)), (3, 3), (2, 2), [(1, 1)] * 2)
        return tp.relu(second(tp.relu(first(x))) + x)

    found = tp.lower(network, args=[tp.InputInfo((8, 3, 224, 224), F16)], target="cuda:sm_90")
    kinds = [kernel.name.rpartition("_")[0] for kernel in found.kernels]
    assert kinds == ["pointwise", "matmul", "rows", "matmul", "matmul", "transpose"]
    assert "8x224x224x8xf16" in found.ir("fused") and "8x64x112x112" not in found.ir("fused")
    # Each product copies two operands, before its loop and in it.
    assert found.source.count("  ptx_copy_async(") == 3 * 4


def test_padded_weights_can_be_swapped(cuda):
    stem, x = layer(3, 8, 3), np.ones((1, 3, 5, 5), "f2")
    compiled = tp.compile(stem, args=[tp.InputInfo(x.shape, F16)])
    compiled.update_weights({"weight": tp.Tensor(np.full((8, 3, 3, 3), 2, "f2"))})
    assert compiled(x).numpy()[0, :, 0, :2].tolist() == [[2 * 12 + 1, 2 * 18 + 1]] * 8


@pytest.mark.parametrize("of", [tp.int8, tp.float8], ids=str)
@pytest.mark.sweep(1)
def test_bytes_are_convolved_on_the_tensor_cores(of, cuda):
    windows, wide = (Window(3, 2, 1, 1), Window(2, 1, 0, 1)), F32 if of.is_float else tp.int32

    def function(x, w):
        x, w = (operand(tp.cast(each, wide)) for each in (x, w))
        return wrap(Convolution(x, w, windows, (1, 1), 1))

    def reference(x, w):
        return function(tp.Tensor(x), tp.Tensor(w))._op.reference(x, w)

    case = Case(function, reference, [(of, 1, 5, 9, 7), (of, 11, 5, 3, 2)], "")
    compiled = tp.compile(function, args=case.infos())
    assert "m16n8k32" in compiled.lowered.source
    case.check(compiled(*case.arrays()), case.arrays())
