"""`from_jax`, against JAX itself."""

from typing import NamedTuple

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, f32, info_for, normal

jax = pytest.importorskip("jax")
jnp = jax.numpy


def assert_same_tree(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for tensor, array in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert tensor.dtype.numpy == array.dtype
        assert_close(tensor.numpy(), array, 1e-4)


class Pair(NamedTuple):
    left: object
    right: object


def test_pytrees_keywords_and_static_arguments(device):
    def function(batch, unused, *, power, mode):
        x, (y, z) = batch["x"], batch["pair"]
        return {"sum": Pair(x + y, [z**power if mode == "raise" else z]), "same": x}

    x, y, z = (normal(2, 3, seed=seed) for seed in range(3))
    given, options = ({"x": x, "pair": Pair(y, z)}, y), {"power": 3, "mode": "raise"}
    wanted = function(*jax.tree.map(jnp.asarray, given), **options)
    assert_same_tree(tp.from_jax(function)(*given, **options), wanted)
    fast = tp.compile(tp.from_jax(function), args=jax.tree.map(info_for, given), kwargs=options)
    assert_same_tree(fast(*given), wanted)


@pytest.mark.parametrize("wrapper", [lambda f: f, jax.jit, lambda f: jax.jit(jax.jit(f))])
def test_closed_over_weights_are_never_text(wrapper, monkeypatch):
    from tinytrt.formats import jax as importer

    texts, read = [], importer._read
    monkeypatch.setattr(importer, "_read", lambda *given: texts.append(given[0]) or read(*given))
    first, second, x = jnp.asarray(normal(64, 200)), normal(200, 64), normal(3, 64)
    function = wrapper(lambda x: jnp.tanh(x @ first / 8) @ second)
    assert_same_tree(tp.compile(tp.from_jax(function), args=[info_for(x)])(x), function(x))
    assert len(texts[0]) < first.nbytes


def test_sizes_keep_their_bounds_and_relations(tmp_path):
    def function(cache, new, mask, count):
        joined = jnp.concatenate([cache, new]) * mask[:, None]
        return jax.lax.top_k(joined.T, 3)[0], jnp.arange(count) + joined.shape[0]

    def model(cache, count):
        new, mask = tp.ones((1, 2)), tp.arange(cache.shape[0] + 1)
        return tp.from_jax(function)(cache, new, mask, count)

    infos = [f32((2, 4, 9), 2), tp.DimensionInputInfo((1, 2, 5))]
    tp.compile(model, args=infos).save(tmp_path / "model.ttrt")
    fast = tp.Executable.load(tmp_path / "model.ttrt")
    for length, count in [(2, 5), (9, 1)]:
        cache = normal(length, 2)
        wanted = function(cache, jnp.ones((1, 2)), jnp.arange(length + 1.0), count)
        assert_same_tree(fast(cache, count), wanted)


def test_types_and_keys_are_those_of_jax():
    def function(ids, x, key):
        return x[ids] + jax.random.normal(key, ids.shape), jnp.bfloat16(2) * ids

    given = np.array([2, 0], np.int64), normal(3, dtype=np.float64), jax.random.key(7)
    assert_same_tree(tp.from_jax(function)(*given), jax.jit(function)(*given))


def _constrained(x):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    return 2 * jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("rows")))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.lax.approx_max_k(x, 3),
        lambda x: jax.lax.approx_min_k(x, 2, reduction_dimension=0),
        _constrained,
        lambda x: jax.checkpoint(jnp.sin)(jax.lax.optimization_barrier(x)),
        jax.grad(lambda x: jax.nn.logsumexp(x @ x.T)),
    ],
)
def test_usual_custom_calls_and_transformations(function):
    assert_same_tree(tp.from_jax(function)(x := normal(5, 7)), function(x))


def test_what_is_missing_is_named_with_the_users_line():
    def call_out(x):
        return jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    for function, name in [(call_out, "my_kernel"), (jnp.linalg.cholesky, "cholesky")]:
        with pytest.raises((ValueError, tp.TinyTRTError), match=name) as caught:
            tp.from_jax(function)(normal(3, 3))
        assert "test_jax.py" in str(caught.value)


def test_a_flax_nnx_model_follows_its_weights():
    nnx = pytest.importorskip("flax.nnx")

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.words, self.norm = nnx.Embed(20, 16, rngs=rngs), nnx.LayerNorm(16, rngs=rngs)
            self.attend = nnx.MultiHeadAttention(2, 16, decode=False, rngs=rngs)
            self.drop, self.head = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(16, 5, rngs=rngs)

        def __call__(self, ids):
            x = self.words(ids)
            return self.head(self.drop(nnx.gelu(x + self.attend(self.norm(x)))))

    model, ids = Block(nnx.Rngs(0)), np.arange(12, dtype=np.int32).reshape(2, 6)
    model.eval()
    imported = tp.from_jax(model)
    fast = tp.compile(imported, args=[tp.InputInfo(((1, 2, 4), (1, 6, 9)), tp.int32)])
    assert_same_tree([fast(ids), fast(ids[:1, :3])], [model(ids), model(ids[:1, :3])])
    assert any(kernel.name.startswith("attention") for kernel in fast.lowered.kernels)
    model.head.bias[...] += 1
    assert_same_tree(imported(ids), model(ids))


def test_a_flax_linen_model():
    nn = pytest.importorskip("flax.linen")
    layers = [nn.Conv(8, (3, 3), 2), nn.BatchNorm(True), nn.relu, lambda x: nn.max_pool(x, (2, 2))]
    model, x = nn.Sequential([*layers, nn.Dense(3)]), normal(2, 9, 9, 3)
    variables = model.init(jax.random.key(0), x)
    fast = tp.compile(tp.from_jax(model.apply), args=[variables, f32((1, 2, 4), 9, 9, 3)])
    assert_same_tree(fast(x), model.apply(variables, x))
