"""Spelled-out softmax, norms and GELU become composites, and near misses do not."""

import io
import math
import re

import numpy as np
import pytest

import tinytrt as tp
from tests.passes.rewrites import assert_rewrites
from tests.support import f32, normal, run

X = "%x: tensor<2x8xf32>"
ROOT = math.sqrt(2 / math.pi)


def test_softmax():
    before = """
        %0 = stablehlo.reduce %x, applies = "max", dims = [1] : tensor<2xf32>
        %1 = stablehlo.broadcast_in_dim %0, dims = [0], to = [2, 8] : tensor<2x8xf32>
        %2 = stablehlo.subtract %x, %1 : tensor<2x8xf32>
        %3 = stablehlo.exponential %2 : tensor<2x8xf32>
        %4 = stablehlo.reduce %3, applies = "add", dims = [1] : tensor<2xf32>
        %5 = stablehlo.reshape %4, to = [2, 1] : tensor<2x1xf32>
        %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1], to = [2, 8] : tensor<2x8xf32>
        %7 = stablehlo.divide %3, %6 : tensor<2x8xf32>
    """
    after = """
        %0 = stablehlo.composite "tinytrt.softmax" %x, dims = [1] : tensor<2x8xf32>
    """
    assert_rewrites("recognize-composites", X, before, after)


def test_mish():
    before = """
        %0 = stablehlo.composite "tinytrt.softplus" %x : tensor<2x8xf32>
        %1 = stablehlo.tanh %0 : tensor<2x8xf32>
        %2 = stablehlo.multiply %1, %x : tensor<2x8xf32>
    """
    after = """
        %0 = stablehlo.composite "tinytrt.mish" %x : tensor<2x8xf32>
    """
    assert_rewrites("recognize-composites", X, before, after)


def test_layer_norm():
    before = """
        %0 = stablehlo.composite "tinytrt.mean" %x, dims = [1] : tensor<2xf32>
        %1 = stablehlo.broadcast_in_dim %0, dims = [0], to = [2, 8] : tensor<2x8xf32>
        %2 = stablehlo.subtract %x, %1 : tensor<2x8xf32>
        %3 = stablehlo.multiply %2, %2 : tensor<2x8xf32>
        %4 = stablehlo.composite "tinytrt.mean" %3, dims = [1] : tensor<2xf32>
        %5 = stablehlo.constant value = dense<0.25> : tensor<f32>
        %6 = stablehlo.broadcast_in_dim %5, dims = [], to = [2] : tensor<2xf32>
        %7 = stablehlo.add %4, %6 : tensor<2xf32>
        %8 = stablehlo.sqrt %7 : tensor<2xf32>
        %9 = stablehlo.broadcast_in_dim %8, dims = [0], to = [2, 8] : tensor<2x8xf32>
        %10 = stablehlo.divide %2, %9 : tensor<2x8xf32>
    """
    after = """
        %0 = stablehlo.composite "tinytrt.normalize" %x, dims = [1], epsilon = 0.25, center = true
            : tensor<2x8xf32>
    """
    assert_rewrites("recognize-composites", X, before, after)


def test_gelu():
    before = """
        %root = stablehlo.constant value = dense<1.4142135> : tensor<f32>
        %one = stablehlo.constant value = dense<1.0> : tensor<f32>
        %half = stablehlo.constant value = dense<0.5> : tensor<f32>
        %0 = stablehlo.divide %x, %root : tensor<f32>
        %1 = chlo.erf %0 : tensor<f32>
        %2 = stablehlo.add %1, %one : tensor<f32>
        %3 = stablehlo.multiply %half, %x : tensor<f32>
        %4 = stablehlo.multiply %3, %2 : tensor<f32>
    """
    after = """
        %0 = stablehlo.composite "tinytrt.gelu" %x, approximate = false : tensor<f32>
    """
    assert_rewrites("recognize-composites", "%x: tensor<f32>", before, after)


def composites(function, *infos):
    """The softmaxes, norms and GELUs in the simplified program."""
    text = tp.lower(function, args=infos).ir("simplified")
    found = re.findall(r'"tinytrt\.(softmax|normalize|gelu)"(.*)', text)
    return [" ".join([name, *re.findall(r"(\w+) = true", rest)]) for name, rest in found]


