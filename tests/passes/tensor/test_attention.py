"""A spelled-out attention is one kernel, whichever way it comes in."""

import numpy as np
import pytest

import tinytrt as tp
from tests.passes.rewrites import assert_rewrites
from tests.support import TARGETS, assert_close, info_for, kernels, normal, run, softmax


def test_transposes_move_into_the_products():
    arguments = "%q: tensor<3x4xf32>, %k: tensor<5x4xf32>, %v: tensor<5x2xf32>"
    before = """
        %0 = stablehlo.dot_general %k, %q, batching_dims = [[], []], contracting_dims = [[1], [1]]
            : tensor<5x3xf32>
        %1 = stablehlo.transpose %0, dims = [1, 0] : tensor<3x5xf32>
        %2 = stablehlo.composite "tinytrt.softmax" %1, dims = [1] : tensor<3x5xf32>
        %3 = stablehlo.dot_general %v, %2, batching_dims = [[], []], contracting_dims = [[0], [1]]
            : tensor<2x3xf32>
    """
    after = """
        %0 = stablehlo.dot_general %q, %k, batching_dims = [[], []], contracting_dims = [[1], [1]]
            : tensor<3x5xf32>
        %1 = stablehlo.transpose %v, dims = [1, 0] : tensor<2x5xf32>
        %2 = tinytrt.softmax_dot %0, %1, batching_dims = [[], []], contracting_dims = [[1], [1]]
            : tensor<3x2xf32>
        %3 = stablehlo.transpose %2, dims = [1, 0] : tensor<2x3xf32>
    """
    assert_rewrites("match-attention", arguments, before, after)


def assert_one_kernel(function, arrays, wanted, tolerance=1e-5):
    for target in TARGETS:
        assert kernels(function, *map(info_for, arrays), target=target) == ["attention"]
    assert_close(run(function, *arrays), wanted, tolerance)


def by_hand(xp, q, k, v, bias):
    scores = q @ k / 8**0.5 + bias
    powers = xp.exp(scores - xp.max(scores, -1)[..., None])
    return powers / xp.sum(powers, -1)[..., None] @ v


def inputs():
    bias = normal(20, 30)
    bias[1], bias[2, 29], bias[3, 5], bias[4, :25] = -np.inf, np.nan, np.inf, -np.inf
    arrays = [normal(2, 20, 8), normal(2, 8, 30), normal(2, 30, 8), bias]
    with np.errstate(invalid="ignore"):
        return arrays, by_hand(np, *arrays)


def test_by_hand():
    assert_one_kernel(lambda q, k, v, bias: by_hand(tp, q, k, v, bias), *inputs())


def test_from_onnx():
    model = pytest.importorskip("onnx.parser").parse_model("""
        <ir_version: 8, opset_import: ["": 12]>
        attend (float[2, 20, 8] q, float[2, 8, 30] k, float[2, 30, 8] v, float[20, 30] bias)
            => (float[2, 20, 8] y) <float root = {2.828427}> {
            product = MatMul(q, k)
            scaled = Div(product, root)
            scores = Add(scaled, bias)
            peak = ReduceMax<axes = [2]>(scores)
            shifted = Sub(scores, peak)
            powers = Exp(shifted)
            total = ReduceSum<axes = [2]>(powers)
            weights = Div(powers, total)
            y = MatMul(weights, v)
        }""")
    assert_one_kernel(tp.from_onnx(model), *inputs())


def assert_one_kernel_from_jax(function, arrays, tolerance=1e-5):
    jitted = pytest.importorskip("jax").jit(function)
    program = tp.from_stablehlo(jitted.lower(*arrays).as_text())
    assert_one_kernel(program, arrays, np.asarray(jitted(*arrays), np.float64), tolerance)


def test_jaxs_dot_product_attention_with_grouped_heads(device):
    attend = pytest.importorskip("jax").nn.dot_product_attention
    arrays = [normal(2, 9, 4, 8), *(normal(2, 9, 2, 8, seed=seed) for seed in (1, 2))]
    assert_one_kernel_from_jax(lambda q, k, v: attend(q, k, v, is_causal=True), arrays)


@pytest.mark.parametrize(("dtype", "tolerance"), [(tp.float32, 1e-5), (tp.bfloat16, 3e-2)])
def test_einsums_as_flax_writes_them(dtype, tolerance):
    jax = pytest.importorskip("jax")

    def attend(q, k, v):
        scores = jax.numpy.einsum("...qhd,...khd->...hqk", q / 8**0.5, k)
        return jax.numpy.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores), v)

    arrays = [normal(2, 9, 4, 8, seed=seed).astype(dtype.numpy) for seed in range(3)]
    assert_one_kernel_from_jax(attend, arrays, tolerance)


def test_linear_layers_around_a_softmax_stay_matmuls():
    x, first, second = normal(50, 2, 8), normal(8, 30), normal(30, 8)

    def layers(x, first, second):
        return tp.softmax(x @ first, -1) @ second

    assert "attention" not in kernels(layers, *map(info_for, (x, first, second)))
    assert_close(run(layers, x, first, second), softmax(x @ first) @ second)


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_dimensions_keeps_its_meaning(seed):
    """Of a batch, heads, groups of query heads, queries, keys, and the two head sizes."""
    rng = np.random.default_rng(seed)
    lengths = dict(zip("bhgqkde", rng.choice([1, 2, 3, 3, 5], 7).tolist(), strict=True))

    def shuffled(names):
        return "".join(rng.permutation(list(names)))

    q, k, v, out = map(shuffled, ("bhgqd", "bhkd", "bhke", "bhgqe"))
    scores, first, second = shuffled("bhgq") + "k", *rng.choice([1, -1], 2)
    arrays = [normal(*(lengths[n] for n in x), seed=i) for i, x in enumerate((q, k, v, scores))]

    def attend(einsum, softmax, queries, keys, values, bias):
        product = einsum(",".join((q, k)[::first]) + f"->{scores}", *(queries, keys)[::first])
        operands = (softmax(product * 0.5 + bias, -1), values)[::second]
        return einsum(",".join((scores, v)[::second]) + f"->{out}", *operands)

    got = run(lambda a, b, c, d: attend(tp.einsum, tp.softmax, a, b, c, d), *arrays)
    assert_close(got, attend(np.einsum, softmax, *arrays))
