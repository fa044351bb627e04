"""Programs written in JAX, against JAX."""

import functools

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests.formats.stablehlo.xla import assert_matches_jax, assert_same, compiled, jax

jnp, lax = jax.numpy, jax.lax
rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def ints(low, high, *shape, dtype=np.int32):
    return rng.integers(low, high, shape).astype(dtype)


def mlp(x, w1, b1, w2):
    return jax.nn.log_softmax(jax.nn.gelu(x @ w1 + b1, approximate=False) @ w2)


def block(x, qkv, out, up, down):
    def norm(x):
        return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    q, k, v = jnp.unstack((norm(x) @ qkv).reshape(*x.shape[:2], 3, 4, 8), axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -1e30))
    x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
    return x + jax.nn.gelu(norm(x) @ up) @ down


MLP = [floats(5, 16), floats(16, 24), floats(24), floats(24, 7) / 5]
BLOCK = [floats(2, 9, 32), *(floats(*s) / 6 for s in [(32, 96), (32, 32), (32, 64), (64, 32)])]


def test_an_mlp(device):
    assert_matches_jax(mlp, *MLP)


def test_a_transformer_block(device):
    assert_matches_jax(block, *BLOCK)


def test_imported_programs_fuse_like_traced_ones():
    def kinds(run):
        return [kernel.name.partition("_")[0] for kernel in run.lowered.kernels]

    assert kinds(assert_matches_jax(jax.nn.softmax, floats(8, 50))) == ["rows"]
    assert kinds(assert_matches_jax(lambda x: jnp.argmax(x * 2, 1), floats(8, 50))) == ["rows"]
    assert kinds(assert_matches_jax(mlp, *MLP)) == ["matmul", "matmul", "rows"]
    assert kinds(assert_matches_jax(block, *BLOCK)).count("attention") == 1


def test_near_misses_of_softmax_stay_as_they_are():
    def near(x):
        def ratio(shift, total):
            powers = jnp.exp(x - shift)
            return powers / total(powers)

        return (
            ratio(x.max(1)[None, :], lambda p: p.sum(1, keepdims=True)),
            ratio(x.max(1, keepdims=True), lambda p: p.sum(0, keepdims=True)),
            ratio(x.max(1, keepdims=True), lambda p: p.sum(1)[None, :]),
        )

    assert_matches_jax(near, floats(6, 6))


@pytest.mark.parametrize("form", ["generic", "locations", "exported"])
def test_every_way_that_jax_prints(form):
    def function(x, w):
        mixed = lax.conv_general_dilated(x[None, None], w[None, None, :2, :2], (1, 1), "SAME")
        return lax.top_k(mixed[0, 0] @ w, 2), jnp.argsort(x)[:, 1:3], lax.erf(x) + np.arange(4.0)

    arrays = floats(3, 4), floats(4, 4)
    lowered = jax.jit(function).lower(*arrays)
    text = {
        "generic": lambda: lowered.compiler_ir().operation.get_asm(print_generic_op_form=True),
        "locations": lambda: lowered.as_text(debug_info=True),
        "exported": lambda: jax.export.export(jax.jit(function))(*arrays).mlir_module(),
    }[form]()
    assert_same(compiled(text, arrays)(*arrays), jax.tree.leaves(function(*arrays)))


def test_symbolic_shapes_stay_symbolic(device):
    def function(x, w):
        flat = jnp.pad(x.reshape(-1)[1:], 1) + jnp.arange(x.size + 1)
        return flat, jax.nn.softmax(x @ w, 0), jnp.cumsum(x, 0), x.mean(0), jnp.argmax(x, 0)

    w, (rows,) = floats(4, 3), jax.export.symbolic_shape("rows")
    text = jax.export.export(jax.jit(function))(
        jax.ShapeDtypeStruct((rows, 4), "f"), w
    ).mlir_module()
    infos = [tp.InputInfo(((0, 4, 9), 4), tp.float32), tp.InputInfo((4, 3), tp.float32)]
    run = tp.compile(tp.from_stablehlo(text), args=infos)
    for x in (floats(1, 4), floats(7, 4)):
        assert_same(run(x, w), function(x, w))
        assert_same(tp.from_stablehlo(text)(x, w), function(x, w))
    with pytest.raises(tp.TinyTRTError, match="rows"):
        run(floats(0, 4), w)


def gathers(x, i):
    numbers = lax.GatherDimensionNumbers((0, 2), (1,), (2, 1))
    batched = lax.GatherDimensionNumbers((1,), (), (2,), (0, 1), (0, 1))
    return (
        x[i[:, 0]], x[:, i[:, 0], i[:, 1]], jnp.take_along_axis(x, i[:, None, :], 2),
        lax.gather(x, i, numbers, (3, 1, 2), mode="clip"),
        lax.gather(x[:, :2], i[..., None], batched, (1, 1, 3), mode="clip"),
        lax.dynamic_slice(x, (i[0, 0], 1, i[1, 1]), (2, 3, 4)),
        lax.dynamic_update_slice(x, x[:2, :1], (i[0, 0], i[0, 1], 0)),
    )  # fmt: skip