def softmax(x, peak=1, total=1):
    powers = tp.exp(x - tp.max(x, peak, True))
    return powers / tp.sum(powers, total, True)


def log_softmax(x, total=1):
    shifted = x - tp.max(x, 1, True)
    return shifted - tp.log(tp.sum(tp.exp(shifted), total, True))


def powers(x):
    return tp.exp(x - tp.max(x, 1, True))


def mean(x):
    return tp.mean(x, 1, True)


def var(x, dim=1):
    return tp.mean((x - tp.mean(x, dim, True)) ** 2, dim, True)


def rounded(x):
    return x.cast(tp.bfloat16).cast(x.dtype)


def cubic(x, coefficient=0.044715):
    return tp.tanh(ROOT * (x + coefficient * x**3))


MATCHES = {
    "softmax": (softmax, "softmax"),
    "down columns": (lambda x: softmax(x, 0, 0), "softmax"),
    "over everything": (lambda x: softmax(x, None, None), "softmax"),
    "times a reciprocal": (lambda x: (1 / tp.sum(powers(x), 1, True)) * powers(x), "softmax"),
    "shared powers": (lambda x: softmax(x) - powers(x) / 4, "softmax"),
    "log-softmax": (log_softmax, "softmax log"),
    "layer norm": (lambda x: (x - mean(x)) / tp.sqrt(var(x) + 1e-5), "normalize center"),
    "with rsqrt": (lambda x: tp.rsqrt(1e-5 + var(x)) * (x - mean(x)), "normalize center"),
    "shared mean": (lambda x: (x - mean(x)) / (var(x) + 1) ** 0.5 + mean(x), "normalize center"),
    "RMS norm": (lambda x: x * (mean(x * x) + 1e-6) ** -0.5, "normalize"),
    "with a sum": (lambda x: x / tp.sqrt(tp.sum(x * x, 1, True) / x.shape[1] + 0.0), "normalize"),
    "centered down columns": (
        lambda x: (y := x - tp.mean(x, 0, True)) / tp.sqrt(mean(y * y) + 1e-5),
        "normalize",
    ),
    "GELU": (lambda x: x * 0.5 * (1 + tp.erf(x / math.sqrt(2))), "gelu"),
    "halved last": (lambda x: x * (tp.erf(x * math.sqrt(0.5)) + 1) * 0.5, "gelu"),
    "with tanh": (lambda x: 0.5 * x * (1 + cubic(x)), "gelu approximate"),
    "factored": (
        lambda x: x * ((1 + tp.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))) / 2),
        "gelu approximate",
    ),
}

NEAR_MISSES = {
    "no maximum": lambda x: tp.exp(x) / tp.sum(tp.exp(x), 1, True),
    "the maximum of columns": lambda x: softmax(x, 0, 1),
    "the sum of columns": lambda x: log_softmax(x, 0),
    "sums laid along the row": lambda x: powers(x) / tp.sum(powers(x), 1),
    "a rounded sum": lambda x: powers(x) / rounded(tp.sum(powers(x), 1, True)),
    "the maximum added back": lambda x: (
        x - (tp.max(x, 1, True) + tp.log(tp.sum(powers(x), 1, True)))
    ),
    "epsilon outside the root": lambda x: (x - mean(x)) / (tp.sqrt(var(x)) + 1e-5),
    "the wider tp.var": lambda x: (x - mean(x)) / tp.sqrt(tp.var(x, 1, True, 0) + 1e-5),
    "the variance of columns": lambda x: (x - mean(x)) / tp.sqrt(var(x, 0) + 1e-5),
    "no centering": lambda x: x / tp.sqrt(var(x) + 1e-5),
    "a difference of means": lambda x: (x - mean(x)) / tp.sqrt(mean(x * x) - mean(x) ** 2 + 1e-5),
    "another count": lambda x: x / tp.sqrt(tp.sum(x * x, 1, True) / 7 + 1e-5),
    "means laid along the row": lambda x: x / tp.sqrt(tp.mean(x * x, 1) + 1e-5),
    "a rounded square": lambda x: x / tp.sqrt(mean(rounded(x * x)) + 1e-5),
    "an epsilon that is a weight": lambda x: x / tp.sqrt(mean(x * x) + tp.Tensor(normal(8) ** 2)),
    "a short root of 2": lambda x: x * 0.5 * (1 + tp.erf(x / 1.41421)),
    "another cubic": lambda x: 0.5 * x * (1 + cubic(x, 0.0447)),
    "another input": lambda x: 0.5 * abs(x) * (1 + cubic(x)),
    "an early overflow": lambda x: x * 0.5 * (1 + tp.erf(x * 2.0**126 * 2.0**-126.5)),
}


