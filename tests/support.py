"""What many tests share."""

import re

import numpy as np

import tinytrt as tp
from tinytrt.backends import select
from tinytrt.ir import dtypes

TARGETS = ["cpu", "cuda:sm_90"]


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def f32(*shape, donate=False):
    return tp.InputInfo(shape, tp.float32, donate)


def info_for(array, dynamic=()):
    """Describes an array. The dimensions in `dynamic` may be from 0 to twice their size."""
    shape = [(0, n, 2 * n + 1) if dim in dynamic else n for dim, n in enumerate(array.shape)]
    return tp.InputInfo(shape, dtypes.FROM_NUMPY[array.dtype])


def run(function, *arrays, dynamic=(), level=3):
    """Compiles the function for these arrays, and calls it with them."""
    results = tp.compile(function, level, args=[info_for(x, dynamic) for x in arrays])(*arrays)
    return results.numpy() if isinstance(results, tp.Tensor) else [x.numpy() for x in results]


def kernels(function, *infos, target="cpu"):
    """The kind of each launch."""
    lowered = tp.lower(function, args=infos, target=target)
    return [kernel.name.rpartition("_")[0] for kernel in lowered.kernels]


def seeded(module, scale=0.3):
    """The module, with random weights."""
    state = {
        name: (scale * normal(*x.shape, seed=seed)).astype(x.dtype.numpy)
        for seed, (name, x) in enumerate(module.state_dict().items())
    }
    module.load_state_dict(state)
    return module


def assert_close(got, wanted, tolerance=1e-5):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=tolerance, atol=tolerance)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def assert_multiplies_bytes(source, expected=True):
    """With the best instruction that the chosen CPU has for that, and no other."""
    machine = select.host().machine
    best = ["vpdpbusd"] if machine.group(tp.int8) == 4 else ["pmadd"] * machine.has("avx2")
    assert sorted({*re.findall("vpdpbusd|pmadd", source)}) == (best if expected else [])
