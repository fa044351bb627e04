"""The random ops: their distributions, and where their bits come from."""

from statistics import NormalDist

import numpy as np

import tinytrt as tp
from tests.formats.onnx.judge import parse

COUNT = 20_000
CRITICAL = 1.95 / COUNT**0.5  # of the Kolmogorov-Smirnov distance, at a level of 0.001


def distance(sample, cdf):
    return np.abs(np.vectorize(cdf)(np.sort(sample)) - np.arange(COUNT) / COUNT).max()


def test_distributions(device):
    model = tp.from_onnx(
        parse(f"""(float[n] p, float[1, 3] logits) => (a, b, c, d, e, f, g, mask)
        <float ratio = {{0.25}}, bool trains = {{1}}> {{
        a = RandomNormal<shape = [{COUNT}], mean = 1.0, scale = 2.0>()
        b = RandomNormalLike<dtype = 11>(p)
        c = RandomUniform<shape = [{COUNT}], low = -1.0, high = 3.0, seed = 2.5>()
        d = RandomUniformLike(p)
        e = Bernoulli(p)
        f = Multinomial<sample_size = {COUNT}>(logits)
        g, mask = Dropout(p, ratio, trains) }}""")
    )
    fast = tp.compile(model, args=model.input_infos(n=(1, 8, COUNT)))
    p, shares = np.full(COUNT, 0.3, np.float32), np.float32([[0.1, 0.2, 0.7]])
    a, b, c, d, e, f, g, mask = (x.numpy() for x in fast(p, np.log(shares) + 5))
    assert (b.dtype, e.dtype, f.dtype, f.shape) == (np.float64, np.float32, np.int32, (1, COUNT))
    assert distance(a, NormalDist(1, 2).cdf) < CRITICAL > distance(b, NormalDist().cdf)
    assert distance(c, lambda x: (x + 1) / 4) < CRITICAL > distance(d, lambda x: x)
    np.testing.assert_allclose([e.mean(), mask.mean()], [0.3, 0.75], atol=CRITICAL)
    np.testing.assert_allclose(np.bincount(f[0]) / COUNT, shares[0], atol=CRITICAL)
    np.testing.assert_allclose(g, np.where(mask, 0.4, 0), 1e-6)
    assert np.abs(np.corrcoef([a, b, c, d, e, f[0], mask]) - np.eye(7)).max() < 4 / COUNT**0.5


def test_the_same_seed_and_key_give_the_same_bits():
    proto = parse("""(float[4] x) => (a, b, c) { a = RandomNormalLike<seed = 1.0>(x)
        b = RandomNormalLike<seed = 1.0>(x)  c = RandomNormalLike<seed = 2.0>(x) }""")
    model, x, key = tp.from_onnx(proto), tp.zeros((4,)), tp.random.key(7)
    infos = [*model.input_infos(), tp.InputInfo((2,), tp.uint32)]
    fast = tp.compile(model, args=infos)
    a, b, c = (each.tolist() for each in model(x))
    assert a == b != c and a == model(x)[0].tolist() and not model.state_dict()
    keyed = fast(x, key=key)[0].tolist()
    assert a != keyed == tp.from_onnx(proto, key=key)(x)[0].tolist()


def test_each_step_of_a_loop_draws_new_numbers():
    model = tp.from_onnx(
        parse("""(int64 n) => (ys) { ys = Loop(n, "") <body = step (int64 i, bool c) => (c, y) {
        y = RandomUniform<shape = [2], seed = 3.0>() }> }""")
    )
    assert len(np.unique(model(np.array(5)).numpy())) == 10
