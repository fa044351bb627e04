"""Symbolic sizes against Python's own integers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tinytrt.ir import sizes

N, M = sizes.symbol("n", 0, 3, 6), sizes.symbol("m", 1, 2, 4)
ROW, COLUMN = sizes.axis("i", N), sizes.axis("j", M)
POINTS = [
    {N: n, M: m, ROW: i, COLUMN: j}
    for n, m in itertools.product(range(1, 7), range(1, 5))
    for i, j in itertools.product(range(n), range(m))
]
ANY = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2]
ANY += [(sizes.minimum, min), (sizes.maximum, max)]
DIVISORS = [2, 3, 4, 6, 8, M, M + 1, 2 * M]


def leaf(x):
    return x, [sizes.evaluate(x, point) for point in POINTS]


def node(functions, x, y):
    return functions[0](x[0], y[0]), list(map(functions[1], x[1], y[1]))


# Each is an expression, with the values that plain arithmetic gives it.
expressions = st.recursive(
    st.sampled_from([N, M, ROW, COLUMN, ROW * M + COLUMN, *range(-3, 9)]).map(leaf),
    lambda inner: (
        st.builds(node, st.sampled_from(ANY), inner, inner)
        | st.builds(
            node,
            st.sampled_from([(operator.floordiv,) * 2, (operator.mod,) * 2]),
            inner,
            st.sampled_from(DIVISORS).map(leaf),
        )
    ),
    max_leaves=8,
)


@settings(max_examples=600, deadline=None, derandomize=True)
@given(expressions, expressions)
def test_simplification_bounds_and_proofs_are_sound(first, second):
    (x, values), (y, others) = first, second
    assert leaf(x)[1] == values
    assert sizes.lower(x) <= min(values) and max(values) <= sizes.upper(x)
    assert not sizes.at_most(x, y) or all(map(operator.le, values, others))


def test_bounds_prove_things():
    assert sizes.minimum(N, 6) is N and sizes.minimum(N, 5) is not N
    assert sizes.delinearize(ROW * M + COLUMN, (N, M)) == (ROW, COLUMN)
    flat = sizes.axis("flat", N * M * 3)
    assert sizes.linearize(sizes.delinearize(flat, (N, M, 3)), (N, M, 3)) is flat


def test_slices_of_slices_stay_small():
    size = sizes.symbol("long", 0, 1, 10**6)
    for _ in range(2000):
        size = sizes.maximum(size - 1, 0)
    assert repr(size) in ("max(0, long - 2000)", "max(long - 2000, 0)")
