"""Products of quantized operands reach the int8 and float8 tensor cores, and cuBLASLt."""

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import BF16, F16, F32, Case, Dim
from tinytrt.backends.cuda import candidates
from tinytrt.backends.cuda.schedules import gemm

ROWS = Dim("m", 4096, 37)
INSTRUCTIONS = {tp.int8: "m16n8k32.row.col.s32.s8", tp.float8: "m16n8k32.row.col.f32.e4m3"}


def rounded(x, scale, stored):
    steps = np.clip(x / scale, *stored.limits)
    return (steps if stored.is_float else np.rint(steps)).astype(stored.numpy).astype("f8") * scale


def linear_case(of, stored, rows=(ROWS,)):
    """Its scales are powers of two, so that NumPy rounds each quotient the same way."""
    rng, layer = np.random.default_rng(2), tp.Linear(272, 88, True, of, stored, 0)
    weight, bias = rng.normal(size=(88, 272)).astype(of.numpy), rng.normal(size=88).astype(of.numpy)
    scale = 2.0 ** rng.integers(-6, -3, 88)
    layer.weight, layer.bias = tp.Tensor(weight), tp.Tensor(bias)
    layer.weight_scale = tp.Tensor(scale.astype(of.numpy))
    layer.input_scale = tp.Tensor(np.array(1 / 32, of.numpy))
    matrix = rounded(weight.astype("f8"), scale[:, None], stored).T
    return Case(layer, lambda x: rounded(x, 1 / 32, stored) @ matrix + bias, [(of, *rows, 272)], "")


def batched_case(stored):
    """Both operands are arguments, and the right one must be transposed."""

    def function(x, y, scale):
        return tp.dequantize(x, scale, F16, 1) @ tp.dequantize(y, 0.25, F16)

    operands = [(stored, 3, ROWS, 80), (stored, 3, 80, 44), (F16, ROWS)]
    return Case(function, lambda x, y, scale: x * scale[:, None] @ y / 4, operands, "")


def offset_product(x, y, x_zero, y_zero):
    x, y, x_zero, y_zero = (tp.cast(each, tp.int32) for each in (x, y, x_zero, y_zero))
    return (x - x_zero) @ (y - y_zero)


PRODUCTS = {
    "int8 in float32": (tp.int8, linear_case(F32, tp.int8)),
    "int8 in float16": (tp.int8, linear_case(F16, tp.int8, (24, 33))),
    "float8 in float32": (tp.float8, linear_case(F32, tp.float8)),
    "float8 in bfloat16": (tp.float8, linear_case(BF16, tp.float8, (24, 33))),
    "batched int8": (tp.int8, batched_case(tp.int8)),
    "batched float8": (tp.float8, batched_case(tp.float8)),
    "zero points": (
        tp.int8,
        Case(
            offset_product,
            lambda x, y, x_zero, y_zero: (x - x_zero) @ (y - y_zero),
            [(tp.uint8, 2, ROWS, 80), (tp.uint8, 2, 80, 44), (tp.uint8, 1), (tp.uint8, 2, 1, 44)],
            "",
        ),
    ),
}
each_product = pytest.mark.parametrize(("stored", "case"), PRODUCTS.values(), ids=PRODUCTS)


@each_product
@pytest.mark.sweep(1)
def test_the_library_takes_them(stored, case, cuda, monkeypatch):
    monkeypatch.setattr(candidates, "_SHALLOW", 0)  # At this depth, ours would be the default.
    compiled = tp.compile(case.function, args=case.infos())
    case.check(compiled(*case.arrays()), case.arrays())
    assert "cublaslt.matmul" in compiled.lowered.ir("kernels")
    assert not cuda or cuda.calls["library product"] == 1


@each_product
def test_our_kernel_copies_bytes_to_the_tensor_cores(stored, case, monkeypatch):
    monkeypatch.setattr(gemm, "describe", lambda *_: None)
    source = tp.lower(case.function, args=case.infos(), target="cuda:sm_90").source
    assert INSTRUCTIONS[stored] in source and source.count("  ptx_copy_async(") == 4


@each_product
@pytest.mark.sweep(1)
def test_our_kernel_gives_the_values(stored, case, cuda, monkeypatch):
    monkeypatch.setattr(gemm, "describe", lambda *_: None)
    compiled = tp.compile(case.function, args=case.infos())
    case.check(compiled(*case.arrays()), case.arrays())


def test_without_float8_cores_it_is_multiplied_as_float16():
    case = PRODUCTS["float8 in float32"][1]
    found = tp.lower(case.function, args=case.infos(), target="cuda:sm_80")
    assert "m16n8k16.row.col.f32.f16" in found.source and "e4m3" not in found.source


def random_operand(rng, stored, of, shape, depth_dim):
    """A function that decodes an operand, its inputs if it has any, and its values."""
    is_transposed, dim = rng.random() < 0.5, rng.choice([None, -1, -2, -3 - depth_dim])
    low = 0 if stored is tp.uint8 else -128
    raw = (rng.integers(low, low + 256, shape) / (16 if stored.is_float else 1)).astype(
        stored.numpy
    )
    spread = [n if dim is not None and i == dim % len(shape) else 1 for i, n in enumerate(shape)]
    scale = rng.uniform(0.01, 0.02, spread).astype(of.numpy)
    zero = rng.integers(low, low + 256, spread) if rng.random() < 0.5 else None
    kept = np.ascontiguousarray(raw.swapaxes(-1, -2)) if is_transposed else raw

    def decode(x=None):
        x = tp.Tensor(kept) if x is None else x
        x = tp.cast(x.transpose(-1, -2) if is_transposed else x, F32)
        x = x if zero is None else x - tp.Tensor(zero.astype("f4"))
        return tp.cast(x * tp.cast(tp.Tensor(scale), F32), of)

    return decode, kept, (raw.astype("f8") - (0 if zero is None else zero)) * scale.astype("f8")


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sweep(1)
def test_quantized_products_of_every_form(seed, cuda):
    rng = np.random.default_rng(seed)
    of, batch = [F32, F16, BF16][rng.integers(3)], [(), (), (2,)][rng.integers(3)]
    types = (
        [tp.float8] * 2
        if seed % 3 == 0
        else [[tp.int8, tp.uint8][i] for i in rng.integers(0, 2, 2)]
    )
    rows, columns, depth = (
        int(rng.integers(9, 70)),
        int(rng.integers(65, 99)),
        int(rng.choice([77, 144])),
    )
    left, x, wanted_left = random_operand(rng, types[0], of, (*batch, rows, depth), -1)
    right, y, wanted_right = random_operand(rng, types[1], of, (*batch, depth, columns), -2)
    inputs = [x, y][: rng.integers(1, 3)]
    infos = [tp.InputInfo(each.shape, stored) for each, stored in zip(inputs, types, strict=False)]
    compiled = tp.compile(lambda x, *y: left(x) @ right(*y), args=infos)
    Case(None, lambda: wanted_left @ wanted_right, [], "").check(compiled(*inputs), [])
