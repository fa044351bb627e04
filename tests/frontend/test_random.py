"""Random numbers against JAX's for the same key."""

import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, kernels, normal
from tinytrt.compiler import eager
from tinytrt.ir import dtypes

jax = pytest.importorskip("jax")

KEY = np.array([0x9E3779B9, 7], np.uint32)
KEY_INFO = tp.InputInfo((2,), tp.uint32)


def jit(function):
    """Unoptimized, since XLA's compiles are most of these tests' time."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    return jax.jit(function, compiler_options=options)


def ours_and_jaxs(draw, x64=False):
    """`draw` takes the module, a key, and a function that spells a type for that module."""
    ours = tp.compile(lambda key: draw(tp.random, key, lambda dtype: dtype), args=[KEY_INFO])(KEY)
    with jax.enable_x64(x64):
        theirs = jit(lambda key: draw(jax.random, key, lambda dtype: dtype.numpy))(KEY)
    return [(x.numpy(), np.asarray(y)) for x, y in zip(ours, theirs, strict=True)]


def assert_same(draw, x64=False):
    for ours, theirs in ours_and_jaxs(draw, x64):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_keys():
    for seed in (0, 42, -1, 2**32 + 5, np.int8(-3), np.uint32(2**31)):
        assert tp.random.key(seed).tolist() == jax.random.PRNGKey(seed).tolist()
    with jax.enable_x64():
        wide = np.array(-(2**40) - 3)
        assert tp.random.key(wide).tolist() == jax.random.PRNGKey(wide).tolist()


def test_float32_int32_and_keys_have_jaxs_bits(device):
    p, logits = np.linspace(0, 1, 37, dtype=np.float32), normal(3, 50)
    assert_same(
        lambda random, key, _: [
            random.split(key, (2, 3)),
            random.fold_in(key, 2**32 - 2),
            random.uniform(key, (3, 37)),
            random.randint(key, (3, 37), -5, 100_000),
            random.bernoulli(key, p, (3, 37)),
            random.categorical(key, logits, shape=(20, 3)),
        ]
    )


def test_other_parameters():
    ends, logits = np.arange(-3, 34, dtype=np.int32), normal(9, 1, 4)
    assert_same(
        lambda random, key, _: [
            random.uniform(key, (0, 2)),
            random.uniform(key, (3, 37), minval=-2.0, maxval=2.0),
            random.randint(key, (3, 37), 0, ends),
            random.bernoulli(key, 0.3, (99,), mode="high"),
            random.categorical(key, logits, 0, (5, 2, 4), mode="high"),
            random.categorical(key, logits, 0, (2, 3, 1, 4), replace=False),
        ]
    )


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float64], ids=str)
def test_other_floats(dtype):
    assert_same(
        lambda random, key, spell: [
            random.uniform(key, (500,), spell(dtype)),
            random.bernoulli(key, np.array(0.3, dtype.numpy), (500,)),
        ],
        x64=dtype is tp.float64,
    )


def test_other_integers():
    ranges = [(tp.uint8, 0, 256), (tp.int16, -(10**6), 9), (tp.uint32, 0, 2**32)]
    ranges += [(tp.int64, -(2**62), 2**62 + 12345)]
    assert_same(
        lambda random, key, spell: [
            random.randint(key, (40,), low, high, spell(dtype)) for dtype, low, high in ranges
        ],
        x64=True,
    )


def test_normal_is_jaxs_up_to_rounding(device):
    types = {tp.float32: 1e-5, tp.bfloat16: 2**-6, tp.float64: 1e-11}
    pairs = ours_and_jaxs(
        lambda random, key, spell: [random.normal(key, (3000,), spell(t)) for t in types], x64=True
    )
    for ours, theirs in pairs:
        tolerance = types[dtypes.FROM_NUMPY[theirs.dtype]]
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=tolerance)


def test_dynamic_shapes_in_a_saved_file(tmp_path):
    def draw(random, key, n):
        return random.split(key, n), random.uniform(random.fold_in(key, n), (3, n))

    args = [KEY_INFO, tp.DimensionInputInfo((0, 8, 2**31))]  # Positions may need 64 bits.
    tp.compile(lambda key, n: draw(tp.random, key, n), args=args).save(tmp_path / "draw.ttrt")
    loaded = tp.Executable.load(tmp_path / "draw.ttrt")
    for n in (0, 21):
        wanted = jit(lambda key, n=n: draw(jax.random, key, n))(KEY)
        assert [x.tolist() for x in loaded(KEY, n)] == [x.tolist() for x in wanted]


def test_a_loop_draws_new_numbers_at_each_step():
    def walk(library, key):
        def step(key, _):
            key, other = library.random.split(key)
            return key, library.random.uniform(other, (3,))

        return getattr(library, "lax", library).scan(step, key, length=4)[1]

    assert walk(tp, KEY).tolist() == jit(lambda key: walk(jax, key))(KEY).tolist()


def test_a_jax_program_that_draws_numbers_imports():
    def draw(key):
        key = jax.random.fold_in(jax.random.wrap_key_data(key), 3)
        return jax.random.uniform(key, (3, 37))

    fast = tp.compile(tp.from_stablehlo(jax.jit(draw).lower(KEY).as_text()), args=[KEY_INFO])
    assert fast(KEY).tolist() == jit(draw)(KEY).tolist()


def test_an_eager_loop_compiles_nothing_after_its_first_steps():
    key, counts = tp.random.key(0), []
    for _ in range(6):
        key, other = tp.random.split(key)
        tp.random.uniform(other).item()
        counts.append(set(eager._programs))
    assert counts[2] == counts[-1]


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_draws_are_fused_into_what_reads_them(target):
    for function in [
        lambda key, x: tp.where(tp.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0.0),
        lambda key, x: x + 0.1 * tp.random.normal(key, x.shape),
        lambda key, x: tp.sum(x * tp.random.uniform(key, x.shape), 1),
        lambda key, x: tp.random.categorical(key, x / 0.7),
    ]:
        assert len(kernels(function, KEY_INFO, f32((1, 256, 512), 300), target=target)) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.random.uniform(0), "needs one key"),
        (lambda: tp.random.normal(tp.random.split(KEY)), "needs one key"),
        (lambda: tp.random.key(1.5), "does not take float32"),
        (lambda: tp.random.key(2**64), "does not fit"),
        (lambda: tp.random.fold_in(KEY, [1, 2]), "needs data to be a scalar"),
        (lambda: tp.random.split(KEY, -1), "not negative"),
        (lambda: tp.random.normal(KEY, (), tp.int32), "cannot draw int32"),
        (lambda: tp.random.uniform(KEY, (2,), maxval=tp.ones((3,))), "can stretch only"),
        (lambda: tp.random.bernoulli(KEY, mode="medium"), "mode must be"),
        (lambda: tp.random.categorical(KEY, tp.ones((0,))), "at least one category"),
        (lambda: tp.random.categorical(KEY, tp.ones((2, 3)), shape=()), "at least 1 dimensions"),
        (lambda: tp.random.categorical(KEY, tp.ones((2,)), 0, (3,), False), "no more samples"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        call()