def scatters(x, i):
    rows, cells = x.at[i[:, 0]], x.at[:, i[:, 0], i[:, 1]]
    return (
        rows.add(x), rows.subtract(x), rows.multiply(x), cells.max(0.5), cells.min(x[0, 0, :4]),
        cells.set(7.0), x.at[i[:, 1], 1:3].add(1.0), rows.apply(jnp.sin),
        x.at[jnp.array([3, 0])].apply(jnp.cos, unique_indices=True),
        jax.vmap(lambda row, at: row.at[at].add(1.0))(x, i),
    )  # fmt: skip


def reductions(x, i):
    def pair(left, right):
        return lax.max(left[0], right[0]), left[1] + right[1] + left[1] * right[1]

    window = functools.partial(lax.reduce_window, window_dimensions=(1, 2, 3))
    spaced = {"base_dilation": (1, 2, 1), "window_dilation": (1, 1, 2)}
    long, edges = x.reshape(2, -1), ((0, 0), (1, 0), (-1, 2))
    return (
        lax.reduce(x, 3.0, lax.add, (0, 2)), lax.reduce(x, -np.inf, jnp.logaddexp, (2, 1)),
        lax.reduce((x, x / 9), (-np.inf, 0.0), pair, (1,)), lax.reduce(i, 0, lax.bitwise_xor, (0,)),
        jnp.argmin(x.round(), 1), jnp.argmax(x.at[1, 2].set(np.nan), 1), (x > 0).all(0),
        window(x, -np.inf, lax.max, window_strides=(1, 2, 1), padding=edges, **spaced),
        window(x, 0.0, lambda u, v: u + v + u * v, window_strides=(2, 1, 2), padding=edges),
        jnp.cumsum(x, 1), lax.cumsum(x, 2, reverse=True), lax.cummax(long, 1, reverse=True),
        lax.cumlogsumexp(long, 1), jnp.cumprod(x, 0),
    )  # fmt: skip


def sorts(x, i):
    tied = x.round().at[0, 0, :3].set(jnp.array([np.nan, -0.0, -np.inf]))
    return (
        jnp.sort(tied, 1), jnp.argsort(tied, descending=True), jnp.argsort(i, 0),
        lax.sort((tied, (x * 3).astype(jnp.int8), x), 2, num_keys=2), lax.top_k(tied, 3),
    )  # fmt: skip


def products(x, i):
    image, conv = x.reshape(2, 3, 5, 4), lax.conv_general_dilated
    conv = functools.partial(conv, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    kernel, small = x[:2, :2, :4].reshape(2, 2, 1, 4), i.astype(jnp.int8) * 9
    return (
        conv(image, kernel, (2, 1), [(1, 0), (-1, 2)], (1, 2), (2, 1), feature_group_count=4),
        conv(image, x[:2, :4, :4].reshape(2, 1, 4, 4), (1, 1), "SAME", batch_group_count=2),
        jax.grad(lambda k: conv(image, k, (2, 2), "SAME", feature_group_count=4).var())(kernel),
        jnp.einsum("abc,adc->dab", x, x), jnp.dot(small, small.T, preferred_element_type=jnp.int32),
        jnp.dot(x.astype("bfloat16"), x[0].T.astype("bfloat16"), preferred_element_type="float32"),
        (i > 2) @ (i > 0).T,
    )  # fmt: skip


def views(x, i):
    return (
        lax.pad(x, 1.5, [(1, -1, 1), (-2, 0, 0), (0, 2, 2)]), x[1::2, ::-1], x.reshape(6, -1).T,
        jnp.concatenate([x, x[:, :1]], 1), lax.clamp(-0.5, x, 0.5), lax.round(x * 4 // 1 / 2),
        lax.reduce_precision(x * 40, 3, 2), jnp.nextafter(x.round(), 1.0).view(jnp.int32),
        lax.bitcast_convert_type(x, jnp.uint8),
        lax.bitcast_convert_type(i.astype("int16"), "uint32"),
    )  # fmt: skip


@pytest.mark.parametrize("family", [gathers, scatters, reductions, sorts, products, views])
def test_the_general_ops(family, device):
    indices = np.array([[1, 7], [3, -2], [1, 0], [9, 4]], np.int32)
    assert_matches_jax(family, floats(4, 5, 6), indices)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64, ml_dtypes.int4])
def test_bits(dtype):
    def function(x, y):
        shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
        # XLA counts the bits of an int4 as if it were an int8.
        counts = [] if dtype is ml_dtypes.int4 else [lax.population_count(x), lax.clz(y)]
        return [shift(x, y) for shift in shifts] + counts

    x = ints(-(2**62), 2**62, 50, dtype=np.int64).astype(dtype)
    assert_matches_jax(function, x, ints(-2, 70, 50).astype(dtype))


def test_random_numbers_come_out_as_in_jax():
    def function(seed):
        return jax.random.normal(jax.random.wrap_key_data(seed), (8,))

    text = jax.export.export(jax.jit(function), platforms=["tpu"])(seed := np.array([1, 2], "u4"))
    assert_same(compiled(text.mlir_module(), [seed])(seed), [function(seed)])


def test_weights_that_a_function_closes_over_are_folded():
    weight, mask = floats(40, 30), ints(0, 2, 5, 30).astype(bool)
    assert_matches_jax(lambda x: jnp.where(mask, x @ weight, 0), floats(5, 40))
