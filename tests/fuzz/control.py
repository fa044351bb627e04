"""Random programs of nested loops, branches and sizes from data, against plain Python and NumPy.

A program is a seed. Each body draws its steps from a seed of its own, so it is the same whether it
is traced once or run at every step. All values are small whole numbers, so results are exact.
"""

import itertools
import pickle
import random
import types

import numpy as np

import tinytrt as tp
from tinytrt.compiler import eager

WIDTH, DEEPEST = 4, 3
# Scalars are int32. A vector has `n` elements, a row WIDTH, and a list as many as the data says.
STATES = ["scalar", "vector", "row", "matrix"]
WEIGHT = np.arange(WIDTH * WIDTH).reshape(WIDTH, WIDTH) % 3 - 1


def _while_loop(cond, body, state):
    while cond(state):
        state = body(state)
    return state


def _fori_loop(lower, upper, body, state):
    for i in range(lower, upper):
        state = body(np.int32(i), state)
    return state


def _scan(body, state, xs, reverse):
    ys = np.zeros_like(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        state, ys[i] = body(state, xs[i])
    return state, ys


def _update_slice(x, update, starts):
    x = x.copy()
    x[starts[0] : starts[0] + len(update)] = update
    return x


NUMPY = types.SimpleNamespace(
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    scan=_scan,
    update_slice=_update_slice,
    cond=lambda pred, true_fn, false_fn: true_fn() if pred else false_fn(),
    switch=lambda index, branches: branches[np.clip(index, 0, len(branches) - 1)](),
    DimensionSize=np.int32,
    cast=lambda x, dtype: np.asarray(x).astype(dtype.numpy),
    Tensor=np.asarray,
    **{name: getattr(np, name) for name in ("clip", "concatenate", "sort", "sum", "unique")},
)


class Body:
    """Draws steps, and runs them with `lib` on the values in scope."""

    def __init__(self, lib, dtype, seed, scope, depth):
        self.lib, self.dtype, self.rng = lib, dtype, random.Random(seed)
        self.scope, self.depth = list(scope), depth

    def run(self, kinds, steps):
        for _ in range(steps):
            nests = self.rng.random() < 0.9 / (1 + 2 * self.depth) and self.depth < DEEPEST
            choices = [self.cond, self.switch, self.fori_loop, self.while_loop, self.scan]
            self.scope += self.rng.choice(choices)() if nests else [self.plain()]
        unused = self.scope[::-1]
        results = []
        for kind in kinds:  # Mostly the newest values, so that little is dead.
            newest = next((each for each in unused if each[0] == kind), None)
            unused = [each for each in unused if each is not newest]
            results.append(newest[1] if newest and self.rng.random() < 0.8 else self.pick(kind))
        return results

    def pick(self, kind):
        found = [value for each, value in self.scope if each == kind]
        return self.rng.choice(found[-3:] if self.rng.random() < 0.7 else found)

    def plain(self):
        lib, pick, rng = self.lib, self.pick, self.rng
        kind, s = rng.choice([*STATES, "list"]), pick("scalar")
        x, y, number = pick(kind), pick(kind), lib.cast(s, self.dtype)

        def total(x):
            return lib.cast(lib.sum(x), tp.int32)

        options = {
            "scalar": [
                lambda: x + y,
                lambda: x * 2 - 1,
                lambda: total(pick(rng.choice(["vector", "row", "list", "list"]))) % 7,
                lambda: total(pick("row")[s % WIDTH]) + y,
            ],
            "row": [
                lambda: x @ lib.cast(lib.Tensor(WEIGHT), self.dtype) + y,
                lambda: lib.update_slice(x, y[:1] + number, [s % WIDTH]),
            ],
            "vector": [lambda: pick("matrix") @ pick("row"), lambda: lib.sort(x) - y],
            "matrix": [lambda: x * pick("row")],
            "list": [
                lambda: pick("vector")[: lib.DimensionSize(s)],
                lambda: lib.concatenate([x, y], 0)[1::2],
                lambda: x[x > number],
                lambda: lib.unique(x),
                lambda: x[::-1] + number,
            ],
        }[kind]
        if kind in STATES[1:]:
            options += [lambda: x + y, lambda: x[::-1] + number, lambda: x * number - y]
        return kind, lib.clip(rng.choice(options)(), -9, 9)

    def body(self, given, wanted):
        """A function from values of the kinds `given` to values of the kinds `wanted`."""
        seed, steps, scope = self.rng.getrandbits(32), self.rng.randint(0, 3), list(self.scope)

        def call(*values):
            inner = [*scope, *zip(given, values, strict=True)]
            return Body(self.lib, self.dtype, seed, inner, self.depth + 1).run(wanted, steps)

        return call

    def kinds(self, among):
        first = self.rng.choice(among)
        return [self.rng.choice([first, *among]) for _ in range(self.rng.randint(0, 2))] + [first]

    def cond(self):
        kinds, pred = self.kinds([*STATES, "list"]), self.pick("scalar") > 0
        results = self.lib.cond(pred, self.body([], kinds), self.body([], kinds))
        return list(zip(kinds, results, strict=True))

    def switch(self):
        kinds, index = self.kinds([*STATES, "list"]), self.pick("scalar")
        results = self.lib.switch(index, [self.body([], kinds) for _ in range(3)])
        return list(zip(kinds, results, strict=True))

    def fori_loop(self):
        kinds, lib = self.kinds(STATES), self.lib
        upper = self.rng.choice([3, self.pick("scalar") % 4, self.pick("list").shape[0] % 4])
        body, source = self.body([*kinds, "scalar", "list"], kinds), self.pick("vector")

        def step(i, state):
            return body(*state, lib.cast(i, tp.int32), source[:i])

        results = lib.fori_loop(self.rng.randint(-1, 1), upper, step, list(map(self.pick, kinds)))
        return list(zip(kinds, results, strict=True))

    def while_loop(self):
        kinds = self.kinds(STATES)
        body, test = self.body(kinds, kinds), self.body(kinds, ["scalar"])
        _, results = self.lib.while_loop(
            lambda state: (state[0] < 3) & (test(*state[1])[0] != 1),
            lambda state: (state[0] + 1, body(*state[1])),
            (0, list(map(self.pick, kinds))),
        )
        return list(zip(kinds, results, strict=True))

    def scan(self):
        kinds = self.kinds(STATES)
        body, reverse = self.body([*kinds, "row"], [*kinds, "row"]), self.rng.random() < 0.3

        def step(state, row):
            *state, output = body(*state, row)
            return state, output

        initial, xs = list(map(self.pick, kinds)), self.pick("matrix")
        results, ys = self.lib.scan(step, initial, xs, reverse=reverse)
        return [*zip(kinds, results, strict=True), ("matrix", ys)]


def program(lib, seed, dtype):
    def function(*inputs):
        scope = [*zip(STATES, inputs, strict=True), ("list", inputs[1])]
        top = Body(lib, dtype, seed, scope, 0)
        top.run([], 2)
        return [value for _, value in top.scope[len(scope) :][-3:]]

    return function


def run_seed(seed, device="cpu"):
    rng = np.random.default_rng(seed)
    dtype = tp.float32 if seed % 2 else tp.int32
    n = 3 if rng.random() < 0.25 else tp.NamedDimension("n", 0, 8, 20)
    kinds = [((), tp.int32), ((n,), dtype), ((WIDTH,), dtype), ((n, WIDTH), dtype)]
    infos = [tp.InputInfo(*kind, donate=bool(rng.random() < 0.2)) for kind in kinds]
    function = program(tp, seed, dtype)
    exe = tp.compile(function, 0 if seed % 10 == 3 else 3, args=infos, device=device)
    exe = pickle.loads(pickle.dumps(exe)) if seed % 10 == 5 and device == "cpu" else exe
    for size in [3, 3] if n == 3 else [2, 0, 1, 19] if device == "cpu" else [2, 0, 3]:
        shapes = [[size if dim is n else dim for dim in shape] for shape, _ in kinds]
        arrays = [
            np.asarray(rng.integers(-3, 4, shape)).astype(of.numpy)
            for shape, (_, of) in zip(shapes, kinds, strict=True)
        ]
        inputs = [tp.Tensor(array.copy(), device=device) for array in arrays]
        results = exe(*inputs)
        wanted = program(NUMPY, seed, dtype)(*arrays)
        for got, value in zip(results, wanted, strict=True):
            assert got.shape == np.shape(value), f"seed {seed} at n = {size}"
            np.testing.assert_array_equal(got.numpy(), value, f"seed {seed} at n = {size}")
        kept = [
            (x, array)
            for x, array, info in zip(inputs, arrays, infos, strict=True)
            if not info.donate
        ]
        assert all((x.numpy() == array).all() for x, array in kept), "an input changed"
        memory = [eager.evaluate(x._op) for x in (*results, *(x for x, _ in kept))]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(memory, 2)), "results alias"


def run_eagerly(seed, device="cpu"):
    rng, dtype = np.random.default_rng(seed), tp.float32 if seed % 2 else tp.int32
    for size in (2, 5, 1, 19, 3):
        arrays = [rng.integers(-3, 4, shape) for shape in [(size,), (WIDTH,), (size, WIDTH)]]
        arrays = [np.array(rng.integers(-3, 4), np.int32), *(x.astype(dtype.numpy) for x in arrays)]
        results = program(tp, seed, dtype)(*(tp.Tensor(x, device=device) for x in arrays))
        for got, value in zip(results, program(NUMPY, seed, dtype)(*arrays), strict=True):
            assert got.shape == np.shape(value), f"seed {seed} at n = {size}"
            np.testing.assert_array_equal(got.numpy(), value, f"seed {seed} at n = {size}")