def special_values():
    x = 3 * normal(8, 8)
    x[0, 0], x[1, 1], x[2, 2], x[3] = np.nan, np.inf, -np.inf, 0
    x[4, :3], x[5, 5], x[6] = [3e38, -3e38, 1e-40], 1e25, x[6] * 1e-25
    x[7, 7] = 3e19  # Its square overflows, though the mean square would not.
    return x


def assert_agrees_with_level_0(function):
    fast, plain = (tp.compile(function, level, args=[f32(8, 8)]) for level in (3, 0))
    for x in (special_values(), np.full((8, 8), -np.inf, np.float32), normal(8, 8) + 20):
        np.testing.assert_allclose(fast(x), plain(x), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", MATCHES)
def test_a_match_agrees_with_level_0(name):
    function, composite = MATCHES[name]
    assert composites(function, f32(8, 8)) == [composite]
    assert composites(function, f32((1, 8, 9), (1, 8, 9))) == [composite]
    assert_agrees_with_level_0(function)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_stays_as_written(name):
    assert composites(NEAR_MISSES[name], f32(8, 8)) == []


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float64])
def test_other_types_match(dtype):
    for name in ("softmax", "layer norm", "GELU", "with tanh"):
        function, composite = MATCHES[name]
        assert composites(function, tp.InputInfo((8, 8), dtype)) == [composite]


def test_a_log_softmax_near_zero_keeps_its_digits(device):
    x = np.array([[0, -30, -40], [5, 5, -np.inf]], np.float32)
    wanted = [[-math.exp(-30) - math.exp(-40), -30, -40], [-math.log(2), -math.log(2), -np.inf]]
    np.testing.assert_allclose(run(log_softmax, x), wanted, rtol=1e-6)


def test_what_jax_writes():
    jax = pytest.importorskip("jax")
    jnp, rsqrt = jax.numpy, jax.lax.rsqrt

    def layer_norm(x):
        return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def flax_layer_norm(x):
        variance = jnp.maximum(0, jnp.square(x).mean(-1) - jnp.square(x.mean(-1)))
        return (x - x.mean(-1)[:, None]) * rsqrt(variance[:, None] + 1e-6)

    cases = [
        (jax.nn.softmax, ["softmax"]),
        (jax.nn.log_softmax, ["softmax log"]),
        (jax.nn.gelu, ["gelu approximate"]),
        (layer_norm, ["normalize center"]),
        (lambda x: x * rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6), ["normalize"]),
        (flax_layer_norm, []),  # Its variance cancels.
        (lambda x: jax.nn.softmax(x.astype("bfloat16")), []),  # A cast rounds its sum.
    ]
    for function, wanted in cases:
        program = tp.from_stablehlo(jax.jit(function).lower(normal(8, 8)).as_text())
        assert composites(program, f32(8, 8)) == wanted


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_pytorch_exports_at_an_old_opset():
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")

    class RmsNorm(torch.nn.Module):
        def forward(self, x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    layers = torch.nn.LayerNorm(8), torch.nn.GELU(), RmsNorm(), torch.nn.GELU("tanh")
    model, x, file = torch.nn.Sequential(*layers), normal(8, 8), io.BytesIO()
    torch.onnx.export(model, (torch.tensor(x),), file, opset_version=11, dynamo=False)
    imported = tp.from_onnx(onnx.load_from_string(file.getvalue()))
    wanted = ["normalize center", "gelu", "normalize", "gelu approximate"]
    assert composites(imported, f32(8, 8)) == wanted
    np.testing.assert_allclose(run(imported, x), model(torch.tensor(x)).detach(), 1e-5, 1e-6)
